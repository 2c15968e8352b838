"""Decides what a pod's label and annotations should become (`plan_annotations`, no I/O), and writes them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from memslope.kube.controller.annotations import LeakRecord, from_annotations, to_annotations
from memslope.kube.controller.cluster import Cluster, PodEvent
from memslope.kube.controller.fleet import AgentReport, ObservedLeak
from memslope.kube.controller.metrics import AnnotationAction, ControllerMetrics
from memslope.kube.controller.objects import OomKill, Pod, display_time, format_time
from memslope.kube.controller.policy import PodAction
from memslope.kube.deaths.evidence import AFTER_GROWING
from memslope.kube.deaths.reconcile import find_deaths, in_container
from memslope.kube.names import LEAKING_LABEL, OOM_KILLED, RESTART_REFUSAL, SUMMARY
from memslope.kube.pods import Json
from memslope.model.samples import Resource
from memslope.reports.death_summaries import headline

_RATE_TOLERANCE = 0.25  # Annotations are rewritten when the rate moves by more than this share,
_TIME_TOLERANCE = 0.2  # or the onset or the forecast by this share of its distance from now
_MIN_SHIFT_SECONDS = 60.0  # and by this much.
_SETTLE_SECONDS = 30.0  # A dying job frees its memory and looks healthy, a moment before its pod shows the kill.
_RECENT_DEATH_SECONDS = 600.0  # A leak that ends later than this after a death has outlived it.
_RESTART_SLACK = 5.0  # A container's start is noted after its first process has begun.
_MAX_CLOCK_SKEW = 300.0  # Between a node and the API server.


class AnnotationPlan(NamedTuple):
    """A change to a pod. Only one with an Event counts as an action."""

    labelled: bool
    annotations: dict[str, str | None]  # None removes one.
    action: AnnotationAction
    event: PodEvent | None


class Annotator:
    """Patches pods, and remembers since when each labelled pod has stopped leaking."""

    def __init__(self, cluster: Cluster, metrics: ControllerMetrics) -> None:
        self._cluster, self._metrics = cluster, metrics
        self._recovered_at: dict[str, float] = {}  # By pod UID.

    def forget_all_but(self, uids: Collection[str]) -> None:
        self._recovered_at = {uid: time for uid, time in self._recovered_at.items() if uid in uids}

    def annotate(self, pod: Pod, reports: Sequence[AgentReport], before_kill: LeakRecord | None, now: float) -> Pod:
        """Update one pod, and return it as it then is. Raises ApiError and LeadershipLostError."""
        if pod.labelled and has_recovered(pod, reports):
            self._recovered_at.setdefault(pod.uid, now)
        else:
            self._recovered_at.pop(pod.uid, None)
        settled = now - self._recovered_at.get(pod.uid, now) >= _SETTLE_SECONDS
        plan: AnnotationPlan | None = None

        def patch(latest: Pod) -> Json | None:
            nonlocal plan
            leaks, ignored = own_leaks(latest, reports), self._cluster.requested_action(latest) == PodAction.IGNORE
            plan = plan_annotations(latest, leaks, now, ignored=ignored, settled=settled, before_kill=before_kill)
            label = "true" if plan and plan.labelled else None
            return plan and {"labels": {LEAKING_LABEL: label}, "annotations": plan.annotations}

        patched = self._cluster.patch_metadata(pod, patch)
        if patched and plan and plan.event:
            self._metrics.actions.labels(plan.action).inc()
            self._cluster.events.record(pod.namespace, pod.ref, [pod.owner], plan.event)
        return patched or pod


def own_leaks(pod: Pod, reports: Sequence[AgentReport]) -> list[ObservedLeak]:
    """The leaks of this very pod, most urgent first."""
    leaks = (leak for report in reports for leak in report.leaks if leak.is_about(pod))
    return sorted(leaks, key=lambda leak: leak.record.urgency)


def has_recovered(pod: Pod, reports: Sequence[AgentReport]) -> bool:
    """Whether an agent of this pod sees the memory that leaked, and says that it does not. Silence is not enough."""
    if own_leaks(pod, reports):
        return False
    own = [report for report in reports if report.pod_uid in (pod.uid, None)]
    if not (recorded := from_annotations(pod.annotations)):
        return any(report.not_leaking for report in own)
    memory = recorded.memory
    # A GPU or a /dev/shm that a running container no longer uses has no series, nor have descriptors that are level.
    may_be_unused = memory.resource is not Resource.HOST and memory.container in (*pod.running, None)
    visible = any(memory.resource in report.visible for report in own)
    unused = may_be_unused and visible and all(memory not in report.in_use for report in own)
    return unused or any(memory in report.not_leaking for report in own)


def unexplained_kill(pod: Pod) -> OomKill | None:
    """The pod's latest OOM kill, unless its annotations tell of that already."""
    kill = max(pod.kills, key=lambda kill: kill.time, default=None)
    return None if kill is None or pod.annotations.get(OOM_KILLED, "").startswith(format_time(kill.time)) else kill


