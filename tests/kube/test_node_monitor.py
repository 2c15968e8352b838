"""The node agent's monitor, on a /proc tree, with its list of pods given."""

import errno
import os
import time
from datetime import UTC, datetime

import pytest

from memslope.agent.settings import Settings
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.node import jobs as node_jobs
from memslope.kube.node import namespaces as node_namespaces
from memslope.kube.node.pod_monitor import PodMonitor
from tests.support.deaths_in_pods import ended, pod_status, running, spike
from tests.support.fake_kube_api import failure
from tests.support.fake_node import STARTED, FakeNode, annotated
from tests.support.fake_proc import GIB, MIB, OWN_PID
from tests.support.live import wait_for

START = datetime(2026, 3, 1, 14, tzinfo=UTC).timestamp()
OF_A_JOB = {
    "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "ft", "uid": "1", "controller": True}]
}


@pytest.fixture
def node(proc, tmp_path, monkeypatch):
    node = FakeNode(proc, tmp_path, monkeypatch, Settings(SamplerSettings(1), sustain=0.1, labels=(("rack", "7"),)))
    yield node
    node.close()


def sizes(metrics):
    return {(s.labels["pod"], s.labels["resource"]): s.value for s in metrics.all("process_memory_bytes", rack=7)}


def test_each_pod_gets_its_own_processes_from_one_driver(node):
    node.start_pod("a", 10)
    node.start_pod("b", 20)
    expected = {("a", "host"): 10 * MIB, ("a", "gpu"): GIB, ("b", "host"): 20 * MIB, ("b", "gpu"): 2 * GIB}
    assert (sizes(node.scrape()), len(node.drivers)) == (expected, 1)


def test_it_reports_only_what_a_sidecar_leaves_to_it(node):
    node.start_pod("a", 10, use_toolkit=False)
    node.start_pod("b", 20, use_toolkit=True)
    metrics = node.scrape()
    assert sizes(metrics) == {("a", "gpu"): GIB}
    assert [sample.labels["source"] for sample in metrics.all("source_up", pod="a")] == ["nvml"]


def test_a_deleted_pod_leaves_no_series_no_state_and_no_driver_client(node, proc, tmp_path):
    node.start_pod("a", 10)
    node.scrape()
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["pod-a"]
    node.watch.pods = {}
    proc.kill(10)
    assert (sizes(node.scrape()), list((tmp_path / "state").iterdir()), node.drivers[0].is_open) == ({}, [], False)


def test_a_bug_in_one_pods_sample_blinds_only_that_pod(node, monkeypatch):
    node.start_pod("a", 10)
    node.start_pod("b", 20)
    step = PodMonitor.step
    monkeypatch.setattr(
        PodMonitor, "step", lambda self, **more: 1 / 0 if self.status.pod_uid == "a" else step(self, **more)
    )
    metrics = node.scrape()
    assert {pod for pod, _ in sizes(metrics)} == {"b"}
    assert [metrics.value("source_up", pod=name, source="procfs") for name in "ab"] == [0, 1]


def test_a_pods_annotations_are_its_own_settings(node):
    options = annotated(warmup="30m", deadline="2h", sustain="20m", expect_growth="2Gi", own_gpus="GPU-0", interval="9")
    node.start_pod("a", 10, metadata=options)
    node.start_pod("b", 20)
    sampling = SamplerSettings(1, own_gpus={"GPU-0"}, warmup=1800, deadline=7200)
    assert node.monitor_of("a").settings == Settings(sampling, 1200, expect_growth=2 * GIB, labels=(("rack", "7"),))
    assert node.monitor_of("b").settings == node.settings


@pytest.mark.parametrize(("option", "text"), [("warmup", "soon"), ("own_gpus", "all"), ("own_gpus", "GPU-0,1")])
def test_a_bad_annotation_is_ignored_with_one_warning(node, caplog, option, text):
    node.start_pod("a", 10, metadata=annotated(**{option: text}))
    first = node.monitor_of("a")
    node.describe("a", 10, metadata=annotated(**{option: text}, summary="written by the controller"))
    assert (node.monitor_of("a"), first.settings) == (first, node.settings)
    assert caplog.text.count(f"ml/a: memslope.io/{option.replace('_', '-')} is ignored") == 1


