"""The status that the kubelet gives a pod whose containers have ended."""

from memslope.kube.controller.objects import format_time
from memslope.model.deaths import DeathSummary, Pattern
from memslope.model.events import DeathKind
from memslope.reports.death_summaries import to_line

LEVEL, ADVICE = "It was level at 41 GiB, and passed 64 GiB within 5 s.", "Find what it does then."


def spike(time, **changes):
    """An agent's account of an OOM kill."""
    death = DeathSummary(round(time, 1), DeathKind.OOM_KILL, Pattern.SPIKE, True, "trainer", "train.py", 41, 0)
    return death._replace(**{"explanation": LEVEL, "next_step": ADVICE, "limit_bytes": 2**36} | changes)


def ended(time, age=3600, reason="OOMKilled", code=137, **fields):
    times = {"startedAt": format_time(time - age), "finishedAt": format_time(time)}
    return {"terminated": {"reason": reason, "exitCode": code, **times, **fields}}


def running(since):
    return {"running": {"startedAt": format_time(since)}}


def pod_status(state, before=None, told=None, **fields):
    """Of a trainer and its sidecar. With `told`, the pod has ended, and the sidecar's message has those deaths."""
    trainer = {"name": "trainer", "state": state, "lastState": before or {}}
    sidecar = {"name": "memslope", "state": running(1e9)}
    if told is not None:
        message = "\n".join([*map(to_line, told), "trainer, before it ended: stable."])
        sidecar["state"] = ended(2e9, reason="Completed", code=0, message=message)
    phase = "Running" if told is None else "Failed"
    return {"phase": phase, "containerStatuses": [trainer], "initContainerStatuses": [sidecar], **fields}
