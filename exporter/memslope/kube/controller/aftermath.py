"""What came of an eviction. An evicted pod is soon gone, so this is mostly read off what it leaves behind."""

from collections.abc import Sequence
from contextlib import suppress

from memslope.kube.api import Api, ApiError
from memslope.kube.controller.family import JOB, PYTORCH_JOB, find_owner, gang_pods
from memslope.kube.controller.job_budget import tally
from memslope.kube.controller.ledger import Restart, Stage
from memslope.kube.controller.objects import Pod, has_condition, pods_path, read_pod
from memslope.kube.pods import Json, dig

REPLACEMENT_SECONDS = 900.0
_IN_FLIGHT_SECONDS = 180.0
"""Longer than all the tries, and the minute for which the API server may work on the last."""


def vanished_successes(job: Json, pods: Sequence[Pod], evicted_uid: str) -> int:
    """One more of these means that the Job counted the evicted pod as done."""
    shown = [pod for pod in pods if pod.phase == "Succeeded" and pod.uid != evicted_uid]
    return tally(job, "succeeded") - sum(bool(pod.owner and pod.owner.uid == job["metadata"]["uid"]) for pod in shown)


def next_stage(api: Api, restart: Restart, now: float) -> Stage | None:
    """None for an eviction that never took place. Raises ApiError."""
    overdue = now - restart.time > restart.grace + REPLACEMENT_SECONDS
    try:
        stage = _observe(api, restart, now)
    except ApiError:
        # The rights to look may have gone with the chart's setting.
        if not overdue:
            raise
        return Stage.LOST
    return Stage.LOST if overdue and stage is restart.stage else stage


def _observe(api: Api, restart: Restart, now: float) -> Stage | None:
    found = api.find(pods_path(restart.namespace, restart.pod.name))
    pod = read_pod(found) if found and found["metadata"]["uid"] == restart.pod.uid else None
    if restart.stage is Stage.INTENDED:
        if pod is None or pod.terminating:
            return Stage.EVICTED
        return None if now - restart.time > _IN_FLIGHT_SECONDS else Stage.INTENDED
    # In this order: a Job counts a pod before it lets it go, and after that pod shows its phase.
    owner = find_owner(api, restart.namespace, restart.owners[0])
    head = owner if restart.head == restart.owners[0] else find_owner(api, restart.namespace, restart.head)
    pods = gang_pods(api, restart.namespace, restart.selector)
    successors = [other for other in pods if other.created > restart.newest_pod]
    if (pod is None or pod.phase == "Succeeded") and _completed(api, restart, owner, head, pods, successors):
        return Stage.COMPLETED
    if head and has_condition(head, "Failed"):
        return Stage.FAILED
    if pod is None and successors and all(other.phase != "Pending" for other in successors):
        return Stage.REPLACED
    return Stage.LOST if head is None and pod is None else Stage.EVICTED


def _completed(
    api: Api, restart: Restart, owner: Json | None, head: Json | None, pods: list[Pod], successors: list[Pod]
) -> bool:
    kind = restart.owners[0].group_kind
    if kind not in (JOB, PYTORCH_JOB):
        return False
    if owner and kind == JOB:
        looks_so = vanished_successes(owner, pods, restart.pod.uid) > max(0, restart.vanished_successes)
    elif owner:
        looks_so = has_condition(owner, "Succeeded") and not successors
    else:
        # A short ttlSecondsAfterFinished has removed the Job, or a person has.
        return head is None and not successors and _last_phase(api, restart) == "Succeeded"
    # A fellow pod that had succeeded may have been cleared away.
    return looks_so and _last_phase(api, restart) in ("Succeeded", None)


def _last_phase(api: Api, restart: Restart) -> str | None:
    """The API server remembers a deleted pod's changes for a few minutes."""
    phase, query = None, {"fieldSelector": f"metadata.name={restart.pod.name}"}
    with suppress(ApiError):
        for _, found in api.watch(pods_path(restart.namespace), query, restart.pod_version, seconds=1):
            if found["metadata"].get("uid") == restart.pod.uid:
                phase = dig(found, "status").get("phase")
    return phase
