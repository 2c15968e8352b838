"""Judges whether a job that a quota has refused would have all its pods if there were no sidecars."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memslope.kube.api import KubeApi
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.quota import job_pods
from memslope.kube.webhook.quota.job_pods import ListedPod
from memslope.kube.webhook.quota.job_size import KINDS, JobSize, read_job
from memslope.kube.webhook.quota.refusals import Owner, Refusal
from memslope.kube.webhook.quota.usage import Footprint, Quota, Usage, footprint, times, total
from memslope.kube.workloads import Workload, find_workload

API_TIMEOUT = 30.0
MAX_READS = 50  # Of jobs, in one check of a namespace.
# A job of unknown size waits for a pod until it has made one, or has not tried for this long. A controller's Events
# are throttled to one in 5 minutes.
_RETRY_SECONDS = 360.0
_TURN_SECONDS = 40.0  # For this long after its queue last moved, a job without pods only waits for its turn.


class Need(NamedTuple):
    """What a job's missing pods would take of one quota."""

    own: Usage
    sidecars: Usage  # Those in its manifest. The webhook adds none to a job that is short of quota.


class WaitingJob(NamedTuple):
    """A job that lacks pods."""

    workload: Workload
    subject: Owner  # The object that gets the Event.
    labels: Json  # Those of its pods.
    missing: int
    needs: dict[str, Need]  # By quota.
    has_pods: bool
    created: float | None  # None for a job of an unknown kind.

    def rank(self) -> tuple[object, ...]:
        """Its place in the queue. A job that has some of its pods comes first, as they hold resources in vain."""
        return not self.has_pods, self.created is None, self.created, self.workload, self.subject


class Shortfall(NamedTuple):
    """A quota that blocks a job only because of sidecars."""

    quota: str
    sidecars: Usage  # What sidecars take or would take of what is short. So much more frees all the jobs that fit.


class NamespaceUse:
    """One namespace's quotas and pods. A terminating pod counts as gone: to wait for one is not to be blocked."""

    def __init__(self, quotas: Sequence[Quota], limit_ranges: Sequence[Json], pods: Sequence[ListedPod]) -> None:
        self.quotas, self.limit_ranges, self.pods = quotas, limit_ranges, pods
        staying = job_pods.staying(pods)
        self._used = {quota.name: total(pod.whole for pod in staying if quota.covers(pod)) for quota in quotas}
        self.sidecars = {quota.name: total(pod.sidecar for pod in staying if quota.covers(pod)) for quota in quotas}
        leaving = [pod.footprint for pod in pods if pod.footprint and pod.is_terminating]
        for quota in quotas:
            # The status has what the pods' specs do not show, such as a resize that is under way.
            self._used[quota.name] |= quota.used - total(pod.whole for pod in leaving if quota.covers(pod))

    def fitting_without_sidecars(self, jobs: Iterable[WaitingJob]) -> list[WaitingJob]:
        """The jobs that would get all their pods if there were no sidecars. Each leaves less room for the next."""
        used = {quota.name: self._used[quota.name] - self.sidecars[quota.name] for quota in self.quotas}
        fitting: dict[Workload, WaitingJob] = {}  # Each part of a JobSet stands for the whole.
        for job in sorted(jobs, key=WaitingJob.rank):
            needs = [(quota, job.needs[quota.name].own) for quota in self.quotas if quota.name in job.needs]
            if job.workload not in fitting and not any(q.excess(used[q.name] + own, own) for q, own in needs):
                fitting[job.workload] = job
                for quota, own in needs:
                    used[quota.name] += own
        return list(fitting.values())

    def shortfalls(self, job: WaitingJob, fitting: Sequence[WaitingJob]) -> list[Shortfall]:
        """The quotas that block one of the jobs which would fit together without sidecars."""
        found = []
        for quota in self.quotas:
            if not (need := job.needs.get(quota.name)):
                continue
            whole = need.own + need.sidecars
            lacking = quota.excess(self._used[quota.name] + whole, whole)
            if lacking and not self._waits_for_turn(job, quota, Counter({name: whole[name] for name in lacking})):
                needs = [other.needs[quota.name] for other in fitting if quota.name in other.needs]
                taken = self.sidecars[quota.name] + total(one.sidecars for one in needs)
                short = quota.excess(self._used[quota.name] + total(one.own + one.sidecars for one in needs), taken)
                found.append(Shortfall(quota.name, Counter({name: taken[name] for name in short})))
        return found

    def _waits_for_turn(self, job: WaitingJob, quota: Quota, wanted: Usage) -> bool:
        """Whether a job without pods is new, or the room that it wants has just been free and went to another pod."""
        since = time.time() - _TURN_SECONDS
        newcomers = job_pods.staying([pod for pod in self.pods if pod.created > since])
        has_moved = any(quota.covers(pod) and pod.whole >= wanted for pod in newcomers)
        return not job.has_pods and ((job.created or 0) > since or has_moved)


