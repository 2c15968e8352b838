"""`memslope status`: finds what the controller has written on pods and on its Lease, and prints it.

It reads with the user's own rights. The functions that take an `api` raise ApiError.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from memslope.console import Console
from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.annotations import LeakExplanation, LeakRecord, NamedSuspect, from_annotations
from memslope.kube.controller.lease import LEASE_API, LEASE_LABELS, Heartbeat, read_heartbeat
from memslope.kube.controller.objects import Pod, display_time, format_time, list_pods, parse_time, pods_path, read_pod
from memslope.kube.deaths.reconcile import find_deaths
from memslope.kube.names import DIED_LABEL, LEAKING_LABEL, OOM_KILLED, RESTART_REFUSAL, SIDECAR, SUMMARY
from memslope.kube.pods import Json, container_status, dig, find_sidecar, unsupported_accelerator
from memslope.model.deaths import DeathSummary
from memslope.model.findings import Risk
from memslope.reports.death_summaries import LINE_PREFIX, headline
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


class PodDeath(NamedTuple):
    """A death by memory, and the pod that it was in."""

    pod: Pod
    death: DeathSummary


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


def deaths_in(pods: Iterable[Pod], now: float) -> list[PodDeath]:
    """The deaths in watched pods, the latest first. Those in a pod's status show before the controller has written."""
    deaths = [PodDeath(pod, death) for pod in pods for death in find_deaths(pod.evidence, now).all]
    return sorted(deaths, key=lambda one: (-one.death.time, one.pod.key))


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
        if not beats and any(_is_new(lease, now) for lease in leases):
            return ControllerHealth("unknown", "the controller has just started, and has yet to report its first pass")
        if beats or path == everywhere:
            return controller_health(beats, namespace, now)
    return ControllerHealth("unknown", "it is not known whether the controller is at work, as you may not list leases")


def _is_new(lease: Json, now: float) -> bool:
    """A Lease is made before the first pass, and gets its heartbeat at the first renewal after that."""
    created = lease.get("creationTimestamp")
    return bool(created and now - parse_time(created) < _SLACK_SECONDS)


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


def find_pod(api: KubeApi, namespace: str | None, name: str) -> Json:
    # A list and not a get, so that one RBAC verb is enough.
    found: list[Json] = api.get(pods_path(namespace), {"fieldSelector": f"metadata.name={name}"})["items"]
    if not found:
        raise ApiError(f"there is no pod {name} in namespace {namespace}")
    return found[0]


def print_status(api: KubeApi, namespace: str | None, pod: str | None, *, as_json: bool) -> None:
    """Print one pod, or the jobs that leak or have died of memory in one namespace or in all. Raises ApiError."""
    now, manifest = time.time(), find_pod(api, namespace, pod) if pod else None
    if manifest:
        jobs = [[read_finding(found := read_pod(manifest))]]
        is_watched = find_sidecar(manifest["spec"]) or found.labelled or found.evidence.recorded
        deaths = deaths_in([found] if is_watched else [], now)
    else:
        jobs = leaking_jobs(api, namespace)
        deaths = deaths_in(list_pods(api, namespace, labelSelector=f"{DIED_LABEL}=true"), now)
    health = find_controller_health(api, namespace, now)
    if as_json:
        document = {"schema": 1, "controller": health._asdict(), "jobs": [_job_json(job, now) for job in jobs]}
        lines = json.dumps(document | {"deaths": list(map(_death_json, deaths))}, indent=2).splitlines()
    elif manifest:
        lines = _details(jobs[0][0], deaths, manifest, now)
    else:
        lines = _table([_row(job, now) for job in jobs], with_namespace=namespace is None)
        lines += [""] if jobs and deaths else []
        lines += _death_table(deaths, now, with_namespace=namespace is None)
    Console(1, strict=True).write([(line, None) for line in lines])
    if not jobs and not as_json:
        where = f"namespace {namespace}" if namespace else "any namespace"
        Console().print_line(f"no job is marked as leaking{'' if deaths else ' or as dead of memory'} in {where}.")
    if health.message:
        Console().print_line(f"{health.message}.", "yellow")


