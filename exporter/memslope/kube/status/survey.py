"""The leaking jobs, and whether anything is there to find them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import Api, ApiError
from memslope.kube.controller.growth import Growth, from_annotations
from memslope.kube.controller.heartbeat import Heartbeat, read_heartbeat
from memslope.kube.controller.lease import LABELS, LEASES
from memslope.kube.controller.objects import Pod, pods_path, read_pod
from memslope.kube.names import LEAKING_LABEL
from memslope.kube.pods import dig
from memslope.units import format_duration

_USUAL_HOME = "memslope"
_MISSED_PASSES = 3
_SLACK_SECONDS = 120.0


class MarkedPod(NamedTuple):
    pod: Pod
    growth: Growth | None

    @property
    def state(self) -> str:
        pod = self.pod
        if not pod.labelled:
            return "not-marked"
        if any(kill.container not in pod.running for kill in pod.kills):
            return "oom-killed"
        return "ended" if pod.ended else "stopping" if pod.terminating else "leaking"

    @property
    def order(self) -> tuple[object, ...]:
        """The living come first."""
        return self.state != "leaking", self.growth is None, self.growth and self.growth.urgency, self.pod.key


class Oversight(NamedTuple):
    state: str
    """`ok`, `failing`, `stale`, `absent` or `unknown`."""
    message: str | None = None


def mark(pod: Pod) -> MarkedPod:
    return MarkedPod(pod, from_annotations(pod.annotations) if pod.labelled else None)


def leaking_jobs(api: Api, namespace: str | None) -> list[list[MarkedPod]]:
    """The soonest to die first, and each job's pods likewise. Raises ApiError."""
    pods = api.list_as(pods_path(namespace), {"labelSelector": f"{LEAKING_LABEL}=true"}, read_pod)
    jobs = defaultdict(list)
    for marked in sorted(map(mark, pods), key=lambda marked: marked.order):
        jobs[marked.pod.namespace, marked.pod.workload].append(marked)
    return list(jobs.values())


def find_oversight(api: Api, namespace: str | None, now: float) -> Oversight:
    """No label on a pod means nothing unless a controller is at work."""
    query = {"labelSelector": ",".join(f"{name}={value}" for name, value in LABELS.items())}
    for path in f"{LEASES}/leases", f"{LEASES}/namespaces/{_USUAL_HOME}/leases":
        with suppress(_ForbiddenError):
            beats = [beat for lease in _list(api, path, query) if (beat := read_heartbeat(lease))]
            if beats or "/namespaces/" not in path:
                return judge_oversight(beats, namespace, now)
    return Oversight("unknown", "it is not known whether the controller is at work, as you may not list leases")


def judge_oversight(beats: Sequence[Heartbeat], namespace: str | None, now: float) -> Oversight:
    covering = [beat for beat in beats if not beat.namespaces or namespace in (None, *beat.namespaces)]
    if not covering:
        where = f"for namespace {namespace}" if beats else "in this cluster"
        return Oversight(
            "absent", f"no controller runs {where}, so no pod gets marked. See the chart's controller values"
        )
    beat = max(covering, key=lambda beat: beat.last_pass)
    if now - beat.last_pass > _MISSED_PASSES * beat.interval + _SLACK_SECONDS:
        return Oversight("stale", f"the controller's last pass was {format_duration(now - beat.last_pass)} ago")
    if beat.trouble or not beat.watched_jobs:
        trouble = beat.trouble or "its Prometheus has no memslope metrics of any job"
        return Oversight("failing", f"the controller may be missing leaks: {trouble}")
    if namespace is None and all(beat.namespaces for beat in covering):
        names = sorted({name for beat in covering for name in beat.namespaces})
        return Oversight("ok", f"the controller looks only at {', '.join(names)}")
    return Oversight("ok")


class _ForbiddenError(Exception):
    pass


def _list(api: Api, path: str, query: dict[str, str]) -> Iterable[dict[str, str]]:
    try:
        return [dict(dig(metadata, "annotations")) for metadata in api.list_metadata(path, query)]
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise _ForbiddenError from None
        raise