def known_workload(owner: Owner) -> Workload | None:
    """The owner as a workload, if it is of a kind whose object can be read."""
    kind = "VolcanoJob" if owner.api_version.startswith("batch.volcano.sh/") else owner.kind
    is_known = kind in KINDS and owner.api_version.partition("/")[0] == KINDS[kind].api_version.partition("/")[0]
    return Workload(kind, owner.name) if is_known else None


def waiting_job(api: KubeApi, refusal: Refusal, use: NamespaceUse) -> WaitingJob | None:
    """The job that was refused, or None if it no longer waits for a pod. Raises ApiError."""
    owner = refusal.owner
    if not (workload := known_workload(owner)):
        return _of_unknown_size(refusal, use)
    job = read_job(api, refusal.namespace, workload, API_TIMEOUT)
    if not job or job.found["metadata"]["uid"] != owner.uid or not job.wants_pods:
        return None
    pods = [pod for pod in use.pods if pod.owner_uid == owner.uid or pod.workload == workload]
    if not (missing := _missing_pods(refusal, job, pods, use.limit_ranges)):
        return None
    subject = owner
    # The owner may be a part of the job, as a Job is of a JobSet.
    whole = find_workload("", dig(job.found, "spec", "template", "metadata", "labels"), workload)
    if whole != workload and (top := read_job(api, refusal.namespace, whole, API_TIMEOUT)):
        subject = Owner.parse({**top.found, **top.found["metadata"]})
        # A Deployment's ReplicaSet knows better how many pods the rollout wants now.
        if whole.kind != "Deployment":
            job, pods = top, [pod for pod in use.pods if pod.workload == whole]
            missing = _missing_pods(refusal, job, pods, use.limit_ranges)
    needs = {}
    for quota in use.quotas:
        covered = [(pod, count) for pod, count in missing if quota.covers(pod) or _is_named(quota, refusal, job)]
        own, sidecars = total(times(p.own, n) for p, n in covered), total(times(p.sidecar, n) for p, n in covered)
        needs[quota.name] = Need(own, sidecars)
    templates = [dig(role.template, "metadata", "labels") for role in job.roles]
    labels = {key: value for stated in (*templates, refusal.labels) for key, value in stated.items()}
    has_pods = bool(job_pods.staying(pods))
    return WaitingJob(whole, subject, labels, sum(count for _, count in missing), needs, has_pods, job.created)


def _is_named(quota: Quota, refusal: Refusal, job: JobSize) -> bool:
    """Whether the refusal shows that a quota covers the job's template, which may lack a default PriorityClass."""
    return len(job.roles) == 1 and quota.name in refusal.requested


def _missing_pods(
    refusal: Refusal, job: JobSize, pods: Sequence[ListedPod], limit_ranges: Sequence[Json]
) -> list[tuple[Footprint, int]]:
    missing = []
    for role in job.roles:
        present = [pod for pod in pods if job.role_of(pod.labels) == role.name]
        if (count := job_pods.missing_count(role, present)) > 0:
            pod = job_pods.largest(footprint(job_pods.template_spec(role, limit_ranges)), job_pods.staying(present))
            if len(job.roles) == 1:  # Then the refused pod was one of these, with what other webhooks add.
                refused = [pod._replace(own=usage - pod.sidecar) for usage in refusal.requested.values()]
                pod = job_pods.largest(pod, refused)
            missing.append((pod, count))
    return missing


def _of_unknown_size(refusal: Refusal, use: NamespaceUse) -> WaitingJob | None:
    """It is taken to lack only the pod that was refused."""
    owner = refusal.owner
    workload = Workload(owner.kind, owner.name)
    pods = [pod for pod in use.pods if pod.owner_uid == owner.uid and (owner.uid or pod.name.startswith(owner.name))]
    # A pod's time is cut to the second. One from the same second may be the one that was admitted just before.
    has_got_one = any(pod.created > refusal.time or (not owner.uid and pod.name == owner.name) for pod in pods)
    if has_got_one or time.time() > refusal.time + _RETRY_SECONDS:
        return None
    labels = refusal.labels or (pods[0].labels if pods else {})
    needs = {name: Need(usage - refusal.sidecar, refusal.sidecar) for name, usage in refusal.requested.items()}
    has_pods = bool(job_pods.staying(pods))
    return WaitingJob(find_workload(owner.name, labels, workload), owner, labels, 1, needs, has_pods, None)