def _table(cells: Sequence[dict[str, str]], *, with_namespace: bool) -> list[str]:
    """A line of headings, and one for each row."""
    if not cells:
        return []
    hidden = {"NAMESPACE": not with_namespace, "RISK": all(row.get("RISK") == "-" for row in cells)}
    headings = [heading for heading in cells[0] if not hidden.get(heading)]
    rows = [headings, *([row[heading] for heading in headings] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _death_table(deaths: Sequence[PodDeath], now: float, *, with_namespace: bool) -> list[str]:
    """A row for the latest death of each job, and below it what its memory had been doing and what to do."""
    jobs = defaultdict(list)
    for one in deaths:
        jobs[one.pod.namespace, one.pod.workload].append(one)
    table = _table([_death_row(job, now) for job in jobs.values()], with_namespace=with_namespace)
    lines = table[:1]
    for row, ((_, death), *_) in zip(table[1:], jobs.values(), strict=True):
        lines += [row, *(f"  {text}" for text in (death.explanation, death.next_step) if text)]
    return lines


def _death_row(job: Sequence[PodDeath], now: float) -> dict[str, str]:
    pod, death = job[0]
    cells = {
        "NAMESPACE": pod.namespace,
        "JOB": f"{pod.workload.kind}/{pod.workload.name}",
        "DEATHS": str(len(job)),
        "LATEST": f"{format_duration(max(0, now - death.time))} ago",
        "DIED OF": death.kind if death.certain else f"{death.kind} (likely)",
        "PATTERN": death.pattern,
        "PROCESS": death.process and str(NamedSuspect(death.process, rank=death.rank)),
        "POD": pod.name,
    }
    return {heading: printable(cell or "-") for heading, cell in cells.items()}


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


def _details(finding: PodFinding, deaths: Sequence[PodDeath], manifest: Json, now: float) -> list[str]:
    pod, leak, state = finding
    fields: dict[str, object] = {"Pod": pod.key, "Job": "/".join(pod.workload), "State": state}
    if not pod.labelled:
        note = "" if find_sidecar(manifest["spec"]) else ". It has no sidecar, so only a node agent could see it"
        fields["State"] = "a process has died of memory" if deaths else f"not marked as leaking{note}"
    if accelerator := unsupported_accelerator(manifest["spec"]):
        fields["GPU"] = f"{accelerator} is not supported, so only host memory is watched"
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
        if state == "leaking" and not why.code_location:
            fields["Look inside"] = f"kubectl memslope -n {pod.namespace} {pod.name} --attach"
    fields |= {"Restart": pod.annotations.get(RESTART_REFUSAL), "OOM kill": pod.annotations.get(OOM_KILLED)}
    rows = list(fields.items())
    for _, one in deaths:
        rows += [("Died", f"{display_time(one.time)}: {headline(one)}"), ("  Pattern", one.pattern or "not known")]
        rows += [("  Before", one.explanation), ("  Next", one.next_step)]
    lines = [f"{name + ':':14}{value}" for name, value in rows if value]
    if message := dig(container_status(manifest, SIDECAR), "state", "terminated").get("message"):
        lines.append("The sidecar's last findings:")
        lines += [f"  {line}" for line in message.splitlines() if not line.startswith(LINE_PREFIX)]
    return list(map(printable, lines))


def _job_json(job: Sequence[PodFinding], now: float) -> dict[str, Any]:
    pod, pods = job[0].pod, [_pod_json(finding, now) for finding in job]
    return {"namespace": pod.namespace, "workload": pod.workload.name, "workload_kind": pod.workload.kind, "pods": pods}


def _death_json(found: PodDeath) -> dict[str, Any]:
    pod, death = found
    where = {"namespace": pod.namespace, **dict(pod.workload.labels()), "pod": pod.name}
    return where | death._asdict() | {"time": format_time(death.time)}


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
