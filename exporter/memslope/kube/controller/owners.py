"""The kinds of owner whose pods can be restarted: how to look them up, and whether each would survive an eviction.

To add a kind, write its check, add it to OWNER_KINDS, and let the chart's ClusterRole get it.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from memslope.kube.api import KubeApi
from memslope.kube.controller.objects import Gang, OwnerChain, Pod, Ref, has_condition, list_pods, owner_of
from memslope.kube.controller.refusals import Refusal, RefusalReason
from memslope.kube.names import SIDECAR
from memslope.kube.pods import Json, dig
from memslope.kube.workloads import JOB_SET_LABEL, KUBEFLOW_LABEL

JOB = "batch/Job"
_TRAIN_JOB = "trainer.kubeflow.org/TrainJob"
_SUPPORTED = "a Job, JobSet, TrainJob, PyTorchJob, Deployment or StatefulSet"
_ENDED = ("Complete", "Completed", "Succeeded", "SuccessCriteriaMet", "Failed", "FailureTarget")
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
_EVICTED_CODES = (143, 137, 1)  # On SIGTERM, on SIGKILL after the grace period, and from torchrun.
_PEER_CODES = (1, 134)  # Losing a rank raises an exception, or NCCL's watchdog aborts.
_FATAL_ACTIONS = {"FailJob": "PodFailurePolicy", "FailIndex": None}  # With the JobFailure.reason of each action.
_DEFAULT_BACKOFF_LIMIT = 6
_IGNORE_DISRUPTION = "a first podFailurePolicy rule that ignores DisruptionTarget"
_not_replaced = partial(Refusal, RefusalReason.NOT_REPLACED)


class OwnerKind(NamedTuple):
    """A kind of object that decides what follows the eviction of one of its pods. Kinds are written `group/Kind`."""

    check: Callable[[Pod, Gang], Refusal | None]  # Why it would not replace the pod, or would fail.
    via: str | None = None  # The kind through which it owns its pods, if it does not own them itself.
    parent: str | None = None  # A kind that may own it without changing what it does.
    name_label: str | None = None  # The pod label that holds its name, if it has no spec.selector.
    success_condition: str | None = None  # If pods of its own that exit with 0 can complete it.


class JobFailure(NamedTuple):
    """One way in which a Job may fail."""

    reason: str | None  # Of its Failed condition. None if only an index fails, and the rest goes on without it.
    why: str
    remedy: str


def find_owner_chain(api: KubeApi, pod: Pod) -> OwnerChain:
    owners: tuple[Ref, ...] = ()
    manifests, owner = {}, pod.owner
    while owner and len(owners) < 4:  # More than any supported chain has. Owner references can form a cycle.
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


def _find_gang(api: KubeApi, namespace: str, direct_owner: Ref, owner: Ref, manifest: Json) -> Gang:
    kind, spec = OWNER_KINDS[owner.group_kind], dig(manifest, "spec")
    selector = f"{kind.name_label}={owner.name}" if kind.name_label else selector_text(dig(spec, "selector"))
    jobs = [manifest] if owner.group_kind == JOB else []
    if kind.via == JOB:
        listed = api.get(direct_owner.path(namespace).rpartition("/")[0], {"labelSelector": selector})["items"]
        jobs = [job for job in listed if (parent := owner_of(job)) and parent.uid == owner.uid]
    return Gang(owner, manifest, selector, jobs=jobs, pods=list_pods(api, namespace, labelSelector=selector))


def find_owner(api: KubeApi, namespace: str, owner: Ref) -> Json | None:
    """The owner's manifest, or None if it is gone or another object has its name."""
    found = api.find(owner.path(namespace))
    return found if found and found["metadata"]["uid"] == owner.uid else None


def selector_text(selector: Json) -> str:
    """A LabelSelector as a query parameter."""
    settings = [f"{name}={value}" for name, value in dig(selector, "matchLabels").items()]
    for term in selector.get("matchExpressions") or ():
        settings.append(_OPERATORS[term["operator"]].format(term["key"], ",".join(term.get("values") or ())))
    return ",".join(settings)


