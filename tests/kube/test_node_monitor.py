"""The node agent's monitor, on a /proc tree, with its list of pods given."""

import logging
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from memslope.agent.loop import SamplingLoop
from memslope.agent.settings import Settings
from memslope.cli.options import TUNABLE
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuReader, GpuState
from memslope.collectors.gpu.vendors import nvidia
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.api import from_kubeconfig
from memslope.kube.node import jobs as node_jobs
from memslope.kube.node import monitor as node_monitor
from memslope.kube.node.pods import describe_pod
from tests.support import agent
from tests.support.deaths_in_pods import ended, pod_status, running, spike
from tests.support.fake_kube_api import FakeKubeApi, failure
from tests.support.fake_proc import GIB, MIB, OWN_PID
from tests.support.live import Metrics, wait_for
from tests.support.pods import GPU, container, injected, pod

STARTED, START = {"startTime": "2026-03-01T14:00:00Z"}, datetime(2026, 3, 1, 14, tzinfo=UTC).timestamp()
OF_A_JOB = {
    "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "ft", "uid": "1", "controller": True}]
}


class Driver(GpuReader):
    is_open = True

    def close(self):
        self.is_open = False


@pytest.fixture
def node(proc, tmp_path, monkeypatch):
    proc.set(OWN_PID, host_namespace=True)
    watch, drivers = SimpleNamespace(pods={}, issue=None), []

    def open_reader(on_change, grant):
        gpu = Device("0", "GPU-0", "H100", DeviceMemory(8 * GIB, 3 * GIB, 5 * GIB), [(10, GIB), (20, 2 * GIB)])
        drivers.append(Driver(GpuState((gpu,))))
        return drivers[-1]

    def open_watch(api, node, selector, on_change, on_delete):
        watch.on_delete = on_delete
        return watch

    monkeypatch.setattr(node_monitor, "PodWatch", open_watch)
    monkeypatch.setattr(node_monitor, "Procfs", lambda: proc.procfs)
    monkeypatch.setattr(node_monitor, "find_backend", lambda: nvidia.BACKEND._replace(open_reader=open_reader))
    settings = Settings(SamplerSettings(1), sustain=0.1, labels=(("rack", "7"),))
    server, options = FakeKubeApi(tmp_path), node_monitor.NodeOptions("n", True, None, str(tmp_path / "state"), TUNABLE)
    api = from_kubeconfig(str(server.kubeconfig), None, ()).api
    monitor = node_monitor.NodeMonitor(api, options, settings, SamplingLoop(1))

    def describe(name, pid, metadata=(), spec=(), status=(), resources=GPU, **injection):
        metadata = {"name": name, "namespace": "ml", "uid": name, **dict(metadata)}
        described = pod(container(resources=resources), metadata=metadata, **dict(spec))
        described = injected(described, **injection) if injection else described
        statuses = [{"name": "trainer", "containerID": f"containerd://{pid:064}"}]
        described["status"] = {"containerStatuses": statuses, **STARTED, **dict(status)}
        watch.pods = watch.pods | {name: describe_pod(described)}

    def start_pod(name, pid, **description):
        describe(name, pid, **description)
        proc.add(pid, "python", "train.py", cgroup=f"0::/kubepods/{pid:064}", anonymous=pid * MIB)

    def scrape():
        for _ in range(3):
            monitor.step()
        return Metrics(agent.render(monitor.status).decode())

    def monitor_of(name):
        monitor.step()
        return monitor._monitors[name]

    actions = {"describe": describe, "start_pod": start_pod, "scrape": scrape, "monitor_of": monitor_of}
    yield SimpleNamespace(**actions, watch=watch, drivers=drivers, server=server, settings=settings)
    watch.pods = {}
    monitor.step()
    server.close()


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
    step = node_monitor.PodMonitor.step
    monkeypatch.setattr(
        node_monitor.PodMonitor, "step", lambda self: 1 / 0 if self.status.pod_uid == "a" else step(self)
    )
    metrics = node.scrape()
    assert {pod for pod, _ in sizes(metrics)} == {"b"}
    assert [metrics.value("source_up", pod=name, source="procfs") for name in "ab"] == [0, 1]


def annotated(**options):
    return {"annotations": {f"memslope.io/{name.replace('_', '-')}": text for name, text in options.items()}}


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


def test_a_changed_annotation_takes_effect_and_keeps_the_history(node, caplog):
    caplog.set_level(logging.INFO)
    node.start_pod("a", 10)
    wait_for(lambda: node.monitor_of("a").status.findings.time > 0.2)
    node.describe("a", 10, metadata=annotated(expect_growth="2Gi"))
    changed = node.monitor_of("a")
    assert (changed.settings.expect_growth, changed.status.findings.time > 0.1) == (2 * GIB, True)
    assert sizes(node.scrape()) == {("a", "host"): 10 * MIB, ("a", "gpu"): GIB}
    assert "when last seen" not in caplog.text


def test_the_earlier_of_the_pods_and_its_jobs_deadline_holds_and_follows_the_job(node, monkeypatch, caplog):
    for name in "_REFRESH", "_RETRY", "_STARTING":
        monkeypatch.setattr(node_jobs, name, 0.02)

    def seconds():
        return node.monitor_of("a").settings.sampling.end_time - START

    def after_two_lookups():
        count = len(node.server.calls)
        wait_for(lambda: seconds() and len(node.server.calls) > count + 2)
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
    assert wait_for(lambda: [call.path for call in node.server.calls]) == ["/apis/batch/v1/namespaces/ml/jobs/ft"]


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
