"""Decides whether a pod can be given the RuntimeClass through which its sidecar reaches the GPU driver.

A RuntimeClass applies to every container. NVIDIA's runtime gives each the GPUs that its NVIDIA_VISIBLE_DEVICES
names, and CUDA images set that to `all`. The device plugin overwrites it, but only in a container that requests GPUs.
"""

from memslope.kube import names, pods
from memslope.kube.injection import probe
from memslope.kube.pods import Json

_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
_NO_GPUS = ("void", "none", "")


def is_needed(spec: Json) -> bool:
    """Whether the pod requests GPUs, and has not chosen a runtime itself."""
    return not spec.get("runtimeClassName") and any(map(pods.requested_gpu_backend, pods.long_running_containers(spec)))


def hazard(spec: Json, *, containers_are_final: bool = True) -> str | None:
    """How the class could show a container GPUs that it was not given, and what would prevent that."""
    for container in pods.all_containers(spec):
        if container["name"] not in (names.SIDECAR, probe.NAME) and _could_see_more(container):
            fix = "Remove its" if pods.requested_gpu_backend(container) else "Set void as its"
            return f"could show {container['name']} every GPU. {fix} {_VARIABLE}"
    if not containers_are_final:
        return "could show every GPU to a container that its operator adds. Use the webhook"
    return None


def _could_see_more(container: Json) -> bool:
    stated = [entry for entry in container.get("env") or () if entry["name"] == _VARIABLE]
    if not stated:
        return not pods.requested_gpu_backend(container)
    # The pod's own value wins over the device plugin's, and the last of several counts.
    return bool(stated[-1].get("valueFrom")) or (stated[-1].get("value") or "") not in _NO_GPUS
