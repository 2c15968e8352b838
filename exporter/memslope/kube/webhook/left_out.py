"""The JSON patch operations for a pod that goes without the sidecar, and for one that only used to."""

from typing import Any

from memslope.kube.injection.patch import APPARMOR_PREFIX, add_metadata, json_pointer
from memslope.kube.names import LEFT_OUT, SIDECAR, SIDECAR_LABEL
from memslope.kube.pods import Json, all_containers, dig

Operation = dict[str, Any]


def mark(pod: Json, code: str, reason: str) -> list[Operation]:
    """Say on the pod why it has no sidecar. It is empty if the pod says so already, as at a reinvocation."""
    marks = {"labels": {LEFT_OUT: code}, "annotations": {LEFT_OUT: f"No sidecar, as {reason}."}}
    missing = {kind: new for kind, new in marks.items() if dig(pod, "metadata", kind).get(LEFT_OUT) != new[LEFT_OUT]}
    additions = add_metadata(pod, missing)
    # A copy of an injected pod may have kept the label by which Prometheus finds sidecars.
    return [*(addition.operation() for addition in additions), *_remove(pod, "labels", SIDECAR_LABEL)]


def unmark(pod: Json) -> list[Operation]:
    """For a pod that has or gets the sidecar. It may be a copy of one that was left out."""
    return [*_remove(pod, "labels", LEFT_OUT), *_remove(pod, "annotations", LEFT_OUT)]


def withdraw(pod: Json) -> list[Operation]:
    """Take the sidecar out of a pod again, with the volumes that only it mounts. It is empty if there is none."""
    spec = pod["spec"]
    position = next((i for i, c in enumerate(spec.get("initContainers") or ()) if c["name"] == SIDECAR), None)
    if position is None:
        return []
    mounted = [{mount["name"] for mount in c.get("volumeMounts") or ()} for c in all_containers(spec)]
    own = mounted.pop(len(spec["containers"]) + position).difference(*mounted)
    # From the end, so that the positions stay right.
    paths = [f"/spec/volumes/{i}" for i, volume in enumerate(spec.get("volumes") or ()) if volume["name"] in own][::-1]
    removals = [{"op": "remove", "path": path} for path in (*paths, f"/spec/initContainers/{position}")]
    # The API server refuses an AppArmor profile for a container that does not exist.
    return [*removals, *_remove(pod, "annotations", APPARMOR_PREFIX + SIDECAR)]


def _remove(pod: Json, kind: str, key: str) -> list[Operation]:
    path = json_pointer(("metadata", kind, key))
    return [{"op": "remove", "path": path}] if key in dig(pod, "metadata", kind) else []
