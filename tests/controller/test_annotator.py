"""Labels, annotations and Events, through whole passes against the fake API server."""

import pytest

from memslope.kube.controller.fleet import FleetReader
from memslope.logs import internal_errors
from tests.support.fake_kube_api import failure, timestamp


def test_a_leak_is_annotated_once_and_cleared_once_it_has_stopped_for_30_seconds(fake):
    fake.add_job("ft", action=None)
    assert fake.run(1) is None
    assert (fake.is_labelled("ft-0"), fake.annotation("ft-0", "rate")) == (True, "1048576")
    assert (fake.metric("controller_leaking_pods"), fake.metric("controller_watched_jobs")) == (1, 1)
    written = len(fake.writes())
    fake.report("ft-0", None)
    fake.run(3)
    assert (fake.is_labelled("ft-0"), len(fake.writes())) == (True, written)
    fake.run(1)
    assert (fake.is_labelled("ft-0"), fake.api.get("pods", "ml", "ft-0")["metadata"]["annotations"]) == (False, {})
    assert fake.events("Pod") == fake.events("Job") == ["MemoryLeak", "MemoryLeakEnded"]
    assert [event["type"] for event in fake.api.list("events")] == ["Warning", "Warning", "Normal", "Normal"]
    assert [fake.metric("controller_actions_total", action=action) for action in ("annotated", "cleared")] == [1, 1]


def test_an_ignored_pod_and_a_namesake_are_left_alone(fake):
    fake.add_job("ignored", action="ignore")
    fake.add_job("ft")
    fake.replace_pod("ft-0", "ft-0", "ft")
    assert (fake.run(), fake.writes()) == (None, [])


def test_after_a_conflict_the_patch_is_planned_again(fake):
    fake.add_job("ft")

    def opt_out_meanwhile(call):
        if call.method == "PATCH":
            fake.api.patch("pods", "ml", "ft-0", {"metadata": {"annotations": {"memslope.io/action": "ignore"}}})

    fake.api.intercept = opt_out_meanwhile
    assert (fake.run(1), fake.is_labelled("ft-0"), fake.events()) == (None, False, [])


def test_an_oom_kill_is_explained(fake):
    fake.add_job("ft", action=None)
    fake.run(1)
    killed = {"terminated": {"reason": "OOMKilled", "startedAt": timestamp(7200), "finishedAt": timestamp()}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "trainer", "state": killed}]}
    fake.api.patch("pods", "ml", "ft-0", {"status": status})
    fake.run()
    assert "container trainer was OOM-killed after growing" in fake.annotation("ft-0", "oom-killed")
    assert (fake.is_labelled("ft-0"), fake.events()) == (True, ["MemoryLeak", "OOMKilledAfterGrowth", "DiedOfMemory"])


@pytest.mark.parametrize("outage", ["down", "empty"])
def test_without_prometheus_nothing_is_evicted_or_cleared(fake, outage):
    fake.add_job("ft")
    fake.add_job("slow", seconds_left=90_000)
    fake.run(1)
    slow = fake.api.get("pods", "ml", "slow-0")
    fake.prometheus.down, fake.prometheus.agents = outage == "down", {}
    assert "Prometheus" in fake.run(6)
    assert (fake.api.evicted, fake.is_labelled("ft-0"), fake.refusal("ft-0")) == ([], True, "no-fresh-data")
    assert (fake.api.get("pods", "ml", "slow-0"), fake.metric("controller_up")) == (slow, 0)


def test_a_pod_that_cannot_be_patched_holds_up_no_other(fake):
    fake.add_job("stuck")
    fake.add_job("free")
    fake.api.intercept = lambda call: call.method == "PATCH" and "stuck" in call.path and failure(500, "no webhook")
    assert fake.run() == "pod ml/stuck-0: no webhook"
    assert (fake.api.evicted, fake.metric("controller_errors_total")) == (["free-0"], 3)


def test_an_unexpected_exception_costs_one_pod_and_is_logged_with_its_traceback(fake, caplog):
    fake.add_job("odd", podFailurePolicy={"rules": [{"onExitCodes": {"operator": "In"}}]})
    fake.add_job("ft")
    before = internal_errors.count
    assert (fake.run(), fake.api.evicted) == ("pod ml/odd-0: KeyError('values')", ["ft-0"])
    [record] = [record for record in caplog.records if record.exc_info]
    assert ("skips pod ml/odd-0" in record.message, fake.metric("internal_errors_total")) == (True, before + 3)


def test_an_unexpected_exception_outside_a_step_costs_one_pass(fake, monkeypatch):
    fake.add_job("ft")
    with monkeypatch.context() as patched:
        patched.setattr(FleetReader, "overview", lambda _: 1 / 0)
        assert ("ZeroDivisionError" in fake.run(1), fake.metric("controller_up")) == (True, 0)
    assert (fake.run(), fake.api.evicted) == (None, ["ft-0"])


def test_events_wait_for_a_busy_server_and_are_not_recorded_twice(fake):
    fake.add_job("ft", action=None)
    fake.api.intercept = lambda call: call.path.endswith("/events") and failure(503, "busy")
    assert "busy" in fake.run(2)
    fake.api.intercept = lambda call: None
    assert (fake.run(1), fake.events()) == (None, ["MemoryLeak"])
    fake.api.patch("pods", "ml", "ft-0", {"metadata": {"labels": {"memslope.io/leaking": None}}})
    assert (fake.run(1), fake.is_labelled("ft-0"), fake.events()) == (None, True, ["MemoryLeak"])


@pytest.mark.parametrize(("cause", "is_error"), [("NamespaceTerminating", False), (None, True)])
def test_a_refused_event_is_dropped(fake, cause, is_error):
    fake.add_job("ft", action=None)
    refusal = failure(403, "namespace ml is being terminated" if cause else "forbidden", cause)
    fake.api.intercept = lambda call: call.path.endswith("/events") and refusal
    assert (bool(fake.run(1)), fake.run(1), fake.events()) == (is_error, None, [])
