"""Marked pods as a table, as one pod's page, and as JSON."""

from collections.abc import Sequence
from typing import Any

from memslope.kube.controller.growth import OOM_KILLED, RESTART, SUMMARY, Why
from memslope.kube.controller.times import format_time, spoken_time
from memslope.kube.names import SIDECAR
from memslope.kube.pods import Json, dig
from memslope.kube.status.survey import MarkedPod, Oversight
from memslope.text import printable
from memslope.units import format_duration, format_size

SCHEMA = 1
_HEADINGS = ("NAMESPACE", "JOB", "PODS", "OOM IN", "MEMORY", "RATE", "AGE", "PROCESS", "CAUSE", "RESTART", "WORST POD")

Jobs = Sequence[Sequence[MarkedPod]]


def table(jobs: Jobs, now: float, *, with_namespace: bool) -> list[str]:
    rows = [row[not with_namespace :] for row in (_HEADINGS, *(_row(job, now) for job in jobs))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _row(job: Sequence[MarkedPod], now: float) -> tuple[str, ...]:
    worst = job[0]
    pod, growth = worst
    living = sum(not marked.pod.ended for marked in job)
    cells = (
        pod.namespace,
        f"{pod.workload.kind}/{pod.workload.name}",
        f"{living} (+{len(job) - living} ended)" if living < len(job) else str(living),
        _time_left(worst, now),
        growth and ":".join(filter(None, [growth.memory.resource, growth.memory.gpu])),
        growth and growth.hourly_rate,
        growth and worst.state == "leaking" and format_duration(max(0, now - growth.since)),
        growth and growth.suspect and str(growth.suspect._replace(pid=None)),
        growth and growth.why.cause,
        worst.state == "leaking" and pod.annotations.get(RESTART, "").partition(":")[0][:20],
        pod.name,
    )
    return tuple(printable(cell or "-") for cell in cells)


def _time_left(marked: MarkedPod, now: float) -> str | None:
    expected = marked.growth and marked.growth.expected_oom
    if marked.state != "leaking":
        return marked.state
    return None if not expected else format_duration(expected - now) if expected > now else "overdue"


def page(marked: MarkedPod, found: Json, now: float) -> list[str]:
    """`found` is the pod as the API gives it."""
    pod, growth = marked
    fields: dict[str, object] = {"Pod": "/".join(pod.key), "Job": "/".join(pod.workload), "State": marked.state}
    if not pod.labelled:
        has_sidecar = any(container["name"] == SIDECAR for container in found["spec"].get("initContainers") or ())
        fields["State"] = "not marked as leaking" + (
            "" if has_sidecar else ". It has no sidecar, so only a node agent could see it"
        )
    if growth:
        expected, left = growth.expected_oom, _time_left(marked, now)
        fields |= {"Memory": growth.memory, "Container": growth.memory.container, "Process": growth.suspect}
        fields |= {"Rate": growth.hourly_rate, "Since": spoken_time(growth.since)}
        fields["Limit"] = growth.limit and format_size(growth.limit)
        fields["Expected OOM"] = expected and f"{spoken_time(expected)} ({left})"
        why = growth.why
        fields |= {
            "Cause": why.cause or "not known",
            "Evidence": why.evidence,
            "Likely": why.likely,
            "Next": why.next_step,
        }
    fields |= {"Restart": pod.annotations.get(RESTART), "OOM kill": pod.annotations.get(OOM_KILLED)}
    lines = [f"{name + ':':14}{value}" for name, value in fields.items() if value]
    if words := last_words(found):
        lines += ["The sidecar's last findings:", *(f"  {line}" for line in words.splitlines())]
    return list(map(printable, lines))


def last_words(found: Json) -> str | None:
    statuses = (s for s in dig(found, "status").get("initContainerStatuses") or () if s["name"] == SIDECAR)
    return next((dig(status, "state", "terminated").get("message") for status in statuses), None)


def document(jobs: Jobs, oversight: Oversight, now: float) -> dict[str, Any]:
    described = [
        {
            "namespace": job[0].pod.namespace,
            "workload": job[0].pod.workload.name,
            "workload_kind": job[0].pod.workload.kind,
            "pods": [_describe(marked, now) for marked in job],
        }
        for job in jobs
    ]
    return {"schema": SCHEMA, "controller": oversight._asdict(), "jobs": described}


def _describe(marked: MarkedPod, now: float) -> dict[str, Any]:
    pod, growth = marked
    memory, suspect, expected = growth and growth.memory, growth and growth.suspect, growth and growth.expected_oom
    return {
        "name": pod.name,
        "state": marked.state,
        "summary": pod.annotations.get(SUMMARY),
        **{name: getattr(memory, name, None) for name in ("resource", "container", "gpu")},
        **{name: getattr(suspect, name, None) for name in ("process", "pid", "rank", "group")},
        "slope_bytes_per_second": growth and growth.rate,
        "since": growth and format_time(growth.since),
        "limit_bytes": growth and growth.limit,
        "expected_oom": format_time(expected) if expected else None,
        "seconds_to_limit": round(max(0, expected - now)) if expected and marked.state == "leaking" else None,
        **(growth.why if growth else Why())._asdict(),
        "restart": pod.annotations.get(RESTART),
        "oom_killed": pod.annotations.get(OOM_KILLED),
    }
