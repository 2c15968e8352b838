"""Joins the series of a pod whose target labels changed while it ran, which Prometheus stores as new series.

That happens when a chart is upgraded, a pod gets an owner label or an action, or the node agent's pod is replaced.
"""

from collections import defaultdict
from itertools import pairwise

from memslope.importers.prometheus_diagnoses import TEXT_LABELS, Series

_POD_LABELS = ("cluster", "namespace", "pod", "workload", "workload_kind", "job")
_AGENT_LABELS = {"__name__", "resource", "pid", "process", "role", "rank", "container", "gpu", "group", *TEXT_LABELS}

_Labels = frozenset[tuple[str, str]]


def join_relabelled(all_series: list[Series]) -> list[Series]:
    """The series, each with its pod's latest target labels. Those that overlap in time, as replicas do, stay apart."""
    by_pod: dict[tuple[str | None, ...], list[Series]] = defaultdict(list)
    joined = []
    for series in all_series:
        if series.metric.startswith("memslope_") and "pod" in series.labels:
            by_pod[_pod_of(series)].append(series)
        else:
            joined.append(series)
    return joined + [series for own in by_pod.values() for series in _join(own)]


def _pod_of(series: Series) -> tuple[str | None, ...]:
    # A sidecar at another address is in another pod of the same name.
    address = None if series.labels.get("job") == "memslope-node" else series.labels.get("instance")
    return *map(series.labels.get, _POD_LABELS), address


def _target_labels(series: Series) -> _Labels:
    return frozenset(pair for pair in series.labels.items() if pair[0].removeprefix("exported_") not in _AGENT_LABELS)


def _join(own: list[Series]) -> list[Series]:
    by_target: dict[_Labels, list[Series]] = defaultdict(list)
    for series in sorted(own, key=lambda series: series.trace.times[0]):
        by_target[_target_labels(series)].append(series)
    spans = [(group[0].trace.times[0], max(each.trace.times[-1] for each in group)) for group in by_target.values()]
    overlap = any(start <= end for (_, end), (start, _) in pairwise(spans))
    nodes = {series.labels["node"] for series in own if "node" in series.labels}
    if len(spans) == 1 or overlap or len(nodes) > 1:
        return own
    latest = list(by_target)[-1]
    joined: dict[_Labels, Series] = {}
    for target, group in by_target.items():
        for series in group:
            labels = frozenset(series.labels.items()) - target | latest
            if earlier := joined.get(labels):
                earlier.trace.times.extend(series.trace.times)
                earlier.trace.values.extend(series.trace.values)
            else:
                joined[labels] = series._replace(labels=dict(labels))
    return list(joined.values())
