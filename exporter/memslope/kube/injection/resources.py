"""The sidecar's requests and limits, which must leave the pod in its QoS class and within its LimitRanges."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from memslope.kube.names import env_var_for
from memslope.kube.pods import (
    Json,
    all_containers,
    claims,
    dig,
    limit,
    long_running_containers,
    quantity,
    request,
    requested_gpu_backend,
)
from memslope.units import GIB, MIB

MIN_MEMORY = 64 * MIB  # Under a lower limit the agent could be OOM-killed, which can fail its job.
MAX_SIZED_MEMORY = "256Mi"  # The most that a sidecar gets, unless its limit is configured.
# For the agent and its history, for the process that reads the GPU driver, and for each GPU. See docs/quotas.md.
_AGENT_MEMORY, _GPU_HELPER_MEMORY, _MEMORY_PER_GPU = 96 * MIB, 16 * MIB, 16 * MIB
_MEMORY_PER_STEP, _POD_MEMORY_STEP = 16 * MIB, 64 * GIB  # A larger pod can hold more processes to keep track of.
_GPUS_PER_CLAIM = 8  # A pod does not show how many devices a claim has.
_QOS_RESOURCES = ("cpu", "memory")
_STORAGE = "ephemeral-storage"

ResourceBlock = dict[str, dict[str, str]]  # A container's `resources`.


class Resources(NamedTuple):
    """The sidecar's requests and limits, before they are fitted to a pod."""

    cpu_request: str = "10m"
    memory_request: str = "64Mi"
    cpu_limit: str = "100m"  # Only for pods whose containers all have one.
    memory_limit: str | None = None  # None stands for what the sidecar needs in each pod.

    def for_agent(self, variables: Mapping[str, str]) -> "Resources":
        """Those for an agent with this environment. For a report it keeps about 50 KiB more for each series."""
        if self.memory_limit or not variables.get(env_var_for("report")):
            return self
        return self._replace(memory_limit=max(MAX_SIZED_MEMORY, self.memory_request, key=quantity))


class LimitRangeError(Exception):
    """A LimitRange would refuse the pod if it had the sidecar."""


def sidecar_resources(spec: Json, configured: Resources, limit_ranges: Sequence[Json] = ()) -> ResourceBlock:
    """The sidecar's `resources` in this pod, given its namespace's LimitRange entries. Raises LimitRangeError."""
    container_ranges = [entry for entry in limit_ranges if entry.get("type") == "Container"]
    pod_level = {**dig(spec, "resources", "limits"), **dig(spec, "resources", "requests")}
    limits = {"cpu": configured.cpu_limit, "memory": configured.memory_limit or _needed_memory(spec, configured)}
    resources = _zero_requests(limits, container_ranges) if pod_level else _same_qos_class(spec, configured, limits)
    for entry in container_ranges:
        # The sidecar writes only its log to disk, and would request the whole default.
        if storage := dig(entry, "default").get(_STORAGE):
            resources.setdefault("limits", {}).setdefault(_STORAGE, str(storage))
        if _STORAGE in dig(entry, "default") or _STORAGE in dig(entry, "defaultRequest"):
            resources.setdefault("requests", {}).setdefault(_STORAGE, "0")
        for name in resources.get("requests", {}).keys() & {*_QOS_RESOURCES, _STORAGE}:
            _fit_to_range(resources, name, entry)
        # A container that does not mention a device gets the default, and the sidecar must never take a GPU.
        for name in {*dig(entry, "default"), *dig(entry, "defaultRequest")} - {*_QOS_RESOURCES, _STORAGE}:
            if quantity(dig(entry, "min").get(name, 0)):
                raise LimitRangeError(f"a LimitRange would give it {name}")
            resources.setdefault("requests", {})[name] = resources.setdefault("limits", {})[name] = "0"
    containers = [*long_running_containers(spec), {"resources": resources}]
    for name in pod_level.keys() & resources.get("requests", {}).keys():
        if sum(request(container, name) for container in containers) > quantity(pod_level[name]):
            raise LimitRangeError(f"a LimitRange would have it request more {name} than the pod has left")
    for entry in (entry for entry in limit_ranges if entry.get("type") == "Pod"):
        for name, ceiling in dig(entry, "max").items():
            if sum(limit(container, name) for container in containers) > quantity(ceiling):
                raise LimitRangeError(f"the pod would exceed a LimitRange's {name} maximum of {ceiling}")
    return resources


