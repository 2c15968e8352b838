"""What the node agent needs to know of a pod, and which of its memory is the node agent's to report."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from memslope.agent.settings import Labels
from memslope.kube.names import GPU_ACCESS_VARIABLE, GpuAccess
from memslope.kube.pods import Json, all_containers, dig, find_sidecar, is_ignored, limit, may_use_gpus, requests_gpus
from memslope.kube.workloads import controller_of, find_workload

_STATUS_LISTS = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")


class NodeDuty(Enum):
    """Which of a pod's memory the node agent reports. Each is reported once: by the pod's sidecar, if that can."""

    ALL = auto()
    GPU = auto()
    NOTHING = auto()


class NodePod(NamedTuple):
    """A pod, cut down to what the node agent needs."""

    uid: str
    namespace: str
    name: str
    labels: Labels  # Of its series.
    containers: Mapping[str, str]  # Their names, by ID.
    limits: Mapping[str, int]  # Their memory limits, by name.
    duty: NodeDuty
    requests_gpus: bool
    may_use_gpus: bool


def describe_pod(pod: Json) -> NodePod:
    metadata, spec = pod["metadata"], pod["spec"]
    name, namespace = metadata["name"], metadata["namespace"]
    workload = find_workload(name, dig(metadata, "labels"), controller_of(metadata))
    statuses = [status for key in _STATUS_LISTS for status in dig(pod, "status").get(key) or ()]
    containers = all_containers(spec)
    # A status has the limit that is in force, while a resize in the spec may still be waiting.
    limits = {c["name"]: int(size) for c in (*containers, *statuses) if (size := limit(c, "memory"))}
    return NodePod(
        uid=metadata["uid"],
        namespace=namespace,
        name=name,
        labels=(
            ("namespace", namespace),
            ("pod", name),
            *workload.labels(),
            *([("action", "ignore")] if is_ignored(metadata) else []),
        ),
        containers={s["containerID"].rpartition("/")[2]: s["name"] for s in statuses if s.get("containerID")},
        limits=limits,
        duty=_find_duty(spec),
        requests_gpus=any(map(requests_gpus, containers)),
        may_use_gpus=any(map(may_use_gpus, containers)),
    )


def _find_duty(spec: Json) -> NodeDuty:
    sidecar = find_sidecar(spec)
    variables = {entry["name"]: entry.get("value") for entry in (sidecar or {}).get("env") or ()}
    if GPU_ACCESS_VARIABLE not in variables:
        return NodeDuty.ALL
    return NodeDuty.GPU if variables[GPU_ACCESS_VARIABLE] in (GpuAccess.NODE, GpuAccess.NONE) else NodeDuty.NOTHING
