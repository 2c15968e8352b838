"""Gives a pod the Python probe: an init container copies it to a volume on the watched container's PYTHONPATH."""

from typing import Any

from memslope.kube.names import NO_TOKEN_VOLUME, SIDECAR
from memslope.kube.pods import Json, all_containers, dig

NAME = f"{SIDECAR}-probe"  # Of the volume, and of the init container that fills it.
_DIRECTORY, _IN_IMAGE = "/memslope/probe", "/opt/memslope/probe"
_BOOT = f"{_DIRECTORY}/boot"
VOLUME = {"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
MOUNT = {"name": NAME, "mountPath": _DIRECTORY, "readOnly": True}
PROBE_PATH_ADVICE = "State PYTHONPATH in the container's env, with the image's value or an empty one."


def skip_reason(spec: Json, watched: Json) -> str | None:
    """Why the watched container cannot have the probe, if so."""
    name = watched["name"]
    paths = [entry for entry in watched.get("env") or () if entry["name"] == "PYTHONPATH"]
    if NAME in {entry["name"] for entry in (*all_containers(spec), *(spec.get("volumes") or ()))}:
        return f"the name {NAME} is taken"
    if watched not in spec["containers"]:
        return f"{name} is an init container"
    # Admission cannot see a PYTHONPATH that the image sets, and must not replace it.
    if not paths or paths[-1].get("valueFrom"):
        return f"it would replace a PYTHONPATH that {name} gets elsewhere. {PROBE_PATH_ADVICE}"
    if any(mount["mountPath"].rstrip("/") in (_DIRECTORY, "/memslope") for mount in watched.get("volumeMounts") or ()):
        return f"{name} has a volume at {_DIRECTORY} or above it"
    return None


def python_path(watched: Json) -> tuple[int, str]:
    """The position of PYTHONPATH in the container's `env`, and its value with the probe in front."""
    position = max(i for i, entry in enumerate(watched["env"]) if entry["name"] == "PYTHONPATH")
    # An empty entry would mean the working directory.
    return position, ":".join(filter(None, [_BOOT, watched["env"][position].get("value")]))


def installer(sidecar: Json) -> dict[str, Any]:
    """The init container that copies the probe. The sidecar cannot, as nothing makes the job wait for it."""
    # With the sidecar's resources and identity, it changes neither the pod's requests nor its QoS class.
    container = {"name": NAME, **{key: sidecar[key] for key in ("image", "imagePullPolicy", "securityContext")}}
    container["command"] = ["sh", "-c", f"cp -R {_IN_IMAGE}/* {_DIRECTORY} || true"]
    no_token = [mount for mount in sidecar["volumeMounts"] if mount["name"] == NO_TOKEN_VOLUME]
    container["volumeMounts"] = [{"name": NAME, "mountPath": _DIRECTORY}, *no_token]
    if resources := {kind: entries for kind, entries in dig(sidecar, "resources").items() if kind != "claims"}:
        container["resources"] = resources
    return container
