"""The sidecar's requests and limits, which must leave the pod in its QoS class and within its LimitRanges."""

import math
from collections.abc import Sequence
from decimal import Decimal

from memslope.kube.injection.settings import LEAST_MEMORY, Resources
from memslope.kube.pods import Json, all_containers, dig, lasting_containers, limit, quantity, request
from memslope.units import MIB

_COUNTED = ("cpu", "memory")

Sizes = dict[str, dict[str, str]]


class NoRoomError(Exception):
    """With the sidecar, the pod would be refused."""


def sidecar_resources(spec: Json, sizes: Resources, ranges: Sequence[Json] = ()) -> Sizes:
    """`ranges` are the entries of the namespace's LimitRanges. Raises NoRoomError."""
    of_containers = [entry for entry in ranges if entry.get("type") == "Container"]
    of_pod = {**dig(spec, "resources", "limits"), **dig(spec, "resources", "requests")}
    resources = _sharing_the_pods(sizes, of_containers) if of_pod else _keeping_class(spec, sizes)
    for entry in of_containers:
        for name in resources.get("requests", {}).keys() & _COUNTED:
            _fit(resources, name, entry)
        # A container that is silent about a device gets the default, and this one must never take a GPU.
        for name in (name for name in {*dig(entry, "default"), *dig(entry, "defaultRequest")} if "/" in name):
            if quantity(dig(entry, "min").get(name, 0)):
                raise NoRoomError(f"a LimitRange would give it {name}")
            resources.setdefault("requests", {})[name] = resources.setdefault("limits", {})[name] = "0"
    containers = [*lasting_containers(spec), {"resources": resources}]
    for name in of_pod.keys() & resources.get("requests", {}).keys():
        if sum(request(container, name) for container in containers) > quantity(of_pod[name]):
            raise NoRoomError(f"a LimitRange would have it request more {name} than the pod has left")
    for entry in (entry for entry in ranges if entry.get("type") == "Pod"):
        for name, most in dig(entry, "max").items():
            if sum(limit(container, name) for container in containers) > quantity(most):
                raise NoRoomError(f"the pod would exceed a LimitRange's {name} maximum of {most}")
    return resources


def _sharing_the_pods(sizes: Resources, ranges: Sequence[Json]) -> Sizes:
    """A pod with resources of its own is refused if its containers ask for more, so the sidecar asks for none.

    It must say so where a LimitRange has a default, which the API server applies again after a webhook.
    """
    defaults = {name for entry in ranges for name in (*dig(entry, "default"), *dig(entry, "defaultRequest"))}
    limits = {"cpu": sizes.cpu_limit, "memory": sizes.memory_limit}
    limits = {name: most for name, most in limits.items() if name in defaults}
    return {"requests": dict.fromkeys(limits, "0"), "limits": limits} if limits else {}


def _keeping_class(spec: Json, sizes: Resources) -> Sizes:
    containers = all_containers(spec)
    pairs = [(request(container, name), limit(container, name)) for container in containers for name in _COUNTED]
    if not any(asked or most for asked, most in pairs):
        return {}
    limits = {"cpu": sizes.cpu_limit, "memory": sizes.memory_limit}
    if all(asked == most > 0 for asked, most in pairs):
        return {"requests": dict(limits), "limits": limits}
    # A quota on CPU limits refuses a pod in which one container has none.
    if not all(limit(container, "cpu") for container in containers):
        del limits["cpu"]
    return {"requests": {"cpu": sizes.cpu_request, "memory": sizes.memory_request}, "limits": limits}


def _fit(resources: Sizes, name: str, entry: Json) -> None:
    """A request that equals its limit goes on doing so."""
    least, largest, ratio = (quantity(dig(entry, key).get(name, 0)) for key in ("min", "max", "maxLimitRequestRatio"))
    asked = max(quantity(resources["requests"][name]), least)
    if name in resources["limits"]:
        most = max(quantity(resources["limits"][name]), least)
        most = min(most, largest or most)
        if name == "memory" and most < LEAST_MEMORY:
            raise NoRoomError("a LimitRange allows it too little memory")
        asked = min(most, max(asked, most / ratio if ratio else asked))
        resources["limits"][name] = _spell(name, most)
    resources["requests"][name] = _spell(name, asked)


def _spell(name: str, size: Decimal) -> str:
    if name == "cpu":
        return f"{math.ceil(size * 1000)}m"
    return str(math.ceil(size)) if size % MIB else f"{int(size // MIB)}Mi"
