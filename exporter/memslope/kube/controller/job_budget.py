"""Predicts whether an eviction would fail a Job, by its backoff limits and its podFailurePolicy. No I/O.

The ranks of a training job fail when one of them goes. So each other pod (a peer) is assumed to fail once too.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from memslope.kube.controller.objects import Pod
from memslope.kube.names import SIDECAR
from memslope.kube.pods import Json, dig

_EVICTED_CODES = (143, 137, 1)  # On SIGTERM, on SIGKILL after the grace period, and from torchrun.
_PEER_CODES = (1, 134)  # Losing a rank raises an exception, or NCCL's watchdog aborts.
_FATAL_ACTIONS = {"FailJob": "PodFailurePolicy", "FailIndex": None}  # With the JobFailure.reason of each action.
_DEFAULT_BACKOFF_LIMIT = 6
_IGNORE_DISRUPTION = "a first podFailurePolicy rule that ignores DisruptionTarget"


class JobFailure(NamedTuple):
    """One way in which a Job may fail."""

    reason: str | None  # Of its Failed condition. None if only an index fails, and the rest goes on without it.
    why: str
    remedy: str


def predict_failures(job: Json, evicted: Pod | None, peers: Sequence[Pod]) -> list[JobFailure]:
    """Each way in which the Job may fail. `evicted` is None if that pod belongs to another Job of its JobSet."""
    spec = job["spec"]
    rules = dig(spec, "podFailurePolicy").get("rules") or ()
    own = _actions(rules, evicted, _EVICTED_CODES, disrupted=True) if evicted else set()
    theirs = _actions(rules, peers[0], _PEER_CODES, disrupted=False) if peers else set()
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


def _actions(rules: Sequence[Json], pod: Pod, codes: Collection[int], *, disrupted: bool) -> set[str]:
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
