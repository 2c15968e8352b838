"""Restarts, through whole passes against the fake API server."""

import time

import pytest

from tests.support.fake_kube_api import failure

IN_FLIGHT_SECONDS = 180


def test_a_pod_is_evicted_once_two_samples_agree(fake):
    fake.add_job("ft")
    assert (fake.run(1), fake.api.evicted, fake.refusal("ft-0")) == (None, [], "not-due")
    assert (fake.run(1), fake.api.evicted, fake.refusal("ft-0")) == (None, ["ft-0"], None)
    assert (fake.run(), fake.api.evicted, fake.ledger()) == (None, ["ft-0"], [("ft-0", "evicted")])
    assert fake.events("Pod") == fake.events("Job") == ["MemoryLeak", "RestartNotDue", "EvictedBeforeOOM"]
    assert fake.metric("controller_actions_total", action="evicted") == 1


@pytest.mark.parametrize(
    ("job", "rules", "refusal"),
    [
        ({"action": None}, {}, None),
        ({"action": "annotate"}, {}, None),
        ({"action": "LedgerEntry"}, {}, "unknown-action"),
        ({}, {"enabled": False}, "disabled"),
        ({"seconds_left": 3600}, {}, "not-due"),
        ({}, {"min_leak_age": 7200}, "not-due"),
        ({"backoffLimit": 0}, {}, "owner-would-fail"),
    ],
)
def test_only_a_pod_that_asks_and_is_due_is_evicted(fake, job, rules, refusal):
    fake.start_controller(**rules)
    fake.add_job("ft", **job)
    assert (fake.run(), fake.api.evicted, fake.refusal("ft-0")) == (None, [], refusal)
    if refusal:
        assert fake.metric("controller_refusals_total", reason=refusal) == 1


@pytest.mark.parametrize(
    ("of_pod", "of_namespace", "evicted"),
    [(None, "restart", ["ft-0"]), ("annotate", "restart", []), ("restart", "ignore", ["ft-0"]), (None, "ignore", [])],
)
@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_a_pods_action_overrides_its_namespaces(fake, field, of_pod, of_namespace, evicted):
    fake.add_job("ft", action=of_pod)
    fake.api.patch("namespaces", None, "ml", {"metadata": {field: {"memslope.io/action": of_namespace}}})
    assert (fake.run(), fake.api.evicted) == (None, evicted)


def test_a_frozen_agent_never_confirms_its_forecast(fake):
    fake.add_job("ft")
    fake.prometheus.frozen_at = time.time()
    assert (fake.run(), fake.api.evicted) == (None, [])


@pytest.mark.parametrize("opted_out", [("pods", "ml", "ft-0"), ("namespaces", None, "ml")])
def test_the_pod_and_its_namespace_are_read_again_before_the_eviction(fake, opted_out):
    fake.add_job("ft", action=None)
    fake.api.patch("namespaces", None, "ml", {"metadata": {"labels": {"memslope.io/action": "restart"}}})
    fake.run(1)

    def opt_out(call):
        if "/jobs/" in call.path:
            fake.api.patch(*opted_out, {"metadata": {"annotations": {"memslope.io/action": "annotate"}}})

    fake.api.intercept = opt_out
    assert (fake.run(), fake.api.evicted) == (None, [])


def test_the_ledger_is_written_before_the_eviction(fake):
    fake.add_job("ft")
    ledgers = []
    fake.api.intercept = lambda call: call.evicts and ledgers.append(fake.ledger())
    fake.run()
    assert ledgers == [[("ft-0", "intended")]]


def test_no_eviction_if_another_controller_wrote_the_ledger_first(fake):
    fake.add_job("ft")
    fake.api.intercept = lambda call: "dryRun" in call.query and fake.patch_ledger({})
    assert "has been modified" in fake.run()
    assert (fake.api.evicted, fake.ledger()) == ([], [])


def test_no_eviction_while_the_ledger_is_damaged(fake):
    fake.add_job("ft")
    fake.patch_ledger({"data": {"restarts.json": "{"}})
    assert "is damaged" in fake.run()
    assert (fake.api.evicted, fake.refusal("ft-0")) == ([], "no-ledger")


def test_a_new_pod_of_the_same_name_is_not_evicted(fake):
    fake.add_job("ft")
    fake.api.intercept = lambda call: call.evicts and fake.replace_pod("ft-0", "ft-0", "ft")
    fake.run()
    assert (sum(call.evicts for call in fake.api.calls), fake.api.evicted) == (1, [])


