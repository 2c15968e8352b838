"""Metrics of the running pods that opted in. Nothing else would reveal those that started without the sidecar."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.kube.api import KubeApi, core_path
from memslope.kube.names import INJECT_LABEL, LEFT_OUT, SIDECAR_LABEL, SYSTEM_PREFIXES
from memslope.kube.namespaces import ignored_namespaces_metric, namespace_action
from memslope.kube.pods import Json, dig, is_ignored
from memslope.kube.workloads import OwnerLabels, Workload, controller_of, find_workload, owner_label_values

_MAX_SERIES = 1000

Labels = tuple[tuple[str, str], ...]


class MissedPodsCollector(Collector):
    """Counts pods with and without the sidecar, in the namespaces that match a label selector."""

    def __init__(self, api: KubeApi, namespace_selector: str, owner_labels: OwnerLabels = ()) -> None:
        self._api, self._selector, self._owner_labels = api, namespace_selector, owner_labels
        self._gauges: list[Metric] = []  # Empty while the API server does not answer.
        self._ignored: list[str] = []  # It is kept then, so that silenced alerts stay silent.

    def refresh(self) -> None:
        """List the pods again. Raises ApiError."""
        try:
            namespaces = self._api.list_metadata(core_path("namespaces"), {})
            self._ignored = [entry["name"] for entry in namespaces if namespace_action(entry) == "ignore"]
            missed = self._count_missed()
            # Service discovery sets `namespace` to the injector's own.
            injected: Counter[Labels] = Counter(
                (("pod_namespace", pod["namespace"]),) for pod in self._api.running_pods(None, SIDECAR_LABEL)
            )
        except Exception:
            self._gauges = []
            raise
        self._gauges = [
            _gauge("memslope_injector_missed_pods", "Opted-in pods that run without the sidecar.", missed),
            _gauge("memslope_injector_sidecar_pods", "Pods that run with the sidecar.", injected),
        ]

    def collect(self) -> Iterator[Metric]:
        gauges = self._gauges  # Read once, because another thread replaces it.
        yield _gauge("memslope_source_up", "1 if the source works.", {(("source", "kubernetes"),): bool(gauges)})
        yield ignored_namespaces_metric(self._ignored)
        yield from gauges

    def _count_missed(self) -> dict[Labels, int]:
        namespaces = self._api.list_metadata(core_path("namespaces"), {"labelSelector": self._selector})
        served = {n["name"]: dig(n, "labels") for n in namespaces if not n["name"].startswith(SYSTEM_PREFIXES)}
        pods = self._api.running_pods(None, f"{INJECT_LABEL}=true,!{SIDECAR_LABEL}")
        for name, labels in served.items():
            if labels.get(INJECT_LABEL) == "true":
                pods += self._api.running_pods(name, f"!{INJECT_LABEL},!{SIDECAR_LABEL}")
        jobs: dict[tuple[str, Workload], list[Json]] = {}
        for pod in pods:
            if pod["namespace"] in served and not is_ignored(pod):
                workload = find_workload(pod["name"], dig(pod, "labels"), controller_of(pod))
                jobs.setdefault((pod["namespace"], workload), []).append(dig(pod, "labels"))
        return {
            (("pod_namespace", namespace), *workload.labels(), *self._commonest(pod_labels)): len(pod_labels)
            for (namespace, workload), pod_labels in jobs.items()
        }

    def _commonest(self, pod_labels: list[Json]) -> Labels:
        """The reason and the owner that most of a job's pods have, so that the job has one series."""
        counts = Counter(
            owner_label_values(labels, [("reason", LEFT_OUT), *self._owner_labels]) for labels in pod_labels
        )
        return max(sorted(counts), key=lambda labels: counts[labels])


def _gauge(name: str, text: str, counts: Mapping[Labels, int]) -> Metric:
    family = GaugeMetricFamily(name, text)
    for labels, count in Counter(counts).most_common(_MAX_SERIES):
        family.add_sample(name, dict(labels), count)
    return family
