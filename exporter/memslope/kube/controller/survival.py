"""Whether a pod's owner would bring it back after an eviction, and live. Pure."""

import re
from collections.abc import Callable, Sequence

from memslope.kube.controller.family import DEPLOYMENT, JOB, JOB_SET, PYTORCH_JOB, STATEFUL_SET, Family, Head
from memslope.kube.controller.job_budget import JobFailure, foresee_failures, tally
from memslope.kube.controller.objects import Pod, has_condition
from memslope.kube.controller.refusals import Reason, Refusal
from memslope.kube.pods import Json, dig

_KINDS = "a Job, JobSet, TrainJob, PyTorchJob, Deployment or StatefulSet"
_OVER = ("Complete", "Completed", "Succeeded", "SuccessCriteriaMet", "Failed", "FailureTarget")
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"


def check_survival(pod: Pod, family: Family) -> Refusal | None:
    if not family.owners:
        return Refusal(Reason.NO_OWNER, f"nothing would bring back a bare pod. Run it in {_KINDS}.")
    if family.orphaned:
        return Refusal(Reason.NOT_REPLACED, f"{family.owners[-1]} is gone, or is being deleted.")
    if not (head := family.head):
        message = f"what {family.owners[-1]} does about an evicted pod is not known. Run it in {_KINDS} of its own."
        return Refusal(Reason.UNKNOWN_OWNER, message)
    spec = head.found["spec"]
    if spec.get("suspend") or dig(spec, "runPolicy").get("suspend") or has_condition(head.found, *_OVER):
        return Refusal(Reason.NOT_REPLACED, f"{head.ref} is suspended or has ended.")
    others = [other for other in family.pods if other.uid != pod.uid and not other.ended]
    return _CHECKS[head.ref.group_kind](pod, head, family.jobs, others)


def _of_job(pod: Pod, head: Head, jobs: Sequence[Json], others: list[Pod]) -> Refusal | None:
    failures = foresee_failures(head.found, pod, _owned_by(head.found, others))
    return _replaces_nothing(head.found) or next((_would_fail(head, one.why, one.remedy) for one in failures), None)


def _of_job_set(pod: Pod, head: Head, jobs: Sequence[Json], others: list[Pod]) -> Refusal | None:
    """A Job that survives replaces the pod. One that fails leaves it to the JobSet's failurePolicy."""
    own = next((job for job in jobs if _owned_by(job, [pod])), None)
    if own is None or has_condition(own, *_OVER):
        return Refusal(Reason.NOT_REPLACED, f"{pod.owner} has ended.")
    if refusal := _replaces_nothing(own):
        return refusal
    policy, answers = dig(head.found, "spec", "failurePolicy"), []
    for job in jobs:
        actions: set[str] = set()
        for failure in foresee_failures(job, pod if job is own else None, _owned_by(job, others)):
            why = f"Job {job['metadata']['name']} would fail, as {failure.why}"
            if not failure.reason:
                return _would_fail(head, why, failure.remedy)
            if not policy:
                return _would_fail(
                    head, f"{why}, and it has no failurePolicy", "Give its next run one with maxRestarts"
                )
            actions |= _job_set_actions(policy, job, failure)
            if not all(action.startswith("Restart") for action in actions):
                return _would_fail(head, f"{why}, which its failurePolicy answers with FailJobSet", failure.remedy)
        answers.append(actions)
    # One restart of the whole set answers for all its Jobs.
    cost = sum("RestartJob" in actions for actions in answers)
    cost += any("RestartJobSet" in actions and "RestartJob" not in actions for actions in answers)
    cost = max(cost, policy.get("restartStrategy") == "InPlaceRestart")
    used, limit = _job_set_restarts(dig(head.found, "status")), policy.get("maxRestarts", 0)
    if cost and used + cost > limit:
        why = f"it has {max(0, limit - used)} of {limit} restarts left"
        return _would_fail(head, why, f"Its next run needs a failurePolicy.maxRestarts of {used + cost}")
    return None


