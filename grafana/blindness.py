"""Where a leak could go unseen. Both dashboards ask this one query, so that they agree."""


def blind_spots() -> str:
    """How many pods of the chosen namespaces have each `problem`, by namespace and workload."""
    here = 'namespace=~"$namespace"'

    def problem(text: str, expression: str) -> str:
        return f'label_replace({expression}, "problem", "{text}", "", "")'

    # A target that is down has no series to name its job, so its last ones do.
    seen = f'group by (namespace, pod, workload) (last_over_time(memslope_source_up{{{here}, source="procfs"}}[1h]))'
    down = f'group by (namespace, pod) (up{{{here}, job=~"memslope-.+"}} == 0)'
    named = f"{down} * on (namespace, pod) group_left (workload) topk by (namespace, pod) (1, {seen})"
    hiding = 'severity="failing"', 'reason=~"left-to-node|gpu-unjudged|upper-bound|lagging"'
    gaps = " or ".join(f"memslope_source_gap{{{here}, {matcher}}}" for matcher in hiding)
    # What a sidecar cannot read is no loss where the node agent reads it.
    by_node = 'label_replace(memslope_source_up{job="memslope-node"} == 1, "job", "memslope-sidecar", "", "")'
    uncovered = f"({gaps}) unless on (namespace, pod, source, job) {by_node}"
    pods = " or ".join(
        [
            problem("agent is down", f"{named} or on (namespace, pod) {down}"),
            problem("not sampling", f'memslope_source_up{{{here}, source=~"procfs|kubernetes"}} == 0'),
            f'label_join({uncovered}, "problem", ": ", "source", "reason")',
        ]
    )

    def of_injector(name: str) -> str:
        series = f'memslope_injector_{name}{{pod_namespace=~"$namespace"}}'
        return f'max by (namespace, workload) (label_replace({series}, "namespace", "$1", "pod_namespace", "(.*)"))'

    missed = of_injector("missed_pods")
    covered = 'count by (namespace, workload) (memslope_source_up{job="memslope-node", source="procfs"})'
    return " or ".join(
        [
            f"count by (namespace, workload, problem) (group by (namespace, workload, problem, pod) ({pods}))",
            problem("no sidecar", f"({missed} - {covered} or {missed}) > 0"),
            problem("not scraped", f'{of_injector("sidecar_pods")} unless on (namespace) up{{job="memslope-sidecar"}}'),
        ]
    )