def preflight(pod: Pod, chain: OwnerChain) -> Refusal | None:
    """Why the pod's owners would not bring it back after an eviction, or would fail. None if they would survive."""
    if not chain.owners:
        return Refusal(RefusalReason.NO_OWNER, f"nothing would bring back a bare pod. Run it in {_SUPPORTED}.")
    if chain.orphaned:
        return _not_replaced(f"{chain.owners[-1]} is gone, or is being deleted.")
    if not (gang := chain.gang):
        message = f"what {chain.owners[-1]} does about an evicted pod is not known. Run it in {_SUPPORTED} of its own."
        return Refusal(RefusalReason.UNKNOWN_OWNER, message)
    spec = gang.manifest["spec"]
    if spec.get("suspend") or dig(spec, "runPolicy").get("suspend") or has_condition(gang.manifest, *_ENDED):
        return _not_replaced(f"{gang.owner} is suspended or has ended.")
    return OWNER_KINDS[gang.owner.group_kind].check(pod, gang)


def _check_job(pod: Pod, gang: Gang) -> Refusal | None:
    failures = predict_failures(gang.manifest, pod, gang.peers(pod, gang.manifest))
    return _check_completions(gang.manifest) or next((_would_fail(gang, one.why, one.remedy) for one in failures), None)


def _check_completions(job: Json) -> Refusal | None:
    if job["spec"].get("completions") is None and count_pods(job, "succeeded"):
        return _not_replaced(f"Job {job['metadata']['name']} starts no pod after a success. Set its completions.")
    return None


def _check_job_set(pod: Pod, gang: Gang) -> Refusal | None:
    """A Job that survives replaces the pod. One that fails leaves it to the JobSet's failurePolicy."""
    own = next(filter(pod.is_of, gang.jobs), None)
    if own is None or has_condition(own, *_ENDED):
        return _not_replaced(f"{pod.owner} has ended.")
    if refusal := _check_completions(own):
        return refusal
    policy, actions_by_job = dig(gang.manifest, "spec", "failurePolicy"), []
    for job in gang.jobs:
        actions: set[str] = set()
        for failure in predict_failures(job, pod if job is own else None, gang.peers(pod, job)):
            why = f"Job {job['metadata']['name']} would fail, as {failure.why}"
            if not failure.reason:
                return _would_fail(gang, why, failure.remedy)
            if not policy:
                return _would_fail(gang, f"{why}, and it has no failurePolicy", "Its next run needs maxRestarts")
            actions |= _job_set_actions(policy, job, failure)
            if not all(action.startswith("Restart") for action in actions):
                return _would_fail(gang, f"{why}, which its failurePolicy answers with FailJobSet", failure.remedy)
        actions_by_job.append(actions)
    # One restart of the whole set covers all its Jobs.
    cost = sum("RestartJob" in actions for actions in actions_by_job)
    cost += any("RestartJobSet" in actions and "RestartJob" not in actions for actions in actions_by_job)
    cost = max(cost, 1 if policy.get("restartStrategy") == "InPlaceRestart" else 0)
    used, limit = _job_set_restarts(dig(gang.manifest, "status")), policy.get("maxRestarts", 0)
    if cost and used + cost > limit:
        why = f"it has {max(0, limit - used)} of {limit} restarts left"
        return _would_fail(gang, why, f"Its next run needs a failurePolicy.maxRestarts of {used + cost}")
    return None


def _job_set_actions(policy: Json, job: Json, failure: JobFailure) -> set[str]:
    """The actions that the failurePolicy may take. A rule on the failure's message may or may not match."""
    actions, name = set(), dig(job, "metadata", "labels").get("jobset.sigs.k8s.io/replicatedjob-name")
    for rule in policy.get("rules") or ():
        reasons, targets = rule.get("onJobFailureReasons"), rule.get("targetReplicatedJobs")
        if (not reasons or failure.reason in reasons) and (not targets or name in targets):
            actions.add(rule["action"])
            if not rule.get("onJobFailureMessagePatterns"):
                return actions
    return actions | {"RestartJobSet"}


