"""Evicts a pod, and finds out the outcome. The ledger is written first, so another leader can go on from there."""

from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.cluster import Cluster, PodEvent
from memslope.kube.controller.ledger import EvictionStage, LedgerEntry, LedgerStore
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import OwnerChain, Pod, has_condition, list_pods, pods_path, read_pod
from memslope.kube.controller.owners import JOB, OWNER_KINDS, count_pods, find_owner
from memslope.kube.controller.refusals import Refusal, RefusalReason
from memslope.kube.pods import Json, dig
from memslope.units import format_duration

_POD_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)  # A conflict means that another pod has its name.
_REPLACEMENT_TIMEOUT = 900.0
_IN_FLIGHT_SECONDS = 180.0  # Longer than all retries, plus the minute that the API server may spend on the last.
_STAGE_EVENTS = {  # The reason and the message of each stage's Event.
    EvictionStage.EVICTED: ("EvictedBeforeOOM", "Evicted, with {grace} to save its work. {entry.evidence}"),
    EvictionStage.REPLACED: ("ReplacedAfterEviction", "{entry.head} has started a pod in its place."),
    EvictionStage.FAILED: ("FailedAfterEviction", "{entry.head} failed after the eviction. {entry.evidence}"),
    EvictionStage.LOST: ("NotReplaced", "{entry.head} is gone, or no pod has replaced this one within {timeout}."),
    EvictionStage.COMPLETED: (
        "CompletedOnEviction",
        "The pod exited with 0 when it was evicted, so {entry.owners[0]} counts its work as done. The training is "
        "probably unfinished. It must exit non-zero on SIGTERM. Nothing more is restarted in this namespace until "
        "you run: {resume}",
    ),
}


class Evictor:
    """Makes evictions and keeps their ledger. Its methods raise ApiError, LedgerError and LeadershipLostError."""

    def __init__(self, cluster: Cluster, store: LedgerStore, metrics: ControllerMetrics) -> None:
        self._cluster, self.store, self._metrics = cluster, store, metrics

    def evict(self, entry: LedgerEntry) -> Refusal | None:
        """Write the entry, then evict its pod. Returns why the API server refuses, if it does."""
        try:
            # A disruption budget can refuse for hours, and that is not worth two writes of the ledger at each pass.
            self._cluster.evict(entry.namespace, entry.pod, dry_run=True)
        except ApiError as error:
            return None if error.status in _POD_GONE else _refusal(error)
        self._cluster.assert_leader()
        self.store.write(entry, entry.time)
        try:
            self._cluster.evict(entry.namespace, entry.pod)
        except ApiError as error:
            # An earlier try may have gone through. If so, or if no answer came, `follow` finds out.
            if error.is_transient or error.status in _POD_GONE:
                return None
            self.store.write(entry, entry.time, remove=True)
            return _refusal(error)
        self._advance(entry, EvictionStage.EVICTED, entry.time)
        return None

    def follow(self, entry: LedgerEntry, now: float) -> None:
        """Move an open eviction on to its next stage, or drop it if it never took place."""
        overdue = now - entry.time > entry.grace + _REPLACEMENT_TIMEOUT
        try:
            stage = _observe(self._cluster.api, entry, now)
        except ApiError:
            # Turning restarts off in the chart takes away the right to read owners.
            if not overdue:
                raise
            stage = EvictionStage.LOST
        if stage is None:
            self._cluster.assert_leader()
            self.store.write(entry, now, remove=True)
        elif stage is not entry.stage:
            self._advance(entry, stage, now)
        elif overdue:
            self._advance(entry, EvictionStage.LOST, now)

    def _advance(self, entry: LedgerEntry, stage: EvictionStage, now: float) -> None:
        (reason, template), resume = _STAGE_EVENTS[stage], self.store.ledger.resume_command(entry.namespace)
        grace, timeout = format_duration(entry.grace), format_duration(_REPLACEMENT_TIMEOUT)
        message = template.format(entry=entry, grace=grace, timeout=timeout, resume=resume)
        # The Event comes first. If the write then fails, recording it again changes nothing.
        event = PodEvent(reason, message, entry.pod.uid, warning=stage is not EvictionStage.REPLACED)
        self._cluster.events.record(entry.namespace, entry.pod, entry.owners, event)
        self._cluster.assert_leader()
        evidence = entry.evidence if stage is EvictionStage.EVICTED else ""
        self.store.write(entry._replace(stage=stage, evidence=evidence), now)
        self._metrics.actions.labels(stage).inc()


