"""Keeps track of whose pods a ResourceQuota has refused, from controllers' Events and from admission."""

import re
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.quota.job_size import KINDS
from memslope.kube.webhook.quota.usage import SIDECAR_RESOURCES, Quota, Usage, footprint, parse_usage
from memslope.kube.workloads import controlling_reference

EVENT_REASON = "MemslopeQuotaBlocksJob"  # That of the injector's own Events.
# The API server's words, which controllers quote in an Event. It lists only the resources that are exceeded.
_EXCEEDED = re.compile(r"exceeded quota: ([\w.-]+), requested: (\S+), used: ")
_WARNINGS = {"fieldSelector": "type=Warning"}  # Each operator has a reason of its own for this Event.
_MAX_AGE = 3600.0  # A controller tries again within 17 minutes.
_MAX_REFUSALS = 5000


class Owner(NamedTuple):
    """The object that makes a pod. For a pod that has none, the pod itself, without a UID."""

    api_version: str
    kind: str
    name: str
    uid: str

    @classmethod
    def parse(cls, reference: Json) -> "Owner":
        return cls(*(reference.get(key) or "" for key in ("apiVersion", "kind", "name", "uid")))


class Refusal(NamedTuple):
    """The last time that one of an owner's pods was over a quota."""

    namespace: str
    owner: Owner
    time: float
    requested: Mapping[str, Usage]  # What the pod would take, by quota. Empty if only our own Event tells of it.
    exceeded: frozenset[str]
    sidecar: Usage  # The part of `requested` that is known to be for a sidecar in its manifest.
    labels: Json  # The pod's, if they are known.


class Refusals:
    """The latest refusal of each owner, as long as it is one that sidecars could have caused."""

    def __init__(self, api: KubeApi) -> None:
        self._api, self._lock = api, threading.Lock()
        self._refusals: dict[tuple[str, Owner], Refusal] = {}
        self._version: str | None = None

    @property
    def is_following(self) -> bool:
        return self._version is not None

    def follow_events(self) -> None:
        """Watch the cluster's warning Events for some minutes. Raises ApiError."""
        try:
            if self._version is None:
                listed, version = self._api.list_with_version(
                    core_path("events"), {**_WARNINGS, "limit": "500"}, _parse
                )
                for refusal in sorted(filter(None, listed), key=lambda refusal: refusal.time):
                    self._add(refusal)
                self._version = version
            for change, event in self._api.watch(core_path("events"), _WARNINGS, self._version):
                self._version = event["metadata"]["resourceVersion"]
                if change in ("ADDED", "MODIFIED") and (found := _parse(event)):
                    self._add(found)
        except ApiError as error:
            self._version = None
            # Where warnings are rare, the last one's version expires between two watches.
            if error.status != HTTPStatus.GONE:
                raise

    def note_admission(self, namespace: str, pod: Json, quotas: Sequence[Quota]) -> None:
        """Note a pod that a quota is about to refuse. Not every maker of pods writes an Event about that."""
        metadata, charged = dig(pod, "metadata"), footprint(pod["spec"])
        covering = [quota for quota in quotas if quota.covers(charged)]
        exceeded = {name for quota in covering for name in quota.excess(quota.used + charged.whole, charged.whole)}
        if exceeded:
            name = metadata.get("name") or metadata.get("generateName")
            owner = Owner.parse(controlling_reference(metadata) or {"apiVersion": "v1", "kind": "Pod", "name": name})
            requested, labels = {quota.name: charged.whole for quota in covering}, dig(metadata, "labels")
            self._add(Refusal(namespace, owner, time.time(), requested, frozenset(exceeded), charged.sidecar, labels))

    def by_namespace(self) -> dict[str, list[Refusal]]:
        found: dict[str, list[Refusal]] = {}
        with self._lock:
            oldest = time.time() - _MAX_AGE
            self._refusals = {key: refusal for key, refusal in self._refusals.items() if refusal.time > oldest}
            for refusal in self._refusals.values():
                if refusal.exceeded <= SIDECAR_RESOURCES:
                    found.setdefault(refusal.namespace, []).append(refusal)
        return found

    def forget(self, refusal: Refusal) -> None:
        """Drop a refusal that is over, unless a later one has taken its place."""
        with self._lock:
            if self._refusals.get((refusal.namespace, refusal.owner)) is refusal:
                del self._refusals[refusal.namespace, refusal.owner]

    def _add(self, refusal: Refusal) -> None:
        key = refusal.namespace, refusal.owner
        with self._lock:
            if earlier := self._refusals.pop(key, None):
                known = refusal if refusal.requested else earlier
                refusal = known._replace(time=refusal.time, labels=refusal.labels or earlier.labels)
            self._refusals[key] = refusal
            if len(self._refusals) > _MAX_REFUSALS:
                del self._refusals[next(iter(self._refusals))]


def _parse(event: Json) -> Refusal | None:
    namespace, owner = event["metadata"]["namespace"], Owner.parse(dig(event, "involvedObject"))
    found = _EXCEEDED.search(event.get("message") or "")
    # The injector's own Event outlasts it, and may be the only trace of a job whose maker does not try again.
    is_own = event.get("reason") == EVENT_REASON and owner.kind in KINDS
    if not found and not is_own:
        return None
    stated = dig(event, "series").get("lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    try:
        when = min(datetime.fromisoformat(stated or event["metadata"]["creationTimestamp"]).timestamp(), time.time())
        if not found:
            return Refusal(namespace, owner, when, {}, frozenset(), Counter(), {})
        requested = parse_usage(dict(entry.split("=") for entry in found[2].split(",")).items())
    except ValueError:  # Anyone can write an Event.
        return None
    if not requested:  # It is about a volume or another object.
        return None
    return Refusal(namespace, owner, when, {found[1]: requested}, frozenset(requested), Counter(), {})
