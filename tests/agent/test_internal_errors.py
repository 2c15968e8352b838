"""A bug in one part of the agent costs that part, is counted, and is logged with its traceback."""

import pytest

from memslope.agent.listener import Listener
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuState
from memslope.collectors.sampler import SamplerSettings
from tests.support import agent
from tests.support.fake_proc import GIB
from tests.support.live import Metrics, wait_for


@pytest.fixture
def monitor(proc, monkeypatch):
    monkeypatch.setattr("memslope.logs.internal_errors.count", 0)
    monkeypatch.setattr("memslope.logs.internal_errors._logged", {})
    proc.add(10, "python", "train.py")
    proc.nvml.state = GpuState((Device("0", "GPU-0", "H100", DeviceMemory(8 * GIB, GIB, 7 * GIB), []),))
    return JobMonitor(proc.sampler(), Settings(SamplerSettings(10), sustain=60))


def bug(*arguments, **more):
    raise KeyError("bug")


def scrape_after_two_samples(monitor):
    monitor.step()
    monitor.step()
    return Metrics(agent.render(monitor.status).decode())


@pytest.mark.parametrize(
    ("broken", "source", "host", "gpu"),
    [
        ("host.collector._ContainerMeter.collect", "procfs", False, True),
        ("gpu.collector.GpuCollector.collect", "nvml", True, False),
        ("gpu.backend.GpuReader.read", "nvml", True, False),
        ("probe.collector.ProbeCollector.collect", "probe", True, True),
    ],
)
def test_a_collector_fails_alone(monitor, monkeypatch, caplog, broken, source, host, gpu):
    monkeypatch.setattr(f"memslope.collectors.{broken}", bug)
    metrics = scrape_after_two_samples(monitor)
    assert (bool(metrics.all("process_memory_bytes")), bool(metrics.all("device_memory_bytes"))) == (host, gpu)
    assert [sample.labels["source"] for sample in metrics.all("source_gap", reason="error")] == [source]
    assert metrics.value("internal_errors_total") == 2
    assert caplog.text.count("in bug\n") == 1
    timed = {sample.labels["collector"] for sample in metrics.all("collector_duration_seconds") if sample.value > 0}
    assert timed == {"process", "host", "shm", "gpu", "probe"}


def test_a_listener_fails_alone(monitor):
    class Broken(Listener):
        __call__ = bug

    class Counting(Listener):
        calls = 0

        def __call__(self, sample, findings):
            self.calls += 1

    monitor.listeners += [Broken(), counting := Counting()]
    metrics = scrape_after_two_samples(monitor)
    assert (counting.calls, metrics.value("internal_errors_total"), metrics.value("source_up", source="procfs")) == (
        2,
        2,
        1,
    )


def test_the_loop_outlives_a_failed_sample(monitor, monkeypatch, caplog):
    loop = SamplingLoop(0.01)
    with monkeypatch.context() as patch:
        patch.setattr(monitor.analyzer, "add", bug)
        loop.start(monitor)
        wait_for(lambda: "A sample failed" in caplog.text)
        assert loop.status().taken is None
    wait_for(lambda: loop.status().taken)
    loop.stop()
