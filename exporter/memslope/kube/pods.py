"""Plain facts about a pod, as the API or a manifest gives it."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from memslope.kube.names import ACTION_ANNOTATION, SIDECAR

Json = Mapping[str, Any]

_QUANTITY = re.compile(r"(\+?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?", re.ASCII)
_SCALES: dict[str | None, Decimal] = {
    None: Decimal(1),
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_GPU_RESOURCE = re.compile(r"nvidia\.com/(mig-.*|.*gpu.*)")
"""NVIDIA's network cards share the prefix."""


def dig(mapping: Json, *keys: str) -> Json:
    """The mapping under these keys. One that is absent or null is empty."""
    for key in keys:
        mapping = mapping.get(key) or {}
    return mapping


def quantity(value: object) -> Decimal:
    """Raises ValueError."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        raise ValueError(f"{str(value)[:40]!r} is not a Kubernetes quantity, such as 100m or 64Mi")
    return Decimal(match[1]) * _SCALES[match[2]]


def limit(container: Json, resource: str) -> Decimal:
    """0 for none."""
    return quantity(dig(container, "resources", "limits").get(resource) or 0)


def request(container: Json, resource: str) -> Decimal:
    """0 for none. A request that is not stated is the limit."""
    stated = dig(container, "resources", "requests").get(resource)
    return limit(container, resource) if stated is None else quantity(stated)


def is_ignored(metadata: Json) -> bool:
    return dig(metadata, "annotations").get(ACTION_ANNOTATION) == "ignore"


def all_containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def lasting_containers(spec: Json) -> list[Json]:
    """Without the init containers that end before the others start."""
    sidecars = (c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always")
    return [*(spec.get("containers") or ()), *sidecars]


def find_sidecar(spec: Json) -> Json | None:
    return next((container for container in all_containers(spec) if container.get("name") == SIDECAR), None)


def requests_gpus(container: Json) -> bool:
    names = {*dig(container, "resources", "limits"), *dig(container, "resources", "requests")}
    return any(_GPU_RESOURCE.fullmatch(name) and request(container, name) for name in names)


def claims(container: Json) -> list[Json]:
    """Of Dynamic Resource Allocation. Whether one is for a GPU cannot be told from the pod."""
    return list(dig(container, "resources").get("claims") or ())


def may_use_gpus(container: Json) -> bool:
    return requests_gpus(container) or bool(claims(container))
