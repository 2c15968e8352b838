"""The fleet dashboard: the jobs at risk and their owners, deaths, and blind spots. It reads no per-process series."""

from collections.abc import Iterator

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models.common import BigValueJustifyMode, LineInterpolation
from grafana_foundation_sdk.models.dashboard import ValueMap, ValueMappingResult

from grafana import blind_spots, deaths, panels, risk
from grafana.panels import IN_NAMESPACES, NEVER, About, Line, colours
from grafana.tables import COLOURED, MEMORY_COLUMN, WRAPPED, Column, table_panel

JOB = "namespace, workload, workload_kind"
ROW = f"{JOB}, resource"
JOB_URL = (
    "/d/memslope-job?var-datasource=${datasource}"
    "&var-namespace=${__data.fields.Namespace:percentencode}&var-workload=${__data.fields.Job:percentencode}"
)
CRITICAL_JOBS = "critical jobs"
NAMESPACE_COLUMN = Column("Namespace", "namespace", width=110)
NODE_COLUMN = Column("Node", "node")


def series(name: str, *matchers: str) -> str:
    """The selector of a memslope metric in the chosen namespaces."""
    return f"memslope_{name}{{{', '.join((IN_NAMESPACES, *matchers))}}}"


AT_RISK = risk.at_risk(series)
# Only the memories that grow have this series, so it is cheap to read. Each memory at risk is among them.
GROWING = series("container_growth_onset_timestamp_seconds")
GPUS = series("container_memory_bytes", 'resource="gpu"')
HOST_MEMORY = series("container_memory_bytes", 'resource="host"')
BLIND_SPOTS = f"{blind_spots.query()} or {blind_spots.of_the_installation(HOST_MEMORY)}"
GPUS_OF_GROWING_JOBS = f"count by ({JOB}) (group by ({JOB}, pod, gpu) ({GPUS} and on ({JOB}) {GROWING}))"


def job_column(url: str = JOB_URL) -> Column:
    return Column("Job", "workload", width=170, look={"links": [{"title": "Open the job", "url": url}]})


def count_panel(about: About, expression: str, scale: dashboard.ThresholdsConfig, width: int = 4) -> stat.Panel:
    query = prometheus.Dataquery().ref_id("A").expr(expression).legend_format("{{figure}}").instant()
    text = common.VizTextDisplayOptions().title_size(14).value_size(32)
    panel = panels.stat_panel(about, width, "none", scale).text(text).wide_layout(False)
    return panel.justify_mode(BigValueJustifyMode.CENTER).with_target(query)


def at_risk_counts() -> str:
    """The critical jobs, all jobs at risk, and their GPUs. It is one query, as the risk is costly to read."""

    def by_figure(*expressions: str) -> str:
        named = zip(expressions, (CRITICAL_JOBS, "jobs", "GPUs"), strict=True)
        return f"""({" or ".join(f'label_replace({each}, "figure", "{name}", "", "")' for each, name in named)})"""

    job = f"group by ({JOB}) ({GROWING})"
    least_risks, amounts = by_figure(f"2 * {job}", job, job), by_figure(job, job, GPUS_OF_GROWING_JOBS)
    is_counted = f"(max by ({JOB}) {AT_RISK} >= bool on ({JOB}) group_right () {least_risks})"
    zeros = f"{by_figure('vector(0)', 'vector(0)', 'vector(0)')} and on () {HOST_MEMORY}"
    return f"sum by (figure) ({is_counted} * {amounts}) or {zeros}"


def counts() -> Iterator[stat.Panel]:
    """The numbers at the top. A count of jobs or deaths is zero only while a pod is watched."""
    orange, red = colours("text", {1: "orange"}), colours("text", {1: "red"})
    about = About(
        "At risk",
        "Jobs that are leaking or critical, and the GPUs that they use. A job is critical if the evidence says that it "
        "will soon reach a limit.",
    )
    panel = count_panel(about, at_risk_counts(), orange, width=12)
    yield panel.override_by_name(CRITICAL_JOBS, panels.properties({"thresholds": red.build()}))

    about = About("Deaths", "Deaths by memory in this time range.")
    yield count_panel(about, f"count({deaths.ROWS}) or 0 * group({HOST_MEMORY})", orange)

    about = About("Blind spots", "Problems that could hide a leak, so that the other counts may be too low.")
    yield count_panel(about, f"count({BLIND_SPOTS}) or vector(0)", colours("text", {0: "green", 1: "orange"}))

    about = About("Pods watched", "Pods with a current memory measurement.")
    pods = f"count(group by (namespace, pod) ({HOST_MEMORY})) or vector(0)"
    yield count_panel(about, pods, colours("orange", {1: "text"}))


def time_left_of_worst_memory() -> str:
    """For each row, the nearest limit, with its container's place and cause.

    A trusted forecast comes first, as that of each critical memory is, and then growth that has lasted.
    """
    memory = f"{ROW}, pod, container, gpu"
    left = f"({series('container_time_to_limit_seconds')} or {NEVER:g} + 0 * {GROWING})"
    diagnoses = series("container_diagnosis_info")
    trusted, lasting = (
        f"{left} and {series('container_forecast_trusted')} == 1",
        f"{left} and on ({memory}) {diagnoses}",
    )
    worst = f"bottomk by ({ROW}) (1, {trusted} or on ({ROW}) {lasting} or on ({ROW}) {left})"
    causes = f"topk by ({memory}) (1, {diagnoses} or on ({memory}) {GROWING} ^ 0)"
    told = f"{worst} * on ({memory}) group_left (cause, code_location) {causes}"
    return f"min by ({ROW}, cause, code_location, node, $owner_labels) ({told})"


