"""The dashboard of one training job. Its time range extends into the future, to show the forecast."""

from collections.abc import Iterator
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, statetimeline, timeseries
from grafana_foundation_sdk.models import common as styles

from grafana import blind_spots, panels, risk
from grafana.panels import NEVER, About, colours, graph, properties, with_queries

IN_JOB = 'namespace="$namespace", workload="$workload", pod=~"$pod"'
MEMORY = "pod, container, gpu"
HOST, GPU, SHM = (f'resource="{name}"' for name in ("host", "gpu", "shm"))
LEGENDS = {HOST: "{{pod}} {{container}}", GPU: "{{pod}} GPU {{gpu}}", SHM: "{{pod}} {{container}}"}
OOM_KILL = 'kind="oom-kill"'
FORECAST_RANGE = "4h"
RANK_RESOURCES = {"host": HOST, "GPU": GPU}
LIMIT_LINE = {"color": {"mode": "fixed", "fixedColor": "red"}, "custom.lineWidth": 2}
SYMMETRIC_LOG = common.ScaleDistributionConfig().type(styles.ScaleDistribution.SYMLOG).log(10).linear_threshold(1e5)
"""For growth rates: start-up is a thousand times as fast as a leak, and would flatten it on a linear scale."""


def series(name: str, *matchers: str) -> str:
    """The selector of a memslope metric in the chosen pods of the job."""
    return f"memslope_{name}{{{', '.join((IN_JOB, *matchers))}}}"


def forecast(resource: str) -> str:
    """The forecast line, which reaches the limit at the agent's predicted time. It extends past the last sample."""

    def last(name: str, *matchers: str, by: str = MEMORY) -> str:
        return f"max by ({by}) (last_over_time({series(name, *matchers)}[{FORECAST_RANGE}]))"

    age = f"(time() - {last('last_sample_timestamp_seconds', by='pod')})"
    left = f"({last('container_time_to_limit_seconds', resource)} - on (pod) group_left () {age} >= 0)"
    line = f"{last('container_limit_bytes', resource)} - {last('container_slope_bytes_per_second', resource)} * {left}"
    # Without the verdict, a forecast would outlive the growth that it was made for.
    return f"({line}) and {last('container_verdict', resource)} >= 2"


def against_limit(title: str, what: str, resource: str, width: int) -> timeseries.Panel:
    """A graph of one type of memory, with its limit and forecast. `what` starts the help text."""
    about = About(
        title,
        f"{what} The dashed line is the forecast. It follows the peaks and includes other users of the same limit, "
        "so it can be above the measured use.",
    )
    limits = series("container_limit_bytes", resource)
    queries = {
        LEGENDS[resource]: f"max by ({MEMORY}) ({series('container_memory_bytes', resource)})",
        "limit {{container}}": f"min by (container) ({limits} or on () last_over_time({limits}[{FORECAST_RANGE}]))",
        f"forecast {LEGENDS[resource]}": forecast(resource),
    }
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    panel = graph(about, width, "bytes", queries).min(0).max_data_points(400)
    return panel.override_by_query("B", properties(LIMIT_LINE)).override_by_query("C", properties(dashed))


def headline() -> Iterator[Any]:
    """The numbers at the top of the dashboard."""
    verdict = About("Verdict", "The worst verdict among the job's containers, at the last sample in this time range.")
    urgency = About("Risk", "Warning while the job leaks. Critical while the evidence says that it will soon die.")
    left = About("Time left", "Time until a limit, at the current growth rate. The risk says whether to expect that.")
    rate = About("Fastest growth", "The highest growth rate among the job's containers and types of memory.")
    blind = About("Blind spots", "Problems that could hide a leak in this job. The fleet dashboard lists them.")
    present = f"group({series('container_memory_bytes')})"
    growing = f"{series('container_slope_bytes_per_second')} and {series('container_verdict')} >= 2"
    seconds, risks = series("container_time_to_limit_seconds"), risk.query(series)
    this_job = 'label_replace(vector(1), "workload", "$workload", "", "")'
    problems = f"count(({blind_spots.query()}) and on (workload) {this_job})"
    yield with_queries(
        panels.stat_panel(verdict, 5, "none", colours("text")).mappings(panels.VERDICTS),
        {"verdict": f"max({series('container_verdict')})"},
    )
    yield with_queries(
        panels.stat_panel(urgency, 5, "none", colours("text")).mappings(panels.RISKS), {"risk": f"max{risks}"}
    )
    yield with_queries(
        panels.stat_panel(left, 5, "dtdurations", colours("text")).mappings(panels.NO_FORECAST),
        {"time left": f"min({seconds} and {risks} == 2) or min({seconds}) or {NEVER:g} * {present}"},
    )
    yield with_queries(
        panels.stat_panel(rate, 5, "binBps", colours("text")), {"rate": f"max({growing}) or 0 * {present}"}
    )
    yield with_queries(
        panels.stat_panel(blind, 4, "none", colours("green", {1: "orange"})),
        {"gaps": f"{problems} or 0 * group({series('source_up')})"},
    )


