"""The PromQL for the fleet dashboard's table of deaths."""

from grafana_foundation_sdk.builders import dashboard

from grafana import panels, wording
from grafana.panels import IN_NAMESPACES

_ROW = "namespace, workload, pod, container, process, pid, rank, kind, certain, pattern, explanation"
_JOB = "namespace, workload"
_PLACE = "namespace, pod, container, kind"
_OF_DEAD_JOBS = f'{IN_NAMESPACES}, workload=~"$dead"'


def _deaths(*matchers: str) -> str:
    return f"memslope_container_death_timestamp_seconds{{{', '.join((IN_NAMESPACES, *matchers))}}}"


def _latest(window: str, *matchers: str) -> str:
    return f"max by ({_ROW}) (max_over_time({_deaths(*matchers)}[{window}]))"


def variable() -> dashboard.QueryVariable:
    """The jobs that died. A query that names them reads only their samples, where a join would read the fleet's."""
    return panels.hidden_list("dead", "Jobs that died", f"label_values({_deaths()}, workload)")


def _rows() -> str:
    """Several exporters tell of one death. The account with an explanation stands, and then the certain one."""
    accounts = ('explanation!=""', 'certain="true"'), ('explanation!=""',), ('certain="true"',), ()
    first, second, third, last = (_latest("$__range", *matchers) for matchers in accounts)
    rows = f"{first} or on ({_PLACE}, pid) {second} or on ({_PLACE}) {third} or on ({_PLACE}) {last}"
    # A sidecar whose job lives on exports a worker's death for good.
    return f"(({rows}) > time() - $__range_s)"


def _owners() -> str:
    """The node and the owner labels of each pod with a death. Not every exporter tells the node."""
    on_node, anywhere = (f"max_over_time({_deaths(*matchers)}[$__range])" for matchers in (('node!=""',), ()))
    latest = f"topk by (namespace, pod) (1, {on_node} or on (namespace, pod) {anywhere})"
    return f"group by (namespace, pod, node, $owner_labels) ({latest})"


def _gpu_hours() -> str:
    """The most in the minutes up to when a death was new, as its series appears after those of its container end."""
    gpus = f'memslope_container_memory_bytes{{{_OF_DEAD_JOBS}, resource="gpu"}}'
    count = f"count by ({_JOB}, pod) (group by ({_JOB}, pod, gpu) ({gpus}))"
    started = f"max by ({_JOB}, pod) (memslope_container_start_time_seconds{{{_OF_DEAD_JOBS}}})"
    hours = f"sum by ({_JOB}) ({count} * (time() - {started})) / 3600"
    new = f"(0 * ({_latest('2m')} > time() - 240))"
    at_death = f"{new} + on ({_JOB}) group_left () max_over_time(({hours})[6m:2m])"
    return f"last_over_time(({at_death})[$__range:2m]) and {_rows()}"


ROWS, GPU_HOURS = _rows(), _gpu_hours()
_WITH_OWNERS = f"{ROWS} * on (namespace, pod) group_left (node, $owner_labels) {_owners()}"
DESCRIBED_ROWS = wording.with_died_of(wording.with_process_name(_WITH_OWNERS))
