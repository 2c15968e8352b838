"""Whether to restart a leaking pod that asks for it. Pure: everything that counts is in the Case."""

from collections.abc import Mapping
from typing import NamedTuple

from memslope.kube.controller.family import Family
from memslope.kube.controller.findings import Leak
from memslope.kube.controller.ledger import KEPT_SECONDS, Ledger
from memslope.kube.controller.objects import Pod, deadline_of
from memslope.kube.controller.refusals import Reason, Refusal
from memslope.kube.controller.survival import check_survival
from memslope.kube.controller.times import spoken_time
from memslope.kube.names import ACTION_ANNOTATION
from memslope.units import format_duration

ANNOTATE, RESTART, IGNORE = "annotate", "restart", "ignore"
_HOUR = 3600
_LEAST_GRACE_SECONDS = 1


class Rules(NamedTuple):
    enabled: bool
    min_leak_age: float
    horizon: float
    max_age: float
    cooldown: float
    max_per_job: int
    """In a day."""
    max_per_hour: int
    breaker_jobs: int
    breaker_share: float

    def is_near(self, leak: Leak) -> bool:
        return leak.seconds_left is not None and leak.seconds_left < self.horizon

    def trips_breaker(self, near: int, watched: int) -> bool:
        """Many jobs at their limit at once point to a cause that they share, or to wrong figures."""
        return near >= self.breaker_jobs and near >= self.breaker_share * watched


class Case(NamedTuple):
    now: float
    pod: Pod
    action: str
    leak: Leak | None
    """None where nothing fresh is known of it."""
    near_since: float | None
    """The sample in which an earlier pass saw the limit near, if every pass since did too."""
    ledger: Ledger
    breaker_open: bool
    family: Family = Family()


def wanted_action(pod: Mapping[str, str], namespace: Mapping[str, str]) -> str:
    return pod.get(ACTION_ANNOTATION) or namespace.get(ACTION_ANNOTATION) or ANNOTATE


def decide(case: Case, rules: Rules) -> Refusal | None:
    """None means evict. What the job's owner could mend comes before what only takes time, so that it is told early."""
    if refusal := check_standing(case, rules):
        return refusal
    assert case.leak
    return (
        check_survival(case.pod, case.family)
        or _check_wishes(case)
        or _check_timing(case, case.leak, rules)
        or _check_limits(case, rules)
    )


def check_standing(case: Case, rules: Rules) -> Refusal | None:
    """The first part of `decide`, which needs no family."""
    leak, namespace = case.leak, case.pod.namespace
    if case.action != RESTART:
        message = f"{ACTION_ANNOTATION} is {case.action[:40]!r}. It must be {ANNOTATE}, {RESTART} or {IGNORE}."
        return Refusal(Reason.UNKNOWN_ACTION, message)
    if not rules.enabled:
        return Refusal(
            Reason.DISABLED, "restarts are off in this cluster. The chart's controller.restart.enabled turns them on."
        )
    if case.ledger.version is None:
        return Refusal(Reason.NO_LEDGER, "the controller cannot read its record of earlier restarts. Its log says why.")
    if namespace in case.ledger.halted:
        why = "a job in this namespace took an eviction for its completion"
        return Refusal(Reason.HALTED, f"{why}. To go on: {case.ledger.clearing_command(namespace)}")
    if leak is None or leak.age > rules.max_age or not leak.source_up or not leak.is_about(case.pod):
        return Refusal(Reason.NO_FRESH_DATA, "Prometheus has nothing fresh and whole on this pod's leak.")
    if leak.pod_uid != case.pod.uid:
        return Refusal(
            Reason.NO_FRESH_DATA, "its agent is too old to tell the pod's UID. A new pod gets a new sidecar."
        )
    if case.breaker_open and rules.is_near(leak):
        return Refusal(Reason.BREAKER, "so many jobs are near their limit at once that none is restarted.")
    return None


