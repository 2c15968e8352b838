"""Each row changes one thing in a case that calls for a restart."""

import functools

import pytest

from memslope.kube.controller.ledger import EvictionStage, Ledger
from memslope.kube.controller.objects import OwnerChain, format_time
from memslope.kube.controller.policy import RestartCase, decide, deciding_leak
from memslope.model.findings import Risk
from memslope.model.samples import Resource
from tests.support.cases import GROWTH, HOUR, NOW, RULES, chain, job, leak, owner, pod, restart

kept = functools.partial(Ledger, version="1")
DUE = RestartCase(
    NOW, pod(), "restart", leak(), kept(), NOW - 30, breaker_open=False, chain=chain("Job", job(), [pod()])
)
ACTION = "memslope.io/action"
WARNING, CRITICAL = (GROWTH._replace(risk=risk) for risk in (Risk.WARNING, Risk.CRITICAL))
DESCRIPTORS = CRITICAL._replace(memory=GROWTH.memory._replace(resource=Resource.FDS))


def after(*restarts):
    return {"ledger": kept(restarts)}


def beside(other):
    return {"chain": chain("Job", job(), [pod(), other])}


def ending_in(seconds):
    status = {"startTime": format_time(NOW - HOUR)}
    return {"chain": chain("Job", job(activeDeadlineSeconds=HOUR + seconds, status=status))}


TABLE = {
    "as it is": ({}, None),
    "a misspelt action": ({"action": "LedgerEntry"}, "unknown-action"),
    "its namespace is halted": ({"ledger": kept(halted={"ml"})}, "halted"),
    "another is halted": ({"ledger": kept(halted={"vision"})}, None),
    "the ledger cannot be read": ({"ledger": Ledger()}, "no-ledger"),
    "no grace period": ({"pod": pod(grace=0)}, "no-grace"),
    "a fellow pod crashes again and again": (beside(pod("ft-1", waiting=True)), "gang-busy"),
    "the deadline of a JobSet's Job comes first": (
        {"chain": chain("JobSet", owner("JobSet"), jobs=ending_in(590)["chain"].gang.jobs)},
        "not-due",
    ),
    "no figures": ({"leak": None}, "no-fresh-data"),
    "old figures": ({"leak": leak(age=121)}, "no-fresh-data"),
    "figures just fresh": ({"leak": leak(age=120)}, None),
    "a source that is down": ({"leak": leak(source_up=False)}, "no-fresh-data"),
    "an earlier pod's figures": ({"leak": leak(pod_uid="earlier")}, "no-fresh-data"),
    "figures without a UID": ({"leak": leak(pod_uid=None)}, "no-fresh-data"),
    "an earlier container's figures": ({"pod": pod(running={"trainer": NOW - 60})}, "no-fresh-data"),
    "the container is not running": ({"pod": pod(running={"memslope": 0})}, "no-fresh-data"),
    "the breaker": ({"breaker_open": True}, "breaker"),
    "the breaker, and a far limit": ({"breaker_open": True, "leak": leak(seconds_left=HOUR)}, "not-due"),
    "a bare pod": ({"chain": OwnerChain()}, "no-owner"),
    "a bare pod is told early": ({"chain": OwnerChain(), "leak": leak(seconds_left=99 * HOUR)}, "no-owner"),
    "a fellow pod is ignored": (beside(pod("ft-1", annotations={ACTION: "ignore"})), "ignored"),
    "a young leak": ({"leak": leak(GROWTH._replace(since=NOW - 1799))}, "not-due"),
    "a leak just old enough": ({"leak": leak(GROWTH._replace(since=NOW - 1800))}, None),
    "no limit": ({"leak": leak(seconds_left=None)}, "not-due"),
    "a far limit": ({"leak": leak(seconds_left=1800)}, "not-due"),
    "a limit that only old age brings near": ({"leak": leak(seconds_left=1810, age=60)}, "not-due"),
    "a critical risk": ({"leak": leak(CRITICAL)}, None),
    "a critical risk, beyond the horizon": ({"leak": leak(CRITICAL, seconds_left=1800)}, "not-due"),
    "a critical risk that the old rule would doubt": ({"leak": leak(CRITICAL, seconds_left=1700)}, None),
    "only a warning": ({"leak": leak(WARNING)}, "not-due"),
    "only a warning, within the grace period": ({"leak": leak(WARNING, seconds_left=30)}, "not-due"),
    "a warning with a trusted forecast": ({"leak": leak(WARNING, forecast_trusted=True)}, None),
    "no risk, and 0.4 of the leak's age left": ({"leak": leak(seconds_left=1440)}, "not-due"),
    "no risk, and just less left": ({"leak": leak(seconds_left=1439)}, None),
    "descriptors": ({"leak": leak(DESCRIPTORS)}, "not-due"),
    "near for the first time": ({"near_since": None}, "not-due"),
    "the same sample again": ({"near_since": NOW}, "not-due"),
    "a limit within the grace period": ({"leak": leak(seconds_left=30)}, "too-late"),
    "a limit just beyond it": ({"leak": leak(seconds_left=31)}, None),
    "within it by now": ({"leak": leak(seconds_left=60, age=40)}, "too-late"),
    "a grace period beyond the horizon": ({"pod": pod(grace=HOUR), "leak": leak(seconds_left=9 * HOUR)}, "too-late"),
    "the job's deadline comes first": (ending_in(590), "not-due"),
    "the job's deadline comes later": (ending_in(610), None),
    "the pod's deadline comes first": ({"pod": pod(deadline=NOW + 60)}, "not-due"),
    "a fellow pod stops": (beside(pod("ft-1", terminating=True)), "gang-busy"),
    "a fellow pod starts": (beside(pod("ft-1", phase="Pending")), "gang-busy"),
    "a fellow pod failed long ago": (beside(pod("ft-1", phase="Failed")), None),
    "an eviction is intended": (after(restart(HOUR, stage=EvictionStage.INTENDED)), "gang-busy"),
    "a replacement is awaited": (after(restart(HOUR, stage=EvictionStage.EVICTED)), "gang-busy"),
    "in its cooldown": (after(restart(1799)), "cooldown"),
    "after its cooldown": (after(restart(1800)), None),
    "another job's cooldown": (after(restart(5, "other")), None),
    "three in a day": (after(*(restart(n * HOUR) for n in (1, 9, 23))), "job-cap"),
    "three in two days": (after(*(restart(n * HOUR) for n in (1, 9, 24))), None),
    "five in an hour": (after(*(restart(n, f"job-{n}") for n in (1, 2, 3, 4, 3599))), "cluster-cap"),
    "five in two hours": (after(*(restart(n, f"job-{n}") for n in (1, 2, 3, 4, 3600))), None),
    "a neighbour was just evicted": (after(restart(5, "other", EvictionStage.EVICTED)), "awaiting-outcome"),
    "a neighbour waits for a node": (after(restart(300, "other", EvictionStage.EVICTED)), None),
    "a stranger was just evicted": (after(restart(5, "other", EvictionStage.EVICTED, "vision")), None),
}


