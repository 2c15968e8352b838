"""The names of memslope's labels, annotations, containers and variables in a cluster. All are released."""

from enum import StrEnum

PREFIX = "memslope.io/"
INJECT_LABEL = f"{PREFIX}inject"
SIDECAR_LABEL = f"{PREFIX}sidecar"  # On each pod that has the sidecar. Prometheus selects by it.
# On an opted-in pod that the injector left without the sidecar: a label with a short reason, an annotation in words.
LEFT_OUT = f"{PREFIX}left-out"
ACTION_ANNOTATION = f"{PREFIX}action"
CONTAINER_ANNOTATION = f"{PREFIX}container"
PROBE_ANNOTATION = f"{PREFIX}probe"
SCHEME_ANNOTATION = f"{PREFIX}scheme"
PORT_ANNOTATION = f"{PREFIX}port"
RUNTIME_CLASS_ANNOTATION = f"{PREFIX}runtime-class"  # The pod's RuntimeClass, if injection named it.
LEAKING_LABEL = f"{PREFIX}leaking"
SUMMARY = f"{PREFIX}summary"  # The annotation that describes a pod's leak in one line.
RESTART_REFUSAL = f"{PREFIX}restart"  # Why a pod that asks for a restart has not had one.
OOM_KILLED = f"{PREFIX}oom-killed"  # It outlasts the label, for a container that is restarted in place.
DIED_LABEL = f"{PREFIX}died-of-memory"  # On each pod in which a process has.
DEATH = f"{PREFIX}death"  # The annotation that describes the latest of those deaths.
DEATHS = f"{PREFIX}deaths"  # The last few, as the lines of a termination message.
IMAGE_ANNOTATION, PULL_POLICY_ANNOTATION = f"{PREFIX}image", f"{PREFIX}image-pull-policy"  # On the chart's bindings.
SYSTEM_PREFIXES = ("kube-", "openshift-")  # Of the namespaces that the webhook leaves alone.
CONTROLLER = "memslope-controller"  # The controller's Lease and ConfigMap, in a release named memslope.
SIDECAR = "memslope"  # The sidecar's container, and its port.
ATTACH_PREFIX = f"{SIDECAR}-attach-"  # Of the ephemeral containers of `kubectl memslope --attach`.
PORT = 9847
SIDECAR_STATE = "/memslope/state/history"
NO_TOKEN_VOLUME = "memslope-no-token"


def env_var_for(option: str) -> str:
    """The environment variable that sets an option. A sidecar gets its settings that way."""
    return "MEMSLOPE_" + option.lstrip("-").replace("-", "_").upper()


EXPECT_PROBE_VARIABLE, GPU_ACCESS_VARIABLE = env_var_for("expect-probe"), env_var_for("gpu-access")
# The resource of an accelerator that no backend reads. It is no value of GpuAccess, which an older image would refuse.
UNSUPPORTED_GPU_VARIABLE = env_var_for("unsupported-gpu")


class GpuAccess(StrEnum):
    """How a sidecar reaches its pod's GPUs."""

    CLAIM = "claim"  # It shares the job's resource claim.
    TOOLKIT = "toolkit"  # The container toolkit mounts the driver into it.
    NODE = "node"  # It does not, and leaves them to the node agent.
    NONE = "none"  # The pod asks for no GPU.

    @property
    def reaches_gpus(self) -> bool:
        return self in (GpuAccess.CLAIM, GpuAccess.TOOLKIT)
