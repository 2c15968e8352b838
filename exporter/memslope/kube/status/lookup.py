"""Finds the leaking jobs, and whether a controller is at work to label them. The functions raise ApiError."""

from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus
from typing import Literal, NamedTuple

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.controller.annotations import LeakRecord, from_annotations
from memslope.kube.controller.lease import LEASE_API, LEASE_LABELS, Heartbeat, read_heartbeat
from memslope.kube.controller.objects import Pod, list_pods
from memslope.kube.names import LEAKING_LABEL
from memslope.kube.pods import dig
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