def new_entry(pod: Pod, chain: OwnerChain, now: float, evidence: str) -> LedgerEntry:
    """The ledger entry for an eviction that is about to be made."""
    gang = chain.gang
    assert gang
    return LedgerEntry(
        time=round(now, 1),
        stage=EvictionStage.INTENDED,
        namespace=pod.namespace,
        pod=pod.ref,
        pod_version=pod.version,
        grace=pod.grace,
        owners=chain.owners,
        head=gang.owner,
        selector=gang.selector,
        newest_pod=max(other.created for other in (pod, *gang.pods)),
        vanished_successes=sum(_vanished_successes(job, gang.pods, pod.uid) for job in gang.jobs if pod.is_of(job)),
        evidence=evidence,
    )


def _refusal(error: ApiError) -> Refusal:
    if error.disruption_budget:
        return Refusal(RefusalReason.DISRUPTION_BUDGET, f"{error.disruption_budget.rstrip('.')}.")
    if error.is_transient:
        raise error
    return Refusal(RefusalReason.EVICTION_DENIED, f"the API server refuses the eviction: {error}")


def _vanished_successes(job: Json, pods: Sequence[Pod], evicted_uid: str) -> int:
    """How many of a Job's successes have no pod left to show. If that rises, it counted the evicted pod as done."""
    shown = sum(pod.phase == "Succeeded" and pod.uid != evicted_uid and pod.is_of(job) for pod in pods)
    return count_pods(job, "succeeded") - shown


def _observe(api: KubeApi, entry: LedgerEntry, now: float) -> EvictionStage | None:
    """An open eviction's stage, or None if it never took place. The pod is soon gone, so this asks its owners."""
    found = api.find(pods_path(entry.namespace, entry.pod.name))
    pod = read_pod(found) if found and found["metadata"]["uid"] == entry.pod.uid else None
    if entry.stage is EvictionStage.INTENDED:
        if pod is None or pod.terminating:
            return EvictionStage.EVICTED
        return None if now - entry.time > _IN_FLIGHT_SECONDS else EvictionStage.INTENDED
    # In this order: a Job counts a pod after the pod shows its last phase, and before it lets the pod go.
    owner = find_owner(api, entry.namespace, entry.owners[0])
    gang_owner = owner if entry.head == entry.owners[0] else find_owner(api, entry.namespace, entry.head)
    pods = list_pods(api, entry.namespace, labelSelector=entry.selector)
    successors = [other for other in pods if other.created > entry.newest_pod]
    if (pod is None or pod.phase == "Succeeded") and _counted_as_done(api, entry, owner, pods, not gang_owner):
        return EvictionStage.COMPLETED
    if gang_owner and has_condition(gang_owner, "Failed"):
        return EvictionStage.FAILED
    if pod is None and successors and all(other.phase != "Pending" for other in successors):
        return EvictionStage.REPLACED
    return EvictionStage.LOST if gang_owner is None and pod is None else EvictionStage.EVICTED


def _counted_as_done(api: KubeApi, entry: LedgerEntry, owner: Json | None, pods: list[Pod], gang_gone: bool) -> bool:
    """Whether the pod's direct owner took its exit for the end of its work."""
    kind = OWNER_KINDS.get(entry.owners[0].group_kind)
    if not kind or not kind.success_condition:
        return False
    replaced = any(pod.created > entry.newest_pod for pod in pods)
    if not owner:
        # A short ttlSecondsAfterFinished has removed the owner, or a person has.
        return gang_gone and not replaced and _last_phase(api, entry) == "Succeeded"
    if entry.owners[0].group_kind == JOB:  # It counts each pod, long before it has the condition.
        appears_so = _vanished_successes(owner, pods, entry.pod.uid) > max(0, entry.vanished_successes)
    else:
        appears_so = has_condition(owner, kind.success_condition) and not replaced
    # The success may be that of another pod, which has since been deleted.
    return appears_so and _last_phase(api, entry) in ("Succeeded", None)


def _last_phase(api: KubeApi, entry: LedgerEntry) -> str | None:
    """The evicted pod's last phase. A watch replays a deleted pod's changes for a few minutes."""
    phase, query = None, {"fieldSelector": f"metadata.name={entry.pod.name}"}
    with suppress(ApiError):
        for _, found in api.watch(pods_path(entry.namespace), query, entry.pod_version, seconds=1):
            if found["metadata"].get("uid") == entry.pod.uid:
                phase = dig(found, "status").get("phase")
    return phase