@pytest.mark.parametrize(("changes", "reason"), TABLE.values(), ids=TABLE)
def test_decisions(changes, reason):
    refusal = decide(DUE._replace(**changes), RULES)
    assert (refusal and refusal.reason) == reason


def test_a_nearer_limit_that_causes_no_restart_hides_none():
    others = [leak(growth._replace(expected_oom=NOW + 60)) for growth in (DESCRIPTORS, WARNING)]
    trusted = leak(WARNING, forecast_trusted=True)
    assert deciding_leak([*others, trusted]) == trusted
    assert not any(map(RULES.is_near, others))


def test_the_operator_must_have_enabled_restarts():
    assert "controller.restart.enabled" in decide(DUE, RULES._replace(enabled=False)).message


@pytest.mark.parametrize(("changes", "reason"), TABLE.values(), ids=TABLE)
def test_a_refusal_reads_the_same_a_moment_later(changes, reason):
    case = DUE._replace(**changes)
    now, later = decide(case, RULES), decide(case._replace(now=NOW + 0.5), RULES)
    assert now == later


@pytest.mark.parametrize(
    ("near", "watched", "trips"), [(9, 9, False), (10, 100, True), (10, 101, False), (10, 0, True)]
)
def test_the_breaker_needs_many_jobs_and_a_large_share(near, watched, trips):
    assert RULES.trips_breaker(near, watched) is trips
