"""Gathers each pod's case for the policy, and carries out or records what that decides."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.events import Events
from memslope.kube.controller.evictions import Evictions, intent
from memslope.kube.controller.family import Family, find_family
from memslope.kube.controller.findings import Leak
from memslope.kube.controller.growth import RESTART, SUMMARY, from_annotations
from memslope.kube.controller.ledger import KEPT_SECONDS, Ledger, Restart, Stage
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.objects import Pod, Ref
from memslope.kube.controller.policy import ANNOTATE, IGNORE, Case, Rules, check_standing, decide, wanted_action
from memslope.kube.controller.refusals import Reason, Refusal
from memslope.kube.pods import Json
from memslope.units import format_duration

_FAMILY_SECONDS = 300.0
_LOOKING_SECONDS = 2.0
"""In one pass. In a large namespace, listing one job's pods takes the API server a tenth of a second."""
_DRY_RUN = Refusal(Reason.DRY_RUN, "it would have been evicted, unless a disruption budget forbade that.")


class Patient(NamedTuple):
    """A running pod that is labelled as leaking."""

    pod: Pod
    leak: Leak | None
    """Its worst, if anything fresh is known."""


class Restarter:
    def __init__(
        self,
        cluster: Cluster,
        evictions: Evictions,
        events: Events,
        metrics: ControllerMetrics,
        rules: Rules,
        *,
        dry_run: bool,
    ) -> None:
        self._cluster, self._evictions, self._events, self._metrics = cluster, evictions, events, metrics
        self._rules, self._dry_run = rules, dry_run
        self._near_since: dict[str, float] = {}
        self._families: dict[str, tuple[float, Family]] = {}
        """By the UID of a pod's own owner."""
        self._rehearsed: dict[str, Restart] = {}
        """What a dry run would have done counts against the limits, in memory only."""
        self._now, self._breaker_open, self._looking_left = 0.0, False, 0.0

    def begin_pass(self, patients: Sequence[Patient], watched_jobs: int, now: float) -> None:
        near = [(pod, leak) for pod, leak in patients if leak and self._rules.is_near(leak)]
        jobs = {(pod.namespace, pod.workload) for pod, _ in near}
        self._breaker_open = self._rules.enabled and self._rules.trips_breaker(len(jobs), watched_jobs)
        self._metrics.figures["breaker_open"] = self._breaker_open
        self._near_since = {pod.uid: self._near_since.get(pod.uid, leak.sampled) for pod, leak in near}
        owners = {pod.owner.uid for pod, _ in patients if pod.owner}
        self._families = {uid: known for uid, known in self._families.items() if uid in owners}
        self._rehearsed = {uid: one for uid, one in self._rehearsed.items() if now - one.time < KEPT_SECONDS}
        self._now, self._looking_left = now, _LOOKING_SECONDS

    def consider(self, patient: Patient) -> None:
        """Raises ApiError, LedgerError and DeposedError."""
        pod, leak = patient
        action = wanted_action(pod.annotations, self._cluster.wishes(pod.namespace))
        if action in (ANNOTATE, IGNORE):
            self._note(pod, None)
            return
        if any(restart.pod.uid == pod.uid for restart in self._evictions.ledger.restarts):
            return
        case = Case(self._now, pod, action, leak, self._near_since.get(pod.uid), self._ledger(), self._breaker_open)
        refusal = _DRY_RUN if pod.uid in self._rehearsed else check_standing(case, self._rules)
        if refusal and refusal.reason is Reason.NO_FRESH_DATA and not self._would_be_due(pod):
            return
        family = self._family(pod, urgent=not refusal and pod.uid in self._near_since) if self._rules.enabled else None
        case = case._replace(family=family or Family())
        if family and not refusal:
            refusal = decide(case, self._rules) or self._restart(case)
        if refusal:
            self._refuse(case, refusal)

    def _restart(self, case: Case) -> Refusal | None:
        """The pod, its namespace and its owners are read anew, and the policy is asked again."""
        pod = self._cluster.pod(case.pod.key)
        if not pod or pod.uid != case.pod.uid or pod.terminating or pod.ended:
            return None
        if wanted_action(pod.annotations, self._cluster.wishes(pod.namespace, anew=True)) != case.action:
            return None
        assert case.leak
        self._evictions.refresh()
        waited = max(0.0, time.time() - case.now)
        leak = case.leak._replace(age=case.leak.age + waited)
        case = case._replace(
            now=case.now + waited, pod=pod, leak=leak, ledger=self._ledger(), family=self._look_up(pod)
        )
        if refusal := decide(case, self._rules):
            return refusal
        if self._dry_run:
            self._rehearsed[pod.uid] = intent(case, _evidence(case))._replace(stage=Stage.REPLACED)
            return _DRY_RUN
        refusal = self._evictions.evict(case, _evidence(case))
        if not refusal:
            self._note(pod, None)
        return refusal

    def _ledger(self) -> Ledger:
        ledger = self._evictions.ledger
        return ledger._replace(restarts=(*ledger.restarts, *self._rehearsed.values()))

    def _would_be_due(self, pod: Pod) -> bool:
        """Otherwise a short outage would rewrite every leaking pod twice."""
        recorded = from_annotations(pod.annotations)
        return bool(recorded and recorded.expected_oom and recorded.expected_oom - self._now < self._rules.horizon)

    def _family(self, pod: Pod, *, urgent: bool) -> Family | None:
        """A copy will do for a refusal. None for one that can wait for a later pass."""
        seen, family = self._families.get(pod.owner.uid, (0.0, None)) if pod.owner else (self._now, Family())
        outdated = self._now - seen > (0 if urgent else _FAMILY_SECONDS)
        return self._look_up(pod) if (urgent and not family) or (outdated and self._looking_left > 0) else family

    def _look_up(self, pod: Pod) -> Family:
        began = time.monotonic()
        family = find_family(self._cluster.api, pod)
        self._looking_left -= time.monotonic() - began
        # The Jobs of a JobSet share one look.
        for job in family.jobs:
            own = Ref("batch/v1", "Job", job["metadata"]["name"], job["metadata"]["uid"])
            self._families[own.uid] = self._now, family._replace(owners=(own, *family.owners[1:]))
        if pod.owner:
            self._families[pod.owner.uid] = self._now, family
        return family

    def _refuse(self, case: Case, refusal: Refusal) -> None:
        pod = case.pod
        if not self._note(pod, str(refusal)):
            return
        self._metrics.refusals.labels(refusal.reason).inc()
        reason = {Reason.NOT_DUE: "RestartNotDue", Reason.DRY_RUN: "RestartDryRun"}.get(
            refusal.reason, "RestartRefused"
        )
        owners = case.family.owners or filter(None, [pod.owner])
        rehearsed = " (This is a dry run.)" * (self._dry_run and refusal is not _DRY_RUN)
        text, occasion = f"{refusal}{rehearsed} {_evidence(case)}", (refusal, case.now // 3600)
        self._events.tell(pod.namespace, pod.ref, owners, reason, text, occasion, warning=reason == "RestartRefused")

    def _note(self, pod: Pod, text: str | None) -> bool:
        def metadata(latest: Pod) -> Json | None:
            return (
                {"annotations": {RESTART: text}}
                if latest.labelled and latest.annotations.get(RESTART) != text
                else None
            )

        return self._cluster.amend(pod, metadata) is not None


def _evidence(case: Case) -> str:
    if not (leak := case.leak):
        return f"Last finding: {case.pod.annotations.get(SUMMARY, 'none')}."
    left = "" if leak.seconds_left is None else f" {format_duration(max(0, leak.seconds_left - leak.age))} left."
    return f"Finding: {leak.growth.summary()}.{left}"
