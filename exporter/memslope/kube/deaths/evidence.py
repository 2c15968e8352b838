"""What a pod's own status and annotations say about deaths by memory."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from memslope.kube.names import DEATHS, OOM_KILLED, SIDECAR
from memslope.kube.pods import Json, container_status, container_statuses, dig
from memslope.model.deaths import DeathSummary
from memslope.reports.death_summaries import from_lines
from memslope.text import printable

AFTER_GROWING = " was OOM-killed after growing: "  # In the annotation OOM_KILLED, before the leak's summary.
_LOW_ON_MEMORY = "The node was low on resource: memory"  # The kubelet gives the resource only in its message.
_STATES = "lastState", "state"
_MAX_ANNOTATION_LENGTH, _MAX_LINES, _MAX_GROWTH_LENGTH = 32768, 16, 400


class ContainerRun(NamedTuple):
    """One run of a container. The kubelet tells of the present one and the one before. Times are Unix times."""

    container: str
    started: float
    ended: float | None = None
    exit_code: int | None = None
    oom_killed: bool = False  # Any of its processes was, at any time of the run.
    growth: str | None = None  # The leak that the controller has put that kill down to.


class PodEvidence(NamedTuple):
    """One pod's evidence. A job can write anything into `reported`, as can whoever may edit the pod into `recorded`."""

    created: float = 0.0
    runs: tuple[ContainerRun, ...] = ()  # Of the job's containers, and not of memslope's.
    reported: tuple[DeathSummary, ...] = ()  # In the sidecar's termination message.
    recorded: tuple[DeathSummary, ...] = ()  # In the controller's annotation.
    evicted: float | None = None  # When the kubelet evicted it because the node was low on memory.
    disrupted: bool = False  # By a preemption, an eviction or a node's shutdown.
    sidecar_runs: bool = False
    is_final: bool = False  # The pod has ended or is gone, so its status will tell no more.

    @property
    def suggests_death(self) -> bool:
        return bool(self.reported or self.recorded or self.evicted or any(run.oom_killed for run in self.runs))


def read_evidence(pod: Json) -> PodEvidence:
    status, annotations = dig(pod, "status"), dig(pod, "metadata", "annotations")
    sidecar, runs = container_status(pod, SIDECAR), tuple(_runs(pod, annotations.get(OOM_KILLED, "")))
    messages = (dig(sidecar, state, "terminated").get("message") or "" for state in reversed(_STATES))
    conditions = {entry.get("type"): entry for entry in status.get("conditions") or () if entry.get("status") == "True"}
    evicted = None
    if status.get("reason") == "Evicted" and status.get("message", "").startswith(_LOW_ON_MEMORY):
        last_end = max((run.ended for run in runs if run.ended), default=None)
        evicted = _time(dig(conditions, "DisruptionTarget").get("lastTransitionTime")) or last_end
    sidecar_runs = bool(dig(sidecar, "state", "running"))
    return PodEvidence(
        created=_time(pod["metadata"].get("creationTimestamp")) or 0.0,
        runs=runs,
        reported=tuple(death for message in messages for death in from_lines(message)[:_MAX_LINES]),
        recorded=tuple(from_lines(annotations.get(DEATHS, "")[:_MAX_ANNOTATION_LENGTH])[:_MAX_LINES]),
        evicted=evicted,
        disrupted="DisruptionTarget" in conditions,
        sidecar_runs=sidecar_runs,
        is_final=status.get("phase") in ("Succeeded", "Failed") and not sidecar_runs,
    )


def _runs(pod: Json, explained: str) -> Iterator[ContainerRun]:
    """`explained` is the annotation OOM_KILLED, which names one kill by its time and its container."""
    kill, _, growth = explained.partition(AFTER_GROWING)
    debuggers = {status["name"] for status in dig(pod, "status").get("ephemeralContainerStatuses") or ()}
    for status in container_statuses(pod):
        if (name := status["name"]) == SIDECAR or name in debuggers:
            continue
        for end in (dig(status, state, "terminated") for state in _STATES):
            if ended := _time(end.get("finishedAt")):
                # A container that is killed before its command runs has no start, or that of 1970.
                started, killed = _time(end.get("startedAt")) or ended, end.get("reason") == "OOMKilled"
                grew = printable(growth[:_MAX_GROWTH_LENGTH]) if kill == f"{end['finishedAt']} container {name}" else ""
                yield ContainerRun(name, started, ended, end.get("exitCode"), killed, grew or None)
        if since := _time(dig(status, "state", "running").get("startedAt")):
            yield ContainerRun(name, since)


def _time(text: str | None) -> float | None:
    with suppress(ValueError):
        return max(0.0, datetime.fromisoformat(text or "").timestamp()) or None
    return None
