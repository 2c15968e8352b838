"""NVML hangs, crashes, or loses a GPU."""

import json
import re

import pytest

from tests.faults.harness import keeps_sampling, wait_for_gap
from tests.support.gpus import GIB, GPU_IS_LOST, device, fault, in_container, open_module, process
from tests.support.live import job, memslope

RETRY_SECONDS = 8


def gpus(metrics):
    return {sample.labels["gpu"] for sample in metrics.all("device_memory_bytes")}


def test_through_a_hang_host_samples_keep_coming_and_the_gpu_comes_back(launch, driver):
    running = launch.run(*job("flat"), prefix=in_container(open_module("580.82.07")), env=driver.env)
    healthy = device(0, GIB), process(0, int(running.wait_for_output(r"ready (\d+)")[1]), GIB)
    driver.act(*healthy)
    running.wait_for_metrics(lambda m: m.all("process_memory_bytes", resource="gpu"))
    driver.act(*healthy, fault("stall", "Compute"))
    times = set()
    metrics = running.wait_for_metrics(
        lambda m: times.add(m.value("last_sample_timestamp_seconds")) or m.all("source_gap", reason="hang")
    )
    driver.act(*healthy)
    assert len(times) > 10
    assert (metrics.value("source_up", source="nvml"), running.get("/healthz")) == (0, "ok\n")
    assert [sample.labels["resource"] for sample in metrics.all("process_memory_bytes")] == ["host"]
    running.wait_for_metrics(lambda m: m.value("source_up", source="nvml") and m.all("device_memory_bytes"))
    running.wait_for_output(r"(?s)NVML has not answered.*works again")
    assert len(driver.clients()) > 1


def test_a_hang_from_the_start_does_not_keep_the_job_from_running(driver, monkeypatch, tmp_path):
    driver.act(fault("hang", "Init"))
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    done = memslope("run", "--report", tmp_path / "r.json", "--", "sh", "-c", "sleep 3; echo ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "nvml" in {issue["source"] for issue in json.loads((tmp_path / "r.json").read_text())["gaps"]}


@pytest.mark.parametrize(
    ("line", "reason", "words", "left"),
    [
        (fault("crash", "Memory"), "crash", "The process that reads NVML crashed", set()),
        (fault("fail", "Memory", 1, GPU_IS_LOST), "device-error", "NVML cannot read GPU 1", {"0"}),
    ],
    ids=["crash", "lost-gpu"],
)
def test_a_failure_is_reported_and_the_gpus_come_back(launch, driver, clocks, line, reason, words, left):
    healthy = device(0, GIB), device(1, GIB)
    driver.act(*healthy)
    agent = launch.agent("--pid", launch(*job("flat")).pid, env=driver.env | clocks.env)
    agent.wait_for_metrics(lambda metrics: gpus(metrics) == {"0", "1"})

    driver.act(*healthy, line)
    wait_for_gap(agent, source="nvml", reason=reason)
    metrics = keeps_sampling(agent)
    assert (metrics.value("source_up", source="nvml"), gpus(metrics)) == (0, left)

    driver.act(*healthy)
    clocks.skip(RETRY_SECONDS)
    agent.wait_for_metrics(lambda metrics: metrics.value("source_up", source="nvml") and gpus(metrics) == {"0", "1"})
    agent.wait_for_output(rf"(?s){re.escape(words)}.*Reading nvml works again")
