"""Gathers the facts on each leaking pod for the restart policy, and carries out or records its decision."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from memslope.kube.controller.annotations import from_annotations
from memslope.kube.controller.cluster import Cluster, PodEvent
from memslope.kube.controller.evictor import Evictor, new_entry
from memslope.kube.controller.fleet import ObservedLeak
from memslope.kube.controller.ledger import RETENTION_SECONDS, EvictionStage, Ledger, LedgerEntry
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import OwnerChain, Pod, Ref
from memslope.kube.controller.owners import find_owner_chain
from memslope.kube.controller.policy import PodAction, RestartCase, RestartRules, check_eligibility, decide
from memslope.kube.controller.refusals import Refusal, RefusalReason
from memslope.kube.names import RESTART_REFUSAL, SUMMARY
from memslope.kube.pods import Json
from memslope.units import format_duration

_CHAIN_CACHE_SECONDS = 300.0
_LOOKUP_SECONDS_PER_PASS = 2.0  # In a large namespace, listing one job's pods takes the API server 0.1 s.
_DRY_RUN = Refusal(RefusalReason.DRY_RUN, "it would have been evicted, unless a disruption budget forbade that.")
_NORMAL_EVENTS = {RefusalReason.NOT_DUE: "RestartNotDue", RefusalReason.DRY_RUN: "RestartDryRun"}


class LeakingPod(NamedTuple):
    """A running pod that is labelled as leaking."""

    pod: Pod
    leak: ObservedLeak | None  # See `deciding_leak`. None if Prometheus has no fresh metrics of it.


class Restarter:
    """Evicts the leaking pods that ask for it and are due, and writes on the others why it does not."""

    def __init__(self, cluster: Cluster, evictor: Evictor, metrics: ControllerMetrics, rules: RestartRules) -> None:
        self._cluster, self._evictor, self._metrics, self._rules = cluster, evictor, metrics, rules
        self._now, self._breaker_open, self._lookup_seconds_left = 0.0, False, 0.0  # Of the current pass.
        self._near_since: dict[str, float] = {}  # By pod UID. See RestartCase.
        self._chains: dict[str, tuple[float, OwnerChain]] = {}  # With when each was read, by the direct owner's UID.
        self._dry_runs: dict[str, LedgerEntry] = {}  # By pod UID. They count against the limits, in memory only.

    def begin_pass(self, leaking: Sequence[LeakingPod], watched_jobs: int, now: float) -> bool:
        """Note which pods are near their limit, and forget those that are gone. Returns whether the breaker is open."""
        near = [(pod, leak) for pod, leak in leaking if leak and self._rules.is_near(leak)]
        jobs = {(pod.namespace, pod.workload) for pod, _ in near}
        self._breaker_open = self._rules.enabled and self._rules.trips_breaker(len(jobs), watched_jobs)
        self._near_since = {pod.uid: self._near_since.get(pod.uid, leak.sampled) for pod, leak in near}
        owners = {pod.owner.uid for pod, _ in leaking if pod.owner}
        self._chains = {uid: cached for uid, cached in self._chains.items() if uid in owners}
        self._dry_runs = {uid: entry for uid, entry in self._dry_runs.items() if now - entry.time < RETENTION_SECONDS}
        self._now, self._lookup_seconds_left = now, _LOOKUP_SECONDS_PER_PASS
        return self._breaker_open

    def consider(self, pod: Pod, leak: ObservedLeak | None) -> None:
        """Decide on one pod, and act on that. Raises ApiError, LedgerError and LeadershipLostError."""
        action = self._cluster.requested_action(pod)
        if action in (PodAction.ANNOTATE, PodAction.IGNORE):
            self._write_refusal(pod, None)
            return
        if any(entry.pod.uid == pod.uid for entry in self._evictor.store.ledger.entries):
            return
        near_since = self._near_since.get(pod.uid)
        case = RestartCase(self._now, pod, action, leak, self._ledger(), near_since, breaker_open=self._breaker_open)
        refusal = _DRY_RUN if pod.uid in self._dry_runs else check_eligibility(case, self._rules)
        # Otherwise a short outage of Prometheus would rewrite every leaking pod twice.
        if refusal and refusal.reason is RefusalReason.NO_FRESH_DATA and not self._was_near(pod):
            return
        chain = self._chain(pod, urgent=not refusal and near_since is not None) if self._rules.enabled else None
        case = case._replace(chain=chain or OwnerChain())
        if chain and not refusal:
            refusal = decide(case, self._rules) or self._restart(case)
        if refusal:
            self._refuse(case, refusal)

    def _restart(self, case: RestartCase) -> Refusal | None:
        """Read the pod, its namespace, its owners and the ledger again, and evict if the policy still agrees."""
        pod = self._cluster.pod(case.pod.key)
        if not pod or pod.uid != case.pod.uid or pod.terminating or pod.ended:
            return None
        if self._cluster.requested_action(pod, cached=False) != case.action:
            return None
        assert case.leak
        self._evictor.store.refresh()
        waited = max(0.0, time.time() - case.now)
        leak, chain = case.leak._replace(age=case.leak.age + waited), self._look_up(pod)
        case = case._replace(now=case.now + waited, pod=pod, leak=leak, ledger=self._ledger(), chain=chain)
        if refusal := decide(case, self._rules):
            return refusal
        entry = new_entry(pod, chain, case.now, _evidence(case))
        if self._rules.dry_run:
            self._dry_runs[pod.uid] = entry._replace(stage=EvictionStage.REPLACED)
            return _DRY_RUN
        if not (refusal := self._evictor.evict(entry)):
            self._write_refusal(pod, None)
        return refusal

    def _ledger(self) -> Ledger:
        stored = self._evictor.store.ledger
        return stored._replace(entries=(*stored.entries, *self._dry_runs.values()))

    def _was_near(self, pod: Pod) -> bool:
        """Whether the forecast in the pod's annotations is within the horizon."""
        recorded = from_annotations(pod.annotations)
        return bool(recorded and recorded.expected_oom and recorded.expected_oom - self._now < self._rules.horizon)

    def _chain(self, pod: Pod, *, urgent: bool) -> OwnerChain | None:
        """The pod's owners, perhaps from the cache, which will do for a refusal. None if a later pass must look."""
        read_at, chain = self._chains.get(pod.owner.uid, (0.0, None)) if pod.owner else (self._now, OwnerChain())
        outdated = self._now - read_at > (0 if urgent else _CHAIN_CACHE_SECONDS)
        return self._look_up(pod) if (urgent and not chain) or (outdated and self._lookup_seconds_left > 0) else chain

    def _look_up(self, pod: Pod) -> OwnerChain:
        began = time.monotonic()
        chain = find_owner_chain(self._cluster.api, pod)
        self._lookup_seconds_left -= time.monotonic() - began
        # The Jobs of a JobSet share one lookup.
        for job in chain.gang.jobs if chain.gang else ():
            own = Ref("batch/v1", "Job", job["metadata"]["name"], job["metadata"]["uid"])
            self._chains[own.uid] = self._now, chain._replace(owners=(own, *chain.owners[1:]))
        if pod.owner:
            self._chains[pod.owner.uid] = self._now, chain
        return chain

    def _refuse(self, case: RestartCase, refusal: Refusal) -> None:
        """Write the refusal on the pod and, if it is new there, count it and record an Event."""
        if self._write_refusal(case.pod, str(refusal)):
            self._metrics.refusals.labels(refusal.reason).inc()
            note = " (This is a dry run.)" if self._rules.dry_run and refusal is not _DRY_RUN else ""
            message, reason = f"{refusal}{note} {_evidence(case)}", _NORMAL_EVENTS.get(refusal.reason)
            event = PodEvent(reason or "RestartRefused", message, f"{refusal} {case.now // 3600}", warning=not reason)
            self._cluster.events.record(case.pod.namespace, case.pod.ref, case.chain.owners or [case.pod.owner], event)

    def _write_refusal(self, pod: Pod, text: str | None) -> bool:
        """Set or remove the annotation. Returns whether that changed the pod."""

        def patch(latest: Pod) -> Json | None:
            changes = latest.labelled and latest.annotations.get(RESTART_REFUSAL) != text
            return {"annotations": {RESTART_REFUSAL: text}} if changes else None

        return self._cluster.patch_metadata(pod, patch) is not None


def _evidence(case: RestartCase) -> str:
    if not (leak := case.leak):
        return f"Last finding: {case.pod.annotations.get(SUMMARY, 'none')}."
    left = "" if leak.seconds_left is None else f" {format_duration(max(0, leak.seconds_left - leak.age))} left."
    return f"Finding: {leak.record.summary()}.{left}"
