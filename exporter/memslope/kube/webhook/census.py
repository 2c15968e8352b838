"""Running pods that opted in, with the sidecar and without. Nothing else would tell of those that go unwatched."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.agent.metrics import HELP
from memslope.kube.api import Api, core_path
from memslope.kube.names import INJECT_LABEL, SIDECAR_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import dig, is_ignored
from memslope.kube.workloads import controller_of, find_workload

_SECONDS = 30.0
_MAX_SERIES = 1000


class Count(NamedTuple):
    missed: Counter[tuple[str, ...]]
    """By namespace, workload and its kind."""
    injected: Counter[tuple[str, ...]]
    """By namespace."""


class Census(Collector):
    def __init__(self, api: Api, namespaces: str, say: Callable[[str], None]) -> None:
        """`namespaces` selects those that the webhook serves."""
        self._api, self._namespaces, self._say = api, namespaces, say
        self._count: Count | None = None

    def start(self) -> None:
        threading.Thread(target=self._keep, name="memslope-census", daemon=True).start()

    def count(self) -> Count:
        """Raises ApiError."""
        namespaces = self._api.list_metadata(core_path("namespaces"), {"labelSelector": self._namespaces})
        served = {n["name"]: dig(n, "labels") for n in namespaces if not n["name"].startswith(SYSTEM_PREFIXES)}
        pods = self._api.running_pods(None, f"{INJECT_LABEL}=true,!{SIDECAR_LABEL}")
        for name, labels in served.items():
            if labels.get(INJECT_LABEL) == "true":
                pods += self._api.running_pods(name, f"!{INJECT_LABEL},!{SIDECAR_LABEL}")
        missed: Counter[tuple[str, ...]] = Counter()
        for pod in pods:
            if pod["namespace"] in served and not is_ignored(pod):
                kind, name = find_workload(pod["name"], dig(pod, "labels"), controller_of(pod))
                missed[pod["namespace"], name, kind] += 1
        return Count(missed, Counter((pod["namespace"],) for pod in self._api.running_pods(None, SIDECAR_LABEL)))

    def collect(self) -> Iterator[Metric]:
        count = self._count
        yield _gauge("source_up", HELP["source_up"], ["source"], Counter({("kubernetes",): count is not None}))
        if count:
            # `namespace` is the injector's own, by service discovery.
            labels = ["pod_namespace", "workload", "workload_kind"]
            yield _gauge("injector_missed_pods", "Opted-in pods that run without the sidecar.", labels, count.missed)
            yield _gauge("injector_sidecar_pods", "Pods that run with the sidecar.", labels[:1], count.injected)

    def _keep(self) -> None:
        said = None
        while True:
            try:
                self._count, said = self.count(), None
            except Exception as error:
                self._count = None
                if str(error) != said:
                    said = str(error)
                    self._say(f"cannot look for pods that lack the sidecar: {error}")
            time.sleep(_SECONDS)


def _gauge(name: str, text: str, labels: list[str], values: Counter[tuple[str, ...]]) -> Metric:
    family = GaugeMetricFamily(f"memslope_{name}", text, labels=labels)
    for key, value in values.most_common(_MAX_SERIES):
        family.add_metric(key, value)
    return family
