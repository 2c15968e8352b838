"""A watch on the pods that have a sidecar, which picks out those whose status suggests a death by memory.

A pod can start, die and be deleted between two passes without ever being scraped, so nothing else would find it.
"""

import logging
import threading
import time
from http import HTTPStatus

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.objects import Pod, pods_path, read_pod
from memslope.kube.deaths.evidence import read_evidence
from memslope.kube.deaths.recent import EXPORT_SECONDS
from memslope.kube.names import SIDECAR_LABEL
from memslope.kube.pods import Json
from memslope.logs import internal_errors

_QUERY = {"labelSelector": SIDECAR_LABEL}
_MIN_WAIT, _MAX_WAIT = 0.5, 120.0  # Each new start is a list of all those pods.
_MAX_FAILURES = 3  # In a row, before they count as an error. A restart of the API server breaks every watch.

log = logging.getLogger(__name__)


class DeathWatch:
    """Watches one namespace, or all. It runs on every replica, so that a new leader knows of pods that are gone."""

    def __init__(self, api: KubeApi, namespace: str | None) -> None:
        self._api, self._path = api, pods_path(namespace)
        self._version: str | None = None  # Up to which all changes have been read.
        self._changed: dict[str, Pod] = {}  # By UID.
        self._gone_at: dict[str, float] = {}  # Of those that were deleted, oldest first.
        self._lock, self._failures = threading.Lock(), 0
        self.error: str | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, name="memslope-deaths", daemon=True).start()

    def take(self) -> dict[str, Pod]:
        """The latest copy of each such pod that has changed since the last call, by its UID."""
        with self._lock:
            changed, self._changed, self._gone_at = self._changed, {}, {}
        return changed

    def follow(self) -> None:
        """Read changes until the API server ends the request. The first call lists the pods, as after a failure."""
        version, self._version = self._version, None
        try:
            if not version:
                # Version 0 is answered from the API server's cache. A watch from it would need no list, but some
                # servers refuse that: they take it for a streaming list, which needs a recent etcd.
                pods, version = self._api.list_with_version(self._path, _QUERY | {"resourceVersion": "0"}, _if_dead)
                for listed in filter(None, pods):
                    self._keep(listed, is_gone=False)
            for kind, found in self._api.watch(self._path, _QUERY, version):
                version, self._failures, self.error = found["metadata"]["resourceVersion"], 0, None
                if kind != "BOOKMARK" and (pod := _if_dead(found)):
                    self._keep(pod, is_gone=kind == "DELETED")
        except Exception as error:
            if not isinstance(error, ApiError):
                internal_errors.report(log, "The watch of pods failed, and is started again", error)
            # Gone means that the watch fell too far behind, which a new start fixes.
            self._failures += not (isinstance(error, ApiError) and error.status == HTTPStatus.GONE)
            if self._failures >= _MAX_FAILURES:
                self.error = f"pods cannot be watched, so deaths may be missed: {error}"
        else:
            self._version, self._failures, self.error = version, 0, None

    def _keep(self, pod: Pod, *, is_gone: bool) -> None:
        now = time.monotonic()
        with self._lock:
            self._changed[pod.uid] = pod.as_gone() if is_gone else pod
            if is_gone:
                self._gone_at[pod.uid] = now
            # A replica that does not lead never takes them.
            while self._gone_at and now - self._gone_at[oldest := next(iter(self._gone_at))] > EXPORT_SECONDS:
                del self._gone_at[oldest], self._changed[oldest]

    def _run(self) -> None:
        while True:
            self.follow()
            time.sleep(min(_MIN_WAIT * 2 ** min(self._failures, 10), _MAX_WAIT))


def _if_dead(pod: Json) -> Pod | None:
    return read_pod(pod) if read_evidence(pod).suggests_death else None
