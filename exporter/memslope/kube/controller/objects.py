"""The controller's records of pods and their owners, read from the API's JSON, and its timestamps."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from memslope.kube.api import KubeApi, core_path
from memslope.kube.deadlines import deadline_of
from memslope.kube.deaths.evidence import PodEvidence, read_evidence
from memslope.kube.names import LEAKING_LABEL, PREFIX
from memslope.kube.pods import Json, dig
from memslope.kube.workloads import Workload, controller_of, controlling_reference, find_workload

MAX_TIME = 4e9  # A later forecast means never, and might not fit in a date.
pods_path = partial(core_path, "pods")


class PodKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Ref(NamedTuple):
    """A reference to an object. The ledger stores the fields in this order."""

    api_version: str
    kind: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def group_kind(self) -> str:
        """Such as `batch/Job`. The kind alone is ambiguous: Volcano has a Job too."""
        return f"{self.api_version.rpartition('/')[0]}/{self.kind}"

    def path(self, namespace: str) -> str:
        """The object's URL path. Every kind in OWNER_KINDS forms its plural with an s."""
        group, _, version = self.api_version.rpartition("/")
        parts = group, version, "namespaces", namespace, f"{self.kind.lower()}s", self.name
        return "/apis/" + "/".join(quote(part, safe="") for part in parts)


class OomKill(NamedTuple):
    """A run of a container that the OOM killer ended."""

    container: str
    started: float
    time: float


class Pod(NamedTuple):
    """What the controller keeps of a pod. Times are Unix times."""

    namespace: str
    name: str
    uid: str
    version: str  # Its resourceVersion.
    created: float
    workload: Workload
    owner: Ref | None
    node: str | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]  # Only memslope's.
    phase: str
    ready: bool
    waiting: bool  # One of its containers waits to start or restart.
    terminating: bool
    grace: float  # Its terminationGracePeriodSeconds.
    deadline: float | None
    restart_policy: str
    restarts: int
    index_failures: int  # Of its index, in an Indexed Job.
    revision: str | None  # Of its StatefulSet's template.
    running: Mapping[str, float]  # When each running container started.
    kills: tuple[OomKill, ...]
    evidence: PodEvidence  # Of deaths by memory.

    @property
    def key(self) -> PodKey:
        return PodKey(self.namespace, self.name)

    @property
    def ref(self) -> Ref:
        return Ref("v1", "Pod", self.name, self.uid)

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def labelled(self) -> bool:
        """Whether it is labelled as leaking."""
        return self.labels.get(LEAKING_LABEL) == "true"

    @property
    def is_leaking(self) -> bool:
        """Whether it has the label and still runs."""
        return self.labelled and not self.ended and not self.terminating

    def as_gone(self) -> "Pod":
        """The last copy of a pod that has been deleted."""
        return self._replace(evidence=self.evidence._replace(is_final=True))

    def is_of(self, owner: Json) -> bool:
        """Whether this object is its direct owner."""
        return self.owner is not None and self.owner.uid == owner["metadata"]["uid"]


class Gang(NamedTuple):
    """The pods that one eviction disturbs, and the owner that decides what follows it."""

    owner: Ref
    manifest: Json  # The owner's.
    selector: str  # Of the pods.
    jobs: Sequence[Json] = ()  # The owner if it is a Job, or the Jobs of a JobSet.
    pods: Sequence[Pod] = ()

    def peers(self, evicted: Pod, owner: Json) -> list[Pod]:
        """The other pods of this direct owner that have not ended."""
        return [pod for pod in self.pods if pod.uid != evicted.uid and not pod.ended and pod.is_of(owner)]


class OwnerChain(NamedTuple):
    """A pod's owners, from its direct one upwards."""

    owners: tuple[Ref, ...] = ()
    orphaned: bool = False  # The last of them is gone, or is being deleted.
    gang: Gang | None = None  # None unless their kinds are supported.


def parse_time(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_time(seconds: float, *, precise: bool = False) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(f"%Y-%m-%dT%H:%M:%S{'.%f' if precise else ''}Z")


def display_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def list_pods(api: KubeApi, namespace: str | None, **query: str) -> list[Pod]:
    return api.list_as(pods_path(namespace), query, read_pod)


def owner_of(found: Json) -> Ref | None:
    owner = controlling_reference(found["metadata"])
    return Ref(owner["apiVersion"], owner["kind"], owner["name"], owner["uid"]) if owner else None


def has_condition(found: Json, *types: str) -> bool:
    conditions = dig(found, "status").get("conditions") or ()
    return any(condition.get("type") in types and condition.get("status") == "True" for condition in conditions)


def read_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], dig(pod, "status")
    labels, annotations = dig(metadata, "labels"), dig(metadata, "annotations")
    containers = [*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ())]
    starts = {container["name"]: dig(container, "state", "running").get("startedAt") for container in containers}
    ends = [(c["name"], dig(c, state, "terminated")) for c in containers for state in ("state", "lastState")]
    kills = [(name, e.get("startedAt"), e.get("finishedAt")) for name, e in ends if e.get("reason") == "OOMKilled"]
    failures = annotations.get("batch.kubernetes.io/job-index-failure-count", "")
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        created=parse_time(metadata["creationTimestamp"]),
        workload=find_workload(metadata["name"], labels, controller_of(metadata)),
        owner=owner_of(pod),
        node=spec.get("nodeName"),
        labels=labels,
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
        kills=tuple(OomKill(name, parse_time(start), parse_time(end)) for name, start, end in kills if start and end),
        evidence=read_evidence(pod),
    )
