"""`memslope status`: finds what the controller has written on pods and on its Lease, and prints it.

It reads with the user's own rights. The functions that take an `api` raise ApiError.
"""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from memslope.console import Console
from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.annotations import LeakExplanation, LeakRecord, from_annotations
from memslope.kube.controller.lease import LEASE_API, LEASE_LABELS, Heartbeat, read_heartbeat
from memslope.kube.controller.objects import Pod, display_time, format_time, list_pods, pods_path, read_pod
from memslope.kube.names import LEAKING_LABEL, OOM_KILLED, RESTART_REFUSAL, SIDECAR, SUMMARY
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.model.findings import Risk
from memslope.text import printable
from memslope.units import format_duration

_MAX_MISSED_PASSES = 3  # The controller counts as stale after this many intervals,
_SLACK_SECONDS = 120.0  # plus this.
PodState = Literal["leaking", "stopping", "ended", "oom-killed", "not-marked"]


class PodFinding(NamedTuple):
    """A pod, and the leak in its annotations."""

    pod: Pod
    leak: LeakRecord | None
    state: PodState


class ControllerHealth(NamedTuple):
    """Whether a controller is at work. Unless one is, a pod without the label may still leak."""

    state: Literal["ok", "failing", "stale", "absent", "unknown"]
    message: str | None = None


def read_finding(pod: Pod) -> PodFinding:
    if not pod.labelled:
        return PodFinding(pod, None, "not-marked")
    state: PodState = "ended" if pod.ended else "stopping" if pod.terminating else "leaking"
    killed = any(kill.container not in pod.running for kill in pod.kills)
    return PodFinding(pod, from_annotations(pod.annotations), "oom-killed" if killed else state)


def leaking_jobs(api: KubeApi, namespace: str | None) -> list[list[PodFinding]]:
    """The labelled pods of each job. Jobs and pods that still run come first, the soonest to die at the top."""
    findings = map(read_finding, list_pods(api, namespace, labelSelector=f"{LEAKING_LABEL}=true"))
    jobs = defaultdict(list)
    for finding in sorted(findings, key=_sort_key):
        jobs[finding.pod.namespace, finding.pod.workload].append(finding)
    return list(jobs.values())


def _sort_key(finding: PodFinding) -> tuple[object, ...]:
    pod, leak, state = finding
    return state != "leaking", leak is None, leak and leak.urgency, pod.key


def find_controller_health(api: KubeApi, namespace: str | None, now: float) -> ControllerHealth:
    """Read the controllers' Leases in all namespaces or, if that is forbidden, in the usual one."""
    query = {"labelSelector": ",".join(f"{name}={value}" for name, value in LEASE_LABELS.items())}
    everywhere = f"{LEASE_API}/leases"
    for path in everywhere, f"{LEASE_API}/namespaces/memslope/leases":
        try:
            leases = api.list_metadata(path, query)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            continue
        beats = [beat for lease in leases if (beat := read_heartbeat(dig(lease, "annotations")))]
        if beats or path == everywhere:
            return controller_health(beats, namespace, now)
    return ControllerHealth("unknown", "it is not known whether the controller is at work, as you may not list leases")


def controller_health(beats: Sequence[Heartbeat], namespace: str | None, now: float) -> ControllerHealth:
    covering = [beat for beat in beats if not beat.namespaces or namespace in (None, *beat.namespaces)]
    if not covering:
        where = f"for namespace {namespace}" if beats else "in this cluster"
        return ControllerHealth("absent", f"no controller runs {where} to mark pods. See the chart's controller values")
    beat = max(covering, key=lambda beat: beat.last_pass)
    if now - beat.last_pass > _MAX_MISSED_PASSES * beat.interval + _SLACK_SECONDS:
        return ControllerHealth("stale", f"the controller's last pass was {format_duration(now - beat.last_pass)} ago")
    if beat.error or not beat.watched_jobs:
        error = beat.error or "its Prometheus has no memslope metrics of any job"
        return ControllerHealth("failing", f"the controller may be missing leaks: {error}")
    if namespace is None and all(beat.namespaces for beat in covering):
        names = sorted({name for beat in covering for name in beat.namespaces})
        return ControllerHealth("ok", f"the controller looks only at {', '.join(names)}")
    return ControllerHealth("ok")


def print_status(api: KubeApi, namespace: str | None, pod: str | None, *, as_json: bool) -> None:
    """Print one pod, or the leaking jobs of one namespace or of all. Raises ApiError."""
    now, manifest = time.time(), None
    if pod:
        # A list and not a get, so that one RBAC verb is enough.
        manifest = next(iter(api.get(pods_path(namespace), {"fieldSelector": f"metadata.name={pod}"})["items"]), None)
        if not manifest:
            raise ApiError(f"there is no pod {pod} in namespace {namespace}")
    jobs = [[read_finding(read_pod(manifest))]] if manifest else leaking_jobs(api, namespace)
    health = find_controller_health(api, namespace, now)
    if as_json:
        document = {"schema": 1, "controller": health._asdict(), "jobs": [_job_json(job, now) for job in jobs]}
        lines = json.dumps(document, indent=2).splitlines()
    elif manifest:
        lines = _details(jobs[0][0], manifest, now)
    else:
        lines = _table(jobs, now, with_namespace=namespace is None) if jobs else []
    Console(1, strict=True).write([(line, None) for line in lines])
    if not jobs and not as_json:
        where = f"namespace {namespace}" if namespace else "any namespace"
        Console().print_line(f"no job is marked as leaking in {where}.")
    if health.message:
        Console().print_line(f"{health.message}.", "yellow")


