"""What a pod's label and annotations should become. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.kube.controller.findings import Leak, Report
from memslope.kube.controller.growth import OOM_KILLED, RESTART, SUMMARY, Growth, from_annotations, to_annotations
from memslope.kube.controller.metrics import Deed
from memslope.kube.controller.objects import Kill, Pod
from memslope.kube.controller.times import format_time, spoken_time
from memslope.model.samples import Resource

_RATE_TOLERANCE = 0.25
_TIME_TOLERANCE = 0.2
_LEAST_SHIFT_SECONDS = 60.0
_CLOCK_SLACK = 300.0


class Notice(NamedTuple):
    deed: Deed
    reason: str
    text: str
    occasion: object
    warning: bool = True


class Change(NamedTuple):
    labelled: bool
    annotations: dict[str, str | None]
    notice: Notice | None = None


def own_leaks(pod: Pod, reports: Sequence[Report]) -> list[Leak]:
    """The worst first."""
    leaks = (leak for report in reports for leak in report.leaks if leak.is_about(pod))
    return sorted(leaks, key=lambda leak: leak.growth.urgency)


def is_calm(pod: Pod, reports: Sequence[Report]) -> bool:
    """Silence is not calm: an agent of this pod must see the memory that leaked, and say that it does not."""
    recorded = from_annotations(pod.annotations)
    own = [report for report in reports if report.pod_uid in (pod.uid, None)]
    if own_leaks(pod, reports) or not recorded:
        return not own_leaks(pod, reports) and any(report.calm for report in own)
    memory = recorded.memory
    # A GPU or a /dev/shm that a running container no longer uses has no series.
    may_be_unused = memory.resource is not Resource.HOST and memory.container in (*pod.running, None)
    unused = may_be_unused and any(memory.resource in report.seen for report in own)
    return any(memory in report.calm for report in own) or (
        unused and all(memory not in report.present for report in own)
    )


def unexplained_kill(pod: Pod) -> Kill | None:
    kill = max(pod.kills, key=lambda kill: kill.time, default=None)
    return None if kill is None or pod.annotations.get(OOM_KILLED, "").startswith(format_time(kill.time)) else kill


def plan(
    pod: Pod, leaks: Sequence[Leak], now: float, *, ignored: bool, settled: bool, last_growth: Growth | None
) -> Change | None:
    """`settled`: it has been calm for a while. `last_growth` is of its latest OOM kill."""
    recorded = from_annotations(pod.annotations) if pod.labelled else None
    if ignored:
        return _clear(pod, "The pod is to be ignored.")
    if change := _explain_kill(pod, recorded, last_growth):
        return change
    if pod.phase == "Succeeded" and not pod.kills:
        return _clear(pod, "The pod finished before it reached its limit.")
    if pod.ended or pod.terminating:
        return None
    if leaks:
        if recorded and _still_holds(recorded, leaks, now):
            return None
        growth = leaks[0].growth
        is_news = (
            not recorded or recorded.memory.resource != growth.memory.resource or recorded.why.cause != growth.why.cause
        )
        occasion = growth.memory.resource, growth.since // 3600, growth.why.cause
        notice = Notice(Deed.ANNOTATED, "MemoryLeak", growth.story(), occasion) if is_news else None
        return Change(True, to_annotations(growth), notice)
    if recorded and recorded.since < pod.created - _CLOCK_SLACK:
        return _clear(pod, "The finding was copied from another pod.")
    return _clear(pod, "Memory no longer leaks.") if settled else None


def _clear(pod: Pod, why: str) -> Change | None:
    if not pod.labelled:
        return None
    text = f"{why} It was: {pod.annotations.get(SUMMARY, 'labelled as leaking')}"
    notice = Notice(Deed.CLEARED, "MemoryLeakEnded", text, pod.version, warning=False)
    return Change(False, to_annotations(None) | {RESTART: None}, notice)


def _explain_kill(pod: Pod, recorded: Growth | None, last_growth: Growth | None) -> Change | None:
    kill = unexplained_kill(pod)
    if not kill:
        return None
    fits = (
        recorded
        and recorded.memory.resource is not Resource.GPU
        and recorded.memory.container in (kill.container, None)
    )
    growth = (
        recorded if recorded and fits and kill.started - _CLOCK_SLACK <= recorded.since <= kill.time else last_growth
    )
    if not growth:
        return None
    growth = growth._replace(expected_oom=None)
    text = f"container {kill.container} was OOM-killed after growing: {growth.summary()}"
    annotations: dict[str, str | None] = {OOM_KILLED: f"{format_time(kill.time)} {text}"}
    died = kill.container not in pod.running
    if died:
        annotations |= to_annotations(growth) | {SUMMARY: f"OOM-killed at {spoken_time(kill.time)}: {growth.summary()}"}
    notice = Notice(Deed.OOM_EXPLAINED, "OOMKilledAfterGrowth", text, kill.time)
    return Change(pod.labelled or died, annotations, notice)


def _still_holds(recorded: Growth, leaks: Sequence[Leak], now: float) -> bool:
    """Eight ranks that leak alike take turns at being the worst. That is no news."""
    same = next((leak for leak in leaks if leak.growth.memory == recorded.memory), None)
    if same is None or same.growth.why.essence != recorded.why.essence:
        return False
    if same.suspects and recorded.suspect not in same.suspects:
        return False
    if abs(same.growth.rate - recorded.rate) > _RATE_TOLERANCE * recorded.rate:
        return False
    if abs(same.growth.since - recorded.since) > max(_LEAST_SHIFT_SECONDS, _TIME_TOLERANCE * (now - recorded.since)):
        return False
    was, soonest = recorded.expected_oom, leaks[0].growth.expected_oom
    if was is None or soonest is None:
        return was is soonest
    return abs(soonest - was) <= max(_LEAST_SHIFT_SECONDS, _TIME_TOLERANCE * (soonest - now))
