"""The sidecar's requests and limits, which must leave the pod in its QoS class."""

from typing import Any

from memslope.kube.injection.settings import Resources
from memslope.kube.pods import Json, all_containers, dig, limit, request

_COUNTED = ("cpu", "memory")


def sidecar_resources(spec: Json, sizes: Resources) -> dict[str, Any]:
    containers = all_containers(spec)
    pairs = [(request(container, name), limit(container, name)) for container in containers for name in _COUNTED]
    # A pod with resources of its own is refused if its containers' add up to more, so the sidecar shares those.
    shares_the_pods = dig(spec, "resources", "requests") or dig(spec, "resources", "limits")
    if shares_the_pods or not any(asked or most for asked, most in pairs):
        return {}
    limits = {"cpu": sizes.cpu_limit, "memory": sizes.memory_limit}
    if all(asked == most > 0 for asked, most in pairs):
        return {"requests": dict(limits), "limits": limits}
    # A quota on CPU limits refuses a pod in which one container has none.
    if not all(limit(container, "cpu") for container in containers):
        del limits["cpu"]
    return {"requests": {"cpu": sizes.cpu_request, "memory": sizes.memory_request}, "limits": limits}
