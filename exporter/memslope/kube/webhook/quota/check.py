"""Decides at admission whether a pod's whole job fits its namespace's ResourceQuotas with sidecars."""

import math
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi, time_left
from memslope.kube.injection.resources import LimitRangeError, Resources, sidecar_resources
from memslope.kube.names import INJECT_LABEL, LEFT_OUT, SIDECAR
from memslope.kube.pods import Json, dig, find_sidecar
from memslope.kube.webhook.cache import API_TIMEOUT, ShortCache
from memslope.kube.webhook.constraints import NamespaceConstraints, list_quotas
from memslope.kube.webhook.kueue import GROUP_NAME, GROUP_SIZE
from memslope.kube.webhook.quota import job_pods, waiting
from memslope.kube.webhook.quota.job_pods import ListedPod
from memslope.kube.webhook.quota.job_size import KINDS, JobSize, Role, list_unfilled_jobs, read_job
from memslope.kube.webhook.quota.usage import Footprint, Quota, Usage, describe, footprint, times, total, unstated
from memslope.kube.webhook.quota.waiting import Claim
from memslope.kube.workloads import Workload, controlling_reference

ASSUMED_PODS = 8  # A job of unknown size is taken to have as many more pods as would fit, up to this.
_STARTING_SECONDS = 5.0  # For how long a job's pods may be missing from a quota's status.
# A job's first pod waits until the job is this old, for the jobs that were submitted with it. Its creation time is cut
# to the second, so it is then at least half a second old.
_GATHER_SECONDS = 1.5
_ROOMY_JOBS = 20  # A namespace with room for so many more jobs like this one is roomy, and no pod waits there.


class NewPod(NamedTuple):
    """A pod under admission."""

    namespace: str
    pod: Json
    added: Sequence[Json]  # The init containers that injection would give it, unless it has them.
    resources: Resources
    constraints: NamespaceConstraints
    is_dry_run: bool


class _Demand(NamedTuple):
    """A job's part in one quota."""

    others: Usage  # What is used by all but the job.
    own: Usage  # What all the job's pods take without sidecars.
    sidecars: Usage


class _UnnamedPod(NamedTuple):
    """A pod with only a generateName. Nothing in a review tells it from its siblings."""

    prefix: str
    identity: object


