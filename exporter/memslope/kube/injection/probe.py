"""Gives a pod the Python probe: an init container copies it to a volume on the watched container's PYTHONPATH."""

from typing import Any

from memslope.kube.names import NO_TOKEN_VOLUME, SIDECAR
from memslope.kube.pods import Json, all_containers, dig

NAME = f"{SIDECAR}-probe"  # Of the volume, and of the init container that fills it.
_DIRECTORY, _IN_IMAGE = "/memslope/probe", "/opt/memslope/probe"
_BOOT = f"{_DIRECTORY}/boot"
VOLUME = {"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
MOUNT = {"name": NAME, "mountPath": _DIRECTORY, "readOnly": True}
STATE_THE_PATH = "State PYTHONPATH in the container's env, with the image's value or an empty one."


def skip_reason(spec: Json, watched: Json) -> str | None:
    """Why the watched container cannot have the probe, if so."""
    name, position = watched["name"], _python_path_position(watched)
    if NAME in {entry["name"] for entry in (*all_containers(spec), *(spec.get("volumes") or ()))}:
        return f"the name {NAME} is taken"
    if watched not in spec["containers"]:
        return f"{name} is an init container"
    # Admission cannot see a PYTHONPATH that the image sets, and must not replace it.
    if position is None or watched["env"][position].get("valueFrom"):
        return f"it would replace a PYTHONPATH that {name} gets elsewhere. {STATE_THE_PATH}"
    if any(mount["mountPath"].rstrip("/") in (_DIRECTORY, "/memslope") for mount in watched.get("volumeMounts") or ()):
        return f"{name} has a volume at {_DIRECTORY} or above it"
    return None


def python_path(watched: Json) -> tuple[int, str]:
    """The position of PYTHONPATH in the container's `env`, and its value with the probe in front."""
    position = _python_path_position(watched)
    assert position is not None
    # An empty entry would mean the working directory.
    return position, ":".join(filter(None, [_BOOT, watched["env"][position].get("value")]))


def _python_path_position(watched: Json) -> int | None:
    return max((i for i, entry in enumerate(watched.get("env") or ()) if entry["name"] == "PYTHONPATH"), default=None)


def installer(sidecar: Json) -> dict[str, Any]:
    """The init container that copies the probe. The sidecar cannot, as nothing makes the job wait for it."""
    # With the sidecar's resources and identity, it changes neither the pod's requests nor its QoS class.
    container = {name: sidecar[name] for name in ("image", "imagePullPolicy", "securityContext")}
    resources = {kind: entries for kind, entries in dig(sidecar, "resources").items() if kind != "claims"}
    no_token = [mount for mount in sidecar["volumeMounts"] if mount["name"] == NO_TOKEN_VOLUME]
    return {
        "name": NAME,
        **container,
        "command": ["sh", "-c", f"cp -R {_IN_IMAGE}/* {_DIRECTORY} || true"],
        "volumeMounts": [{"name": NAME, "mountPath": _DIRECTORY}, *no_token],
        **({"resources": resources} if resources else {}),
    }
