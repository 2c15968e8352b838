"""What the controller keeps of a pod, and how it names other objects."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from memslope.kube.api import core_path
from memslope.kube.controller.times import parse_time
from memslope.kube.names import LEAKING_LABEL, PREFIX
from memslope.kube.pods import Json, dig
from memslope.kube.workloads import Workload, controller_of, controlling_reference, find_workload

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"

PodKey = tuple[str, str]
"""Its namespace and its name."""


class Ref(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def group_kind(self) -> str:
        """Volcano has a Job too."""
        return f"{self.api_version.rpartition('/')[0]}/{self.kind}"

    def path(self, namespace: str) -> str:
        group, _, version = self.api_version.rpartition("/")
        parts = group, version, "namespaces", namespace, f"{self.kind.lower()}s", self.name
        return "/apis/" + "/".join(quote(part, safe="") for part in parts)


class Kill(NamedTuple):
    """A container's end at the hands of the OOM killer."""

    container: str
    started: float
    time: float


class Pod(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: str
    created: float
    workload: Workload
    owner: Ref | None
    labelled: bool
    annotations: Mapping[str, str]
    """Only memslope's."""
    phase: str
    ready: bool
    waiting: bool
    """A container of it is to be started, or started again."""
    terminating: bool
    grace: float
    deadline: float | None
    restart_policy: str
    restarts: int
    index_failures: int
    revision: str | None
    running: Mapping[str, float]
    """When each running container started."""
    kills: tuple[Kill, ...]

    @property
    def key(self) -> PodKey:
        return self.namespace, self.name

    @property
    def ref(self) -> Ref:
        return Ref("v1", "Pod", self.name, self.uid)

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


def pods_path(namespace: str | None, name: str | None = None) -> str:
    return core_path("pods", namespace, name)


def owner_of(found: Json) -> Ref | None:
    owner = controlling_reference(found["metadata"])
    return Ref(owner["apiVersion"], owner["kind"], owner["name"], owner["uid"]) if owner else None


def has_condition(found: Json, *types: str) -> bool:
    return any(
        c.get("type") in types and c.get("status") == "True" for c in dig(found, "status").get("conditions") or ()
    )


def deadline_of(found: Json) -> float | None:
    """Of a pod, a Job or a PyTorchJob."""
    spec, started = found["spec"], dig(found, "status").get("startTime")
    seconds = spec.get("activeDeadlineSeconds") or dig(spec, "runPolicy").get("activeDeadlineSeconds")
    return parse_time(started) + seconds if started and seconds else None


def read_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], dig(pod, "status")
    labels, annotations = dig(metadata, "labels"), dig(metadata, "annotations")
    containers = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
    starts = {container["name"]: dig(container, "state", "running").get("startedAt") for container in containers}
    ends = [(c["name"], dig(c, state, "terminated")) for c in containers for state in ("state", "lastState")]
    failures = annotations.get(_INDEX_FAILURES, "")
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        created=parse_time(metadata["creationTimestamp"]),
        workload=find_workload(metadata["name"], labels, controller_of(metadata)),
        owner=owner_of(pod),
        labelled=labels.get(LEAKING_LABEL) == "true",
        annotations={key: value for key, value in annotations.items() if key.startswith(PREFIX)},
        phase=status.get("phase", "Pending"),
        ready=has_condition(pod, "Ready"),
        waiting=any(dig(container, "state", "waiting") for container in containers),
        terminating=bool(metadata.get("deletionTimestamp")),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        deadline=deadline_of(pod),
        restart_policy=spec.get("restartPolicy", "Always"),
        restarts=sum(container.get("restartCount", 0) for container in containers),
        index_failures=int(failures[:10]) if failures.isdecimal() else 0,
        revision=labels.get("controller-revision-hash"),
        running={name: parse_time(start) for name, start in starts.items() if start},
        kills=tuple(
            Kill(name, parse_time(end["startedAt"]), parse_time(end["finishedAt"]))
            for name, end in ends
            if end.get("reason") == "OOMKilled" and end.get("startedAt") and end.get("finishedAt")
        ),
    )
