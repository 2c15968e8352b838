"""The graphs of the job dashboard.

A colour has one meaning: what grows is orange, what does not is blue, and a limit is red. So one rank stands out among
64, and a forecast has the colour of its pod.
"""

from collections.abc import Iterator

from grafana_foundation_sdk.builders import common, dashboard, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models.dashboard import VariableSort

from grafana import panels
from grafana.job.selectors import AGENT, LAST_SAMPLE_TIME, MEMORY, last, series
from grafana.panels import About, Line, graph
from grafana.wording import MEMORIES, translated, with_prefix
from memslope.analysis.risk import START_UP_SECONDS

STEADY, GROWING, LIMIT = "blue", "orange", "red"
FORECAST_HOURS = 4
OF_CONTAINERS, OF_PROCESSES = 'resource="$resource"', 'resource="$process_resource"'
RESOURCE_COLOURS = {"host": "blue", "gpu": "#4ECBC4", "shm": "purple", "fds": "yellow"}
KIND_COLOURS = {"anonymous": "blue", "shared": "purple", "kernel": "yellow", "swap": "orange", "file": "green"}
_COLOUR_KEY = "What grows at the last sample is orange and in the legend. Point at a blue line for its name."


def variables() -> Iterator[dashboard.QueryVariable]:
    """The types of memory that the job has. Graphs are repeated over them, so a job without a GPU has none for it."""
    for name, label, metric in (
        ("resource", "Memories of containers", "container_memory_bytes"),
        ("process_resource", "Memories of processes", "process_memory_bytes"),
    ):
        resources = f"group by (resource) (last_over_time({series(metric)}[$__range]))"
        titled = translated(resources, "title", "resource", MEMORIES | {"host": "Host"})
        listed = panels.hidden_list(name, label, f"query_result({titled})").sort(VariableSort.ALPHABETICAL_DESC)
        # A query gets the variable's value, and a title gets its text.
        yield listed.regex('/resource="(?<value>[^"]+)|title="(?<text>[^"]+)/g')


def _by_growth(legend: str, expression: str, labels: str, growing: str) -> tuple[Line, Line]:
    """Divides the series of `expression` by whether `growing` has one with the same `labels`."""
    return (
        Line(legend, f"{expression} unless on ({labels}) {growing}", STEADY, in_legend=False),
        Line(legend, f"{expression} and on ({labels}) {growing}", GROWING, width=2),
    )


def _containers(legend: str, expression: str) -> tuple[Line, ...]:
    growing = f"({last('container_verdict', OF_CONTAINERS)} >= 2)"
    lines = _by_growth(legend, f"max by ({MEMORY}) ({expression})", MEMORY, growing)
    return tuple(line._replace(expression=with_prefix(line.expression, "gpu", "GPU")) for line in lines)


def _forecast() -> str:
    """The straight line from the last sample to the limit, which it reaches at the time that the agent predicts."""
    limit, slope, left, verdict = (
        last(f"container_{name}", OF_CONTAINERS)
        for name in ("limit_bytes", "slope_bytes_per_second", "time_to_limit_seconds", "verdict")
    )
    age = f"(time() - {LAST_SAMPLE_TIME} >= 0 <= {FORECAST_HOURS * 3600})"
    line = f"{limit} - {slope} * ({left} - on ({AGENT}) group_left () {age} >= 0)"
    # Without the verdict, a forecast would outlive the growth that it was made for.
    return with_prefix(f"max by ({MEMORY}) (({line}) and {verdict} >= 2)", "gpu", "GPU")


def _repeated(panel: timeseries.Panel, variable: str) -> timeseries.Panel:
    return panel.repeat(variable).repeat_direction("h").max_per_row(3)


def against_limit() -> timeseries.Panel:
    about = About(
        "$resource memory and its limit",
        "Each container's memory. For host, that which the kernel cannot reclaim, so not page cache. For a GPU, what "
        f"the job has reserved on it. For /dev/shm, the files there. {_COLOUR_KEY} A dashed line is a forecast. It "
        "follows the peaks and includes other users of the same limit, so it can start above the measured use.",
    )
    name, limits = "{{pod}} {{container}} {{gpu}}", series("container_limit_bytes", OF_CONTAINERS)
    limit = f"min by (container) ({limits} or on () last_over_time({limits}[{FORECAST_HOURS}h]))"
    lines = (
        *_containers(name, series("container_memory_bytes", OF_CONTAINERS)),
        Line(f"forecast {name}", _forecast(), GROWING, width=2, dashed=True, in_legend=False),
        Line("limit of {{container}}", limit, LIMIT, width=2),
    )
    return _repeated(graph(about, 24, "bytes", *lines, height=9).min(0), "resource")


