"""Makes an eviction, and follows it to its end. The ledger is written first, so a successor can go on from there."""

from http import HTTPStatus

from memslope.kube.api import ApiError
from memslope.kube.controller.aftermath import REPLACEMENT_SECONDS, next_stage, vanished_successes
from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.events import Events
from memslope.kube.controller.ledger import Ledger, LedgerStore, Restart, Stage
from memslope.kube.controller.metrics import ControllerMetrics, Deed
from memslope.kube.controller.policy import Case
from memslope.kube.controller.refusals import Reason, Refusal
from memslope.units import format_duration

_GONE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Evictions:
    """Its methods raise ApiError, LedgerError and DeposedError."""

    def __init__(self, cluster: Cluster, store: LedgerStore, events: Events, metrics: ControllerMetrics) -> None:
        self._cluster, self._store, self._events, self._metrics = cluster, store, events, metrics
        self.ledger = Ledger()

    def refresh(self) -> None:
        self.ledger = self.ledger._replace(version=None)
        self._keep(self._store.read())

    def evict(self, case: Case, evidence: str) -> Refusal | None:
        restart = intent(case, evidence)
        try:
            # A budget can refuse for hours, and that is not worth two writes of the ledger at each pass.
            self._cluster.evict(case.pod, trial=True)
        except ApiError as error:
            return None if error.status in _GONE else _refusal(error)
        self._write(restart, case.now)
        try:
            self._cluster.evict(case.pod)
        except ApiError as error:
            # An earlier try may have gone through. If so, or if no answer came, `follow` finds out.
            if error.may_pass or error.status in _GONE:
                return None
            self._keep(self._store.write(self.ledger, self.ledger.without(restart), case.now))
            return _refusal(error)
        self._advance(restart, Stage.EVICTED, case.now)
        return None

    def follow(self, restart: Restart, now: float) -> None:
        stage = next_stage(self._cluster.api, restart, now)
        if stage is None:
            self._cluster.insist_on_leading()
            self._keep(self._store.write(self.ledger, self.ledger.without(restart), now))
        elif stage is not restart.stage:
            self._advance(restart, stage, now)

    def _advance(self, restart: Restart, stage: Stage, now: float) -> None:
        """The Event comes first. Should the write fail, a second telling changes nothing."""
        reason, text = self._story(restart, stage)
        warning = stage is not Stage.REPLACED
        self._events.tell(
            restart.namespace, restart.pod, restart.owners, reason, text, restart.pod.uid, warning=warning
        )
        self._write(restart._replace(stage=stage, evidence=restart.evidence if stage is Stage.EVICTED else ""), now)
        self._metrics.actions.labels(Deed(stage)).inc()

    def _story(self, restart: Restart, stage: Stage) -> tuple[str, str]:
        if stage is Stage.EVICTED:
            return (
                "EvictedBeforeOOM",
                f"Evicted, with {format_duration(restart.grace)} to save its work. {restart.evidence}",
            )
        if stage is Stage.REPLACED:
            return "ReplacedAfterEviction", f"{restart.head} has started a pod in its place."
        if stage is Stage.FAILED:
            return "FailedAfterEviction", f"{restart.head} failed after the eviction. {restart.evidence}"
        if stage is Stage.LOST:
            within = format_duration(REPLACEMENT_SECONDS)
            return "NotReplaced", f"{restart.head} is gone, or no pod has run in the place of this one within {within}."
        return "CompletedOnEviction", (
            f"The pod exited with 0 when it was evicted, so {restart.owners[0]} counts its work as done. The training "
            f"is probably unfinished. It must exit non-zero on SIGTERM. Nothing more is restarted in this namespace "
            f"until: {self.ledger.clearing_command(restart.namespace)}"
        )

    def _write(self, restart: Restart, now: float) -> None:
        self._cluster.insist_on_leading()
        halt = restart if restart.stage is Stage.COMPLETED else None
        self._keep(self._store.write(self.ledger, [*self.ledger.without(restart), restart], now, halt))

    def _keep(self, ledger: Ledger) -> None:
        self.ledger, self._metrics.halted = ledger, ledger.halted


def intent(case: Case, evidence: str) -> Restart:
    pod, family = case.pod, case.family
    assert family.head
    assert pod.owner
    jobs = [job for job in family.jobs if job["metadata"]["uid"] == pod.owner.uid]
    return Restart(
        time=round(case.now, 1),
        stage=Stage.INTENDED,
        namespace=pod.namespace,
        pod=pod.ref,
        pod_version=pod.version,
        grace=pod.grace,
        owners=family.owners,
        head=family.head.ref,
        selector=family.head.selector,
        newest_pod=max(other.created for other in (pod, *family.pods)),
        vanished_successes=sum(vanished_successes(job, family.pods, pod.uid) for job in jobs),
        evidence=evidence,
    )


def _refusal(error: ApiError) -> Refusal:
    if error.budget:
        return Refusal(Reason.DISRUPTION_BUDGET, f"{error.budget.rstrip('.')}.")
    if error.may_pass:
        raise error
    return Refusal(Reason.EVICTION_DENIED, f"the API server refuses the eviction: {error}")
