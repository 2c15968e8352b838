"""Deaths by memory, through whole passes against the fake API server."""

import json
import time

import pytest

from memslope.kube.controller import reconciler
from memslope.kube.controller.objects import display_time, format_time
from tests.support.deaths_in_pods import ADVICE, LEVEL, ended, pod_status, running, spike
from tests.support.fake_kube_api import failure
from tests.support.live import memslope

WORDS = f"train.py (rank 0, pid 41) in container trainer was OOM-killed (spike). {LEVEL} {ADVICE}"
SERIES = "container_death_timestamp_seconds"


@pytest.fixture
def level(fake):
    """A controller that has seen the pod ft-0, which does not leak."""
    fake.add_job("ft", action=None)
    fake.report("ft-0", None)
    assert fake.run(1) is None
    return fake


def kill(fake, pod="ft-0"):
    """As under cgroup v2, where the sidecar cannot be sure and ends before a scrape. Returns the time."""
    now = int(time.time())
    fake.api.patch("pods", "ml", pod, {"status": pod_status(ended(now), told=[spike(now, certain=False)])})
    return now


def exported(fake, pod="ft-0", **labels):
    return fake.metric(SERIES, namespace="ml", pod=pod, workload="ft", workload_kind="Job", **labels)


def test_a_death_is_written_and_told_once_and_exported_for_15_minutes(level):
    now = kill(level)
    assert level.run() is None
    assert level.annotation("ft-0", "death") == f"{format_time(now)} {WORDS}"
    assert (level.events("Pod"), level.events("Job"), level.is_labelled("ft-0")) == (["DiedOfMemory"],) * 2 + (False,)
    assert level.api.list("events")[0]["message"] == f"At {display_time(now)}, {WORDS}"
    assert level.metric("container_death_limit_bytes", pod="ft-0") == 2**36
    written = len(level.writes())
    level.start_controller()
    level.run()
    assert (exported(level, certain="true", pattern="spike"), len(level.writes())) == (now, written)
    level.api.delete("pods", "ml", "ft-0")
    level.run()
    assert exported(level) == now
    level.clock_offset += 900
    assert exported(level) is None


def test_a_pass_without_news_reads_no_pod_and_lists_only_the_labelled(level):
    level.prometheus.deaths["ml", "ft-0"] = [spike(kill(level))]
    level.run()
    del level.api.calls[:]
    level.run()
    reads = {
        (call.query.get("labelSelector"), "watch" in call.query) for call in level.api.calls if "pods" in call.path
    }
    assert reads == {("memslope.io/leaking=true", False), ("memslope.io/sidecar", True)}


@pytest.mark.parametrize("namespace_stays", [True, False])
def test_a_pod_that_comes_and_goes_between_two_passes(level, namespace_stays):
    level.add_pod("ft-1", "ft")
    now = kill(level, "ft-1")
    level.api.delete("pods", "ml", "ft-1")
    if not namespace_stays:
        level.api.delete("namespaces", None, "ml")
    assert (level.run(1), exported(level, "ft-1")) == (None, now)
    assert level.events("Job") == ["DiedOfMemory"] * namespace_stays


def test_workers_die_in_a_container_that_lives_on_in_a_pod_without_a_sidecar(level):
    level.api.patch("pods", "ml", "ft-0", {"metadata": {"labels": {"memslope.io/sidecar": None}}})
    level.prometheus.deaths["ml", "ft-0"] = told = [spike(time.time())]
    level.run()
    told.append(spike(time.time(), kind="shm-full", pid=42))
    level.run()
    assert "pid 42) in container trainer died of a full /dev/shm" in level.annotation("ft-0", "death")
    assert (len(level.annotation("ft-0", "deaths").splitlines()), level.events()) == (2, ["DiedOfMemory"] * 2)


def test_a_restart_in_place_waits_for_the_scrape_and_at_last_goes_without(level):
    now = time.time()
    level.api.patch("pods", "ml", "ft-0", {"status": pod_status(running(now + 1), ended(now))})
    assert (level.run(3), level.events(), exported(level)) == (None, [], None)
    level.run(2)
    assert "a process in container trainer was OOM-killed. The kubelet" in level.annotation("ft-0", "death")
    level.prometheus.deaths["ml", "ft-0"] = [spike(now + 3, certain=False)]
    level.run()
    assert (level.annotation("ft-0", "death").endswith(WORDS), level.events()) == (True, ["DiedOfMemory"])


def test_a_likely_death_is_withdrawn_when_the_kubelet_refutes_it(level):
    level.prometheus.deaths["ml", "ft-0"] = [spike(now := time.time(), certain=False)]
    level.run(6)
    assert "probably" in level.annotation("ft-0", "death")
    level.api.patch("pods", "ml", "ft-0", {"status": pod_status(ended(now, reason="Error"), told=[])})
    level.run(1)
    metadata = level.api.get("pods", "ml", "ft-0")["metadata"]
    assert (metadata["annotations"], "died" in str(metadata["labels"]), exported(level)) == ({}, False, None)