def progress() -> Iterator[Any]:
    """The numbers that tell whether the job will finish."""
    steps = About("Progress", "The job's step, and the steps that it will take in all. It needs the memslope probe.")
    cost = About("Growth per step", "The most that any of the job's memories grows in one step.")
    end = About("Job ends", "The earlier of the job's deadline and the end that its progress gives.")

    def stat(about: About, unit: str, queries: dict[str, str]) -> Any:
        return with_queries(panels.stat_panel(about, 8, unit, colours("text")).no_value("unknown"), queries)

    counts = {"step": f"max({series('progress_step')})", "of": f"max({series('progress_total_steps')})"}
    yield stat(steps, "locale", counts)
    yield stat(cost, "bytes", {"per step": f"max({series('container_bytes_per_step')})"})
    yield stat(end, "dateTimeFromNow", {"ends": f"1000 * max({series('job_end_timestamp_seconds')})"})


def causes() -> Any:
    about = About(
        "Why it grows",
        "The latest diagnosis of each type of memory with sustained growth. If the evidence does not show one cause, "
        "it lists the likely causes and a way to test the first.",
    )
    labels = {"resource": "Memory", "cause": "Cause", "code_location": "Line", "holder": "Holder"}
    labels |= {"evidence": "Evidence", "likely": "Likely", "next_step": "Next"}
    columns = ", ".join(labels)
    # The range ends in the future, so this looks back for each pod's latest diagnosis.
    current = f"timestamp({series('container_diagnosis_info')})"
    recent = f"{current} or max_over_time({current}[12h:1m])"
    latest = f"count by ({columns}) (topk by (pod, container, resource) (1, {recent}))"
    return panels.table_panel(about, labels, {"Containers": latest}, "Memory").height(5).no_value("No sustained growth")


def allocators() -> Any:
    about = About(
        "Allocators, from the probe",
        "The framework's own memory counters, which need the memslope probe. Growth in allocated memory is a leak. "
        "Growth in reserved memory alone is fragmentation.",
    )
    counters = f"max by (pod, pid, gpu, framework, counter) ({series('process_allocator_bytes')})"
    return graph(about, 12, "bytes", {"{{pod}} {{pid}} GPU {{gpu}} {{framework}} {{counter}}": counters})


def descriptors() -> Any:
    about = About(
        "Open file descriptors",
        "The most that any process of each pod has open. While they grow, also the worst process and its own limit.",
    )
    growing, limit = (f"max by (pod, process, pid) ({series(f'container_{name}_fds')})" for name in ("open", "max"))
    queries = {
        "{{pod}}": f"max by (pod) ({series('process_open_fds')})",
        "{{pod}} {{process}} (pid {{pid}})": growing,
        "limit {{pod}} {{process}} (pid {{pid}})": limit,
    }
    return graph(about, 12, "none", queries).min(0).override_by_query("C", properties(LIMIT_LINE))


def rank_panels() -> Iterator[Any]:
    def by_rank(name: str, resource: str) -> str:
        parts = series(f"process_{name}", resource, 'role="rank"'), series(f"group_{name}", resource, 'rank!=""')
        return f"sum by (rank) ({' or '.join(parts)})"

    host = About(
        "Host memory by rank", "Each rank with its workers. Ranks do the same work, so look for one that differs."
    )
    gpu = About("GPU memory by rank", "Empty if the driver does not report GPU memory per process.")
    slopes = About("Growth by rank", "The growth rate of each rank with its workers.")
    yield graph(host, 8, "bytes", {"rank {{rank}}": by_rank("memory_bytes", HOST)})
    yield graph(gpu, 8, "bytes", {"rank {{rank}}": by_rank("memory_bytes", GPU)})
    rates = {
        f"rank {{{{rank}}}} {name}": by_rank("slope_bytes_per_second", kind) for name, kind in RANK_RESOURCES.items()
    }
    yield graph(slopes, 8, "binBps", rates).scale_distribution(SYMMETRIC_LOG)


