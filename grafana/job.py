"""The dashboard of one training job. Its range reaches into the future, to show the forecast."""

from collections.abc import Iterator
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, statetimeline, timeseries
from grafana_foundation_sdk.models import common as styles

from grafana import panels
from grafana.blindness import blind_spots
from grafana.panels import NEVER, About, chart, colours, properties, with_queries

HERE = 'namespace="$namespace", workload="$workload", pod=~"$pod"'
MEMORY = "pod, container, gpu"
HOST, GPU, SHM = (f'resource="{name}"' for name in ("host", "gpu", "shm"))
LEGENDS = {HOST: "{{pod}} {{container}}", GPU: "{{pod}} GPU {{gpu}}", SHM: "{{pod}} {{container}}"}
FORECAST_REACH = "4h"
KINDS = {"host": HOST, "GPU": GPU}
SYMMETRIC_LOG = common.ScaleDistributionConfig().type(styles.ScaleDistribution.SYMLOG).log(10).linear_threshold(1e5)
"""A start-up is a thousand times as fast as a leak, and would flatten it on a linear scale."""


def series(name: str, *matchers: str) -> str:
    return f"memslope_{name}{{{', '.join((HERE, *matchers))}}}"


def forecast(resource: str) -> str:
    """The line that meets the limit when the agent says it will, carried on from the last sample for a few hours."""

    def last(name: str, *matchers: str, by: str = MEMORY) -> str:
        return f"max by ({by}) (last_over_time({series(name, *matchers)}[{FORECAST_REACH}]))"

    age = f"(time() - {last('last_sample_timestamp_seconds', by='pod')})"
    left = f"({last('container_time_to_limit_seconds', resource)} - on (pod) group_left () {age} >= 0)"
    line = f"{last('container_limit_bytes', resource)} - {last('container_slope_bytes_per_second', resource)} * {left}"
    # Without the verdict, a forecast would outlive the growth that it was made for.
    return f"({line}) and {last('container_verdict', resource)} >= 2"


def against_limit(title: str, what: str, resource: str, width: int) -> timeseries.Panel:
    about = About(
        title,
        f"{what} The dashed line is the forecast. It follows the peaks and allows for others who share the limit, so "
        "it can run above the use.",
    )
    limits = series("container_limit_bytes", resource)
    queries = {
        LEGENDS[resource]: f"max by ({MEMORY}) ({series('container_memory_bytes', resource)})",
        "limit {{container}}": f"min by (container) ({limits} or on () last_over_time({limits}[{FORECAST_REACH}]))",
        f"forecast {LEGENDS[resource]}": forecast(resource),
    }
    limit = {"color": {"mode": "fixed", "fixedColor": "red"}, "custom.lineWidth": 2}
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    panel = chart(about, width, "bytes", queries).min(0).max_data_points(400)
    return panel.override_by_query("B", properties(limit)).override_by_query("C", properties(dashed))


def headline() -> Iterator[Any]:
    verdict = About("Verdict", "The worst of the job's containers, when it was last seen in this range.")
    left = About("Time left", "Until the first limit is reached, if growth goes on as it is.")
    rate = About("Fastest growth", "Of any container and memory that is growing.")
    unseen = About("Not seen", "Ways in which a leak of this job could go unseen. The fleet dashboard lists them.")
    present = f"group({series('container_memory_bytes')})"
    growing = f"{series('container_slope_bytes_per_second')} and {series('container_verdict')} >= 2"
    this_job = 'label_replace(vector(1), "workload", "$workload", "", "")'
    problems = f"count(({blind_spots()}) and on (workload) {this_job})"
    yield with_queries(
        panels.figure(verdict, 6, "none", colours("text")).mappings(panels.VERDICTS),
        {"verdict": f"max({series('container_verdict')})"},
    )
    yield with_queries(
        panels.figure(left, 6, "dtdurations", panels.URGENCY).mappings(panels.NO_FORECAST),
        {"time left": f"min({series('container_time_to_limit_seconds')}) or {NEVER:g} * {present}"},
    )
    yield with_queries(panels.figure(rate, 6, "binBps", colours("text")), {"rate": f"max({growing}) or 0 * {present}"})
    yield with_queries(
        panels.figure(unseen, 6, "none", colours("green", {1: "orange"})),
        {"gaps": f"{problems} or 0 * group({series('source_up')})"},
    )


def causes() -> Any:
    about = About(
        "Why it grows",
        "For each memory whose growth has lasted, as it was last seen. Where the evidence does not "
        "decide, the likely causes, and a test of the first.",
    )
    labels = {"resource": "Memory", "cause": "Cause", "evidence": "Evidence", "likely": "Likely", "next_step": "Next"}
    columns = ", ".join(labels)
    # The range ends in the future, so this finds what each pod said last.
    said = f"timestamp({series('container_diagnosis_info')})"
    told = f"{said} or max_over_time({said}[12h:1m])"
    latest = f"count by ({columns}) (topk by (pod, container, resource) (1, {told}))"
    return (
        panels.listing(about, labels, {"Containers": latest}, sort_by="Memory")
        .height(5)
        .no_value("No growth has lasted")
    )


def allocators() -> Any:
    about = About(
        "Allocators, from the probe",
        "A framework's own figures. Live tensors that grow are a leak. A reserve that grows alone is fragmentation.",
    )
    counters = f"max by (pod, pid, gpu, framework, counter) ({series('process_allocator_bytes')})"
    return chart(about, 24, "bytes", {"{{pod}} {{pid}} GPU {{gpu}} {{framework}} {{counter}}": counters})


