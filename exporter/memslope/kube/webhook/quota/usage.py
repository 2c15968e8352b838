"""What a ResourceQuota charges for a pod, by Kubernetes' own arithmetic."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memslope.kube.injection import probe
from memslope.kube.names import SIDECAR
from memslope.kube.pods import Json, all_containers, dig, limit, quantity, request
from memslope.units import MIB

# Thousandths of a unit, by a quota's name for the resource, such as limits.memory. A Counter's + and - drop what is
# not above zero, and its | is the maximum of each.
Usage = Counter[str]

_COMPUTE = ("cpu", "memory")
_KINDS = ("requests", "limits")
SIDECAR_RESOURCES = frozenset(f"{kind}.{name}" for kind in _KINDS for name in (*_COMPUTE, "ephemeral-storage"))
_POD_COUNTS = ("pods", "count/pods")


class Footprint(NamedTuple):
    """One pod, as quotas see it."""

    own: Usage  # Without memslope's containers.
    sidecar: Usage  # What those add.
    scopes: frozenset[str]  # The quota scopes that it is in, but for PriorityClass.
    priority_class: str | None

    @property
    def whole(self) -> Usage:
        return self.own + self.sidecar


class Quota(NamedTuple):
    """A ResourceQuota, without its limits on other things than pods."""

    name: str
    hard: Usage
    used: Usage
    selectors: Sequence[Json]  # A pod counts if it meets all of these.

    @classmethod
    def parse(cls, found: Json) -> "Quota":
        spec, status = dig(found, "spec"), dig(found, "status")
        # The status is what is enforced, and it follows the spec.
        hard = parse_usage([*dig(spec, "hard").items(), *dig(status, "hard").items()])
        selectors = [{"scopeName": scope, "operator": "Exists"} for scope in spec.get("scopes") or ()]
        selectors += dig(spec, "scopeSelector").get("matchExpressions") or ()
        return cls(found["metadata"]["name"], hard, parse_usage(dig(status, "used").items()), selectors)

    def covers(self, pod: Footprint) -> bool:
        return all(_meets(pod, selector) for selector in self.selectors)

    def excess(self, total: Usage, among: Iterable[str]) -> Usage:
        """By how much a total use is over the quota, in the named resources."""
        return +Counter({name: total[name] - self.hard[name] for name in among if name in self.hard})


def _meets(pod: Footprint, selector: Json) -> bool:
    if selector["scopeName"] != "PriorityClass":
        return selector["scopeName"] in pod.scopes
    is_named, is_listed = bool(pod.priority_class), pod.priority_class in (selector.get("values") or ())
    return {"Exists": is_named, "DoesNotExist": not is_named, "In": is_listed}.get(selector["operator"], not is_listed)


def parse_usage(amounts: Iterable[tuple[str, object]]) -> Usage:
    """Those of a quota's amounts that are about pods. Of two for one resource, the lower counts."""
    usage: Usage = Counter()
    for name, amount in amounts:
        is_request = name in (*_COMPUTE, "ephemeral-storage") or name.startswith("hugepages-")
        key = f"requests.{name}" if is_request else name
        if key in _POD_COUNTS or (key.startswith(("requests.", "limits.")) and key != "requests.storage"):
            usage[key] = min(_thousandths(amount), usage.get(key, _thousandths(amount)))
    return usage


def footprint(spec: Json, added: Sequence[Json] = ()) -> Footprint:
    """That of the pod with this spec, once the init containers `added` are appended to it."""
    init_containers = [*(spec.get("initContainers") or ()), *added]
    own = _pod_usage(spec, [c for c in init_containers if c.get("name") not in (SIDECAR, probe.NAME)])
    parts = [spec] if dig(spec, "resources") else all_containers(spec)
    is_best_effort = not any(request(part, name) or limit(part, name) for part in parts for name in _COMPUTE)
    scopes = {"BestEffort" if is_best_effort else "NotBestEffort"}
    scopes.add("NotTerminating" if spec.get("activeDeadlineSeconds") is None else "Terminating")
    if any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in _affinity_terms(spec)):
        scopes.add("CrossNamespacePodAffinity")
    return Footprint(own, _pod_usage(spec, init_containers) - own, frozenset(scopes), spec.get("priorityClassName"))


def _pod_usage(spec: Json, init_containers: Sequence[Json]) -> Usage:
    running: Usage = Counter()
    peak: Usage = Counter()
    # An init container runs beside the native sidecars before it, and the pod's containers beside all of them.
    for container in init_containers:
        if container.get("restartPolicy") == "Always":
            running += _stated(container)
        else:
            peak |= running + _stated(container)
    usage = sum(map(_stated, spec.get("containers") or ()), running) | peak
    for name, amount in _stated(spec).items():
        kind, _, resource = name.partition(".")
        # A pod-level request defaults to what the containers request, and only then to the pod-level limit.
        if resource in dig(spec, "resources", kind) or not usage[name]:
            usage[name] = amount
    for resource, overhead in dig(spec, "overhead").items():
        usage[f"requests.{resource}"] += _thousandths(overhead)
        if usage[f"limits.{resource}"]:
            usage[f"limits.{resource}"] += _thousandths(overhead)
    return usage + Counter(dict.fromkeys(_POD_COUNTS, 1000))


def _stated(container: Json) -> Usage:
    """A container's requests and limits, zeros included. A request defaults to the limit."""
    limits = dig(container, "resources", "limits")
    amounts = {"requests": {**limits, **dig(container, "resources", "requests")}, "limits": limits}
    return Counter({f"{kind}.{name}": _thousandths(size) for kind in _KINDS for name, size in amounts[kind].items()})


def _affinity_terms(spec: Json) -> list[Json]:
    terms: list[Json] = []
    for kind in "podAffinity", "podAntiAffinity":
        rules = dig(spec, "affinity", kind)
        terms += rules.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        terms += [dig(t, "podAffinityTerm") for t in rules.get("preferredDuringSchedulingIgnoredDuringExecution") or ()]
    return terms


def unstated(quota: Quota, spec: Json, added: Sequence[Json]) -> list[str]:
    """The resources that the quota has each container state, and that the pod's own do but an added one does not."""
    if dig(spec, "resources"):  # With pod-level resources, no container has to.
        return []
    demanded = [name for name in sorted(quota.hard) if name.partition(".")[2] in _COMPUTE]
    stated = [name for name in demanded if all(name in _stated(container) for container in all_containers(spec))]
    return [name for name in stated if any(name not in _stated(container) for container in added)]


def times(usage: Usage, count: int) -> Usage:
    return +Counter({name: amount * count for name, amount in usage.items()})


def total(usages: Iterable[Usage]) -> Usage:
    return sum(usages, Counter())


def describe(usage: Usage) -> str:
    """Such as `limits.cpu 100m and limits.memory 96Mi`, rounded up."""
    return " and ".join(
        f"{name} {amount}m" if name.endswith(".cpu") else f"{name} {math.ceil(amount / 1000 / MIB)}Mi"
        for name, amount in sorted(usage.items())
    )


def _thousandths(amount: object) -> int:
    return math.ceil(quantity(amount or 0) * 1000)
