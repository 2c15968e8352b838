"""A bug in one part of the agent costs that part, is counted, and is logged with its traceback."""

import itertools
import logging
import subprocess
import sys

import pytest

from memslope.agent.last_findings import LastFindings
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
    assert timed == {"process", "host", "shm", "gpu", "probe", "events", "schedule"}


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


def test_a_failed_sample_shows_as_a_gap_until_one_succeeds(monitor, monkeypatch, caplog):
    def gaps():
        return Metrics(agent.render(loop.status()).decode()).all("source_gap", source="agent", severity="failing")

    loop = SamplingLoop(0.01)
    loop.start(monitor)
    wait_for(lambda: loop.status().taken)
    assert not gaps()
    with monkeypatch.context() as patch:
        patch.setattr(monitor.analyzer, "add", bug)
        wait_for(lambda: "A sample failed" in caplog.text)
        assert gaps()
    wait_for(lambda: not gaps())
    loop.stop()


def test_a_bug_in_exporting_leaves_the_error_count_and_a_gap(monitor, monkeypatch):
    monkeypatch.setattr("memslope.agent.metrics._add_details", bug)
    scrape_after_two_samples(monitor)
    metrics = scrape_after_two_samples(monitor)
    assert metrics.value("source_gap", source="agent", reason="error", severity="failing") == 1
    assert metrics.value("internal_errors_total") == 1


def test_a_failed_listing_of_processes_ends_nothing_and_keeps_their_history(monitor, monkeypatch, caplog):
    def verdict():
        monitor.step()
        return Metrics(agent.render(monitor.status).decode()).value("process_verdict", resource="host")

    caplog.set_level("INFO")
    monitor.sampler.clock.read = itertools.count().__next__
    monitor.listeners.append(LastFindings(logging.getLogger(__name__), 1, None))
    assert [verdict() for _ in range(30)][-1] == 1
    with monkeypatch.context() as patch:
        patch.setattr("memslope.collectors.platform.Platform.pids", bug)
        assert verdict() is None
    assert (verdict(), "before it ended" in caplog.text) == (1, False)


@pytest.mark.parametrize(
    ("broken", "summary"),
    [
        ("analysis.analyzer.Analyzer.add", "An internal error kept memslope from analyzing"),
        ("analysis.analyzer.Analyzer.finish", "An internal error kept memslope from analyzing"),
        ("reports.summary.print_summary", "The report or the summary could not be written"),
    ],
)
def test_no_bug_costs_a_job_its_exit_status_or_passes_for_a_clean_run(broken, summary):
    program = f"""
from unittest import mock
mock.patch("memslope.{broken}", side_effect=KeyError("bug")).start()
from memslope.cli.main import main
main()
"""
    command = [sys.executable, "-c", program, "run", "--interval=0.05", "--", "sh", "-c", "sleep 1; exit 7"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, summary in done.stderr, "no leak found" in done.stderr) == (7, True, False)