def ranks() -> Iterator[Any]:
    def by_rank(name: str, resource: str) -> str:
        parts = series(f"process_{name}", resource, 'role="rank"'), series(f"group_{name}", resource, 'rank!=""')
        return f"sum by (rank) ({' or '.join(parts)})"

    host = About(
        "Host memory by rank", "Each rank with its workers. Ranks do the same work, so one that parts is the lead."
    )
    gpu = About("GPU memory by rank", "Empty where the driver does not tell which process holds what.")
    slopes = About("Growth by rank", "The slope of each rank with its workers.")
    yield chart(host, 8, "bytes", {"rank {{rank}}": by_rank("memory_bytes", HOST)})
    yield chart(gpu, 8, "bytes", {"rank {{rank}}": by_rank("memory_bytes", GPU)})
    rates = {f"rank {{{{rank}}}} {name}": by_rank("slope_bytes_per_second", kind) for name, kind in KINDS.items()}
    yield chart(slopes, 8, "binBps", rates).scale_distribution(SYMMETRIC_LOG)


def parts() -> Iterator[Any]:
    processes = About("Processes", "Host memory of each, without the workers.")
    groups = About("Worker groups", "What a process's workers or children hold beyond the pages that they inherited.")
    kinds = About(
        "Host memory by kind", "Of the containers together. File-backed memory is reclaimable, and is not judged."
    )
    not_workers = series("process_memory_bytes", HOST, 'role!="worker"')
    yield chart(
        processes, 8, "bytes", {"{{pod}} {{process}} (pid {{pid}})": f"max by (pod, process, pid) ({not_workers})"}
    )
    by_group = f"sum by (pod, process, rank, group) ({series('group_memory_bytes', HOST)})"
    yield chart(groups, 8, "bytes", {"{{pod}} {{process}} {{rank}} {{group}}": by_group})
    # Where a container's cgroup cannot be read, its processes stand in for it.
    of_cgroups, of_processes = (series(f"{scope}_memory_kind_bytes") for scope in ("container", "process"))
    by_kind = f"sum by (kind) ({of_cgroups} or on (pod, container) {of_processes})"
    stacked = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    yield chart(kinds, 8, "bytes", {"{{kind}}": by_kind}).stacking(stacked).fill_opacity(30)


def trend() -> Iterator[Any]:
    slope = About("Slope", "Of each container's memories. A leak holds its slope, and a cache that fills loses it.")
    verdicts = About("Verdict over time", "The worst of each pod, for each memory.")
    rates = f"max by ({MEMORY}, resource) ({series('container_slope_bytes_per_second')})"
    yield chart(slope, 8, "binBps", {"{{pod}} {{container}} {{resource}} {{gpu}}": rates}).scale_distribution(
        SYMMETRIC_LOG
    )
    timeline = panels.described(statetimeline.Panel(), verdicts, 8).mappings(panels.VERDICTS).merge_values(True)
    yield with_queries(timeline, {"{{pod}} {{resource}}": f"max by (pod, resource) ({series('container_verdict')})"})
    yield against_limit("/dev/shm", "Its files, against its size.", SHM, 8)


def marks() -> Iterator[dashboard.AnnotationQuery]:
    def mark(name: str, colour: str, expression: str) -> dashboard.AnnotationQuery:
        query = dashboard.AnnotationQuery().name(name).datasource(panels.DATASOURCE).enable(True).icon_color(colour)
        return query.expr(expression).step("1m").title_format(name).text_format("{{pod}} {{container}}")

    starts = series("container_start_time_seconds")
    in_place = f"{starts} > min_over_time({starts}[1h]) + 5"
    # The pods of one gang can start minutes apart.
    in_new_pod = f"{starts} > time() - 300 > scalar(min(min_over_time({starts}[1h]))) + 600"
    restarts = f"1000 * max by (pod, container) ({in_place} or {in_new_pod})"
    yield mark("Restart", "blue", restarts).use_value_for_time(True)
    seen = f"last_over_time({series('container_processes')}[5m])"
    of_kubernetes = (
        'kube_pod_container_status_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 or '
        'kube_pod_container_status_last_terminated_reason{namespace="$namespace", reason="OOMKilled"} == 1 '
        'and on (pod, container) increase(kube_pod_container_status_restarts_total{namespace="$namespace"}[2m]) > 0'
    )
    counted = f"increase({series('container_oom_kills_total')}[2m]) > 0"
    yield mark(
        "OOM kill", "red", f"group by (pod, container) ({counted} or ({of_kubernetes}) and on (pod, container) {seen})"
    )


def build() -> dashboard.Dashboard:
    board = (
        panels.new_dashboard("memslope-job", About("memslope / Job", "Which process of a job leaks, and how fast."))
        .time("now-8h", f"now+{FORECAST_REACH}")
        .with_variable(panels.variable("namespace", "Namespace", 'memslope_source_up{workload!=""}'))
        .with_variable(panels.variable("workload", "Job", 'memslope_source_up{namespace="$namespace"}'))
        .with_variable(
            panels.variable(
                "pod", "Pod", 'memslope_source_up{namespace="$namespace", workload="$workload"}', several=True
            )
        )
    )
    limits = (
        against_limit("Host memory", "What the kernel cannot reclaim, without page cache.", HOST, 12),
        against_limit("GPU memory", "What the job has reserved on each GPU.", GPU, 12),
    )
    for panel in (*headline(), causes(), *limits):
        board.with_panel(panel)
    for title, row in {"Ranks": ranks(), "Processes": (*parts(), allocators()), "Trend": trend()}.items():
        board.with_row(dashboard.Row(title))
        for panel in row:
            board.with_panel(panel)
    for annotation in marks():
        board.annotation(annotation)
    return board