def plan_annotations(
    pod: Pod, leaks: Sequence[ObservedLeak], now: float, *, ignored: bool, settled: bool, before_kill: LeakRecord | None
) -> AnnotationPlan | None:
    """The change to make, if any. `settled`: it recovered a while ago. `before_kill`: growth before its last kill."""
    recorded = from_annotations(pod.annotations) if pod.labelled else None
    if ignored:
        return _clear(pod, "The pod is to be ignored.")
    if plan := _explain_kill(pod, recorded, before_kill):
        return plan
    if pod.phase == "Succeeded" and not pod.kills:
        return _end(pod, recorded, now, "The pod finished before it reached its limit.")
    if pod.ended or pod.terminating or (recorded and _still_holds(recorded, leaks, now)):
        return None
    if leaks:
        leak = leaks[0].record
        resource, cause, line = leak.memory.resource, leak.explanation.cause, leak.explanation.code_location
        is_news = not recorded or (recorded.memory.resource, recorded.explanation.cause) != (resource, cause)
        is_news |= bool(line and recorded and not recorded.explanation.code_location)
        key = resource, leak.since // 3600, cause, *filter(None, [line])
        event = PodEvent("MemoryLeak", leak.full_text(), key) if is_news else None
        return AnnotationPlan(True, to_annotations(leak), AnnotationAction.ANNOTATED, event)
    if recorded and recorded.since < pod.created - _MAX_CLOCK_SKEW:
        return _clear(pod, "The finding was copied from another pod.")
    return _end(pod, recorded, now, "Memory no longer leaks.") if settled else None


def _end(pod: Pod, leak: LeakRecord | None, now: float, good_news: str) -> AnnotationPlan | None:
    """Clear a leak that has ended. One also ends with the process that had it, which is no recovery."""
    if not leak:
        return _clear(pod, good_news)
    container, since = leak.memory.container, max(leak.since, now - _RECENT_DEATH_SECONDS)
    for death in reversed(find_deaths(pod.evidence, now, hears_agent=True).all):
        if death.time >= since and in_container(death, container):
            why = f"The leak ended with a death, and not with a fix: {headline(death)} at {display_time(death.time)}."
            return _clear(pod, why, warning=True)
    if container and pod.running.get(container, 0) > leak.since + _RESTART_SLACK:
        return _clear(pod, f"The leak ended because container {container} was restarted.", warning=True)
    return _clear(pod, good_news)


def _clear(pod: Pod, why: str, *, warning: bool = False) -> AnnotationPlan | None:
    if not pod.labelled:
        return None
    message = f"{why} It was: {pod.annotations.get(SUMMARY, 'labelled as leaking')}"
    event = PodEvent("MemoryLeakEnded", message, pod.version, warning)
    return AnnotationPlan(False, to_annotations(None) | {RESTART_REFUSAL: None}, AnnotationAction.CLEARED, event)


def _explain_kill(pod: Pod, recorded: LeakRecord | None, leak: LeakRecord | None) -> AnnotationPlan | None:
    """Put an OOM kill down to the recorded leak if that fits it, or else to `leak`."""
    if not (kill := unexplained_kill(pod)):
        return None
    if recorded and recorded.memory.resource in (Resource.HOST, Resource.SHM):
        in_time = kill.started - _MAX_CLOCK_SKEW <= recorded.since <= kill.time
        leak = recorded if in_time and recorded.memory.container in (kill.container, None) else leak
    if not leak:
        return None
    leak = leak._replace(expected_oom=None, risk=None)
    message = f"container {kill.container}{AFTER_GROWING}{leak.summary()}"
    annotations: dict[str, str | None] = {OOM_KILLED: f"{format_time(kill.time)} {message}"}
    if died := kill.container not in pod.running:
        annotations |= to_annotations(leak) | {SUMMARY: f"OOM-killed at {display_time(kill.time)}: {leak.summary()}"}
    event = PodEvent("OOMKilledAfterGrowth", message, kill.time)
    return AnnotationPlan(pod.labelled or died, annotations, AnnotationAction.OOM_EXPLAINED, event)


def _still_holds(recorded: LeakRecord, leaks: Sequence[ObservedLeak], now: float) -> bool:
    """Whether the annotations are close enough. Ranks and GPUs that leak alike take turns at being the worst."""
    same = next((leak for leak in leaks if leak.record.memory == recorded.memory), None)
    if same is None or not same.record.explanation.agrees_with(recorded.explanation):
        return False
    if recorded.risk != leaks[0].record.risk or recorded.risk != same.record.risk:
        return False
    if same.record.suspect and recorded.suspect not in (same.record.suspect, *same.other_suspects):
        return False
    rate_moved = abs(same.record.rate - recorded.rate) > _RATE_TOLERANCE * recorded.rate
    # Rounding alone can put the annotation of a few descriptors an hour beyond the tolerance.
    if rate_moved and same.record.hourly_rate != recorded.hourly_rate:
        return False
    if abs(same.record.since - recorded.since) > max(_MIN_SHIFT_SECONDS, _TIME_TOLERANCE * (now - recorded.since)):
        return False
    was, soonest = recorded.expected_oom, leaks[0].record.expected_oom
    if was is None or soonest is None:
        return was is soonest
    return abs(soonest - was) <= max(_MIN_SHIFT_SECONDS, _TIME_TOLERANCE * (soonest - now))
