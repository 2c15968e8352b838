"""Looks up a pod's owners and its gang in the API server. The functions raise ApiError."""

from memslope.kube.api import Api
from memslope.kube.controller.objects import Gang, OwnerChain, Pod, Ref, list_pods, owner_of
from memslope.kube.controller.owner_kinds import JOB, OWNER_KINDS
from memslope.kube.pods import Json, dig

_MAX_OWNERS = 4  # More than any supported chain has. Owner references can form a cycle.
_READABLE_KINDS = {*OWNER_KINDS, *(kind.via for kind in OWNER_KINDS.values())}
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def find_owner_chain(api: Api, pod: Pod) -> OwnerChain:
    owners: tuple[Ref, ...] = ()
    manifests, owner = {}, pod.owner
    while owner and len(owners) < _MAX_OWNERS:
        owners += (owner,)
        if owner.group_kind not in _READABLE_KINDS:
            break
        found = find_owner(api, pod.namespace, owner)
        if not found or found["metadata"].get("deletionTimestamp"):
            return OwnerChain(owners, orphaned=True)
        manifests[owner], owner = found, owner_of(found)
    kinds = [owner.group_kind for owner in owners]
    for name, kind in OWNER_KINDS.items():
        expected = [kind.via, name] if kind.via else [name]
        if kinds in (expected, [*expected, kind.parent]):
            owner = owners[kinds.index(name)]
            return OwnerChain(owners, gang=_find_gang(api, pod.namespace, owners[0], owner, manifests[owner]))
    return OwnerChain(owners)


def _find_gang(api: Api, namespace: str, direct_owner: Ref, owner: Ref, manifest: Json) -> Gang:
    kind = OWNER_KINDS[owner.group_kind]
    label = kind.name_label
    selector = f"{label}={owner.name}" if label else selector_text(dig(manifest, "spec", "selector"))
    jobs = [manifest] if owner.group_kind == JOB else []
    if kind.via == JOB:
        listed = api.get(direct_owner.path(namespace).rpartition("/")[0], {"labelSelector": selector})["items"]
        jobs = [job for job in listed if (parent := owner_of(job)) and parent.uid == owner.uid]
    return Gang(owner, manifest, selector, jobs=jobs, pods=list_pods(api, namespace, labelSelector=selector))


def find_owner(api: Api, namespace: str, owner: Ref) -> Json | None:
    """The owner's manifest, or None if it is gone or another object has its name."""
    found = api.find(owner.path(namespace))
    return found if found and found["metadata"]["uid"] == owner.uid else None


def selector_text(selector: Json) -> str:
    """A LabelSelector as a query parameter."""
    terms = [f"{name}={value}" for name, value in dig(selector, "matchLabels").items()]
    for term in selector.get("matchExpressions") or ():
        terms.append(_OPERATORS[term["operator"]].format(term["key"], ",".join(term.get("values") or ())))
    return ",".join(terms)
