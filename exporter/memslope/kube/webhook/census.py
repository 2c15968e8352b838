"""Running pods that opted in and have no sidecar. The webhook fails open, so nothing else would tell of them."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memslope.kube.api import Api
from memslope.kube.names import INJECT_LABEL, SIDECAR_LABEL, SYSTEM_PREFIXES
from memslope.kube.pods import Json, dig, is_ignored
from memslope.kube.workloads import controller_of, find_workload

_SECONDS = 30.0
_MAX_WORKLOADS = 1000

Missed = Counter[tuple[str, str, str]]
"""By namespace, workload and its kind."""


class Census(Collector):
    def __init__(self, api: Api, namespaces: str, say: Callable[[str], None]) -> None:
        """`namespaces` selects those that the webhook serves."""
        self._api, self._namespaces, self._say = api, namespaces, say
        self._missed: Missed | None = None

    def start(self) -> None:
        threading.Thread(target=self._keep, name="memslope-census", daemon=True).start()

    def count(self) -> Missed:
        """Raises ApiError."""
        namespaces = self._list("namespaces", labelSelector=self._namespaces)
        served = {n["name"]: dig(n, "labels") for n in namespaces if not n["name"].startswith(SYSTEM_PREFIXES)}
        pods = self._lacking("pods", f"{INJECT_LABEL}=true")
        for name, labels in served.items():
            if labels.get(INJECT_LABEL) == "true":
                pods += self._lacking(f"namespaces/{name}/pods", f"!{INJECT_LABEL}")
        missed: Missed = Counter()
        for pod in pods:
            if pod["namespace"] in served and not is_ignored(pod):
                kind, name = find_workload(pod["name"], dig(pod, "labels"), controller_of(pod))
                missed[pod["namespace"], name, kind] += 1
        return missed

    def collect(self) -> Iterator[Metric]:
        missed = self._missed
        up = GaugeMetricFamily("memslope_source_up", "1 if the source works.", labels=["source"])
        up.add_metric(["kubernetes"], missed is not None)
        # `namespace` is the injector's own, by service discovery.
        labels = ["pod_namespace", "workload", "workload_kind"]
        pods = GaugeMetricFamily("memslope_injector_missed_pods", "Opted-in pods that run unwatched.", labels=labels)
        for workload, count in missed.most_common(_MAX_WORKLOADS) if missed else ():
            pods.add_metric(workload, count)
        yield from (up, pods)

    def _lacking(self, path: str, opt_in: str) -> list[Json]:
        return self._list(path, labelSelector=f"{opt_in},!{SIDECAR_LABEL}", fieldSelector="status.phase=Running")

    def _list(self, path: str, **query: str) -> list[Json]:
        return self._api.list_metadata(f"/api/v1/{path}", query)

    def _keep(self) -> None:
        said = None
        while True:
            try:
                self._missed, said = self.count(), None
            except Exception as error:
                self._missed = None
                if str(error) != said:
                    said = str(error)
                    self._say(f"cannot look for pods that lack the sidecar: {error}")
            time.sleep(_SECONDS)
