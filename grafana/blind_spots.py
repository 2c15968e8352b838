"""The PromQL for blind spots: places where a leak could go undetected. Both dashboards run the same query."""

from grafana.panels import IN_NAMESPACES
from memslope.model.issues import BLIND_REASONS, Severity

# `SourceIssue.is_blind_spot` as two matchers for `memslope_source_gap`, to be joined with `or`.
BY_SEVERITY = f'severity="{Severity.FAILING}"'
BY_REASON = f'reason=~"{"|".join(sorted(BLIND_REASONS))}"'

RULES_ARE_EVALUATED = "cluster:memslope_rules:info"
NO_PODS = "no pod is watched, or no agent is scraped"
NO_RULES = "the alert rules are not loaded"
ALL_CLEAR = "none: agents and alert rules work"


def query() -> str:
    """The number of pods with each `problem`, by namespace and workload."""
    not_sampling = f'memslope_source_up{{{IN_NAMESPACES}, source=~"procfs|kubernetes"}} == 0'
    pods = " or ".join(
        [
            _as_problem("agent is down", _agents_down()),
            _as_problem("not sampling", not_sampling),
            f'label_join({_source_issues()}, "problem", ": ", "source", "reason")',
        ]
    )
    missed = _injector_count("missed_pods")
    # While the node agent is replaced, a pod can have two series.
    watched = 'group by (namespace, workload, pod) (memslope_source_up{job="memslope-node", source="procfs"})'
    on_node_agent = f"count by (namespace, workload) ({watched})"
    undiscovered = f'{_injector_count("sidecar_pods")} unless on (namespace) up{{job="memslope-sidecar"}}'
    return " or ".join(
        [
            f"count by (namespace, workload, problem) (group by (namespace, workload, problem, pod) ({pods}))",
            _as_problem("no sidecar", f"({missed} - {on_node_agent} or {missed}) > 0"),
            _as_problem("not scraped", undiscovered),
        ]
    )


def of_the_installation(measurements: str) -> str:
    """The problems that belong to no job, and so count no pods. `measurements` is a selector that every pod has."""
    missing = {NO_PODS: measurements, NO_RULES: RULES_ARE_EVALUATED}
    return " or ".join(_as_problem(text, f"0 * group(absent({selector}))") for text, selector in missing.items())


def rows_or_all_clear(problems: str) -> str:
    """A row that says that all is well stands in for an empty table, which a failed query would give too."""
    return f"({problems}) or on () {_as_problem(ALL_CLEAR, 'vector(0)')}"


def _agents_down() -> str:
    """Targets that cannot be scraped. `up` has no workload label, so that comes from a target's earlier series."""
    earlier = f'last_over_time(memslope_source_up{{{IN_NAMESPACES}, source="procfs"}}[1h])'
    workloads = f"topk by (namespace, pod) (1, group by (namespace, pod, workload) ({earlier}))"
    down = f'group by (namespace, pod) (up{{{IN_NAMESPACES}, job=~"memslope-.+"}} == 0)'
    return f"{down} * on (namespace, pod) group_left (workload) {workloads} or on (namespace, pod) {down}"


def _source_issues() -> str:
    """The agents' blind spots, less those of a sidecar whose source the node agent reads instead."""
    issues = " or ".join(f"memslope_source_gap{{{IN_NAMESPACES}, {matcher}}}" for matcher in (BY_SEVERITY, BY_REASON))
    # A node agent with no pod to watch leaves the GPU driver unloaded, and reports that as `starting` for itself.
    idle = 'memslope_source_gap{job="memslope-node", workload="", reason="starting"}'
    read_on_node = 'label_replace(memslope_source_up{job="memslope-node"} == 1, "job", "memslope-sidecar", "", "")'
    return f"({issues}) unless {idle} unless on (namespace, pod, source, job) {read_on_node}"


def _injector_count(name: str) -> str:
    """One of the injector's counts of pods, by the namespace and workload of those pods."""
    series = f'memslope_injector_{name}{{pod_namespace=~"$namespace"}}'
    return f'max by (namespace, workload) (label_replace({series}, "namespace", "$1", "pod_namespace", "(.*)"))'


def _as_problem(text: str, expression: str) -> str:
    return f'label_replace({expression}, "problem", "{text}", "", "")'
