"""The sidecar's security context: the identity of the container that it watches, and never more privilege."""

from typing import Any

from memslope.kube.pods import Json, dig

NON_ROOT_ID = 65532
"""The image's own user."""
_COPIED = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile", "appArmorProfile")


def security_context(spec: Json, watched: Json, *, non_root: bool) -> dict[str, Any]:
    """The kernel shows a process's ranks and cgroup only to its own user and group, holding all its capabilities."""
    stated = dig(watched, "securityContext")
    context = {name: stated[name] for name in _COPIED if stated.get(name) is not None}
    effective = {
        **{name: value for name, value in dig(spec, "securityContext").items() if value is not None},
        **context,
    }
    user = effective.get("runAsUser")
    if non_root and not user:
        context |= {"runAsUser": NON_ROOT_ID, "runAsGroup": effective.get("runAsGroup") or NON_ROOT_ID}
    elif user is None and not effective.get("runAsNonRoot"):
        # Admission cannot see the image's USER. The agent becomes that user once it has seen the job.
        context["runAsUser"] = 0
    if non_root:
        context["runAsNonRoot"] = True
    if "seccompProfile" not in effective:
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    is_root = context.get("runAsUser", user) == 0
    if capabilities := _as_root(dig(stated, "capabilities")) if is_root else {"drop": ["ALL"]}:
        context["capabilities"] = capabilities
    return context | {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}


def _as_root(stated: Json) -> dict[str, list[str]]:
    # The API server refuses CAP_SYS_ADMIN under that name where privilege escalation is off.
    lists = {kind: [str(name).removeprefix("CAP_") for name in stated.get(kind) or ()] for kind in ("add", "drop")}
    return {kind: names for kind, names in lists.items() if names}