def test_a_dry_run_evicts_nothing_but_counts_against_the_limits(fake):
    fake.start_controller(dry_run=True, max_per_hour=1)
    fake.add_job("a", seconds_left=800)
    fake.add_job("b")
    assert (fake.run(4), fake.refusal("a-0"), fake.refusal("b-0")) == (None, "dry-run", "cluster-cap")
    assert ([call for call in fake.api.calls if "eviction" in call.path], fake.ledger()) == ([], [])
    assert fake.events("Job").count("RestartDryRun") == 1


def test_a_disruption_budget_is_asked_again_without_writing_the_ledger(fake):
    fake.add_job("ft")
    fake.api.budgeted.add("ft-0")
    assert (fake.run(4), fake.refusal("ft-0")) == (None, "disruption-budget")
    assert [call for call in fake.writes() if "configmaps" in call.path] == []
    assert fake.events().count("RestartRefused") == 1
    fake.api.budgeted.clear()
    assert (fake.run(1), fake.api.evicted) == (None, ["ft-0"])


@pytest.mark.parametrize(
    ("answer", "refusal"),
    [
        (failure(429, "no room", "DisruptionBudget"), "disruption-budget"),
        (failure(500, "This pod has more than one PodDisruptionBudget"), "disruption-budget"),
        (failure(429, 'admission webhook "migrate" denied the request: not now'), "eviction-denied"),
        (failure(403, "forbidden"), "eviction-denied"),
    ],
)
def test_a_refused_eviction_is_not_retried_and_leaves_the_ledger(fake, answer, refusal):
    fake.add_job("ft")
    fake.api.intercept = lambda call: call.evicts and answer
    assert (fake.run(2), fake.refusal("ft-0"), fake.ledger()) == (None, refusal, [])
    assert sum(call.evicts for call in fake.api.calls) == 1


@pytest.mark.parametrize(("rules", "refusal"), [({}, "cooldown"), ({"max_per_job": 1, "cooldown": 0}, "job-cap")])
def test_a_jobs_limits_outlast_the_controller(fake, rules, refusal):
    fake.add_job("ft", pods=2)
    fake.run()
    assert (fake.api.evicted, fake.refusal("ft-1")) == (["ft-0"], "gang-busy")
    fake.replace_pod("ft-0", "ft-2", "ft")
    fake.start_controller(**rules)
    assert (fake.run(), fake.api.evicted, fake.refusal("ft-1")) == (None, ["ft-0"], refusal)
    fake.clock_offset += 1800
    fake.report("ft-1", 900)
    fake.run()
    assert fake.api.evicted == (["ft-0", "ft-1"] if refusal == "cooldown" else ["ft-0"])


def test_the_hourly_cap_goes_to_the_pods_that_die_first(fake):
    fake.start_controller(max_per_hour=2)
    for name, seconds_left in ("c", 900), ("b", 800), ("a", 700):
        fake.add_job(name, namespace=name, seconds_left=seconds_left)
    assert (fake.run(), fake.api.evicted, fake.refusal("c-0", "c")) == (None, ["a-0", "b-0"], "cluster-cap")


def test_the_breaker_counts_jobs_that_did_not_ask(fake):
    fake.start_controller(breaker_jobs=2)
    fake.add_job("ft")
    fake.add_job("other", action=None)
    fake.run()
    assert (fake.api.evicted, fake.refusal("ft-0"), fake.metric("controller_breaker_open")) == ([], "breaker", 1)
    fake.report("other-0", None)
    fake.run(1)
    assert (fake.api.evicted, fake.metric("controller_breaker_open")) == (["ft-0"], 0)


@pytest.mark.parametrize(
    ("untrusted", "words", "trusted", "risk"),
    [
        ({"risk": 1}, "its agent sees too little evidence", {"risk": 2}, "warning"),
        ({"risk": None, "leak_age": 2000}, "the leak is still young", {"risk": None, "leak_age": 3600}, None),
    ],
    ids=["new", "old"],
)
def test_only_a_trusted_forecast_evicts(fake, untrusted, words, trusted, risk):
    fake.add_job("ft")
    fake.report("ft-0", 900, **untrusted)
    assert (fake.run(), fake.api.evicted, fake.annotation("ft-0", "risk")) == (None, [], risk)
    assert fake.annotation("ft-0", "restart").startswith(f"not-due: its forecast is not trusted, as {words}")
    fake.report("ft-0", 900, **trusted)
    assert (fake.run(1), fake.api.evicted, fake.annotation("ft-0", "risk")) == (None, [], risk and "critical")
    assert (fake.run(1), fake.api.evicted) == (None, ["ft-0"])


