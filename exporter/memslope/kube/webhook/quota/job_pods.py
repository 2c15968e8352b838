"""The pods that a job has and those that it has yet to make, as quotas see them."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from memslope.kube.api import KubeApi, core_path
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.quota.job_size import Role
from memslope.kube.webhook.quota.usage import Footprint, footprint
from memslope.kube.workloads import Workload, controller_of, controlling_reference, find_workload

_PAGE_SIZE = "250"


class ListedPod(NamedTuple):
    """What is kept of a pod that exists."""

    name: str
    workload: Workload
    owner_uid: str  # Empty if it has no owner.
    labels: Json
    created: float
    footprint: Footprint | None  # None once quotas no longer count it.
    is_terminating: bool
    has_succeeded: bool


def workload_of(metadata: Json) -> Workload:
    """A pod's workload. At admission, a pod may have only the start of its name."""
    name = metadata.get("name") or metadata.get("generateName") or ""
    return find_workload(name, dig(metadata, "labels"), controller_of(metadata))


def list_pods(api: KubeApi, namespace: str, selector: str, timeout: float) -> list[ListedPod]:
    """The pods that match a label selector, which may be empty. Raises ApiError."""
    query = {"labelSelector": selector, "limit": _PAGE_SIZE}
    return api.list_as(core_path("pods", namespace), query, _reduce, timeout)


def _reduce(pod: Json) -> ListedPod:
    metadata, phase = pod["metadata"], dig(pod, "status").get("phase")
    deleted, grace = metadata.get("deletionTimestamp"), metadata.get("deletionGracePeriodSeconds") or 0
    is_overdue = deleted and datetime.fromisoformat(deleted).timestamp() + grace < time.time()
    return ListedPod(
        name=metadata["name"],
        workload=workload_of(metadata),
        owner_uid=(controlling_reference(metadata) or {}).get("uid", ""),
        labels=dig(metadata, "labels"),
        created=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
        footprint=None if phase in ("Succeeded", "Failed") or is_overdue else footprint(pod["spec"]),
        is_terminating=bool(deleted),
        has_succeeded=phase == "Succeeded",
    )


def staying(pods: Sequence[ListedPod]) -> list[Footprint]:
    """The footprints of the pods that have not ended and are not about to."""
    return [pod.footprint for pod in pods if pod.footprint and not pod.is_terminating]


def missing_count(role: Role, pods: Sequence[ListedPod]) -> int:
    """How many pods a role lacks, given those that it has. The surge is not counted."""
    wanted = role.replicas
    if role.completions is not None:
        wanted = min(wanted, role.completions - sum(pod.has_succeeded for pod in pods))
    return wanted - len(staying(pods))


def template_spec(role: Role, limit_ranges: Sequence[Json]) -> Json:
    """The spec that a role's pods will have once the LimitRanges' defaults are filled in."""
    ranges = [entry for entry in limit_ranges if entry.get("type") == "Container"]
    default_limits = {name: size for entry in ranges for name, size in dig(entry, "default").items()}
    default_requests = {name: size for entry in ranges for name, size in dig(entry, "defaultRequest").items()}

    def with_defaults(container: Json) -> Json:
        limits, requests = dig(container, "resources", "limits"), dig(container, "resources", "requests")
        filled = {"limits": {**default_limits, **limits}, "requests": {**default_requests, **limits, **requests}}
        return {**container, "resources": {**dig(container, "resources"), **filled}}

    spec = dig(role.template, "spec")
    return {
        **spec,
        **{key: [with_defaults(c) for c in spec.get(key) or ()] for key in ("containers", "initContainers")},
    }


def largest(pod: Footprint, siblings: Sequence[Footprint]) -> Footprint:
    """A pod that is yet to be made, given those of its role that exist. They show what other webhooks will add."""
    own = pod.own
    for sibling in siblings:
        own = own | sibling.own
    return pod._replace(own=own)
