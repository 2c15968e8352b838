"""Decides whether to restart a leaking pod that asks for it. No I/O: all that counts is in the RestartCase."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from memslope.kube.controller.fleet import ObservedLeak
from memslope.kube.controller.ledger import RETENTION_SECONDS, Ledger
from memslope.kube.controller.objects import Gang, OwnerChain, Pod, display_time
from memslope.kube.controller.owners import preflight
from memslope.kube.controller.refusals import Refusal, RefusalReason
from memslope.kube.deadlines import deadline_of
from memslope.kube.names import ACTION_ANNOTATION
from memslope.units import format_duration

_UNTRUSTED_BY_AGENT = "its agent sees too little evidence that the job will reach the limit before it ends"
_UNTRUSTED_BY_AGE = "the leak is still young for the time left, and its sidecar is too old to report a risk"


class PodAction(StrEnum):
    """The values of memslope.io/action."""

    ANNOTATE = "annotate"
    RESTART = "restart"
    IGNORE = "ignore"


class RestartRules(NamedTuple):
    """The operator's settings. Each is an option of `memslope controller`, whose --help explains it."""

    enabled: bool
    min_leak_age: float
    horizon: float
    max_age: float
    cooldown: float
    max_per_job: int  # In a day.
    max_per_hour: int
    breaker_jobs: int
    breaker_share: float
    dry_run: bool = False

    def is_near(self, leak: ObservedLeak) -> bool:
        """Whether a trusted forecast has the job run out of memory within the horizon."""
        within = leak.seconds_left is not None and leak.seconds_left < self.horizon
        return within and leak.is_trusted and not leak.record.memory.is_descriptors

    def trips_breaker(self, near: int, watched: int) -> bool:
        """Whether so many jobs are near their limit that a shared cause, or wrong metrics, are likely."""
        return near >= self.breaker_jobs and near >= self.breaker_share * watched


class RestartCase(NamedTuple):
    """The facts on one pod."""

    now: float
    pod: Pod
    action: str
    leak: ObservedLeak | None  # None if there are no fresh metrics of it.
    ledger: Ledger
    near_since: float | None  # The time of the first sample with the limit near, if every pass since agreed.
    breaker_open: bool
    chain: OwnerChain = OwnerChain()


def deciding_leak(leaks: Iterable[ObservedLeak]) -> ObservedLeak | None:
    """The leak that a pod's restart depends on. A nearer one that cannot cause a restart must not hide it."""
    return min(
        leaks,
        key=lambda leak: (leak.record.memory.is_descriptors, not leak.is_trusted, leak.record.urgency),
        default=None,
    )


def decide(case: RestartCase, rules: RestartRules) -> Refusal | None:
    """Why not to evict, or None to evict. What a user could fix comes before what only takes time, to warn early."""
    if refusal := check_eligibility(case, rules) or preflight(case.pod, case.chain):
        return refusal
    leak, gang = case.leak, case.chain.gang
    assert leak
    assert gang
    ignored = [pod for pod in gang.pods if pod.annotations.get(ACTION_ANNOTATION) == PodAction.IGNORE]
    if name := min((pod.name for pod in ignored if not pod.ended), default=None):
        return Refusal(RefusalReason.IGNORED, f"pod {name} of the same job has {ACTION_ANNOTATION}=ignore.")
    return _check_timing(case, leak, gang, rules) or _check_limits(case, gang, rules)


def check_eligibility(case: RestartCase, rules: RestartRules) -> Refusal | None:
    """The first part of `decide`, which does not need the pod's owners."""
    leak, namespace = case.leak, case.pod.namespace
    if case.action != PodAction.RESTART:
        message = f"{ACTION_ANNOTATION} is {case.action[:40]!r}. It must be annotate, restart or ignore."
        return Refusal(RefusalReason.UNKNOWN_ACTION, message)
    if not rules.enabled:
        return Refusal(RefusalReason.DISABLED, "restarts are off. Set the chart's controller.restart.enabled.")
    if case.ledger.version is None:
        return Refusal(RefusalReason.NO_LEDGER, "the controller cannot read its ledger of restarts. Its log says why.")
    if namespace in case.ledger.halted:
        why = "a job in this namespace counted as complete when its pod was evicted"
        return Refusal(RefusalReason.HALTED, f"{why}. To resume restarts: {case.ledger.resume_command(namespace)}")
    if leak is None or leak.age > rules.max_age or not leak.source_up or not leak.is_about(case.pod):
        return Refusal(RefusalReason.NO_FRESH_DATA, "Prometheus has no recent, complete metrics of this pod's leak.")
    if leak.pod_uid != case.pod.uid:
        return Refusal(RefusalReason.NO_FRESH_DATA, "its UID is unknown, as Prometheus has no memslope_pod_info of it.")
    if case.breaker_open and rules.is_near(leak):
        return Refusal(RefusalReason.BREAKER, "so many jobs are near their limit at once that none is restarted.")
    return None


