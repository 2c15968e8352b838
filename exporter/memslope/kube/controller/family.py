"""A pod's owners and its fellow pods: the gang that one eviction disturbs."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.kube.api import Api
from memslope.kube.controller.objects import Pod, Ref, owner_of, pods_path, read_pod
from memslope.kube.pods import Json, dig
from memslope.kube.workloads import JOB_SET_LABEL, KUBEFLOW_LABEL

JOB, JOB_SET, PYTORCH_JOB = "batch/Job", "jobset.x-k8s.io/JobSet", "kubeflow.org/PyTorchJob"
DEPLOYMENT, STATEFUL_SET, _REPLICA_SET = "apps/Deployment", "apps/StatefulSet", "apps/ReplicaSet"
_HEADS = {
    (JOB,): 0,
    (JOB, "batch/CronJob"): 0,
    (JOB, JOB_SET): 1,
    (JOB, JOB_SET, "trainer.kubeflow.org/TrainJob"): 1,
    (PYTORCH_JOB,): 0,
    (_REPLICA_SET, DEPLOYMENT): 1,
    (STATEFUL_SET,): 0,
}
"""The lines of owners that are understood, and which of each decides what follows an eviction."""
_READ = {line[position] for line, head in _HEADS.items() for position in range(head + 1)}
_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}
_NAME_LABELS = {JOB_SET: JOB_SET_LABEL, PYTORCH_JOB: KUBEFLOW_LABEL}


class Head(NamedTuple):
    ref: Ref
    found: Json
    selector: str
    """Of the gang's pods."""


class Family(NamedTuple):
    owners: tuple[Ref, ...] = ()
    """From the pod's own upwards."""
    orphaned: bool = False
    """The last of them is gone, or going."""
    head: Head | None = None
    """None unless the owners are understood."""
    jobs: Sequence[Json] = ()
    pods: Sequence[Pod] = ()


def find_family(api: Api, pod: Pod) -> Family:
    """Raises ApiError."""
    owners: list[Ref] = []
    objects = []
    owner = pod.owner
    while owner and len(owners) <= max(map(len, _HEADS)):
        owners.append(owner)
        if owner.group_kind not in _READ:
            break
        found = find_owner(api, pod.namespace, owner)
        if not found or found["metadata"].get("deletionTimestamp"):
            return Family(tuple(owners), orphaned=True)
        objects.append(found)
        owner = owner_of(found)
    position = _HEADS.get(tuple(owner.group_kind for owner in owners))
    if position is None:
        return Family(tuple(owners))
    ref, found = owners[position], objects[position]
    label = _NAME_LABELS.get(ref.group_kind)
    head = Head(ref, found, f"{label}={ref.name}" if label else selector_text(dig(found, "spec", "selector")))
    jobs = [found] if ref.group_kind == JOB else []
    if ref.group_kind == JOB_SET:
        path = owners[0].path(pod.namespace).rpartition("/")[0]
        jobs = [job for job in api.get(path, {"labelSelector": head.selector})["items"] if _is_owned(job, ref)]
    return Family(tuple(owners), False, head, jobs, gang_pods(api, pod.namespace, head.selector))


def find_owner(api: Api, namespace: str, owner: Ref) -> Json | None:
    found = api.find(owner.path(namespace))
    return found if found and found["metadata"]["uid"] == owner.uid else None


def gang_pods(api: Api, namespace: str, selector: str) -> list[Pod]:
    return api.list_as(pods_path(namespace), {"labelSelector": selector}, read_pod)


def selector_text(selector: Json) -> str:
    terms = [f"{name}={value}" for name, value in dig(selector, "matchLabels").items()]
    for term in selector.get("matchExpressions") or ():
        terms.append(_OPERATORS[term["operator"]].format(key=term["key"], values=",".join(term.get("values") or ())))
    return ",".join(terms)


def _is_owned(found: Json, by: Ref) -> bool:
    owner = owner_of(found)
    return owner is not None and owner.uid == by.uid
