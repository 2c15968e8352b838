"""The node agent's monitor, on a /proc tree, with its list of pods given."""

from types import SimpleNamespace

import pytest

from memslope.agent.loop import SamplingLoop
from memslope.agent.settings import Settings
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuReader, GpuState
from memslope.collectors.gpu.vendors import nvidia
from memslope.collectors.sampler import SamplerSettings
from memslope.kube.node import monitor as node_monitor
from memslope.kube.node.pods import describe_pod
from tests.support import agent
from tests.support.fake_proc import GIB, MIB, OWN_PID
from tests.support.live import Metrics
from tests.support.pods import GPU, container, injected, pod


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

    monkeypatch.setattr(node_monitor, "PodWatch", lambda *arguments: watch)
    monkeypatch.setattr(node_monitor, "Procfs", lambda: proc.procfs)
    monkeypatch.setattr(node_monitor, "find_backend", lambda: nvidia.BACKEND._replace(open_reader=open_reader))
    settings = Settings(SamplerSettings(1), sustain=0.1, labels=(("rack", "7"),))
    monitor = node_monitor.NodeMonitor(
        None, node_monitor.NodeOptions("n", True, None, str(tmp_path / "state")), settings, SamplingLoop(1)
    )

    def start_pod(name, pid, **injection):
        described = pod(container(resources=GPU), metadata={"name": name, "namespace": "ml", "uid": name})
        described = injected(described, **injection) if injection else described
        described["status"] = {"containerStatuses": [{"name": "trainer", "containerID": f"containerd://{pid:064}"}]}
        watch.pods = watch.pods | {name: describe_pod(described)}
        proc.add(pid, "python", "train.py", cgroup=f"0::/kubepods/{pid:064}", anonymous=pid * MIB)

    def scrape():
        for _ in range(3):
            monitor.step()
        return Metrics(agent.render(monitor.status).decode())

    yield SimpleNamespace(start_pod=start_pod, scrape=scrape, watch=watch, drivers=drivers)
    monitor.close()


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