def _check_timing(case: RestartCase, leak: ObservedLeak, gang: Gang, rules: RestartRules) -> Refusal | None:
    pod, horizon, grace = case.pod, format_duration(rules.horizon), format_duration(case.pod.grace)
    if pod.grace < 1:
        message = f"it could save nothing in a grace period of {grace}. Raise its terminationGracePeriodSeconds."
        return Refusal(RefusalReason.NO_GRACE, message)
    if pod.grace >= rules.horizon:
        message = f"its grace period of {grace} is not shorter than controller.restart.horizon, which is {horizon}."
        return Refusal(RefusalReason.TOO_LATE, message)
    if leak.record.memory.is_descriptors:
        return Refusal(RefusalReason.NOT_DUE, "it leaks file descriptors, and is restarted only for memory.")
    if leak.seconds_left is None:
        return Refusal(RefusalReason.NOT_DUE, "it is not forecast to reach a limit.")
    left = leak.seconds_left - leak.age
    deadlines = pod.deadline, deadline_of(gang.manifest), *(deadline_of(job) for job in gang.jobs if pod.is_of(job))
    if any(deadline is not None and deadline < case.now + left for deadline in deadlines):
        return Refusal(RefusalReason.NOT_DUE, "its activeDeadlineSeconds ends it before the limit does.")
    if leak.seconds_left < rules.horizon and not leak.is_trusted:
        why = _UNTRUSTED_BY_AGE if leak.record.risk is None else _UNTRUSTED_BY_AGENT
        return Refusal(RefusalReason.NOT_DUE, f"its forecast is not trusted, as {why}.")
    if left <= pod.grace:
        return Refusal(RefusalReason.TOO_LATE, f"the limit is nearer than its grace period of {grace}.")
    # A second sample must agree: one spike can move a forecast, and a hung agent's figures never change.
    confirmed = case.near_since is not None and leak.sampled > case.near_since
    if leak.sampled - leak.record.since < rules.min_leak_age or not rules.is_near(leak) or not confirmed:
        when = f"the leak is {format_duration(rules.min_leak_age)} old and the limit under {horizon} away"
        return Refusal(RefusalReason.NOT_DUE, f"it is restarted once {when}.")
    return None


def _check_limits(case: RestartCase, gang: Gang, rules: RestartRules) -> Refusal | None:
    owner, entries = gang.owner, case.ledger.entries
    own = [entry for entry in entries if entry.head.uid == owner.uid]
    busy = any(not pod.ended and (pod.terminating or pod.waiting or pod.phase != "Running") for pod in gang.pods)
    if busy or any(entry.is_open for entry in own):
        return Refusal(RefusalReason.GANG_BUSY, f"another pod of {owner} is stopping or starting.")
    if sum(case.now - entry.time < RETENTION_SECONDS for entry in own) >= rules.max_per_job:
        message = f"{owner} has reached controller.restart.maxPerJob, which is {rules.max_per_job} in 24 h."
        return Refusal(RefusalReason.JOB_CAP, message)
    if (until := max((entry.time + rules.cooldown for entry in own), default=0)) > case.now:
        message = f"{owner} is not restarted again until {display_time(until)}, by controller.restart.cooldown."
        return Refusal(RefusalReason.COOLDOWN, message)
    if sum(case.now - entry.time < 3600 for entry in entries) >= rules.max_per_hour:
        message = f"the cluster has reached controller.restart.maxPerHour, which is {rules.max_per_hour}."
        return Refusal(RefusalReason.CLUSTER_CAP, message)
    # Jobs of one namespace often share their code. If one exits with 0 on SIGTERM, the next must not follow it.
    if any(entry.namespace == case.pod.namespace and entry.is_recent(case.now) for entry in entries):
        return Refusal(RefusalReason.AWAITING_OUTCOME, "another eviction in this namespace has no outcome yet.")
    return None
