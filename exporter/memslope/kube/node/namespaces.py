"""Which namespaces of a node's pods are to be ignored. A thread looks them up, so that no sample waits for that."""

import logging
import random
import threading
import time
from collections.abc import Iterator, Mapping, Set

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.namespaces import ignored_namespaces_metric, namespace_action
from memslope.logs import internal_errors

_API_TIMEOUT = 5.0
# The most seconds until a namespace is read again. A scrape and the rules add 45, and a change must act within 120.
_REFRESH = 75.0
_JITTER = 0.1  # It is up to this share sooner, so that agents that started together drift apart.

log = logging.getLogger(__name__)


class IgnoredNamespaces(Collector):
    """Reads each by its name. A watch would send every namespace of the cluster to every node."""

    def __init__(self, api: KubeApi) -> None:
        self._api, self._changed = api, threading.Event()
        self._wanted: Set[str] = frozenset()
        self._due: dict[str, float] = {}
        self._is_ignored: Mapping[str, bool] = {}  # It is replaced, and outlasts an outage.
        self._failing = False
        threading.Thread(target=self._run, name="memslope-namespaces", daemon=True).start()

    def follow(self, namespaces: Set[str]) -> None:
        """Name the namespaces to look up from now on."""
        if namespaces != self._wanted:
            self._wanted = namespaces
            self._changed.set()

    @property
    def has_tried_all(self) -> bool:
        return self._wanted <= self._is_ignored.keys()

    def collect(self) -> Iterator[Metric]:
        if ignored := [name for name, is_ignored in self._is_ignored.items() if is_ignored]:
            yield ignored_namespaces_metric(ignored)

    def _run(self) -> None:
        while True:
            self._changed.wait(min(self._due.values()) - time.monotonic() if self._due else None)
            self._changed.clear()
            self._due = {name: self._due.get(name, 0.0) for name in self._wanted}
            self._is_ignored = {name: found for name, found in self._is_ignored.items() if name in self._due}
            for name, due in self._due.items():
                if due <= time.monotonic():
                    is_ignored = self._is_ignored.get(name, False)
                    with internal_errors.caught(log, "A namespace's memslope.io/action is unknown"):
                        is_ignored = self._look_up(name, last_known=is_ignored)
                    self._is_ignored = {**self._is_ignored, name: is_ignored}
                    self._due[name] = time.monotonic() + _seconds_to_refresh()

    def _look_up(self, name: str, *, last_known: bool) -> bool:
        try:
            # Version 0 is answered from the API server's cache.
            found = self._api.get(core_path("namespaces", name=name), {"resourceVersion": "0"}, _API_TIMEOUT)
        except ApiError as error:
            level, self._failing = logging.DEBUG if self._failing else logging.WARNING, True
            log.log(level, "namespace %s cannot be read, so a change of its action is missed: %s", name, error)
            return last_known
        self._failing = False
        return namespace_action(found["metadata"]) == "ignore"


def _seconds_to_refresh() -> float:
    return _REFRESH * random.uniform(1 - _JITTER, 1)