def _job_set_restarts(status: Json) -> int:
    """How many restarts count towards maxRestarts so far."""
    of_jobs = sum(sum(job.get("jobRestartsCountTowardsMax") or ()) for job in status.get("replicatedJobsStatus") or ())
    return int(max(status.get("restartsCountTowardsMax", 0) + of_jobs, status.get("currentInPlaceRestartAttempt") or 0))


def _check_pytorch_job(pod: Pod, gang: Gang) -> Refusal | None:
    for role, replica in dig(gang.manifest, "spec", "pytorchReplicaSpecs").items():
        # ExitCode retries only from 128 up, and torchrun exits with 1.
        policy = replica.get("restartPolicy") or "OnFailure"
        if policy not in ("OnFailure", "Always") and replica.get("replicas") != 0:
            return _would_fail(gang, f"its {role} has restartPolicy {policy}", "Set it to OnFailure")
    limit = dig(gang.manifest, "spec", "runPolicy").get("backoffLimit")
    restarts = sum(peer.restarts + 1 for peer in gang.peers(pod, gang.manifest))
    if limit is not None and restarts >= limit:
        why = f"its other pods would have restarted {restarts} times in all" if restarts else "it allows no retry"
        return _would_fail(gang, why, f"Raise runPolicy.backoffLimit to {restarts + 1}")
    return None


def _check_deployment(pod: Pod, gang: Gang) -> Refusal | None:
    return _not_replaced(f"{gang.owner} is scaled to zero.") if gang.manifest["spec"].get("replicas") == 0 else None


def _check_stateful_set(pod: Pod, gang: Gang) -> Refusal | None:
    spec, ordinal = gang.manifest["spec"], _ordinal(pod)
    first = dig(spec, "ordinals").get("start", 0)
    if not first <= ordinal < first + spec.get("replicas", 1):
        return _not_replaced(f"{gang.owner} is being scaled down past this pod.")
    ready = {_ordinal(peer) for peer in gang.peers(pod, gang.manifest) if peer.ready}
    if spec.get("podManagementPolicy") != "Parallel" and not ready.issuperset(range(first, ordinal)):
        return _not_replaced(f"an earlier pod of {gang.owner} is not ready. Use podManagementPolicy: Parallel.")
    on_delete = dig(spec, "updateStrategy").get("type") == "OnDelete"
    if on_delete and pod.revision != dig(gang.manifest, "status").get("updateRevision"):
        return _not_replaced(f"{gang.owner} would bring it back from a changed template. Finish or undo that update.")
    return None


def _ordinal(pod: Pod) -> int:
    return int(match[1]) if (match := re.search(r"-(\d+)$", pod.name)) else -1


def _would_fail(gang: Gang, why: str, remedy: str) -> Refusal:
    return Refusal(RefusalReason.OWNER_WOULD_FAIL, f"{gang.owner} could fail: {why}. {remedy}.")


def predict_failures(job: Json, evicted: Pod | None, peers: Sequence[Pod]) -> list[JobFailure]:
    """Each way in which the Job may fail. `evicted` is None if that pod belongs to another Job of its JobSet."""
    # The ranks of a training job fail when one of them goes, so each peer is assumed to fail once too.
    spec = job["spec"]
    rules = dig(spec, "podFailurePolicy").get("rules") or ()
    own = _job_actions(rules, evicted, _EVICTED_CODES, disrupted=True) if evicted else set()
    theirs = _job_actions(rules, peers[0], _PEER_CODES, disrupted=False) if peers else set()
    failures: list[JobFailure | None] = [
        JobFailure(reason, f"its podFailurePolicy would answer {who} with {action}", remedy)
        for actions, who, remedy in (
            (own, "the evicted pod", f"Give its next run {_IGNORE_DISRUPTION}"),
            (theirs, "a pod that loses its peer", "Let its next run retry exit codes 1 and 134"),
        )
        for action, reason in _FATAL_ACTIONS.items()
        if action in actions
    ]
    counted = [evicted] if evicted and "Count" in own else []
    if peers and peers[0].restart_policy == "OnFailure":
        failures.append(_over_limit(job, len(counted), 0))
        # The peers restart in place, and a Job fails when such restarts reach its limit, not when they pass it.
        if (restarts := sum(pod.restarts + 1 for pod in peers)) >= spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT):
            why = f"its other pods would have restarted {restarts} times in all"
            failures.append(JobFailure("BackoffLimitExceeded", why, f"Raise backoffLimit to {restarts + 1}"))
    else:
        failing = list(peers) if "Count" in theirs else []
        failures += _over_index_limit(spec, [*counted, *failing]), _over_limit(job, len(counted), len(failing))
    return [failure for failure in failures if failure]