def test_the_earlier_of_the_pods_and_its_jobs_deadline_holds_and_follows_the_job(node, monkeypatch, caplog):
    for name in "_REFRESH", "_RETRY", "_STARTING":
        monkeypatch.setattr(node_jobs, name, 0.02)

    def seconds():
        return node.monitor_of("a").settings.sampling.end_time - START

    def after_two_lookups():
        count = len(node.calls("jobs"))
        wait_for(lambda: seconds() and len(node.calls("jobs")) > count + 2)
        return seconds()

    resuming = STARTED | {"conditions": [{"type": "Suspended", "status": "True"}]}
    job = {"metadata": {"name": "ft", "uid": "1"}, "spec": {"activeDeadlineSeconds": 600}, "status": resuming}
    node.server.create("jobs", "ml", job)
    node.start_pod("a", 10, metadata=OF_A_JOB, spec={"activeDeadlineSeconds": 3600})
    assert after_two_lookups() == 3600
    node.server.patch("jobs", "ml", "ft", {"status": {"startTime": "2026-03-01T14:01:00Z", "conditions": None}})
    wait_for(lambda: seconds() == 660)
    node.server.intercept = lambda call: failure(503, "unavailable")
    assert after_two_lookups() == 660
    assert caplog.text.count("a job's deadline is unknown") == 1
    node.server.intercept = lambda call: None
    node.server.patch("jobs", "ml", "ft", {"spec": {"activeDeadlineSeconds": 9000}})
    wait_for(lambda: seconds() == 3600)


def test_only_the_jobs_of_pods_that_it_will_report_are_read(node):
    other = {"ownerReferences": [OF_A_JOB["ownerReferences"][0] | {"name": "other"}]}
    node.describe("ended", 10, metadata=other, status={"phase": "Succeeded"})
    node.start_pod("with-a-sidecar", 20, metadata=other, use_toolkit=True)
    node.describe("pending", 30, metadata=OF_A_JOB)
    node.scrape()
    assert wait_for(lambda: node.calls("jobs")) == ["/apis/batch/v1/namespaces/ml/jobs/ft"]


def test_the_pod_level_limit_is_the_one_in_force(node):
    def shared_limit(**description):
        node.describe("a", 10, **description)
        return node.monitor_of("a").sampler._platform.shared_limit()

    node.start_pod("a", 10)
    stated, in_force = ({"resources": {"limits": {"memory": size}}} for size in ("8Gi", "4Gi"))
    assert shared_limit(status=in_force) is None
    assert shared_limit(spec=stated) == 8 * GIB
    assert shared_limit(spec=stated, status=in_force) == 4 * GIB


def deaths(metrics):
    found = metrics.all("container_death_timestamp_seconds", rack=7, namespace="ml", workload_kind="Pod")
    return sorted((s.labels["pod"], s.labels["certain"], s.labels.get("pattern"), s.value) for s in found)


def test_a_death_outlasts_its_monitor_and_its_pod_and_is_all_that_is_exported_of_it(node, proc, monkeypatch):
    now = int(time.time())
    node.start_pod("a", 10)
    monitor = node.monitor_of("a")
    likely = monitor.status._replace(deaths=[spike(now, certain=False)])
    monkeypatch.setattr(monitor, "close", lambda: setattr(monitor, "status", likely))
    proc.kill(10)
    assert deaths(node.scrape()) == []
    node.describe("a", 10, status={"phase": "Failed", "containerStatuses": [{"name": "trainer", "state": ended(now)}]})
    assert deaths(node.scrape()) == [("a", "true", "spike", now)]
    node.watch.pods = {}
    names = {line.partition("{")[0] for line in node.scrape().text.splitlines() if 'pod="a"' in line}
    assert names == {"memslope_container_death_timestamp_seconds", "memslope_container_death_limit_bytes"}
    monkeypatch.setattr(time, "time", lambda: now + 901)
    assert deaths(node.scrape()) == []


def test_it_exports_the_deaths_of_pods_with_a_sidecar_and_not_of_unwatched_ones(node):
    now = int(time.time())
    told, restarted = pod_status(ended(now), told=[spike(now, certain=False)]), pod_status(running(now), ended(now))
    for name in "ended", "deleted":
        node.describe(name, 10, status=told, resources={}, use_toolkit=True)
        node.describe(f"unwatched-{name}", 20, status=told, resources={})
    node.describe("waits-for-its-sidecar", 30, status=restarted, use_toolkit=True)
    for name in "deleted", "unwatched-deleted":
        node.watch.on_delete(node.watch.pods.pop(name))
    assert deaths(node.scrape()) == [("deleted", "true", "spike", now), ("ended", "true", "spike", now)]


def test_pods_that_die_under_one_name_give_no_series_twice(node):
    now = int(time.time())
    for uid, when in ("first", now - 100), ("second", now):
        node.describe("a", 10, metadata={"uid": uid}, status=pod_status(ended(when), told=[spike(when)]))
        node.watch.on_delete(node.watch.pods.pop("a"))
    assert deaths(node.scrape()) == [("a", "true", "spike", now)]