def test_the_breaker_does_not_count_a_forecast_that_is_not_trusted(fake):
    fake.start_controller(breaker_jobs=2)
    fake.add_job("ft")
    fake.add_job("loader", action=None)
    fake.report("loader-0", 900, risk=1)
    fake.run()
    assert (fake.api.evicted, fake.metric("controller_breaker_open")) == (["ft-0"], 0)


def test_a_replica_that_does_not_lead_writes_nothing(fake):
    fake.add_job("ft")
    fake.leading = False
    assert (bool(fake.run()), fake.writes()) == (True, [])


def test_leadership_is_lost_between_the_ledger_and_the_eviction(fake):
    fake.add_job("ft")

    def lose_lease(call):
        fake.leading &= not (call.method == "PATCH" and "configmaps" in call.path)

    fake.api.intercept = lose_lease
    fake.run()
    assert (fake.api.evicted, fake.ledger()) == ([], [("ft-0", "intended")])
    fake.api.intercept, fake.leading = lambda call: None, True
    fake.start_controller()
    assert (fake.run(), fake.api.evicted) == (None, [])
    fake.clock_offset += IN_FLIGHT_SECONDS
    assert (fake.run(), fake.api.evicted) == (None, ["ft-0"])


def test_leadership_is_checked_again_before_a_retry(fake):
    fake.add_job("ft")

    def drop_and_lose_lease(call):
        if call.evicts and fake.leading:
            fake.leading = False
            return None, None
        return None

    fake.api.intercept = drop_and_lose_lease
    fake.run(2)
    assert (sum(call.evicts for call in fake.api.calls), fake.api.evicted) == (1, [])


def test_an_eviction_whose_answer_is_lost_is_found_out(fake):
    fake.add_job("ft")
    fake.api.intercept = lambda call: call.evicts and fake.api.answer(call) and (None, None)
    fake.run(2)
    assert fake.ledger() == [("ft-0", "intended")]
    fake.run()
    assert (fake.ledger(), fake.events().count("EvictedBeforeOOM")) == ([("ft-0", "evicted")], 1)


def replace(fake):
    fake.add_pod("ft-1", "ft")


def fail(fake):
    fake.api.patch("jobs", "ml", "ft", {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})


def complete(fake):
    fake.api.patch("jobs", "ml", "ft", {"status": {"succeeded": 1}})


def remove_job(fake):
    fake.api.delete("jobs", "ml", "ft")


def wait(fake):
    fake.clock_offset += 1000


@pytest.mark.parametrize(
    ("last_phase", "then", "stage", "event"),
    [
        ("Failed", replace, "replaced", "ReplacedAfterEviction"),
        ("Failed", fail, "failed", "FailedAfterEviction"),
        ("Failed", wait, "lost", "NotReplaced"),
        ("Failed", remove_job, "lost", "NotReplaced"),
        ("Failed", complete, "evicted", "EvictedBeforeOOM"),  # The success is that of another pod.
        ("Succeeded", complete, "completed", "CompletedOnEviction"),
        ("Succeeded", remove_job, "completed", "CompletedOnEviction"),
    ],
)
def test_the_outcome_of_an_eviction(fake, last_phase, then, stage, event):
    fake.add_job("ft")
    fake.run()
    fake.api.patch("pods", "ml", "ft-0", {"status": {"phase": last_phase}})
    fake.api.delete("pods", "ml", "ft-0")
    then(fake)
    assert (fake.run(), fake.ledger(), fake.events("Job")[-1]) == (None, [("ft-0", stage)], event)
    assert fake.metric("controller_actions_total", action=stage) == 1


def test_a_job_that_completes_on_an_eviction_halts_its_namespace(fake):
    fake.add_job("ft", seconds_left=800)
    fake.add_job("next")
    fake.run()
    assert (fake.api.evicted, fake.refusal("next-0")) == (["ft-0"], "awaiting-outcome")
    fake.api.patch("pods", "ml", "ft-0", {"status": {"phase": "Succeeded"}})
    complete(fake)
    fake.reconciler.follow_evictions()
    assert fake.metric("controller_halted", pod_namespace="ml") == 1
    assert (fake.run(), fake.api.evicted, fake.refusal("next-0")) == (None, ["ft-0"], "halted")
    assert fake.annotation("next-0", "restart").endswith("configmap memslope-controller halted.memslope.io/ml-")
    fake.patch_ledger({"metadata": {"annotations": {"halted.memslope.io/ml": None}}})
    assert (fake.run(), fake.api.evicted) == (None, ["ft-0", "next-0"])