def risk_table() -> table.Panel:
    about = About(
        "Jobs at risk, the most urgent first",
        "One row for each job and type of memory that is leaking or critical. Critical means that the evidence "
        "supports a death soon. Time left, cause, line, node and owner are those of the container that is worst off. "
        "Growth is the fastest, and Pods are those that grow. All the job's GPUs are at risk, as one rank's failure "
        "stops the others.",
    )
    # The risk is costly to read. So most columns have all that grows, and Grafana drops the rows without a risk.
    rows = f"group by ({ROW}) ({GROWING})"
    rates = f"max by ({ROW}) ({series('container_slope_bytes_per_second')} and {GROWING})"
    gpus = f"{rows} * on ({JOB}) group_left () {GPUS_OF_GROWING_JOBS} or 0 * {rows}"
    risk_look = {"mappings": panels.RISKS, "custom.align": "left", **COLOURED}
    growth_look = {"unit": panels.GIB_PER_HOUR, "custom.minWidth": 110}
    left_look = {"unit": "s", "decimals": 1, "mappings": panels.NO_FORECAST}
    columns = (
        Column("Risk", query=f"max by ({ROW}) ({AT_RISK} or 0 * {GROWING})", width=85, look=risk_look),
        job_column(),
        NAMESPACE_COLUMN,
        Column("Kind", "workload_kind", width=105),
        MEMORY_COLUMN,
        Column("Time left", query=time_left_of_worst_memory(), width=105, look=left_look),
        Column("Growth", query=panels.in_gib_per_hour(rates), look=growth_look),
        Column("Pods", query=f"count by ({ROW}) (group by ({ROW}, pod) ({GROWING}))", width=60),
        Column("GPUs", query=gpus, width=60),
        Column("Cause", "cause", width=150),
        Column("Line", "code_location", width=240),
        NODE_COLUMN,
    )
    empty = "No job at risk is reported"
    return table_panel(about, columns, empty=empty, sort_by=("-Risk", "Time left"), hide_zero="Risk")


def death_table() -> table.Panel:
    about = About(
        "Deaths by memory",
        "What died of memory in this time range, the latest first. GPU hours are those that the whole job had been "
        "running. Of deaths that read alike in one container, only the latest is here. `memslope history` lists all, "
        "and the OOM kills of pods whose sidecars are of release 0.1.0.",
    )
    columns = (
        Column("When", query=f"1000 * {deaths.DESCRIBED_ROWS}", width=115, look={"unit": panels.DAY_AND_TIME}),
        job_column(JOB_URL + "&${__url_time_range}"),
        NAMESPACE_COLUMN,
        Column("Died of", "died_of", width=160, look=WRAPPED),
        Column("Pattern", "pattern", width=90),
        Column("Process", "process_name", width=130),
        Column("Explanation", "explanation", width=440, look=WRAPPED),
        Column("GPU hours", query=deaths.GPU_HOURS, look={"decimals": 1}),
        NODE_COLUMN,
    )
    empty = "No death by memory is reported in this time range"
    hidden = "pod", "container", "process", "pid", "rank", "kind", "kind_name", "certain"
    return table_panel(about, columns, empty=empty, sort_by=("-When",), hide=hidden).height(6)


def blind_spot_table() -> table.Panel:
    about = About(
        "Where memslope is blind",
        "Pods in which a leak could go undetected. For a problem with a data source, the agent's log has the fix.",
    )
    no_pods = {"mappings": panels.named_values({0: ("-", "text")})}
    pods = Column("Pods", query=blind_spots.rows_or_all_clear(BLIND_SPOTS), width=70, look=no_pods)
    all_clear = ValueMap({blind_spots.ALL_CLEAR: ValueMappingResult(color="green")})
    look = {"color": {"mode": "fixed", "fixedColor": "orange"}, "mappings": [all_clear], **COLOURED}
    # No link: a job without a sidecar is not in the job dashboard's list, so Grafana would go on to show another.
    columns = Column("Problem", "problem", look=look), Column("Job", "workload", width=170), NAMESPACE_COLUMN, pods
    return table_panel(about, columns, empty="Prometheus did not answer", sort_by=("Namespace",)).span(12).height(5)


def history() -> timeseries.Panel:
    about = About("Leaking jobs over time", "The number of leaking jobs, as the alert rules have recorded it.")
    # The agents' own series would take seconds to read for a large fleet.
    leaks = f'container:memslope_growing:seconds_to_limit{{{IN_NAMESPACES}, growth="leak"}}'
    jobs = f"count(group by ({JOB}) ({leaks})) or 0 * group({blind_spots.RULES_ARE_EVALUATED})"
    line = Line("leaking jobs", jobs, "orange", width=2, in_legend=False)
    return (
        panels.graph(about, 12, "none", line, height=5)
        .no_value("This graph needs the alert rules")
        .axis_soft_max(1)
        .decimals(0)
        .min(0)
        .fill_opacity(15)
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .max_data_points(200)
    )


def build() -> dashboard.Dashboard:
    about = About("memslope / Fleet", "Training jobs that leak memory or died of it, and where leaks could be missed.")
    owners = "The labels that tell whose job it is, separated by commas. Each becomes a column."
    board = (
        risk.with_thresholds(panels.new_dashboard("memslope-fleet", about))
        .time("now-6h", "now")
        .with_variable(panels.setting("owner_labels", "", owners))
        .with_variable(panels.multiple_choice("namespace", "Namespace", "memslope_source_up"))
        .with_variable(deaths.variable())
    )
    for panel in (*counts(), risk_table(), death_table(), blind_spot_table(), history()):
        board.with_panel(panel)
    return board
