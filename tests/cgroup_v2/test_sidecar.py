"""The sidecar under cgroup v2, where an OOM kill ends the whole container and its cgroup is deleted with it."""

import pytest

from memslope.reports.death_summaries import from_lines
from tests.support.live import MIB, Metrics

LIMIT_MIB = 128
KILLED = -9
WITH_A_WORKER = "worker(lambda: sleep(300)); "


def run(guest, program, user=0, **others):
    ended = guest.call(
        "run_pod", program=WITH_A_WORKER + program, limit_mib=LIMIT_MIB, options=["--sustain=30s"], user=user, **others
    )
    assert (ended["status"], ended["sidecar_status"]) == (KILLED, 0)
    return ended


def check_termination_message(ended, pattern):
    assert ended["kernel"]["oom_group_kill"] == 1
    [death] = from_lines(ended["termination_message"])
    assert (death.kind, death.pattern, death.certain) == ("oom-kill", pattern, True)
    assert (death.container, death.process, death.limit_bytes) == ("trainer", "train.py", LIMIT_MIB * MIB)
    assert death.time == pytest.approx(ended["ended"], abs=6)


def test_a_leak_is_in_the_metrics_and_the_termination_message(guest):
    ended = run(guest, "hold(30); leak(1)", user=1000, scrape_after=11)
    check_termination_message(ended, "leak")
    [metric] = Metrics(ended["metrics"]).all("container_death_timestamp_seconds")
    expected = {"kind": "oom-kill", "pattern": "leak", "certain": "true", "container": "trainer", "process": "train.py"}
    assert expected.items() <= metric.labels.items()
    assert metric.value == pytest.approx(ended["ended"], abs=6)


def test_a_spike_is_told_though_sigterm_comes_before_the_next_sample(guest):
    check_termination_message(run(guest, "hold(60); sleep(120); spike(200)"), "spike")


def test_kill_9_is_no_death(guest):
    ended = run(guest, "hold(110); sleep(20); kill_9()", scrape_after=11)
    assert ended["kernel"]["oom_kill"] == 0
    assert from_lines(ended["termination_message"]) == []
    assert Metrics(ended["metrics"]).all("container_death_timestamp_seconds") == []


def test_an_oom_kill_elsewhere_on_the_node_does_not_make_kill_9_a_certain_death(guest):
    ended = run(guest, "hold(110); sleep(22); kill_9()", elsewhere="sleep(21); hold(200)")
    assert (ended["kernel"]["oom_kill"], ended["elsewhere"]["oom_kill"]) == (0, 1)
    assert not any(death.certain for death in from_lines(ended["termination_message"]))
