"""Keeps a job's sidecars out of the room that the namespace's other jobs need for pods that they have yet to make.

It goes only by what the API server holds, so every replica comes to the same answer.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from memslope.kube.pods import dig, find_sidecar
from memslope.kube.webhook.quota import job_pods
from memslope.kube.webhook.quota.job_pods import ListedPod
from memslope.kube.webhook.quota.job_size import JobSize, Role
from memslope.kube.webhook.quota.usage import Footprint, Quota, Usage, times, total
from memslope.kube.workloads import Workload

Rank = tuple[float, Workload]  # When a job was created, and its name. Older jobs get sidecars first.


class Claim(NamedTuple):
    """What a job's pods will take, by quota."""

    rank: Rank
    own: dict[str, Usage]
    sidecars: dict[str, Usage]  # Those that the webhook would add.
    has_sidecars: bool = False  # Whether it has begun to get them.


def claim_of(
    workload: Workload,
    job: JobSize,
    pods: Sequence[ListedPod],
    quotas: Sequence[Quota],
    size_of: Callable[[Role], Footprint],
) -> Claim | None:
    """For the pods that a job lacks, given the namespace's. None if it lacks none, or its templates are malformed."""
    own_pods = [pod for pod in pods if pod.owner_uid == job.found["metadata"]["uid"] or pod.workload == workload]
    missing = []
    with suppress(ValueError, LookupError, TypeError, ArithmeticError):
        for role in job.roles:
            present = [pod for pod in own_pods if job.role_of(pod.labels) == role.name]
            if (count := job_pods.missing_count(role, present)) > 0:
                one = job_pods.largest(size_of(role), job_pods.staying(present))
                if find_sidecar(dig(role.template, "spec")):
                    one = one._replace(own=one.whole, sidecar=Usage())
                missing.append((one, count))
    if not missing:
        return None
    staying = job_pods.staying(own_pods)
    has_sidecars = any(pod.sidecar for pod in staying)
    injected = missing if has_sidecars or not staying else []
    return Claim(
        (job.created, workload),
        {q.name: total(times(one.own, count) for one, count in missing if q.covers(one)) for q in quotas},
        {q.name: total(times(one.sidecar, count) for one, count in injected if q.covers(one)) for q in quotas},
        has_sidecars,
    )


def has_room_for_all(quotas: Sequence[Quota], this: Claim, others: Sequence[Claim]) -> bool:
    """Whether all the claims fit with sidecars on top of what is used, so that no pod needs to be listed."""
    return not any(
        q.excess(q.used + total(c.own[q.name] + c.sidecars[q.name] for c in (this, *others)), this.sidecars[q.name])
        for q in quotas
    )


def shortage(
    quotas: Sequence[Quota], pods: Sequence[Footprint], this: Claim, others: Sequence[Claim]
) -> tuple[Quota, Usage] | None:
    """A quota that this job's sidecars would exceed beside `pods` and the other jobs that fit, and by how much."""
    used = {q.name: total(pod.own for pod in pods if q.covers(pod)) + this.own[q.name] for q in quotas}

    def excess(wanted: dict[str, Usage]) -> tuple[Quota, Usage] | None:
        found = ((q, q.excess(used[q.name] + wanted[q.name], wanted[q.name])) for q in quotas)
        return next(((quota, amount) for quota, amount in found if amount), None)

    def take(wanted: dict[str, Usage]) -> None:
        for name, amount in wanted.items():
            used[name] += amount

    fitting = []
    for claim in sorted(others, key=lambda claim: claim.rank):
        if not excess(claim.own):
            take(claim.own)
            fitting.append(claim)
    if not fitting:
        return None
    take({q.name: total(pod.sidecar for pod in pods if q.covers(pod)) for q in quotas})
    for claim in fitting:
        if (claim.has_sidecars or claim.rank < this.rank) and not excess(claim.sidecars):
            take(claim.sidecars)
    return excess(this.sidecars)
