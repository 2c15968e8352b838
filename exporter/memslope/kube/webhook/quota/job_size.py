"""How many pods of which templates a job runs at once, read from the job's own object."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.pods import Json, dig
from memslope.kube.workloads import JOB_SET_LABEL, KUBEFLOW_FRAMEWORKS, KUBEFLOW_LABEL, Workload, find_workload

_ENDED_CONDITIONS = ("Complete", "Completed", "Succeeded", "Failed", "FailureTarget", "SuccessCriteriaMet")
_ENDED_VOLCANO_PHASES = ("Completing", "Completed", "Failed", "Aborting", "Aborted", "Terminating", "Terminated")
_LWS_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


class Role(NamedTuple):
    """The pods of a job that are made from one template."""

    name: str
    template: Json
    replicas: int  # How many run at once.
    surge: int = 0  # How many more during a rolling update.
    completions: int | None = None  # Once so many have succeeded, no more are made.


def _number(spec: Json, key: str, default: int = 1) -> int:
    return default if spec.get(key) is None else int(spec[key])


def _surge(amount: object, replicas: int) -> int:
    text = str(amount)
    return math.ceil(replicas * int(text[:-1]) / 100) if text.endswith("%") else int(text)


def _job_roles(job: Json) -> list[Role]:
    spec, succeeded = job["spec"], _number(dig(job, "status"), "succeeded", 0)
    left = _number(spec, "completions", _number(spec, "parallelism")) - succeeded
    return [Role("", dig(spec, "template"), max(0, min(_number(spec, "parallelism"), left)))]


def _job_set_roles(job: Json) -> list[Role]:
    roles = []
    for entry in job["spec"].get("replicatedJobs") or ():
        [one], copies = _job_roles({"spec": dig(entry, "template", "spec")}), _number(entry, "replicas")
        completions = _number(dig(entry, "template", "spec"), "completions", one.replicas)
        roles.append(Role(entry["name"], one.template, copies * one.replicas, completions=copies * completions))
    return roles


def _kubeflow_roles(job: Json) -> list[Role]:
    entries: Json = next((value for key, value in job["spec"].items() if key.endswith("ReplicaSpecs")), {})
    return [_run_once(name.lower(), entry, _number(entry, "replicas")) for name, entry in entries.items()]


def _volcano_roles(job: Json) -> list[Role]:
    return [_run_once(task["name"], task, _number(task, "replicas", 0)) for task in job["spec"].get("tasks") or ()]


def _run_once(name: str, entry: Json, replicas: int) -> Role:
    return Role(name, dig(entry, "template"), replicas, completions=replicas)


def _ray_roles(cluster: Json) -> list[Role]:
    roles = [Role("headgroup", dig(cluster, "spec", "headGroupSpec", "template"), 1)]
    for group in cluster["spec"].get("workerGroupSpecs") or ():
        wanted = max(_number(group, "replicas", 0), _number(group, "minReplicas", 0))
        replicas = 0 if group.get("suspend") else min(wanted, _number(group, "maxReplicas", wanted))
        roles.append(Role(group["groupName"], dig(group, "template"), replicas * _number(group, "numOfHosts")))
    return roles


def _leader_worker_roles(job: Json) -> list[Role]:
    groups, templates = _number(job["spec"], "replicas"), dig(job, "spec", "leaderWorkerTemplate")
    surge = _surge(dig(job, "spec", "rolloutStrategy", "rollingUpdateConfiguration").get("maxSurge", 0), groups)
    worker, workers = dig(templates, "workerTemplate"), _number(templates, "size") - 1
    leader = dig(templates, "leaderTemplate") or worker
    return [Role("leader", leader, groups, surge), Role("worker", worker, groups * workers, surge * workers)]


def _replica_roles(job: Json) -> list[Role]:
    return [Role("", dig(job, "spec", "template"), _number(job["spec"], "replicas"))]


def _deployment_roles(job: Json) -> list[Role]:
    [role], strategy = _replica_roles(job), dig(job, "spec", "strategy")
    surge = 0 if strategy.get("type") == "Recreate" else dig(strategy, "rollingUpdate").get("maxSurge", "25%")
    return [role._replace(surge=_surge(surge, role.replicas))]


def _label(*keys: str) -> Callable[[Json], str]:
    return lambda labels: next((labels[key] for key in keys if key in labels), "")


class Kind(NamedTuple):
    """How to read one kind of workload."""

    api_version: str
    plural: str
    roles: Callable[[Json], list[Role]]
    name_label: str | None = None  # The label of its pods that holds its name. Without one, its spec has a selector.
    role_of: Callable[[Json], str] = _label()  # A pod's role, from its labels.


_KUBEFLOW_ROLE = _label("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role")
# By `Workload.kind`. The injector's ClusterRole lets it get and list each of these.
KINDS = {
    "Job": Kind("batch/v1", "jobs", _job_roles),
    "JobSet": Kind(
        "jobset.x-k8s.io/v1alpha2",
        "jobsets",
        _job_set_roles,
        JOB_SET_LABEL,
        _label("jobset.sigs.k8s.io/replicatedjob-name"),
    ),
    **{
        f"{name}Job": Kind("kubeflow.org/v1", f"{name.lower()}jobs", _kubeflow_roles, KUBEFLOW_LABEL, _KUBEFLOW_ROLE)
        for name in KUBEFLOW_FRAMEWORKS
    },
    "VolcanoJob": Kind(
        "batch.volcano.sh/v1alpha1", "jobs", _volcano_roles, "volcano.sh/job-name", _label("volcano.sh/task-spec")
    ),
    "RayCluster": Kind("ray.io/v1", "rayclusters", _ray_roles, "ray.io/cluster", _label("ray.io/group")),
    "LeaderWorkerSet": Kind(
        "leaderworkerset.x-k8s.io/v1",
        "leaderworkersets",
        _leader_worker_roles,
        "leaderworkerset.sigs.k8s.io/name",
        lambda labels: "leader" if labels.get(_LWS_INDEX) == "0" else "worker",
    ),
    "StatefulSet": Kind("apps/v1", "statefulsets", _replica_roles),
    "ReplicaSet": Kind("apps/v1", "replicasets", _replica_roles),
    "Deployment": Kind("apps/v1", "deployments", _deployment_roles),
}


class JobSize(NamedTuple):
    """A job's object, and the pods that it runs."""

    found: Json
    roles: list[Role]
    selector: str  # A label selector that matches all its pods, and perhaps others.
    role_of: Callable[[Json], str]

    @property
    def created(self) -> float:
        """A Unix time, cut to the second."""
        return datetime.fromisoformat(self.found["metadata"]["creationTimestamp"]).timestamp()

    @property
    def wants_pods(self) -> bool:
        """False if it has ended, is suspended or is being deleted."""
        spec, status = self.found["spec"], dig(self.found, "status")
        conditions = {entry.get("type") for entry in status.get("conditions") or () if entry.get("status") == "True"}
        return not (
            conditions.intersection(_ENDED_CONDITIONS)
            or (isinstance(status.get("state"), dict) and status["state"].get("phase") in _ENDED_VOLCANO_PHASES)
            or spec.get("suspend")
            or dig(spec, "runPolicy").get("suspend")
            or self.found["metadata"].get("deletionTimestamp")
        )