def count_pods(job: Json, outcome: str) -> int:
    """How many of a Job's pods have `failed` or `succeeded`, with those that it has seen and not yet counted."""
    status = dig(job, "status")
    return int(status.get(outcome) or 0) + len(dig(status, "uncountedTerminatedPods").get(outcome) or ())


def _job_actions(rules: Sequence[Json], pod: Pod, codes: Collection[int], *, disrupted: bool) -> set[str]:
    """For each container that may exit with each code, the action of the first rule that matches."""
    exits = [(container, code) for container in pod.running.keys() - {SIDECAR} or {""} for code in codes]
    return {next((rule["action"] for rule in rules if _matches(rule, *one, disrupted)), "Count") for one in exits}


def _matches(rule: Json, container: str, code: int, disrupted: bool) -> bool:
    if codes := rule.get("onExitCodes"):
        listed, wanted = code in codes["values"], bool(codes["operator"] == "In")
        return listed == wanted and codes.get("containerName") in (None, container)
    conditions = {(pattern["type"], pattern.get("status", "True")) for pattern in rule.get("onPodConditions") or ()}
    return disrupted and ("DisruptionTarget", "True") in conditions


def _over_limit(job: Json, own: int, peers: int) -> JobFailure | None:
    limit, failed = job["spec"].get("backoffLimit", _DEFAULT_BACKOFF_LIMIT), count_pods(job, "failed")
    if (needed := failed + own + peers) <= limit:
        return None
    remedy = f"Raise backoffLimit to {needed}"
    if needed - own <= limit:
        remedy += f", or give its next run {_IGNORE_DISRUPTION}"
    cost = f", and its other pods may use {peers} more than this one" if peers else ""
    return JobFailure("BackoffLimitExceeded", f"it has {max(0, limit - failed)} of {limit} retries left{cost}", remedy)


def _over_index_limit(spec: Json, failing: Sequence[Pod]) -> JobFailure | None:
    limit = spec.get("backoffLimitPerIndex")
    worst = max(failing, key=lambda pod: pod.index_failures, default=None)
    if limit is None or worst is None or worst.index_failures < limit:
        return None
    remedy = f"Its next run needs a backoffLimitPerIndex of {worst.index_failures + 1}"
    return JobFailure(None, "one of its indexes is on its last retry", remedy)


OWNER_KINDS = {
    JOB: OwnerKind(_check_job, parent="batch/CronJob", success_condition="Complete"),
    "jobset.x-k8s.io/JobSet": OwnerKind(_check_job_set, via=JOB, parent=_TRAIN_JOB, name_label=JOB_SET_LABEL),
    "kubeflow.org/PyTorchJob": OwnerKind(_check_pytorch_job, name_label=KUBEFLOW_LABEL, success_condition="Succeeded"),
    "apps/Deployment": OwnerKind(_check_deployment, via="apps/ReplicaSet"),
    "apps/StatefulSet": OwnerKind(_check_stateful_set),
}
_READABLE_KINDS = {*OWNER_KINDS, *(kind.via for kind in OWNER_KINDS.values())}