def _table(jobs: Sequence[Sequence[PodFinding]], now: float, *, with_namespace: bool) -> list[str]:
    cells = [_row(job, now) for job in jobs]
    hidden = {"NAMESPACE": not with_namespace, "RISK": all(row["RISK"] == "-" for row in cells)}
    headings = [heading for heading in cells[0] if not hidden.get(heading)]
    rows = [headings, *([row[heading] for heading in headings] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _row(job: Sequence[PodFinding], now: float) -> dict[str, str]:
    """A job's cells, by their heading."""
    pod, leak, state = worst = job[0]
    running = sum(not finding.pod.ended for finding in job)
    cells = {
        "NAMESPACE": pod.namespace,
        "JOB": f"{pod.workload.kind}/{pod.workload.name}",
        "PODS": f"{running} (+{len(job) - running} ended)" if running < len(job) else str(running),
        "RISK": _risk(worst),
        "OOM IN": _time_left(worst, now),
        "MEMORY": leak and ":".join(filter(None, [leak.memory.resource, leak.memory.gpu])),
        "RATE": leak and leak.hourly_rate,
        "AGE": leak and state == "leaking" and format_duration(max(0, now - leak.since)),
        "PROCESS": leak and leak.suspect and str(leak.suspect._replace(pid=None)),
        "CAUSE": leak and leak.explanation.cause,
        "RESTART": state == "leaking" and pod.annotations.get(RESTART_REFUSAL, "").partition(":")[0][:20],
        "WORST POD": pod.name,
    }
    return {heading: printable(cell or "-") for heading, cell in cells.items()}


def _risk(finding: PodFinding) -> Risk | None:
    """The risk of a pod that still runs. An ended pod's annotation is out of date."""
    return finding.leak.risk if finding.leak and finding.state == "leaking" else None


def _time_left(finding: PodFinding, now: float) -> str | None:
    if finding.state != "leaking":
        return finding.state
    if not (expected := finding.leak and finding.leak.expected_oom):
        return None
    return format_duration(expected - now) if expected > now else "overdue"


def _details(finding: PodFinding, manifest: Json, now: float) -> list[str]:
    pod, leak, state = finding
    fields: dict[str, object] = {"Pod": pod.key, "Job": "/".join(pod.workload), "State": state}
    if not pod.labelled:
        note = "" if find_sidecar(manifest["spec"]) else ". It has no sidecar, so only a node agent could see it"
        fields["State"] = f"not marked as leaking{note}"
    if leak:
        expected, why = leak.expected_oom, leak.explanation
        fields["Risk"] = _risk(finding)
        fields |= {"Memory": leak.memory, "Container": leak.memory.container, "Process": leak.suspect}
        fields |= {"Rate": leak.hourly_rate, "Since": display_time(leak.since)}
        fields["Limit"] = leak.limit_text
        death = "Runs out" if leak.memory.is_descriptors else "Expected OOM"
        fields[death] = expected and f"{display_time(expected)} ({_time_left(finding, now)})"
        fields["Cause"] = why.cause or "not known"
        fields |= {"Holder": why.holder, "Line": why.code_location}
        fields |= {"Evidence": why.evidence, "Likely": why.likely, "Next": why.next_step}
    fields |= {"Restart": pod.annotations.get(RESTART_REFUSAL), "OOM kill": pod.annotations.get(OOM_KILLED)}
    lines = [f"{name + ':':14}{value}" for name, value in fields.items() if value]
    for status in dig(manifest, "status").get("initContainerStatuses") or ():
        if status["name"] == SIDECAR and (message := dig(status, "state", "terminated").get("message")):
            lines += ["The sidecar's last findings:", *(f"  {line}" for line in message.splitlines())]
    return list(map(printable, lines))


def _job_json(job: Sequence[PodFinding], now: float) -> dict[str, Any]:
    pod, pods = job[0].pod, [_pod_json(finding, now) for finding in job]
    return {"namespace": pod.namespace, "workload": pod.workload.name, "workload_kind": pod.workload.kind, "pods": pods}


def _pod_json(finding: PodFinding, now: float) -> dict[str, Any]:
    pod, leak, state = finding
    memory, suspect, expected = leak and leak.memory, leak and leak.suspect, leak and leak.expected_oom
    in_bytes, counted = (None, leak) if memory and memory.is_descriptors else (leak, None)
    return {
        "name": pod.name,
        "state": state,
        "risk": _risk(finding),
        "summary": pod.annotations.get(SUMMARY),
        **{name: getattr(memory, name, None) for name in ("resource", "container", "gpu")},
        **{name: getattr(suspect, name, None) for name in ("process", "pid", "rank", "group")},
        "slope_bytes_per_second": in_bytes and in_bytes.rate,
        "since": leak and format_time(leak.since),
        "limit_bytes": in_bytes and in_bytes.limit,
        "fds_per_second": counted and counted.rate,
        "fds_limit": counted and counted.limit,
        "expected_oom": format_time(expected) if expected else None,
        "seconds_to_limit": round(max(0, expected - now)) if expected and state == "leaking" else None,
        **(leak.explanation if leak else LeakExplanation())._asdict(),
        "restart": pod.annotations.get(RESTART_REFUSAL),
        "oom_killed": pod.annotations.get(OOM_KILLED),
    }