def process_panels() -> Iterator[Any]:
    processes = About("Processes", "Host memory of each process, except data loader workers.")
    groups = About("Worker groups", "Host memory of a process's workers or children, without inherited pages.")
    kinds = About(
        "Host memory by kind",
        "All containers together. File-backed memory is reclaimable, so it never counts as a leak.",
    )
    not_workers = series("process_memory_bytes", HOST, 'role!="worker"')
    yield graph(
        processes, 8, "bytes", {"{{pod}} {{process}} (pid {{pid}})": f"max by (pod, process, pid) ({not_workers})"}
    )
    by_group = f"sum by (pod, process, rank, group) ({series('group_memory_bytes', HOST)})"
    yield graph(groups, 8, "bytes", {"{{pod}} {{process}} {{rank}} {{group}}": by_group})
    # Where a container's cgroup cannot be read, its processes stand in for it.
    of_cgroups, of_processes = (series(f"{scope}_memory_kind_bytes") for scope in ("container", "process"))
    by_kind = f"sum by (kind) ({of_cgroups} or on (pod, container) {of_processes})"
    stacked = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    yield graph(kinds, 8, "bytes", {"{{kind}}": by_kind}).stacking(stacked).fill_opacity(30)


def trend_panels() -> Iterator[Any]:
    slope = About("Slope", "The growth rate of each container. It stays level for a leak, and falls as a cache fills.")
    verdicts = About("Verdict over time", "The worst verdict in each pod, by type of memory.")
    rates = f"max by ({MEMORY}, resource) ({series('container_slope_bytes_per_second')})"
    yield graph(slope, 8, "binBps", {"{{pod}} {{container}} {{resource}} {{gpu}}": rates}).scale_distribution(
        SYMMETRIC_LOG
    )
    timeline = panels.with_basics(statetimeline.Panel(), verdicts, 8).mappings(panels.VERDICTS).merge_values(True)
    yield with_queries(timeline, {"{{pod}} {{resource}}": f"max by (pod, resource) ({series('container_verdict')})"})
    yield against_limit("/dev/shm", "The files in /dev/shm, against its size limit.", SHM, 8)


def annotations() -> Iterator[dashboard.AnnotationQuery]:
    """The markers for restarts and deaths by memory on every graph."""

    def marker(name: str, colour: str, expression: str) -> dashboard.AnnotationQuery:
        query = dashboard.AnnotationQuery().name(name).datasource(panels.DATASOURCE).enable(True).icon_color(colour)
        return query.expr(expression).step("1m").title_format(name).text_format("{{pod}} {{container}}")

    starts = series("container_start_time_seconds")
    in_place = f"{starts} > min_over_time({starts}[1h]) + 5"
    # The pods of one job can start minutes apart, so a new pod is a restart only after ten minutes.
    in_new_pod = f"{starts} > time() - 300 > scalar(min(min_over_time({starts}[1h]))) + 600"
    restarts = f"1000 * max by (pod, container) ({in_place} or {in_new_pod})"
    yield marker("Restart", "blue", restarts).use_value_for_time(True)
    seen = f"last_over_time({series('container_processes')}[5m])"
    of_kubernetes = (
        'kube_pod_container_status_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 or '
        'kube_pod_container_status_last_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 '
        'and on (pod, container) increase(kube_pod_container_status_restarts_total{namespace="$namespace"}[2m]) > 0'
    )
    counted = f"increase({series('container_oom_kills_total')}[2m]) > 0"
    killed = f"{counted} or ({of_kubernetes}) and on (pod, container) {seen}"
    deaths = series("container_death_timestamp_seconds")
    # The controller and the node agent go on exporting a death, which is marked at its own time.
    described = f"1000 * max by (pod, container) ({deaths})"
    recent = f"last_over_time({series('container_death_timestamp_seconds', OOM_KILL)}[5m])"
    bare = f"1000 * time() * group by (pod, container) ({killed}) unless on (pod, container) {recent}"
    yield marker("Death by memory", "red", f"{described} or {bare}").use_value_for_time(True)


def build() -> dashboard.Dashboard:
    board = (
        panels.new_dashboard(
            "memslope-job", About("memslope / Job", "Which process of a job leaks memory, and how fast.")
        )
        .time("now-8h", f"now+{FORECAST_RANGE}")
        .with_variable(panels.variable("namespace", "Namespace", 'memslope_source_up{workload!=""}'))
        .with_variable(panels.variable("workload", "Job", 'memslope_source_up{namespace="$namespace"}'))
        .with_variable(
            panels.variable(
                "pod", "Pod", 'memslope_source_up{namespace="$namespace", workload="$workload"}', multiple=True
            )
        )
    )
    limits = (
        against_limit("Host memory", "Memory that the kernel cannot reclaim, so not page cache.", HOST, 12),
        against_limit("GPU memory", "Memory that the job has reserved on each GPU.", GPU, 12),
    )
    for panel in (*headline(), *progress(), causes(), *limits):
        board.with_panel(panel)
    for title, row in {
        "Ranks": rank_panels(),
        "Processes": (*process_panels(), allocators(), descriptors()),
        "Trend": trend_panels(),
    }.items():
        board.with_row(dashboard.Row(title))
        for panel in row:
            board.with_panel(panel)
    for annotation in annotations():
        board.annotation(annotation)
    return board
