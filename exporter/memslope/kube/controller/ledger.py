"""The ledger: the evictions of the last day, in a ConfigMap. Each is written down before it is made.

A write names the version that it has read, so two controllers cannot both act on the same limits.
"""

import json
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.controller.objects import Ref
from memslope.kube.pods import Json, dig

RETENTION_SECONDS = 86400
_FORMAT_VERSION = 1
_HALT_PREFIX = "halted.memslope.io/"  # With a namespace, the annotation that halts restarts there.
_KEY = "restarts.json"


class LedgerError(Exception):
    """The ledger is missing or unreadable, so nothing may be restarted."""


class EvictionStage(StrEnum):
    """How far an eviction has come. All after EVICTED are final."""

    INTENDED = "intended"
    EVICTED = "evicted"
    REPLACED = "replaced"
    COMPLETED = "completed"  # The owner took the eviction for the end of the work.
    FAILED = "failed"
    LOST = "lost"  # The owner is gone, or has not replaced the pod in time.


class LedgerEntry(NamedTuple):
    """One eviction. The field names are the keys of the stored format."""

    time: float
    stage: EvictionStage
    namespace: str
    pod: Ref
    pod_version: str
    grace: float
    owners: tuple[Ref, ...]
    head: Ref  # The gang's owner.
    selector: str  # Of the gang's pods.
    newest_pod: float  # When the gang's youngest pod was created. A younger one is a replacement.
    vanished_successes: int  # Before the eviction. See evictor.py.
    evidence: str

    @property
    def is_open(self) -> bool:
        return self.stage in (EvictionStage.INTENDED, EvictionStage.EVICTED)

    def is_recent(self, now: float) -> bool:
        """Whether it is open, and within its pod's grace period plus a minute for the owner to react."""
        return self.is_open and now < self.time + self.grace + 60


class Ledger(NamedTuple):
    """The content of the ConfigMap."""

    entries: tuple[LedgerEntry, ...] = ()
    halted: frozenset[str] = frozenset()  # Namespaces.
    version: str | None = None  # The resourceVersion, or None while it cannot be read.
    location: str = ""  # As kubectl's arguments.

    def resume_command(self, namespace: str) -> str:
        return f"kubectl annotate {self.location} {_HALT_PREFIX}{namespace}-"


class LedgerStore:
    """Reads and writes the ConfigMap, and holds its content as `ledger`. Its methods raise ApiError and LedgerError."""

    def __init__(self, api: KubeApi, namespace: str, name: str) -> None:
        self._api, self._name, self._location = api, name, f"-n {namespace} configmap {name}"
        self._collection, self.ledger = core_path("configmaps", namespace), Ledger()

    def refresh(self) -> None:
        """Read it, or create it. The chart withholds that right, so that a deletion cannot quietly reset the limits."""
        self.ledger = self.ledger._replace(version=None)  # If the read fails, this stops all evictions.
        found = self._api.find(f"{self._collection}/{self._name}")
        try:
            self._load(found or self._api.create(self._collection, {"metadata": {"name": self._name}}))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise LedgerError(f"the ConfigMap {self._name} is gone. Upgrade the chart to create it again") from None

    def write(self, entry: LedgerEntry, now: float, *, remove: bool = False) -> None:
        """Add, replace or remove one pod's entry. Fails with 409 if the ConfigMap has changed since it was read."""
        others = [other for other in self.ledger.entries if other.pod.uid != entry.pod.uid]
        entries, halts = others if remove else [*others, entry], {}
        if entry.stage is EvictionStage.COMPLETED:
            halts[_HALT_PREFIX + entry.namespace] = f"{entry.owners[0]} completed on the eviction of {entry.pod.name}"
        kept = [one._asdict() for one in entries if one.is_open or now - one.time < RETENTION_SECONDS]
        data = {_KEY: json.dumps({"version": _FORMAT_VERSION, "restarts": kept})}
        patch = {"metadata": {"resourceVersion": self.ledger.version, "annotations": halts}, "data": data}
        self._load(self._api.merge(f"{self._collection}/{self._name}", patch))

    def _load(self, found: Json) -> None:
        names, text = dig(found, "metadata", "annotations"), dig(found, "data").get(_KEY)
        halted = frozenset(name.removeprefix(_HALT_PREFIX) for name in names if name.startswith(_HALT_PREFIX))
        entries = parse_entries(text, f"{_KEY} in the ConfigMap {self._name}") if text else ()
        self.ledger = Ledger(entries, halted, found["metadata"]["resourceVersion"], self._location)


def parse_entries(text: str, where: str = _KEY) -> tuple[LedgerEntry, ...]:
    try:
        stored = json.loads(text)
        if stored["version"] > _FORMAT_VERSION:
            raise LedgerError(f"{where} was written by a later memslope, so nothing is restarted")
        return tuple(map(_parse_entry, stored["restarts"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LedgerError(f"{where} is damaged, so nothing is restarted") from None


def _parse_entry(stored: Json) -> LedgerEntry:
    fields = {name: stored[name] for name in LedgerEntry._fields}
    fields |= {name: float(stored[name]) for name in ("time", "grace", "newest_pod")}
    fields |= {"pod": Ref(*stored["pod"]), "head": Ref(*stored["head"]), "stage": EvictionStage(stored["stage"])}
    fields["owners"] = tuple(Ref(*owner) for owner in stored["owners"])
    return LedgerEntry(**fields)
