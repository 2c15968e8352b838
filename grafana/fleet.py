"""The fleet dashboard: leaking jobs, deaths and blind spots. It needs no per-process series and no recording rules."""

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table

from grafana import blind_spots, deaths, panels, risk
from grafana.panels import IN_NAMESPACES, NEVER, About, colours, properties

JOB = "namespace, workload, workload_kind"
ROW = f"{JOB}, resource"
JOB_LINK = {
    "title": "Open the job",
    "url": "/d/memslope-job?var-datasource=${datasource}"
    "&var-namespace=${__data.fields.Namespace:percentencode}&var-workload=${__data.fields.Job:percentencode}",
}
PAST_JOB_LINK = JOB_LINK | {"url": JOB_LINK["url"] + "&${__url_time_range}"}


def series(name: str, *matchers: str) -> str:
    """The selector of a memslope metric in the chosen namespaces."""
    return f"memslope_{name}{{{', '.join((IN_NAMESPACES, *matchers))}}}"


TIME_LEFT = series("container_time_to_limit_seconds")
LEAKING = f"{series('container_leaking')} == 1"
RISK = risk.query(series)
AT_RISK, CRITICAL = f"({RISK} > 0)", f"({RISK} == 2)"
WATCHED = series("container_memory_bytes", 'resource="host"')
GPUS = f"""count by ({JOB}, pod, gpu) ({series("container_memory_bytes", 'resource="gpu"')})"""
GPUS_AT_RISK = f"count by ({JOB}) ({GPUS} and on ({JOB}) {AT_RISK})"
ROWS = f"group by ({ROW}) {AT_RISK}"


def count_panel(about: About, expression: str, colour: str | None, width: int = 5) -> stat.Panel:
    """A count that takes `colour` above zero. It reads "no data", not 0, while no pod is watched."""
    scale = colours("green", {1: colour}) if colour else colours("text")
    query = prometheus.Dataquery().ref_id("A").expr(f"{expression} or 0 * count({WATCHED})").instant()
    return panels.stat_panel(about, width, "none", scale).with_target(query)


def leak_table() -> table.Panel:
    about = About(
        "Leaking jobs, soonest to die first",
        "One row for each job and type of memory that is leaking or critical. Critical means that the evidence "
        "supports a death soon, and comes first. Rate and time left are the worst among the job's containers. All its "
        "GPUs are at risk, as one rank's failure stops the others. fds are open file descriptors.",
    )
    values = {
        "Risk": f"max by ({ROW}) {AT_RISK}",
        "Time left": " or ".join(
            [*(f"min by ({ROW}) ({TIME_LEFT} and {among})" for among in (CRITICAL, AT_RISK)), f"{NEVER:g} * {ROWS}"]
        ),
        "Rate": f"max by ({ROW}) ({series('container_slope_bytes_per_second')} and {AT_RISK})",
        "Verdict": f"max by ({ROW}) ({series('container_verdict')} and {AT_RISK})",
        "Pods": f"count by ({ROW}) (count by ({ROW}, pod) {AT_RISK})",
        "GPUs at risk": f"{ROWS} * on ({JOB}) group_left () {GPUS_AT_RISK} or 0 * {ROWS}",
    }
    labels = {"namespace": "Namespace", "workload": "Job", "workload_kind": "Kind", "resource": "Memory"}
    coloured = {"custom.cellOptions": {"type": "color-text"}}
    return (
        panels.table_panel(about, labels, values, "-Risk", "Time left")
        .no_value("No leak is reported")
        .override_by_name("Job", properties({"links": [JOB_LINK]}))
        .override_by_name("Risk", properties({"mappings": panels.RISKS, **coloured}))
        .override_by_name("Time left", properties({"unit": "dtdurations", "mappings": panels.NO_FORECAST}))
        .override_by_name("Rate", properties({"unit": "binBps", "noValue": "-"}))
        .override_by_name("Verdict", properties({"mappings": panels.VERDICTS, **coloured}))
    )


def death_table() -> table.Panel:
    about = About(
        "Deaths by memory",
        "What died of memory in this time range, the latest first. GPU hours are those that the whole job had been "
        "running. Of deaths that read alike in one container, only the latest is here. `memslope history` lists all, "
        "and the OOM kills of pods whose sidecars are of release 0.1.0.",
    )
    values = {"When": f"1000 * {deaths.ROWS}", "GPU hours": deaths.GPU_HOURS}
    panel = panels.table_panel(about, deaths.COLUMNS, values, "-When", values_at=2)
    # Without this, an empty cell would have the text for an empty table.
    for title in (*deaths.COLUMNS.values(), "GPU hours"):
        panel.override_by_name(title, properties({"noValue": "-"}))
    return (
        panel.no_value("No death by memory is reported in this time range")
        .override_by_name("Job", properties({"links": [PAST_JOB_LINK]}))
        .override_by_name("When", properties({"unit": "dateTimeAsIso"}))
        .override_by_name("GPU hours", properties({"decimals": 1}))
    )


def blind_spot_table() -> table.Panel:
    about = About(
        "Where memslope is blind",
        "Pods in which a leak could go undetected. For a problem with a data source, the agent's log has the fix.",
    )
    labels = {"namespace": "Namespace", "workload": "Job", "problem": "Problem"}
    panel = panels.table_panel(about, labels, {"Pods": blind_spots.query()}, "Namespace")
    return panel.override_by_name("Job", properties({"links": [JOB_LINK]}))


def build() -> dashboard.Dashboard:
    critical = About("Critical jobs", "Jobs for which the evidence says that they will soon reach a limit.")
    leaks = About("Jobs at risk", "Jobs that are leaking or critical.")
    gpus = About("GPUs at risk", "The GPUs that the jobs at risk use.")
    blind = About("Blind spots", "Problems that could hide a leak. The last table below lists them.")
    watched = About("Pods watched", "Pods with a current memory measurement. No data means that none is watched.")
    history = About("Leaking jobs over time", "The number of leaking jobs, by type of memory.")
    leaking_jobs = f"count by (resource) (count by ({ROW}) ({LEAKING})) or 0 * count by (resource) ({WATCHED})"
    return (
        panels.new_dashboard(
            "memslope-fleet",
            About("memslope / Fleet", "Training jobs that leak memory or died of it, and where leaks could be missed."),
        )
        .time("now-6h", "now")
        .with_variable(panels.variable("namespace", "Namespace", "memslope_source_up", multiple=True))
        .with_variable(deaths.variable())
        .with_panel(count_panel(critical, f"count(count by ({JOB}) {CRITICAL})", "red"))
        .with_panel(count_panel(leaks, f"count(count by ({JOB}) {AT_RISK})", "orange"))
        .with_panel(count_panel(gpus, f"sum({GPUS_AT_RISK})", "orange"))
        .with_panel(count_panel(blind, f"count({blind_spots.query()})", "orange"))
        .with_panel(count_panel(watched, f"count(count by (namespace, pod) ({WATCHED}))", None, width=4))
        .with_panel(leak_table())
        .with_panel(death_table())
        .with_panel(blind_spot_table())
        .with_panel(
            panels.graph(history, 24, "none", {"{{resource}}": leaking_jobs}).decimals(0).min(0).max_data_points(200)
        )
    )
