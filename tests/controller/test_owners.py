"""Whether each kind of owner survives an eviction. A row ends with None, or with words of the refusal."""

import pytest

from memslope.kube.controller.objects import OwnerChain
from memslope.kube.controller.owners import preflight, selector_text
from tests.support.cases import chain, job, owner, pod, ref

IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def exits(action, operator, *values, **more):
    return {"action": action, "onExitCodes": {"operator": operator, "values": values, **more}}


def policy(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def gang(size, of=ref("Job"), **changes):  # noqa: B008
    return [pod(f"{of.name}-{index}", of, **changes) for index in range(size)]


def check(evicted, owners, words):
    refusal = preflight(evicted, owners)
    assert words in str(refusal) if words else refusal is None


@pytest.mark.parametrize(
    ("spec", "pods", "words"),
    [
        ({}, gang(1), None),
        ({"backoffLimit": 0}, gang(1), "0 of 0 retries left. Raise backoffLimit to 1, or give its next run"),
        ({"backoffLimit": 1}, gang(1), None),
        ({"backoffLimit": 2, "status": {"failed": 2}}, gang(1), "Raise backoffLimit to 3"),
        ({"backoffLimit": 1, "status": {"uncountedTerminatedPods": {"failed": ["x"]}}}, gang(1), "to 2"),
        ({"backoffLimit": 0, **policy(IGNORE_DISRUPTION)}, gang(1), None),
        ({}, gang(6), None),
        ({}, gang(8), "other pods may use 7 more than this one. Raise backoffLimit to 8."),
        ({"backoffLimit": 0, **policy(IGNORE_DISRUPTION)}, gang(2), "Raise backoffLimit to 1."),
        ({"backoffLimit": 1}, [*gang(1), pod("done", phase="Succeeded")], None),
        ({"backoffLimit": 1}, [*gang(1), pod("stranger", ref("Job", "other"))], None),
        ({"backoffLimit": 0, **policy(exits("Ignore", "NotIn", 42))}, gang(8), None),
        ({"backoffLimit": 0, **policy(exits("Ignore", "In", 143))}, gang(1), "Raise backoffLimit to 1"),
        (policy(exits("FailJob", "In", 42)), gang(2), None),
        (policy(exits("FailJob", "NotIn", 0, 42), IGNORE_DISRUPTION), gang(1), "the evicted pod with FailJob"),
        (policy(IGNORE_DISRUPTION, exits("FailJob", "NotIn", 42)), gang(1), None),
        (policy(IGNORE_DISRUPTION, exits("FailJob", "NotIn", 42)), gang(2), "loses its peer with FailJob"),
        (policy(exits("FailJob", "NotIn", 42, containerName="memslope")), gang(1), None),
        ({"backoffLimit": 0, **policy(exits("Ignore", "NotIn", 42, containerName="trainer"))}, gang(1), None),
        ({"backoffLimit": 0, **policy(exits("Ignore", "NotIn", 42, containerName="fetch"))}, gang(1), "Raise"),
        (policy(IGNORE_DISRUPTION | {"action": "FailJob"}), gang(1), "FailJob"),
        (policy(exits("FailIndex", "In", 137)), gang(1), "FailIndex"),
        ({"backoffLimitPerIndex": 1, "backoffLimit": 2**31 - 1}, gang(64), None),
        ({"backoffLimitPerIndex": 1}, gang(1, index_failures=1), "backoffLimitPerIndex of 2"),
        ({"backoffLimitPerIndex": 1}, [*gang(1), pod("ft-1", index_failures=1)], "last retry"),
        ({"backoffLimit": 3}, gang(3, restart_policy="OnFailure"), None),
        ({"backoffLimit": 4}, gang(3, restart_policy="OnFailure", restarts=1), "Raise backoffLimit to 5"),
        ({"backoffLimit": 0}, gang(1, restart_policy="OnFailure"), "Raise backoffLimit to 1"),
        ({"completions": None}, gang(2), None),
        ({"completions": None, "status": {"succeeded": 1}}, gang(2), "starts no pod after a success"),
        ({"suspend": True}, gang(1), "suspended"),
        ({"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}}, gang(1), "has ended"),
        ({"status": {"conditions": [{"type": "Suspended", "status": "False"}]}}, gang(1), None),
    ],
)
def test_job(spec, pods, words):
    check(pods[0], chain("Job", job(**spec), pods), words)


def rule(action, **conditions):
    return {"maxRestarts": 0, "rules": [{"action": action, **conditions}]}


FREE = "RestartJobSetAndIgnoreMaxRestarts"


@pytest.mark.parametrize(
    ("backoff_limits", "failure_policy", "status", "words"),
    [
        ((6, 6), None, {}, None),
        ((0, 0), None, {}, "it has no failurePolicy"),
        ((6, 0), None, {}, "Job launcher would fail"),
        ((0, 0), {"maxRestarts": 1}, {}, None),
        ((0, 0), {}, {}, "no failurePolicy"),
        ((0, 0), {"restartStrategy": "Recreate"}, {}, "maxRestarts of 1"),
        ((0, 0), {"maxRestarts": 3}, {"restarts": 9, "restartsCountTowardsMax": 2}, None),
        ((0, 0), {"maxRestarts": 3}, {"restartsCountTowardsMax": 3}, "0 of 3 restarts left"),
        ((0, 0), {"maxRestarts": 2}, {"replicatedJobsStatus": [{"jobRestartsCountTowardsMax": [1, 1]}]}, "0 of 2"),
        (
            (6, 6),
            {"maxRestarts": 2, "restartStrategy": "InPlaceRestart"},
            {"currentInPlaceRestartAttempt": 2},
            "0 of 2",
        ),
        ((0, 0), rule(FREE), {}, None),
        ((0, 0), rule(FREE, onJobFailureReasons=["BackoffLimitExceeded"]), {}, None),
        ((0, 0), rule(FREE, onJobFailureReasons=["PodFailurePolicy"]), {}, "maxRestarts of 1"),
        ((0, 0), rule(FREE, onJobFailureMessagePatterns=["x"]), {}, "maxRestarts of 1"),
        ((0, 0), rule("RestartJob") | {"maxRestarts": 1}, {}, "maxRestarts of 2"),
        ((0, 0), rule("FailJobSet", targetReplicatedJobs=["launcher"]) | {"maxRestarts": 9}, {}, "FailJobSet"),
        ((0, 6), rule("FailJobSet", targetReplicatedJobs=["launcher"]) | {"maxRestarts": 9}, {}, None),
    ],
)
def test_job_set(backoff_limits, failure_policy, status, words):
    limits = dict(zip(("workers", "launcher"), backoff_limits, strict=True))
    jobs = [
        job(name, backoffLimit=limit, labels={"jobset.sigs.k8s.io/replicatedjob-name": name})
        for name, limit in limits.items()
    ]
    pods = gang(2, ref("Job", "workers")) + gang(1, ref("Job", "launcher"))
    check(pods[0], chain("JobSet", owner("JobSet", status=status, failurePolicy=failure_policy), pods, jobs), words)


@pytest.mark.parametrize(
    ("policies", "run_policy", "restarts", "words"),
    [
        ((None, "OnFailure"), {}, 50, None),
        (("Never", "OnFailure"), {}, 0, "its Master has restartPolicy Never. Set it to OnFailure"),
        (("Always", "ExitCode"), {}, 0, "its Worker has restartPolicy ExitCode"),
        ((None, None), {"backoffLimit": 3}, 0, None),
        ((None, None), {"backoffLimit": 2}, 0, "Raise runPolicy.backoffLimit to 3"),
        ((None, None), {"backoffLimit": 4}, 1, "Raise runPolicy.backoffLimit to 5"),
        ((None, None), {"suspend": True}, 0, "suspended"),
    ],
)
def test_pytorch_job(policies, run_policy, restarts, words):
    replicas = {role: {"restartPolicy": policy} for role, policy in zip(("Master", "Worker"), policies, strict=True)}
    pods = gang(3, ref("PyTorchJob"), restarts=restarts)
    check(
        pods[0],
        chain("PyTorchJob", owner("PyTorchJob", pytorchReplicaSpecs=replicas, runPolicy=run_policy), pods),
        words,
    )


ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


@pytest.mark.parametrize(
    ("kind", "spec", "changes", "words"),
    [
        ("Deployment", {"replicas": 2}, {"ready": False}, None),
        ("Deployment", {"replicas": 0}, {}, "scaled to zero"),
        ("StatefulSet", {"replicas": 2}, {}, None),
        ("StatefulSet", {"replicas": 1}, {}, "scaled down"),
        ("StatefulSet", {"replicas": 1, "ordinals": {"start": 1}}, {"ready": False}, None),
        ("StatefulSet", {"replicas": 2}, {"ready": False}, "not ready"),
        ("StatefulSet", {"replicas": 2, "podManagementPolicy": "Parallel"}, {"ready": False}, None),
        ("StatefulSet", {"replicas": 2, **ON_DELETE, "status": {"updateRevision": "b"}}, {"revision": "a"}, "changed"),
        ("StatefulSet", {"replicas": 2, **ON_DELETE, "status": {"updateRevision": "a"}}, {"revision": "a"}, None),
    ],
)
def test_sets_of_replicas(kind, spec, changes, words):
    pods = gang(2, ref(kind), **changes)
    check(pods[1], chain(kind, owner(kind, **spec), pods), words)


@pytest.mark.parametrize(("size", "words"), [(1, None), (2, "maxRestarts of 1")])
def test_a_job_set_must_survive_each_way_in_which_its_job_may_fail(size, words):
    """A disruption restarts it for free, but a peer's crash may come first."""
    jobs = [job(backoffLimit=0, **policy(IGNORE_DISRUPTION | {"action": "FailJob"}))]
    head = owner("JobSet", failurePolicy=rule(FREE, onJobFailureReasons=["PodFailurePolicy"]))
    check(pod(), chain("JobSet", head, gang(size), jobs), words)


def test_a_selector_with_expressions():
    settings = [{"key": "a", "operator": "NotIn", "values": ["1", "2"]}, {"key": "b", "operator": "DoesNotExist"}]
    assert selector_text({"matchLabels": {"app": "x"}, "matchExpressions": settings}) == "app=x,a notin (1,2),!b"


def test_other_owners():
    check(pod(), OwnerChain(), "no-owner: nothing would bring back a bare pod")
    check(pod(), OwnerChain((ref("Job"), ref("MPIJob", "mpi"))), "unknown-owner: what MPIJob mpi does")
    check(pod(), OwnerChain((ref("Job"),), orphaned=True), "not-replaced: Job ft is gone")