def test_an_unwatched_and_an_ignored_pod_are_left_alone(level):
    level.api.patch("pods", "ml", "ft-0", {"metadata": {"labels": {"memslope.io/sidecar": None}}})
    level.add_pod("ft-1", "ft", action="ignore")
    _, now = kill(level), kill(level, "ft-1")
    assert (level.run(), level.writes(), exported(level)) == (None, [], None)
    assert exported(level, "ft-1", action="ignore") == now


def test_a_death_needs_neither_prometheus_nor_a_patch_to_be_exported(level):
    level.prometheus.down, now = True, kill(level)
    level.api.intercept = lambda call: call.method == "PATCH" and failure(403, "no")
    level.run(1)
    assert (exported(level), level.events()) == (now, [])
    level.api.intercept = lambda call: None
    level.run(1)
    assert (level.annotation("ft-0", "death").endswith(WORDS), level.events()) == (True, ["DiedOfMemory"])


def test_a_watch_that_keeps_failing_is_an_error_and_misses_no_pod_that_is_still_there(level):
    level.api.intercept = lambda call: "watch" in call.query and failure(403, "forbidden")
    kill(level)
    assert (level.run(2), level.run(1)) == (None, "pods cannot be watched, so deaths may be missed: forbidden")
    level.api.intercept = lambda call: None
    assert (level.run(1), level.events()) == (None, ["DiedOfMemory"])


def test_many_deaths_take_turns(level, monkeypatch):
    monkeypatch.setattr(reconciler, "_MAX_DEATH_REQUESTS", 2)
    for number in range(1, 6):
        level.add_pod(f"ft-{number}", "ft")
        kill(level, f"ft-{number}")
    assert [(level.run(1), len(level.events()))[1] for _ in range(3)] == [2, 4, 5]


def test_a_leak_of_an_older_sidecar_is_the_pattern(fake):
    fake.add_job("ft", action=None)
    fake.run(1)
    fake.api.patch("pods", "ml", "ft-0", {"status": pod_status(ended(time.time(), 7200), told=[])})
    fake.run(1)
    assert "(leak). The kubelet reported the kill, after this growth: host memory +" in fake.annotation("ft-0", "death")
    assert fake.events() == ["MemoryLeak", "OOMKilledAfterGrowth", "DiedOfMemory"]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("OOMKilled", "The leak ended with a death"),
        ("Error", "because container trainer was restarted"),
        (None, "pid 41"),
    ],
)
def test_a_leak_that_ends_with_its_process_is_no_good_news(fake, reason, words):
    fake.add_job("ft", action=None)
    fake.run(1)
    now = time.time()
    if reason:
        fake.api.patch("pods", "ml", "ft-0", {"status": pod_status(running(now + 1), ended(now, 7200, reason))})
    else:
        fake.prometheus.deaths["ml", "ft-0"] = [spike(now, pattern="leak")]
    fake.report("ft-0", None)
    fake.run(5)
    event = next(event for event in fake.api.list("events") if event["reason"] == "MemoryLeakEnded")
    assert (event["type"], words in event["message"].partition("It was:")[0]) == ("Warning", True)


def test_status_shows_one_pods_death_by_itself_and_lists_those_that_the_controller_wrote(level):
    def status(*arguments):
        return memslope("status", f"--kubeconfig={level.api.kubeconfig}", "-n", "ml", *arguments).stdout

    level.api.patch("pods", "ml", "ft-0", {"spec": {"initContainers": [{"name": "memslope"}]}})
    now = kill(level)
    assert status("ft-0").splitlines()[2:] == [
        "State:        a process has died of memory",
        f"Died:         {display_time(now)}: train.py (rank 0, pid 41) in container trainer was OOM-killed",
        "  Pattern:    spike",
        f"  Before:     {LEVEL}",
        f"  Next:       {ADVICE}",
        "The sidecar's last findings:",
        "  trainer, before it ended: stable.",
    ]
    level.run(1)
    headings, row, *words = (" ".join(line.split()) for line in status().splitlines())
    assert (headings, words) == ("JOB DEATHS LATEST DIED OF PATTERN PROCESS POD", [LEVEL, ADVICE])
    assert (row.startswith("Job/ft 1 "), row.endswith(" ago oom-kill spike train.py rank 0 ft-0")) == (True, True)
    listed = json.loads(status("-ojson"))
    where = {"namespace": "ml", "workload": "ft", "workload_kind": "Job", "pod": "ft-0"}
    assert (listed["jobs"], listed["deaths"]) == ([], [where | spike(now)._asdict() | {"time": format_time(now)}])


def test_a_death_carries_its_pods_owner_node_and_action(level):
    level.start_controller(owner_labels=[("team", "example.org/team"), ("project", "project")])
    metadata = {"labels": {"example.org/team": "vision"}, "annotations": {"memslope.io/action": "annotate"}}
    level.api.patch("pods", "ml", "ft-0", {"metadata": metadata, "spec": {"nodeName": "gpu-7"}})
    now = kill(level)
    level.run()
    assert exported(level, team="vision", node="gpu-7", action="annotate") == now