def test_every_series_about_a_pod_has_its_owner_as_it_is_now(node):
    def teams():
        lines = [line for line in node.scrape().text.splitlines() if 'pod="a"' in line]
        assert any("death_timestamp" in line for line in lines)
        return {line.partition('team="')[2].partition('"')[0] for line in lines}

    now = int(time.time())
    node.start_pod("a", 10)
    statuses = [{"name": "trainer", "containerID": f"containerd://{10:064}", "lastState": ended(now - 60)}]
    for labels, expected in ({"acme.io/team": "vision"}, "vision"), ({"acme.io/team": "nlp"}, "nlp"), ({}, ""):
        node.describe("a", 10, metadata={"labels": labels}, status={"containerStatuses": statuses})
        assert teams() == {expected}


@pytest.mark.parametrize(("gpu_pods", "expected"), [(True, {"left-out", "gpu"}), (False, {"left-out"})])
def test_a_pod_that_the_injector_left_out_is_covered_by_the_same_watch(node, gpu_pods, expected):
    node.restart(gpu_pods=gpu_pods)
    node.start_pod("left-out", 10, metadata={"labels": {"memslope.io/left-out": "quota"}}, resources={})
    node.start_pod("gpu", 20)
    node.start_pod("other", 30, resources={})
    assert ({pod for pod, _ in sizes(node.scrape())}, node.selectors) == (expected, [None])


def test_it_tells_which_of_its_pods_namespaces_are_ignored(node, monkeypatch, caplog):
    def ignored():
        return [sample.labels["pod_namespace"] for sample in node.scrape().all("namespace_ignored")]

    monkeypatch.setattr(node_namespaces, "_REFRESH", 0.02)
    for name in "ml", "elsewhere":
        node.server.create("namespaces", None, {"metadata": {"name": name, **annotated(action="ignore")}})
    node.start_pod("a", 10)
    node.start_pod("unwatched", 20, metadata={"namespace": "elsewhere"}, resources={})
    assert wait_for(ignored) == ["ml"]
    node.server.intercept = lambda call: failure(503, "unavailable")
    count = len(node.calls("namespaces"))
    wait_for(lambda: len(node.calls("namespaces")) > count + 2)
    assert (ignored(), caplog.text.count("namespace ml cannot be read")) == (["ml"], 1)
    node.server.intercept = lambda call: None
    node.server.patch("namespaces", None, "ml", {"metadata": {"annotations": None}})
    wait_for(lambda: not ignored())
    assert set(node.calls("namespaces")) == {"/api/v1/namespaces/ml"}


def test_namespaces_are_read_seldom_and_unevenly_yet_in_time_for_a_scrape_and_the_rules():
    waits = {node_namespaces._seconds_to_refresh() for _ in range(100)}
    assert 60 < min(waits) < max(waits) <= 120 - 15 - 30


def test_another_vendors_gpu_is_unsupported_and_its_pod_is_watched(node):
    amd = {"limits": {"amd.com/gpu": "1"}}
    node.start_pod("a", 30, resources=amd)
    node.start_pod("with-a-sidecar", 40, resources=amd, use_toolkit=True)
    metrics = node.scrape()
    assert (sizes(metrics), metrics.all("source_up", pod="with-a-sidecar")) == ({("a", "host"): 30 * MIB}, [])
    assert [gap.labels["reason"] for gap in metrics.all("source_gap", pod="a", source="nvml")] == ["unsupported"]
    assert "amd.com/gpu" in str(node.monitor_of("a").status.findings.issues)


CONFINED = "cri-containerd.apparmor.d (enforce)"


@pytest.mark.parametrize(
    ("own", "pods", "advice"),
    [
        (CONFINED, "unconfined", "AppArmor"),
        (CONFINED, CONFINED, "SYS_PTRACE"),
        ("unconfined", CONFINED, "SYS_PTRACE"),
        ("system_u:system_r:container_t:s0:c1,c2", "system_u:system_r:spc_t:s0", "SYS_PTRACE"),
    ],
)
def test_a_refused_read_is_put_down_to_apparmor_if_the_profiles_differ(node, proc, monkeypatch, own, pods, advice):
    def refuse_environment(path, *arguments, open_file=os.open):
        if str(path).endswith("/10/environ"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(path, *arguments)

    node.start_pod("a", 10)
    for pid, label in (OWN_PID, own), (10, pods):
        proc.write(proc.root / f"{pid}/attr/current", f"{label}\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse_environment)
        issues = node.monitor_of("a").status.findings.issues
    assert [advice in issue.fix for issue in issues if issue.reason == "environment-refused"] == [True]