def _check_wishes(case: Case) -> Refusal | None:
    ignored = [
        pod.name for pod in case.family.pods if pod.annotations.get(ACTION_ANNOTATION) == IGNORE and not pod.ended
    ]
    if ignored:
        return Refusal(Reason.IGNORED, f"pod {min(ignored)} of the same job has {ACTION_ANNOTATION}={IGNORE}.")
    return None


def _check_timing(case: Case, leak: Leak, rules: Rules) -> Refusal | None:
    pod, horizon, grace = case.pod, format_duration(rules.horizon), format_duration(case.pod.grace)
    if pod.grace < _LEAST_GRACE_SECONDS:
        message = f"it could save nothing in a grace period of {grace}. Raise its terminationGracePeriodSeconds."
        return Refusal(Reason.NO_GRACE, message)
    if pod.grace >= rules.horizon:
        message = f"its grace period of {grace} is not shorter than controller.restart.horizon, which is {horizon}."
        return Refusal(Reason.TOO_LATE, message)
    if leak.seconds_left is None:
        return Refusal(Reason.NOT_DUE, "no limit is in sight, so it is left alone.")
    left = leak.seconds_left - leak.age
    owners = [job for job in case.family.jobs if pod.owner and job["metadata"]["uid"] == pod.owner.uid]
    deadlines = pod.deadline, *map(deadline_of, [*owners, *([case.family.head.found] if case.family.head else [])])
    if any(deadline is not None and deadline < case.now + left for deadline in deadlines):
        return Refusal(Reason.NOT_DUE, "its activeDeadlineSeconds ends it before the limit does, so it is left alone.")
    if left <= pod.grace:
        return Refusal(Reason.TOO_LATE, f"the limit is nearer than its grace period of {grace}.")
    # A second sample must agree: one spike can move a forecast, and figures that are frozen never change.
    confirmed = case.near_since is not None and leak.sampled > case.near_since
    if leak.sampled - leak.growth.since < rules.min_leak_age or not rules.is_near(leak) or not confirmed:
        when = f"the leak is {format_duration(rules.min_leak_age)} old and the limit under {horizon} away"
        return Refusal(Reason.NOT_DUE, f"it is restarted once {when}.")
    return None


def _check_limits(case: Case, rules: Rules) -> Refusal | None:
    assert case.family.head
    head, restarts = case.family.head.ref, case.ledger.restarts
    own = [restart for restart in restarts if restart.head.uid == head.uid]
    moving = any(
        not pod.ended and (pod.terminating or pod.waiting or pod.phase != "Running") for pod in case.family.pods
    )
    if moving or any(restart.open for restart in own):
        return Refusal(Reason.GANG_BUSY, f"another pod of {head} is stopping or starting.")
    if sum(case.now - restart.time < KEPT_SECONDS for restart in own) >= rules.max_per_job:
        message = f"{head} has had its restarts for 24 h. controller.restart.maxPerJob is {rules.max_per_job}."
        return Refusal(Reason.JOB_CAP, message)
    if (rested := max((restart.time + rules.cooldown for restart in own), default=0)) > case.now:
        return Refusal(
            Reason.COOLDOWN, f"{head} is left alone until {spoken_time(rested)}, by controller.restart.cooldown."
        )
    if sum(case.now - restart.time < _HOUR for restart in restarts) >= rules.max_per_hour:
        message = (
            f"the cluster has had its restarts for an hour. controller.restart.maxPerHour is {rules.max_per_hour}."
        )
        return Refusal(Reason.CLUSTER_CAP, message)
    # Jobs of one namespace often share their code. If one exits with 0 on SIGTERM, the next must not follow it.
    if any(restart.namespace == case.pod.namespace and restart.is_fresh(case.now) for restart in restarts):
        return Refusal(Reason.AWAITING_OUTCOME, "it is not yet known what came of another eviction in this namespace.")
    return None
