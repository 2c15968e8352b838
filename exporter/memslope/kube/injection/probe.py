"""The probe, for a pod that asks for it: copied from the sidecar's image, and put on the watched container's path."""

from typing import Any, NamedTuple

from memslope.kube.names import NO_TOKEN_VOLUME, PROBE_ANNOTATION, SIDECAR
from memslope.kube.pods import Json, dig

NAME = f"{SIDECAR}-probe"
"""Of the volume, and of the init container that fills it."""
_DIRECTORY, _IN_IMAGE = "/memslope/probe", "/opt/memslope/probe"
_BOOT = f"{_DIRECTORY}/boot"
VOLUME = {"name": NAME, "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
MOUNT = {"name": NAME, "mountPath": _DIRECTORY, "readOnly": True}
STATE_THE_PATH = "State PYTHONPATH in the container's env, with the image's value or an empty one."


class PythonPath(NamedTuple):
    position: int
    """Among the container's variables."""
    value: str


def is_wanted(annotations: Json) -> bool:
    return annotations.get(PROBE_ANNOTATION) in ("true", True)


def python_path(watched: Json) -> PythonPath | str:
    """Or why the pod goes without. Admission cannot see a PYTHONPATH that the image sets, and must not replace it."""
    stated = [
        (position, entry) for position, entry in enumerate(watched.get("env") or ()) if entry["name"] == "PYTHONPATH"
    ]
    if not stated or stated[-1][1].get("valueFrom"):
        return f"no probe, as it would replace a PYTHONPATH that {watched['name']} gets elsewhere. {STATE_THE_PATH}"
    if any(mount["mountPath"].rstrip("/") in (_DIRECTORY, "/memslope") for mount in watched.get("volumeMounts") or ()):
        return f"no probe, as {watched['name']} has a volume at {_DIRECTORY} or above it"
    position, entry = stated[-1]
    # An empty entry would mean the working directory.
    return PythonPath(position, ":".join(filter(None, [_BOOT, entry.get("value")])))


def installer(sidecar: Json) -> dict[str, Any]:
    """The job's Python must not start before the files are there, and nothing makes it wait for the sidecar.

    With the sidecar's sizes and identity, it changes neither the pod's requests nor its class.
    """
    container = {name: sidecar[name] for name in ("image", "imagePullPolicy", "securityContext")}
    sizes = {kind: entries for kind, entries in dig(sidecar, "resources").items() if kind != "claims"}
    no_token = [mount for mount in sidecar["volumeMounts"] if mount["name"] == NO_TOKEN_VOLUME]
    return {
        "name": NAME,
        **container,
        "command": ["sh", "-c", f"cp -R {_IN_IMAGE}/* {_DIRECTORY} || true"],
        "volumeMounts": [{"name": NAME, "mountPath": _DIRECTORY}, *no_token],
        **({"resources": sizes} if sizes else {}),
    }
