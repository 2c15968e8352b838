"""Leader election on a Lease, which also tells `memslope status` how the controller is doing."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus

from memslope.kube.api import Api, ApiError
from memslope.kube.controller.times import format_time
from memslope.kube.pods import Json, dig

LABELS = {"app.kubernetes.io/name": "memslope", "app.kubernetes.io/component": "controller"}
LEASES = "/apis/coordination.k8s.io/v1"
_DURATION = 15
_TRUSTED_SHARE = 2 / 3
"""A leader stops well before another may begin."""
_TRIES_PER_DURATION = 6


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, identity: str, say: Callable[[str], None]) -> None:
        self._api, self._name, self._identity, self._say = api.with_waits(()), name, identity, say
        self._collection = f"{LEASES}/namespaces/{namespace}/leases"
        self.annotations: Mapping[str, str | None] = {}
        """Written at each renewal."""
        self._held_until = 0.0
        self._seen: tuple[Json, float] = ({}, 0.0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="memslope-lease", daemon=True)

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until and not self._stopping.is_set()

    def start(self) -> None:
        self._thread.start()

    def release(self) -> None:
        """So that another replica need not wait."""
        self._stopping.set()
        self._thread.join(_DURATION / 3)

    def _keep(self) -> None:
        said = ""
        while not self._stopping.is_set():
            try:
                news = self._contend()
            except ApiError as error:
                news = said if error.status == HTTPStatus.CONFLICT else f"cannot use the Lease {self._name}: {error}"
            except Exception as error:
                news = f"cannot use the Lease {self._name}: {error!r}"
            if news and news != said:
                self._say(said := news)
            self._stopping.wait(_DURATION / _TRIES_PER_DURATION)
        with suppress(ApiError):
            found = self._read()
            if found and dig(found, "spec").get("holderIdentity") == self._identity:
                self._write(found, {"holderIdentity": None})

    def _contend(self) -> str:
        found = self._read()
        began, spec = time.monotonic(), dig(found or {}, "spec")
        holder = spec.get("holderIdentity")
        # By how long it has stood unchanged here, as the holder's clock may be wrong.
        self._seen = self._seen if spec == self._seen[0] else (spec, began)
        if holder not in (None, "", self._identity) and began - self._seen[1] < spec.get("leaseDurationSeconds", 0):
            self._held_until = 0.0
            return f"standing by, while {holder} leads"
        now = format_time(time.time(), precise=True)
        claim = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION, "renewTime": now}
        if holder != self._identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        self._write(found, claim)
        self._held_until = began + _TRUSTED_SHARE * _DURATION
        return "leading"

    def _read(self) -> Json | None:
        return self._api.find(f"{self._collection}/{self._name}")

    def _write(self, found: Json | None, spec: Json) -> None:
        if found is None:
            self._api.create(self._collection, {"metadata": {"name": self._name, "labels": LABELS}, "spec": spec})
        else:
            metadata = {"resourceVersion": found["metadata"]["resourceVersion"], "annotations": dict(self.annotations)}
            self._api.merge(f"{self._collection}/{self._name}", {"metadata": metadata, "spec": spec})
