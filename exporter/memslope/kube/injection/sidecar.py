"""Builds one pod's sidecar container, with its security context and its volumes, from the administrator's settings."""

import posixpath
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from memslope.kube.injection.options import annotation_files
from memslope.kube.injection.resources import Resources
from memslope.kube.names import (
    GPU_ACCESS_VARIABLE,
    NO_TOKEN_VOLUME,
    PORT,
    SIDECAR,
    SIDECAR_STATE,
    UNSUPPORTED_GPU_VARIABLE,
    GpuAccess,
)
from memslope.kube.pods import (
    Json,
    claims,
    dig,
    long_running_containers,
    requested_gpu_backend,
    unsupported_accelerator,
)
from memslope.kube.tuning import Tunable
from memslope.kube.workloads import controller_of

_POD_DIR, _STATE_DIR, _TLS_DIR = "/memslope/pod", posixpath.dirname(SIDECAR_STATE), "/memslope/tls"
_TOKEN_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_NON_ROOT_ID = 65532  # The image's own user.
_COPIED_KEYS = ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions", "seccompProfile", "appArmorProfile")


class SidecarSettings(NamedTuple):
    """The options of `inject` and `injector` that shape the sidecar."""

    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    resources: Resources = Resources()
    port: int = PORT
    non_root: bool = False
    share_claims: bool = True  # Reach GPUs through the pod's DRA claims.
    use_toolkit: bool = True  # Reach GPUs through the container toolkit's variables.
    runtime_class: str | None = None  # For pods that request GPUs and name none, where that is safe.
    tls_secret: str | None = None
    variables: Mapping[str, str] = MappingProxyType({})  # The agent's environment.
    tunable: Tunable = MappingProxyType({})  # The agent's options that a pod may set by an annotation.


class SidecarSpec(NamedTuple):
    """What is added to a pod's spec."""

    container: dict[str, Any]
    volumes: list[dict[str, Any]]


def build_sidecar(
    pod: Json, watched: Json, port: int, resources: Json, pod_variables: Mapping[str, str], settings: SidecarSettings
) -> SidecarSpec:
    """A native sidecar, without health probes: a startup probe would delay the job, and a liveness probe restart it."""
    spec = pod["spec"]
    backend = next(filter(None, map(requested_gpu_backend, long_running_containers(spec))), None)
    access, shared_claims = _gpu_access(spec, settings, requests_gpus=backend is not None)
    toolkit_variables = backend.sidecar_variables if backend and access is GpuAccess.TOOLKIT else {}
    variables = {**toolkit_variables, **settings.variables, **pod_variables, **_identity_variables(pod, watched)}
    variables[GPU_ACCESS_VARIABLE] = access.value
    if accelerator := unsupported_accelerator(spec):
        variables[UNSUPPORTED_GPU_VARIABLE] = accelerator
    mounts = _mounts(spec, settings)
    container: dict[str, Any] = {
        "name": SIDECAR,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "restartPolicy": "Always",
        # A short job can end before Python has started. A podFailurePolicy would count that exit code 143.
        "command": ["env", "--block-signal=TERM", "memslope"],
        "args": _arguments(spec, port, tls=bool(settings.tls_secret)),
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "securityContext": security_context(spec, watched, non_root=settings.non_root),
        "volumeMounts": [
            {"name": volume["name"], "mountPath": path, **({} if path == _STATE_DIR else {"readOnly": True})}
            for path, volume in mounts.items()
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    # On the host's network, a declared port is a host port, and would keep a second such pod off the node.
    if not spec.get("hostNetwork"):
        container["ports"] = [{"name": SIDECAR, "containerPort": port}]
    if resources or shared_claims:
        container["resources"] = {**resources, "claims": shared_claims} if shared_claims else dict(resources)
    return SidecarSpec(container, list(mounts.values()))


def _gpu_access(spec: Json, settings: SidecarSettings, *, requests_gpus: bool) -> tuple[GpuAccess, list[Json]]:
    """How the sidecar reaches the pod's GPUs, and the DRA claims that it shares for that."""
    containers = long_running_containers(spec)
    named = [dict(claim) for container in containers for claim in claims(container)] if settings.share_claims else []
    # The API server refuses a claim that is named twice, or both whole and by one of its requests.
    whole = {claim["name"] for claim in named if not claim.get("request")}
    unique = {(c["name"], c.get("request")): c for c in named if not (c.get("request") and c["name"] in whole)}
    # Beside GPUs from the device plugin, a claim is for something else, such as a network.
    if requests_gpus:
        return (GpuAccess.TOOLKIT, list(unique.values())) if settings.use_toolkit else (GpuAccess.NODE, [])
    if unique:
        return GpuAccess.CLAIM, list(unique.values())
    return GpuAccess.NODE if any(map(claims, containers)) else GpuAccess.NONE, []


def _identity_variables(pod: Json, watched: Json) -> dict[str, str]:
    """The container's and owner's names. As arguments, they would make the job's `pgrep -f train` find the agent."""
    controller = controller_of(dig(pod, "metadata"))
    owner = {"MEMSLOPE_OWNER": f"{controller.kind}/{controller.name}"} if controller else {}
    # The kubelet would replace $(NAME) with a variable.
    return {name: text.replace("$", "$$") for name, text in {"MEMSLOPE_CONTAINER": watched["name"], **owner}.items()}


def _arguments(spec: Json, port: int, *, tls: bool) -> list[str]:
    arguments = ["agent", f"--sidecar={_POD_DIR}", f"--listen=:{port}"]
    arguments += [f"--state={SIDECAR_STATE}", "--termination-log=/dev/termination-log"]
    arguments += ["--host-pid"] if spec.get("hostPID") else []
    arguments += ["--host-network"] if spec.get("hostNetwork") else []
    return arguments + ([f"--tls-cert={_TLS_DIR}/tls.crt", f"--tls-key={_TLS_DIR}/tls.key"] if tls else [])


def _mounts(spec: Json, settings: SidecarSettings) -> dict[str, dict[str, Any]]:
    """The sidecar's volumes, by mount path."""
    metadata = [{"path": name, "fieldRef": {"fieldPath": f"metadata.{name}"}} for name in ("name", "uid", "labels")]
    # In a volume, unlike in a variable, a limit follows a resize.
    fields = [{"containerName": c["name"], "resource": "limits.memory"} for c in long_running_containers(spec)]
    limits = [{"path": f"limits/{field['containerName']}", "resourceFieldRef": field} for field in fields]
    items = [*metadata, *annotation_files(settings.tunable), *limits]
    # A pod is evicted when it overfills an emptyDir on disk, and one there keeps the autoscaler from moving it.
    mounts: dict[str, dict[str, Any]] = {
        _POD_DIR: {"name": "memslope-pod", "downwardAPI": {"items": items}},
        _STATE_DIR: {"name": "memslope-state", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}},
        # The service account's token is mounted only into containers that have nothing at its path.
        _TOKEN_DIR: {"name": NO_TOKEN_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
    }
    if tls_secret := settings.tls_secret:
        mounts[_TLS_DIR] = {"name": "memslope-tls", "secret": {"secretName": tls_secret, "optional": True}}
    return mounts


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
        context |= {"runAsUser": _NON_ROOT_ID, "runAsGroup": effective.get("runAsGroup") or _NON_ROOT_ID}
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