class _StartingJobs:
    """The jobs that this replica has just seen. It covers what no list shows: bare pods, and jobs of other kinds."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        # By namespace, quota and job, oldest first: when it was seen, what all others used then, and what it takes.
        self._jobs: dict[tuple[str, str, Hashable], tuple[float, Usage, Usage]] = {}

    def others(self, namespace: str, quota: str, job: Hashable, used_by_others: Usage) -> Usage:
        """What all but this job will use once those that are starting have their pods."""
        now = time.monotonic()
        self._jobs = {key: entry for key, entry in self._jobs.items() if now < entry[0] + _STARTING_SECONDS}
        here = {key[2]: entry for key, entry in self._jobs.items() if key[:2] == (namespace, quota)}
        starting = [takes for other, (_, _, takes) in here.items() if other != job]
        if not starting:
            return used_by_others
        _, used_before, _ = next(iter(here.values()))
        return used_by_others | (used_before + total(starting))

    def name_of(self, new: NewPod) -> Hashable:
        """The name under which a single pod is counted. At a reinvocation, it takes the place of the last one alike."""
        metadata = dig(new.pod, "metadata")
        prefix = metadata.get("generateName") or ""
        name: Hashable = metadata.get("name")
        if not name and (find_sidecar(new.pod["spec"]) or LEFT_OUT in dig(metadata, "labels")):
            seen = (job for namespace, _, job in reversed(self._jobs) if namespace == new.namespace)
            name = next((job for job in seen if isinstance(job, _UnnamedPod) and job.prefix == prefix), None)
        return name or _UnnamedPod(prefix, object())

    def add(self, namespace: str, quota: str, job: Hashable, used_by_others: Usage, takes: Usage) -> None:
        seen, used_before, _ = self._jobs.get((namespace, quota, job), (time.monotonic(), used_by_others, takes))
        self._jobs[namespace, quota, job] = seen, used_before, takes


class QuotaCheck:
    """Gives the pods of a job the same answer, on either replica and in any order, while the rest stays the same.

    That is because it sets the whole job, with a sidecar in each pod, against what all other pods use
    and what other jobs still need.
    """

    def __init__(self, api: KubeApi) -> None:
        self._api, self._starting = api, _StartingJobs()
        self._answers: ShortCache[str | None] = ShortCache()

    def skip_reason(self, new: NewPod) -> str | None:
        """Why the pod must go without the sidecar, if it must."""
        spec, metadata = new.pod["spec"], dig(new.pod, "metadata")
        pod = footprint(spec, new.added)
        covering = [quota for quota in new.constraints.quotas if quota.covers(pod)]
        for quota in covering:
            if names := unstated(quota, spec, new.added):
                return f"ResourceQuota {quota.name} has each container state {names[0]}, and the sidecar would not"
        if not any(quota.hard.keys() & pod.sidecar.keys() for quota in covering):
            return None
        workload, owner = job_pods.workload_of(metadata), controlling_reference(metadata)
        try:
            if owner and workload.kind in KINDS:
                key = new.namespace, owner.get("uid"), new.is_dry_run, frozenset(pod.whole.items())
                reason = self._answers.get(key, lambda: self._check_job(new, pod, workload))
            else:
                reason = self._check_job(new, pod, workload)
        except ApiError as error:
            return f"its job's size cannot be checked against ResourceQuota {covering[0].name}: {error}"
        # The job's answer may be a moment old, and a pod is never to be refused for its own sidecar.
        for quota in covering:
            if not reason and (excess := quota.excess(quota.used + pod.whole, pod.sidecar)):
                return _too_small(quota, excess, "this pod")
        return reason

    def _check_job(self, new: NewPod, pod: Footprint, workload: Workload) -> str | None:
        if job := read_job(self._api, new.namespace, workload, API_TIMEOUT):
            name: Hashable = workload
        elif group := _kueue_group(new.pod):
            name, job = group
        else:
            return self._check_unknown_size(new, pod, workload)

        def is_own(listed: ListedPod) -> bool:
            # A Kueue pod group is known only by its label.
            return listed.workload == workload if job.found else (GROUP_NAME, listed.labels.get(GROUP_NAME)) == name

        # Counting the pods that exist a second time errs on the safe side, and saves a roomy namespace their list.
        demands = _demands(new, pod, job, [])
        if job.found and not _is_roomy(new, demands) and not self._judge(new, name, demands, is_final=False):
            new = self._wait_for_companions(new, job)
            demands = _demands(new, pod, job, [])
        if self._judge(new, name, demands, is_final=False):
            listed = job_pods.list_pods(self._api, new.namespace, job.selector, API_TIMEOUT)
            demands = _demands(new, pod, job, list(filter(is_own, listed)))
        reason = self._judge(new, name, demands, is_final=False)
        rank = job.created if job.found else math.inf, workload
        reason = reason or self._check_waiting_jobs(new, rank, demands, is_own)
        return self._judge(new, name, demands, is_final=True, reason=reason)

    def _wait_for_companions(self, new: NewPod, job: JobSize) -> NewPod:
        """Give the rest of a `kubectl apply` time to arrive. Returns the pod with the quotas as they are then."""
        seconds = min(job.created + _GATHER_SECONDS - time.time(), _GATHER_SECONDS, time_left() / 2)
        if seconds <= 0:
            return new
        time.sleep(seconds)
        quotas = list_quotas(self._api, new.namespace, API_TIMEOUT)
        return new._replace(constraints=new.constraints._replace(quotas=quotas))

    def _check_waiting_jobs(
        self, new: NewPod, rank: waiting.Rank, demands: dict[str, _Demand], is_own: Callable[[ListedPod], bool]
    ) -> str | None:
        quotas, (_, workload) = new.constraints.quotas, rank
        try:
            jobs = list_unfilled_jobs(self._api, new.namespace, workload.kind, API_TIMEOUT)
        except ApiError:
            if _is_roomy(new, demands):
                return None
            raise
        jobs.pop(workload, None)

        def claims(pods: Sequence[ListedPod]) -> list[Claim]:
            size_of = partial(_from_template, new)
            return [c for other, job in jobs.items() if (c := waiting.claim_of(other, job, pods, quotas, size_of))]

        this = Claim(rank, {q: d.own for q, d in demands.items()}, {q: d.sidecars for q, d in demands.items()})
        if not jobs or waiting.has_room_for_all(quotas, this, claims([])):
            return None
        pods = job_pods.list_pods(self._api, new.namespace, "", API_TIMEOUT)
        rest = [pod.footprint for pod in pods if pod.footprint and (pod.is_terminating or not is_own(pod))]
        short = waiting.shortage(quotas, rest, this, claims(pods))
        return _too_small(*short, "its job and the jobs that wait for pods") if short else None

    def _judge(
        self, new: NewPod, name: Hashable, demands: dict[str, _Demand], *, is_final: bool, reason: str | None = None
    ) -> str | None:
        with self._starting.lock:
            for quota in new.constraints.quotas:
                demand = demands[quota.name]
                others = self._starting.others(new.namespace, quota.name, name, demand.others)
                if not reason and (excess := quota.excess(others + demand.own + demand.sidecars, demand.sidecars)):
                    count = demand.own["pods"] // 1000
                    reason = _too_small(quota, excess, f"its job's {count} pods" if count > 1 else "this pod")
            if is_final and not new.is_dry_run:
                for quota_name, demand in demands.items():
                    takes = demand.own if reason else demand.own + demand.sidecars
                    self._starting.add(new.namespace, quota_name, name, demand.others, takes)
        return reason

    def _check_unknown_size(self, new: NewPod, pod: Footprint, workload: Workload) -> str | None:
        used = [(quota, quota.used) for quota in new.constraints.quotas if quota.covers(pod)]
        demands = {
            quota.name: _Demand(quota.used, *((pod.own, pod.sidecar) if quota.covers(pod) else (Usage(), Usage())))
            for quota in new.constraints.quotas
        }
        reason = _why_fewer_fit(pod, used)
        reason = reason or self._check_waiting_jobs(new, (math.inf, workload), demands, lambda _: False)
        with self._starting.lock:
            name = self._starting.name_of(new)
            soon = [(quota, self._starting.others(new.namespace, quota.name, name, now)) for quota, now in used]
            # Both, as a pod that was seen may never be made, and fewer pods that fit need room for fewer sidecars.
            reason = reason or _why_fewer_fit(pod, soon)
            # A pod that is about to be refused takes nothing, however often its controller tries.
            if not new.is_dry_run and not any(quota.excess(now + pod.own, pod.own) for quota, now in used):
                for quota, now in used:
                    self._starting.add(new.namespace, quota.name, name, now, pod.own if reason else pod.whole)
        return reason


def _is_roomy(new: NewPod, demands: dict[str, _Demand]) -> bool:
    wanted = ((quota, demands[quota.name]) for quota in new.constraints.quotas)
    return not any(q.excess(q.used + times(d.own + d.sidecars, _ROOMY_JOBS), d.sidecars) for q, d in wanted)


def _why_fewer_fit(pod: Footprint, used: Sequence[tuple[Quota, Usage]]) -> str | None:
    """Sidecars must not lower the number of such pods that fit, as far as ASSUMED_PODS."""
    room = [(q.hard[key] - u[key]) // amount for q, u in used for key, amount in pod.own.items() if key in q.hard]
    count = max(1, min([ASSUMED_PODS, *room]))
    for quota, others in used:
        if excess := quota.excess(others + times(pod.whole, count), pod.sidecar):
            subject = f"{count} such pods (its job's size is unknown)" if count > 1 else "this pod"
            return _too_small(quota, excess, subject)
    return None


def _kueue_group(pod: Json) -> tuple[Hashable, JobSize] | None:
    """The name and the size of a Kueue pod group, which has no object. All its pods are taken to be like this one."""
    name = dig(pod, "metadata", "labels").get(GROUP_NAME)
    size = str(dig(pod, "metadata", "annotations").get(GROUP_SIZE, ""))
    if not name or not size.isdecimal():
        return None
    return (GROUP_NAME, name), JobSize({}, [Role("", pod, int(size))], f"{GROUP_NAME}={name}", lambda labels: "")


def _demands(new: NewPod, pod: Footprint, job: JobSize, existing: Sequence[ListedPod]) -> dict[str, _Demand]:
    """By quota. A terminating pod counts as another's, since its replacement should not have to wait for it."""
    own_role = job.role_of(dig(new.pod, "metadata", "labels"))
    is_known_role = any(role.name == own_role for role in job.roles)
    present: list[Footprint] = []
    planned: list[tuple[Footprint, int]] = []
    for role in job.roles or [Role(own_role, new.pod, 1)]:
        pods = [listed for listed in existing if job.role_of(listed.labels) == role.name]
        one = pod if role.name == own_role else _from_template(new, role)
        siblings = job_pods.staying(pods)
        one = job_pods.largest(one, siblings if is_known_role else [*siblings, pod])
        present += siblings
        planned += [(sibling._replace(sidecar=sibling.sidecar or one.sidecar), 1) for sibling in siblings]
        planned.append((one, max(job_pods.missing_count(role, pods) + role.surge, int(role.name == own_role))))
    return {
        quota.name: _Demand(
            others=quota.used - total(one.whole for one in present if quota.covers(one)),
            own=total(times(one.own, count) for one, count in planned if quota.covers(one)),
            sidecars=total(times(one.sidecar, count) for one, count in planned if quota.covers(one)),
        )
        for quota in new.constraints.quotas
    }


def _from_template(new: NewPod, role: Role) -> Footprint:
    """A pod of another role or job than the new pod's, with the sidecar that it would get."""
    spec, admitted = dict(job_pods.template_spec(role, new.constraints.limit_ranges)), new.pod["spec"]
    # The API server fills these in, from the default PriorityClass and from the RuntimeClass.
    spec["priorityClassName"] = spec.get("priorityClassName") or admitted.get("priorityClassName")
    if spec.get("runtimeClassName") == admitted.get("runtimeClassName"):
        spec["overhead"] = admitted.get("overhead")
    if find_sidecar(spec) or dig(role.template, "metadata", "labels").get(INJECT_LABEL, "true") != "true":
        return footprint(spec)
    try:
        resources = sidecar_resources(spec, new.resources, new.constraints.limit_ranges)
    except LimitRangeError:
        return footprint(spec)
    return footprint(spec, [{"name": SIDECAR, "restartPolicy": "Always", "resources": resources}])


def _too_small(quota: Quota, excess: Usage, subject: str) -> str:
    return f"sidecars would put {subject} over ResourceQuota {quota.name} by {describe(excess)}"
