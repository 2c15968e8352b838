"""The sidecar's security context: the identity of the container that it watches, and never more privilege."""

from typing import Any

from memslope.kube.pods import Json, dig

NON_ROOT_ID = 65532  # The image's own user.
_COPIED_KEYS = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile", "appArmorProfile")


def security_context(spec: Json, watched: Json, *, non_root: bool) -> dict[str, Any]:
    """The sidecar's securityContext, copied from the watched container's.

    The kernel shows a process's environment and cgroup only to the same user and group, with the same capabilities.
    No profile is added and no user but root is chosen, since OpenShift refuses a pod for either.
    """
    stated = dig(watched, "securityContext")
    context = {name: stated[name] for name in _COPIED_KEYS if stated.get(name) is not None}
    context |= {"runAsNonRoot": True} if non_root else {}
    effective = _with_pod_defaults(spec, context)
    user = effective.get("runAsUser")
    if non_root and user == 0:
        context |= {"runAsUser": NON_ROOT_ID, "runAsGroup": effective.get("runAsGroup") or NON_ROOT_ID}
    elif user is None and not effective.get("runAsNonRoot"):
        # Admission cannot see the image's USER. The agent becomes that user once it has seen the job.
        context["runAsUser"] = 0
    is_root = context.get("runAsUser", user) == 0
    if capabilities := _root_capabilities(dig(stated, "capabilities")) if is_root else {"drop": ["ALL"]}:
        context["capabilities"] = capabilities
    return context | {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}


def is_forbidden_root(spec: Json, container: Json) -> bool:
    """Whether a container runs as root although runAsNonRoot is set. The kubelet would refuse to start it."""
    effective = _with_pod_defaults(spec, dig(container, "securityContext"))
    return effective.get("runAsUser") == 0 and bool(effective.get("runAsNonRoot"))


def _with_pod_defaults(spec: Json, context: Json) -> dict[str, Any]:
    both = (*dig(spec, "securityContext").items(), *context.items())
    return {name: value for name, value in both if value is not None}


def _root_capabilities(stated: Json) -> dict[str, list[str]]:
    # The API server refuses this spelling where privilege escalation is off.
    added = [name for name in stated.get("add") or () if name != "CAP_SYS_ADMIN"]
    return {kind: names for kind, names in (("add", added), ("drop", list(stated.get("drop") or ()))) if names}
