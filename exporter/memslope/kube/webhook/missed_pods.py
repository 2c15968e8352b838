"""Metrics of the running pods that opted in. Nothing else would reveal those that started without the sidecar."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.kube.api import KubeApi, core_path
from memslope.kube.names import INJECT_LABEL, SIDECAR_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import dig, is_ignored
from memslope.kube.workloads import controller_of, find_workload

_MAX_SERIES = 1000


class MissedPodsCollector(Collector):
    """Counts pods with and without the sidecar, in the namespaces that match a label selector."""

    def __init__(self, api: KubeApi, namespace_selector: str) -> None:
        self._api, self._selector = api, namespace_selector
        self._gauges: list[Metric] = []  # Empty while the API server does not answer.

    def refresh(self) -> None:
        """List the pods again. Raises ApiError."""
        try:
            missed = self._count_missed()
            injected = Counter((pod["namespace"],) for pod in self._api.running_pods(None, SIDECAR_LABEL))
        except Exception:
            self._gauges = []
            raise
        # Service discovery sets `namespace` to the injector's own.
        labels = ["pod_namespace", "workload", "workload_kind"]
        self._gauges = [
            _gauge("memslope_injector_missed_pods", "Opted-in pods that run without the sidecar.", labels, missed),
            _gauge("memslope_injector_sidecar_pods", "Pods that run with the sidecar.", ["pod_namespace"], injected),
        ]

    def collect(self) -> Iterator[Metric]:
        gauges = self._gauges  # Read once, because another thread replaces it.
        yield _gauge("memslope_source_up", "1 if the source works.", ["source"], {("kubernetes",): bool(gauges)})
        yield from gauges

    def _count_missed(self) -> Counter[tuple[str, str, str]]:
        namespaces = self._api.list_metadata(core_path("namespaces"), {"labelSelector": self._selector})
        served = {n["name"]: dig(n, "labels") for n in namespaces if not n["name"].startswith(SYSTEM_PREFIXES)}
        pods = self._api.running_pods(None, f"{INJECT_LABEL}=true,!{SIDECAR_LABEL}")
        for name, labels in served.items():
            if labels.get(INJECT_LABEL) == "true":
                pods += self._api.running_pods(name, f"!{INJECT_LABEL},!{SIDECAR_LABEL}")
        missed: Counter[tuple[str, str, str]] = Counter()
        for pod in pods:
            if pod["namespace"] in served and not is_ignored(pod):
                workload = find_workload(pod["name"], dig(pod, "labels"), controller_of(pod))
                missed[pod["namespace"], workload.name, workload.kind] += 1
        return missed


def _gauge(name: str, text: str, labels: list[str], counts: Mapping[Any, int]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for label_values, count in Counter(counts).most_common(_MAX_SERIES):
        family.add_metric(label_values, count)
    return family
