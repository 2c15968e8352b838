"""The evictions of the last day, in a ConfigMap. Each is written down before it is made.

A write names the version that it has read, so two controllers cannot both act on the same limits.
"""

import json
from collections.abc import Iterable
from enum import StrEnum
from http import HTTPStatus
from typing import Any, NamedTuple

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.controller.objects import Ref
from memslope.kube.pods import Json, dig

VERSION = 1
KEPT_SECONDS = 86400
HALT_PREFIX = "halted.memslope.io/"
"""Of the annotation that a person removes. Its name is the namespace."""
_OUTCOME_SECONDS = 60
_KEY = "restarts.json"


class LedgerError(Exception):
    pass


class Stage(StrEnum):
    INTENDED = "intended"
    EVICTED = "evicted"
    REPLACED = "replaced"
    COMPLETED = "completed"
    """The owner took the eviction for the end of the work."""
    FAILED = "failed"
    LOST = "lost"


class Restart(NamedTuple):
    time: float
    stage: Stage
    namespace: str
    pod: Ref
    pod_version: str
    grace: float
    owners: tuple[Ref, ...]
    head: Ref
    selector: str
    newest_pod: float
    """When the gang's youngest pod was created. A younger one is a replacement."""
    vanished_successes: int
    """The Job's successes that had no pod to show for them."""
    evidence: str

    @property
    def open(self) -> bool:
        return self.stage in (Stage.INTENDED, Stage.EVICTED)

    def is_fresh(self, now: float) -> bool:
        """Its pod may still be stopping, and its owner has yet to show what it makes of that."""
        return self.open and now < self.time + self.grace + _OUTCOME_SECONDS


class Ledger(NamedTuple):
    restarts: tuple[Restart, ...] = ()
    halted: frozenset[str] = frozenset()
    version: str | None = None
    """None while it cannot be read."""
    home: str = ""
    """Its place, in kubectl's words."""

    def without(self, restart: Restart) -> list[Restart]:
        return [other for other in self.restarts if other.pod.uid != restart.pod.uid]

    def clearing_command(self, namespace: str) -> str:
        return f"kubectl annotate {self.home} {HALT_PREFIX}{namespace}-"


class LedgerStore:
    """Its methods raise ApiError and LedgerError."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._name, self._home = api, name, f"-n {namespace} configmap {name}"
        self._collection = core_path("configmaps", namespace)

    def read(self) -> Ledger:
        """The chart gives no right to make one. Were it deleted, the limits and halts would be lost unnoticed."""
        found = self._api.find(f"{self._collection}/{self._name}")
        try:
            return self._parse(found or self._api.create(self._collection, {"metadata": {"name": self._name}}))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise LedgerError(f"the ConfigMap {self._name} is gone. An upgrade of the chart makes it anew") from None

    def write(self, ledger: Ledger, restarts: Iterable[Restart], now: float, halt: Restart | None = None) -> Ledger:
        """Fails with 409 unless `ledger` is still the latest."""
        kept = [restart._asdict() for restart in restarts if restart.open or now - restart.time < KEPT_SECONDS]
        notes = (
            {HALT_PREFIX + halt.namespace: f"{halt.owners[0]} completed on the eviction of {halt.pod.name}"}
            if halt
            else {}
        )
        body: dict[str, Any] = {"data": {_KEY: json.dumps({"version": VERSION, "restarts": kept})}}
        body["metadata"] = {"resourceVersion": ledger.version, "annotations": notes}
        return self._parse(self._api.merge(f"{self._collection}/{self._name}", body))

    def _parse(self, found: Json) -> Ledger:
        names = dig(found, "metadata", "annotations")
        halted = frozenset(name.removeprefix(HALT_PREFIX) for name in names if name.startswith(HALT_PREFIX))
        text = dig(found, "data").get(_KEY)
        try:
            restarts = parse_restarts(text) if text else ()
        except LedgerError as error:
            raise LedgerError(f"{_KEY} in the ConfigMap {self._name} {error}, so nothing is restarted") from None
        return Ledger(restarts, halted, found["metadata"]["resourceVersion"], self._home)


def parse_restarts(text: str) -> tuple[Restart, ...]:
    try:
        stored = json.loads(text)
        if stored["version"] > VERSION:
            raise LedgerError("was written by a later memslope")
        return tuple(map(_restart, stored["restarts"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LedgerError("is damaged") from None


def _restart(entry: Json) -> Restart:
    fields = {name: entry[name] for name in Restart._fields}
    fields |= {name: float(entry[name]) for name in ("time", "grace", "newest_pod")}
    fields |= {"pod": Ref(*entry["pod"]), "head": Ref(*entry["head"]), "stage": Stage(entry["stage"])}
    fields["owners"] = tuple(Ref(*owner) for owner in entry["owners"])
    return Restart(**fields)
