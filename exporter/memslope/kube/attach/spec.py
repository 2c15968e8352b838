"""Builds the ephemeral container, with no more rights than it needs to enter the job."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from memslope.kube.attach.messages import Request
from memslope.kube.injection.sidecar import security_context
from memslope.kube.names import ATTACH_PREFIX, env_var_for
from memslope.kube.pods import Json, claims, container_status, dig, requested_gpu_backend, unsupported_resource


class Rights(NamedTuple):
    """Whom the container runs as. By default, as the watched container does."""

    user: tuple[int, int] | None = None  # A UID and a GID.
    ptrace: bool = False  # Root, with SYS_PTRACE.


def first_rights(pod: Json, watched: Json) -> Rights:
    """The rights that should do, as far as the pod tells. Not every runtime reports a container's user."""
    if dig(watched, "securityContext").get("privileged"):
        return Rights(ptrace=True)
    user = dig(container_status(pod, watched["name"]), "user", "linux")
    return Rights((user["uid"], user["gid"]) if user else None)


def build_container(
    pod: Json, watched: Json, image: Json, rights: Rights, duration: float, formats: Sequence[str]
) -> dict[str, Any]:
    """`image` is any container that has memslope's."""
    has_gpus = bool(requested_gpu_backend(watched) or unsupported_resource(watched) or claims(watched))
    request = Request(pod["metadata"]["uid"], watched["name"], has_gpus, formats)
    # As arguments, the container's name would make the job's `pgrep -f train` find memslope.
    variables = {"pod-request": request.encode(), "duration": f"{duration:g}"}
    return {
        "name": ATTACH_PREFIX + secrets.token_hex(3),
        **{key: image[key] for key in ("image", "imagePullPolicy") if image.get(key)},
        "targetContainerName": watched["name"],
        "command": ["memslope", "attach"],
        "env": [{"name": env_var_for(option), "value": text} for option, text in variables.items()],
        "securityContext": _security_context(pod["spec"], watched, rights),
    }


def _security_context(spec: Json, watched: Json, rights: Rights) -> dict[str, Any]:
    """The kernel lets a process trace another of its own user and group that has no further capabilities."""
    stated = dig(watched, "securityContext")
    if rights.user:
        stated = {**stated, "runAsUser": rights.user[0], "runAsGroup": rights.user[1]}
    context = security_context(spec, {"securityContext": stated}, non_root=False)
    if rights.ptrace:
        # Only root gets a container's capabilities. The second opens the files of another user's process.
        capabilities = {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_OVERRIDE"]}
        context |= {"runAsUser": 0, "runAsNonRoot": False, "capabilities": capabilities}
        # AppArmor's default profile allows tracing only within itself, and a privileged container has none.
        context |= {"appArmorProfile": {"type": "Unconfined"}} if stated.get("privileged") else {}
    return context
