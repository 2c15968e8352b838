"""Leader election on a Lease, whose annotations also tell `memslope status` how the controller is doing.

kubernetes.leaderelection is not used: it cannot release the Lease on exit, has no place for those annotations,
and has no Lease lock in the oldest client that memslope supports.
"""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.objects import format_time, parse_time
from memslope.kube.names import PREFIX
from memslope.kube.pods import Json, dig
from memslope.logs import internal_errors

LEASE_LABELS = {"app.kubernetes.io/name": "memslope", "app.kubernetes.io/component": "controller"}
LEASE_API = "/apis/coordination.k8s.io/v1"
_LEASE_SECONDS = 15
_RENEW_DEADLINE = 10.0  # A leader that cannot renew stops acting well before another may begin.
_RETRY_SECONDS = 2.5
_HEARTBEAT_NAMES = [PREFIX + name for name in ("last-pass", "interval", "namespaces", "watched-jobs", "trouble")]

log = logging.getLogger(__name__)


class Heartbeat(NamedTuple):
    """The leader's latest pass, as written in the Lease's annotations."""

    last_pass: float
    interval: float
    namespaces: Collection[str]  # Empty for all.
    watched_jobs: int | None
    error: str | None

    def annotations(self) -> dict[str, str | None]:
        jobs = None if self.watched_jobs is None else str(self.watched_jobs)
        values = format_time(self.last_pass), f"{self.interval:g}", ",".join(self.namespaces) or None, jobs, self.error
        return dict(zip(_HEARTBEAT_NAMES, values, strict=True))


def read_heartbeat(annotations: Mapping[str, str]) -> Heartbeat | None:
    last_pass, interval, namespaces, jobs, error = (annotations.get(name, "") for name in _HEARTBEAT_NAMES)
    with suppress(ValueError):
        covered = namespaces.split(",") if namespaces else ()
        return Heartbeat(parse_time(last_pass), float(interval), covered, int(jobs) if jobs else None, error or None)
    return None


class Lease(threading.Thread):
    """One replica's part in the election: a thread that acquires and renews the Lease."""

    def __init__(self, api: KubeApi, namespace: str, name: str) -> None:
        super().__init__(name="memslope-lease", daemon=True)
        self._api = api.with_retry_delays(())  # A late renewal is of no use, and the thread soon tries again.
        self._lease_name, self._collection = name, f"{LEASE_API}/namespaces/{namespace}/leases"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.heartbeat: Heartbeat | None = None  # Written at each renewal.
        self._held_until = self._last_change = 0.0
        self._last_spec: Json = {}
        self._stopping = threading.Event()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until and not self._stopping.is_set()

    def release(self) -> None:
        """Give up the Lease, so that another replica need not wait for it to expire."""
        self._stopping.set()
        self.join(2 * _RETRY_SECONDS)

    def run(self) -> None:
        logged = status = None
        while not self._stopping.is_set():
            try:
                status = logging.INFO, self._acquire_or_renew()
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:  # That only means that another replica was faster.
                    status = logging.WARNING, f"cannot use the Lease {self._lease_name}: {error}"
            except Exception as error:
                internal_errors.report(log, f"The Lease {self._lease_name} was not renewed", error)
            if status and status != logged:
                log.log(*status)
                logged = status
            self._stopping.wait(_RETRY_SECONDS)
        with suppress(ApiError):
            found = self._api.find(f"{self._collection}/{self._lease_name}")
            if found and dig(found, "spec").get("holderIdentity") == self._identity:
                self._write(found, {"holderIdentity": None})

    def _acquire_or_renew(self) -> str:
        """One try. Returns this replica's role, for the log."""
        found = self._api.find(f"{self._collection}/{self._lease_name}")
        began, spec = time.monotonic(), dig(found or {}, "spec")
        # It expires by how long we have seen it unchanged, as the holder's clock may be wrong.
        if spec != self._last_spec:
            self._last_spec, self._last_change = spec, began
        holder, expired = spec.get("holderIdentity"), began - self._last_change >= spec.get("leaseDurationSeconds", 0)
        if holder and holder != self._identity and not expired:
            self._held_until = 0.0
            return f"standing by, while {holder} leads"
        now = format_time(time.time(), precise=True)
        claim = {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        if holder != self._identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        self._write(found, claim)
        self._held_until = began + _RENEW_DEADLINE
        return "leading"

    def _write(self, found: Json | None, spec: Json) -> None:
        if found is None:
            metadata: Json = {"name": self._lease_name, "labels": LEASE_LABELS}
            self._api.create(self._collection, {"metadata": metadata, "spec": spec})
        else:
            annotations = self.heartbeat.annotations() if self.heartbeat else {}
            metadata = {"resourceVersion": found["metadata"]["resourceVersion"], "annotations": annotations}
            self._api.merge(f"{self._collection}/{self._lease_name}", {"metadata": metadata, "spec": spec})
