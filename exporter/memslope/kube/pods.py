"""Reads containers, resources and GPU requests from a pod's JSON, as the API or a manifest gives it."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from memslope.collectors.gpu import unsupported
from memslope.collectors.gpu.backend import GpuBackend
from memslope.collectors.gpu.registry import all_backends
from memslope.kube.names import ACTION_ANNOTATION, SIDECAR

Json = Mapping[str, Any]

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?", re.ASCII)
_SCALES: dict[str | None, Decimal] = {
    None: Decimal(1),
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


def dig(mapping: Json, *keys: str) -> Json:
    """The mapping under these keys. It is empty if one of them is absent or null."""
    for key in keys:
        mapping = mapping.get(key) or {}
    return mapping


def quantity(value: object) -> Decimal:
    """Parse a Kubernetes quantity, such as 100m or 64Mi. Raises ValueError."""
    # Not kubernetes.utils.parse_quantity: each sidecar imports this module, and `import kubernetes` costs 24 MiB.
    if not (match := _QUANTITY.fullmatch(str(value).strip())):
        raise ValueError(f"{str(value)[:40]!r} is not a Kubernetes quantity, such as 100m or 64Mi")
    return Decimal(match[1]) * _SCALES[match[2]]


def limit(container: Json, resource: str) -> Decimal:
    """The container's limit of a resource, or 0 if it has none. Given a pod's spec, it is the pod-level limit."""
    return quantity(dig(container, "resources", "limits").get(resource) or 0)


def request(container: Json, resource: str) -> Decimal:
    """The container's request of a resource. As in Kubernetes, it defaults to the limit."""
    stated = dig(container, "resources", "requests").get(resource)
    return limit(container, resource) if stated is None else quantity(stated)


def is_ignored(metadata: Json) -> bool:
    return dig(metadata, "annotations").get(ACTION_ANNOTATION) == "ignore"


def all_containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def long_running_containers(spec: Json) -> list[Json]:
    """The containers that run for the pod's whole life: the regular ones and the native sidecars."""
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    return [*(spec.get("containers") or ()), *sidecars]


def find_sidecar(spec: Json) -> Json | None:
    return next((container for container in all_containers(spec) if container.get("name") == SIDECAR), None)


def container_statuses(pod: Json) -> list[Json]:
    """Those that the kubelet has reported, of containers of every kind."""
    kinds = "containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"
    return [status for kind in kinds for status in dig(pod, "status").get(kind) or ()]


def container_status(pod: Json, name: str) -> Json:
    """That of a container of any kind. It is empty until the kubelet has reported one."""
    return next((status for status in container_statuses(pod) if status["name"] == name), {})


def _requested(container: Json, pattern: re.Pattern[str]) -> list[str]:
    """The resources that match a pattern, and of which a container asks for more than zero."""
    names = (name for kind in ("limits", "requests") for name in dig(container, "resources", kind))
    return [name for name in names if pattern.fullmatch(name) and request(container, name)]


def requested_gpu_backend(container: Json) -> GpuBackend | None:
    """The backend of the vendor whose GPUs a container asks for, if it asks for any."""
    return next((backend for backend in all_backends() if _requested(container, backend.resource_pattern)), None)


def unsupported_resource(container: Json) -> str | None:
    """The resource by which a container asks for an accelerator that no backend reads, such as amd.com/gpu."""
    names = [] if requested_gpu_backend(container) else _requested(container, unsupported.RESOURCE_PATTERN)
    return min(names, default=None)


def unsupported_accelerator(spec: Json) -> str | None:
    """The first such resource of a pod. None if the pod also asks for GPUs that a backend reads."""
    containers = long_running_containers(spec)
    if any(map(requested_gpu_backend, containers)):
        return None
    return next(filter(None, map(unsupported_resource, containers)), None)


def claims(container: Json) -> list[Json]:
    """The container's Dynamic Resource Allocation claims. The pod does not show whether one is for a GPU."""
    return list(dig(container, "resources").get("claims") or ())