def by_process() -> timeseries.Panel:
    about = About(
        "$process_resource memory by rank or process",
        f"Each process with its data loader workers. Ranks do the same work, so look for one that differs. "
        f"{_COLOUR_KEY}",
    )
    process = "pod, process, pid, rank"
    own, workers = (OF_PROCESSES, 'role!="worker"'), (OF_PROCESSES, 'group="workers"')
    sizes = f"sum by ({process}) ({series('process_memory_bytes', *own)} or {series('group_memory_bytes', *workers)})"
    growing = f"({last('process_verdict', *own)} >= 2 or {last('group_verdict', *workers)} >= 2)"
    lines = _by_growth("{{pod}} {{process}} {{rank}} (pid {{pid}})", sizes, process, growing)
    named = (line._replace(expression=with_prefix(line.expression, "rank", "rank")) for line in lines)
    return _repeated(graph(about, 24, "bytes", *named).min(0), "process_resource")


def rates() -> timeseries.Panel:
    about = About(
        "$resource growth rate",
        "The growth rate of each container. It stays level for a leak, and falls as a cache fills. A container's first "
        f"{START_UP_SECONDS / 60:.0f} minutes are left out, as start-up would dwarf a leak. {_COLOUR_KEY}",
    )
    starting = f"{series('container_start_time_seconds')} > time() - {START_UP_SECONDS:.0f}"
    slopes = f"({series('container_slope_bytes_per_second', OF_CONTAINERS)} unless on (pod, container) {starting})"
    lines = _containers("{{pod}} {{container}} {{gpu}}", panels.in_gib_per_hour(slopes))
    return _repeated(graph(about, 24, panels.GIB_PER_HOUR, *lines).axis_soft_min(0).axis_soft_max(1), "resource")


def verdicts() -> timeseries.Panel:
    about = About("Verdict over time", "The worst verdict among the job's containers, by type of memory.")
    lines = (
        Line(name, f"""max({series("container_verdict", f'resource="{name}"')})""", colour, width=2)
        for name, colour in RESOURCE_COLOURS.items()
    )
    names = panels.named_values(
        {n: (name, "text") for n, name in enumerate(("unknown", "stable", "growing", "leaking"))}
    )
    panel = graph(about, 8, "none", *lines).mappings(names).min(0).max(3).decimals(0)
    return panel.line_interpolation(styles.LineInterpolation.STEP_AFTER)


def kinds() -> timeseries.Panel:
    about = About(
        "Host memory by kind",
        "All containers together. File-backed memory is reclaimable, so it never counts as a leak.",
    )

    def total(kind: str) -> str:
        # Where a container's cgroup cannot be read, its processes stand in for it.
        cgroups, processes = (series(f"{of}_memory_kind_bytes", f'kind="{kind}"') for of in ("container", "process"))
        return f"sum({cgroups} or on (pod, container) {processes})"

    panel = graph(about, 8, "bytes", *(Line(kind, total(kind), colour) for kind, colour in KIND_COLOURS.items()))
    return panel.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL)).fill_opacity(30).min(0)


def descriptors() -> timeseries.Panel:
    about = About(
        "Open file descriptors",
        "The most that any process of each pod has open. While they grow, also the worst process and its own limit.",
    )
    growing, limit = (f"max by (pod, process, pid) ({series(f'container_{name}_fds')})" for name in ("open", "max"))
    lines = (
        Line("{{pod}}", f"max by (pod) ({series('process_open_fds')})", STEADY, in_legend=False),
        Line("{{pod}} {{process}} (pid {{pid}})", growing, GROWING, width=2),
        Line("limit of {{pod}} {{process}} (pid {{pid}})", limit, LIMIT, width=2),
    )
    return graph(about, 8, "none", *lines).min(0)


def groups() -> timeseries.Panel:
    about = About(
        "Workers and children",
        f"Host memory of a process's workers or children, without inherited pages. {_COLOUR_KEY}",
    )
    group, host = "pod, process, pid, group", 'resource="host"'
    sizes = f"sum by ({group}) ({series('group_memory_bytes', host)})"
    growing = f"({last('group_verdict', host)} >= 2)"
    lines = _by_growth("{{pod}} {{process}} (pid {{pid}}) {{group}}", sizes, group, growing)
    return graph(about, 12, "bytes", *lines).min(0).no_value("No process has workers or children")


def allocators() -> timeseries.Panel:
    about = About(
        "Allocators, from the probe",
        "The framework's own counters, for the process and GPU that have the most. Growth in allocated memory is a "
        "leak. Growth in reserved memory alone is fragmentation.",
    )
    lines = (
        Line(
            f"{{{{framework}}}} {counter}",
            f"""max by (framework) ({series("process_allocator_bytes", f'counter="{counter}"')})""",
            colour,
        )
        for counter, colour in {"allocated": "green", "reserved": "purple"}.items()
    )
    return graph(about, 12, "bytes", *lines).min(0).no_value("No probe reports a framework's counters")