def _needed_memory(spec: Json, configured: Resources) -> str:
    """The memory limit that is enough for the sidecar of this pod."""
    gpus = Decimal(0)
    for container in long_running_containers(spec):
        if backend := requested_gpu_backend(container):
            names = {*dig(container, "resources", "limits"), *dig(container, "resources", "requests")}
            gpus += sum(request(container, name) for name in names if backend.resource_pattern.fullmatch(name))
    if not gpus and any(map(claims, long_running_containers(spec))):
        gpus = Decimal(_GPUS_PER_CLAIM)
    needed = _AGENT_MEMORY + (_GPU_HELPER_MEMORY + gpus * _MEMORY_PER_GPU if gpus else Decimal(0))
    pod_memory = sum(max(limit(one, "memory"), request(one, "memory")) for one in long_running_containers(spec))
    needed += pod_memory // _POD_MEMORY_STEP * _MEMORY_PER_STEP
    return _format_quantity("memory", max(min(needed, quantity(MAX_SIZED_MEMORY)), quantity(configured.memory_request)))


def _zero_requests(limits: dict[str, str], limit_ranges: Sequence[Json]) -> ResourceBlock:
    """Request nothing, because a pod with pod-level resources is refused if its containers request more.

    The zero must be explicit where a LimitRange has a default, which the API server applies again after a webhook.
    """
    defaults = {name for entry in limit_ranges for name in (*dig(entry, "default"), *dig(entry, "defaultRequest"))}
    limits = {name: ceiling for name, ceiling in limits.items() if name in defaults}
    return {"requests": dict.fromkeys(limits, "0"), "limits": limits} if limits else {}


def _same_qos_class(spec: Json, configured: Resources, limits: dict[str, str]) -> ResourceBlock:
    """Resources with which a BestEffort, Guaranteed or Burstable pod stays that."""
    containers = all_containers(spec)
    pairs = [(request(container, name), limit(container, name)) for container in containers for name in _QOS_RESOURCES]
    if not any(requested or ceiling for requested, ceiling in pairs):
        return {}
    if all(requested == ceiling > 0 for requested, ceiling in pairs):
        return {"requests": dict(limits), "limits": limits}
    # A quota on CPU limits refuses a pod in which one container has none.
    if not all(limit(container, "cpu") for container in containers):
        del limits["cpu"]
    requests = {"cpu": configured.cpu_request, "memory": configured.memory_request}
    # Under Kueue the requests are zero, and a ClusterQueue need not cover a resource that the pod does not name.
    for name in _QOS_RESOURCES:
        if not quantity(requests[name]) and not any(request(container, name) for container in containers):
            del requests[name]
            limits.pop(name, None)
    return {"requests": requests, "limits": limits}


def _fit_to_range(resources: ResourceBlock, name: str, entry: Json) -> None:
    """Move one resource's request and limit into a LimitRange's bounds. If they were equal, they stay equal."""
    minimum, maximum, ratio = (quantity(dig(entry, k).get(name, 0)) for k in ("min", "max", "maxLimitRequestRatio"))
    requested = max(quantity(resources["requests"][name]), minimum)
    if name in resources.get("limits", {}):
        ceiling = max(quantity(resources["limits"][name]), minimum)
        ceiling = min(ceiling, maximum or ceiling)
        if name == "memory" and ceiling < MIN_MEMORY:
            raise LimitRangeError("a LimitRange allows it too little memory")
        requested = min(ceiling, max(requested, ceiling / ratio if ratio else requested))
        resources["limits"][name] = _format_quantity(name, ceiling)
    resources["requests"][name] = _format_quantity(name, requested)


def _format_quantity(name: str, size: Decimal) -> str:
    if name == "cpu":
        return f"{math.ceil(size * 1000)}m"
    return str(math.ceil(size)) if size % MIB else f"{int(size // MIB)}Mi"