def _job_set_actions(policy: Json, job: Json, failure: JobFailure) -> set[str]:
    """A rule on the failure's message may or may not match."""
    actions, name = set(), dig(job, "metadata", "labels").get(_REPLICATED_JOB)
    for rule in policy.get("rules") or ():
        reasons, targets = rule.get("onJobFailureReasons"), rule.get("targetReplicatedJobs")
        if (not reasons or failure.reason in reasons) and (not targets or name in targets):
            actions.add(rule["action"])
            if not rule.get("onJobFailureMessagePatterns"):
                return actions
    return actions | {"RestartJobSet"}


def _job_set_restarts(status: Json) -> int:
    of_jobs = (
        n for part in status.get("replicatedJobsStatus") or () for n in part.get("jobRestartsCountTowardsMax") or ()
    )
    return int(
        max(status.get("restartsCountTowardsMax", 0) + sum(of_jobs), status.get("currentInPlaceRestartAttempt") or 0)
    )


def _of_pytorch_job(pod: Pod, head: Head, jobs: Sequence[Json], others: list[Pod]) -> Refusal | None:
    spec = head.found["spec"]
    for role, replica in dig(spec, "pytorchReplicaSpecs").items():
        # ExitCode retries only from 128 up, and torchrun exits with 1.
        policy = replica.get("restartPolicy") or "OnFailure"
        if policy not in ("OnFailure", "Always") and replica.get("replicas") != 0:
            return _would_fail(head, f"its {role} has restartPolicy {policy}", "Set it to OnFailure")
    limit, restarts = (
        dig(spec, "runPolicy").get("backoffLimit"),
        sum(p.restarts + 1 for p in _owned_by(head.found, others)),
    )
    if limit is not None and restarts >= limit:
        why = f"its other pods would have restarted {restarts} times in all" if restarts else "it allows no retry"
        return _would_fail(head, why, f"Raise runPolicy.backoffLimit to {restarts + 1}")
    return None


def _of_deployment(pod: Pod, head: Head, jobs: Sequence[Json], others: list[Pod]) -> Refusal | None:
    if head.found["spec"].get("replicas") == 0:
        return Refusal(Reason.NOT_REPLACED, f"{head.ref} is scaled to zero.")
    return None


def _of_stateful_set(pod: Pod, head: Head, jobs: Sequence[Json], others: list[Pod]) -> Refusal | None:
    spec, ordinal = head.found["spec"], _ordinal(pod)
    first = dig(spec, "ordinals").get("start", 0)
    if not first <= ordinal < first + spec.get("replicas", 1):
        return Refusal(Reason.NOT_REPLACED, f"{head.ref} is being scaled down past this pod.")
    ready = {_ordinal(other) for other in _owned_by(head.found, others) if other.ready}
    if spec.get("podManagementPolicy") != "Parallel" and not ready.issuperset(range(first, ordinal)):
        message = f"{head.ref} would wait for an earlier pod that is not ready. Use podManagementPolicy: Parallel."
        return Refusal(Reason.NOT_REPLACED, message)
    on_delete = dig(spec, "updateStrategy").get("type") == "OnDelete"
    if on_delete and pod.revision != dig(head.found, "status").get("updateRevision"):
        message = f"{head.ref} would bring it back from a changed template. Finish that update or take it back."
        return Refusal(Reason.NOT_REPLACED, message)
    return None


def _replaces_nothing(job: Json) -> Refusal | None:
    if job["spec"].get("completions") is None and tally(job, "succeeded"):
        message = f"Job {job['metadata']['name']} starts no pod after one has succeeded. Set its completions."
        return Refusal(Reason.NOT_REPLACED, message)
    return None


def _would_fail(head: Head, why: str, remedy: str) -> Refusal:
    return Refusal(Reason.OWNER_WOULD_FAIL, f"{head.ref} could fail: {why}. {remedy}.")


def _owned_by(owner: Json, pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.owner and pod.owner.uid == owner["metadata"]["uid"]]


def _ordinal(pod: Pod) -> int:
    match = re.search(r"-(\d+)$", pod.name)
    return int(match[1]) if match else -1


_CHECKS: dict[str, Callable[[Pod, Head, Sequence[Json], list[Pod]], Refusal | None]] = {
    JOB: _of_job,
    JOB_SET: _of_job_set,
    PYTORCH_JOB: _of_pytorch_job,
    DEPLOYMENT: _of_deployment,
    STATEFUL_SET: _of_stateful_set,
}