def read_job(api: KubeApi, namespace: str, workload: Workload, timeout: float) -> JobSize | None:
    """None if the job is gone, or of an unknown kind. Raises ApiError."""
    if workload.kind not in KINDS:
        return None
    paths = (f"{path}/{quote(workload.name, safe='')}" for path in _collections(namespace, workload.kind))
    found = next(filter(None, (api.find(path, timeout) for path in paths)), None)
    return _size(workload, found) if found else None


def list_unfilled_jobs(api: KubeApi, namespace: str, kind: str, timeout: float) -> dict[Workload, JobSize]:
    """The batch Jobs, and the jobs of one more kind, that may lack pods. Raises ApiError."""
    jobs: dict[Workload, JobSize] = {}
    for listed in {"Job", kind} & KINDS.keys():
        # Finished Jobs pile up, and this is the only field by which the API server can leave them out.
        query = {"fieldSelector": "status.successful=0"} if listed == "Job" else {}
        for path in _collections(namespace, listed):
            try:
                jobs.update(filter(None, api.list_as(path, query, partial(_if_unfilled, listed, kind), timeout)))
                break
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
    return jobs


def _if_unfilled(kind: str, other_kind: str, found: Json) -> tuple[Workload, JobSize] | None:
    with suppress(ValueError, LookupError, TypeError):  # A malformed job makes no pods.
        workload = Workload(kind, found["metadata"]["name"])
        job = _size(workload, found)
        if kind == "Job":
            [role] = job.roles
            whole = find_workload("", dig(role.template, "metadata", "labels"), workload)
            is_counted_with_its_parent = whole.kind == other_kind != kind
            if is_counted_with_its_parent or _number(dig(found, "status"), "active", 0) >= role.replicas:
                return None
        if job.wants_pods:
            return workload, job
    return None


def _collections(namespace: str, kind: str) -> list[str]:
    # Two operators serve MPIJob, each at a version of its own.
    versions = [*(["kubeflow.org/v2beta1"] if kind == "MPIJob" else []), KINDS[kind].api_version]
    return [f"/apis/{version}/namespaces/{quote(namespace, safe='')}/{KINDS[kind].plural}" for version in versions]


def _size(workload: Workload, found: Json) -> JobSize:
    kind = KINDS[workload.kind]
    labels = {kind.name_label: workload.name} if kind.name_label else dig(found, "spec", "selector", "matchLabels")
    return JobSize(found, kind.roles(found), ",".join(f"{key}={value}" for key, value in labels.items()), kind.role_of)
