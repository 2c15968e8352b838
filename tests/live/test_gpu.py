"""The whole agent, with the stand-in driver, in a PID namespace as in a container."""

import subprocess
import time

import pytest

from tests.support import needs
from tests.support.gpus import GIB, MIB, PROPRIETARY, TOTAL, device, fault, in_container, open_module, process
from tests.support.live import job, memslope, select, the


def start(launch, driver, module, *options):
    running = launch.run(*job("flat"), prefix=in_container(module), env=driver.env, options=options)
    return running, int(running.wait_for_output(r"ready (\d+)")[1])


def grow_until(running, driver, lines, condition):
    """`lines` is given a size that grows by 100 MiB a second."""
    began = time.monotonic()

    def step(metrics):
        driver.act(*lines(GIB + int((time.monotonic() - began) * 100 * MIB)))
        return condition(metrics)

    return running.wait_for_metrics(step)


def test_a_gpu_leak_beside_flat_host_memory(launch, driver):
    running, pid = start(launch, driver, open_module("580.82.07"))
    metrics = grow_until(
        running,
        driver,
        lambda size: (device(0, size + 2 * GIB), process(0, pid, size)),
        lambda m: m.value("container_leaking", resource="gpu", gpu="0"),
    )
    labels = {"pid": pid, "process": "job.py"}
    assert metrics.value("process_slope_bytes_per_second", resource="gpu", **labels) == pytest.approx(
        100 * MIB, rel=0.2
    )
    assert metrics.value("process_leaking", resource="host", **labels) == 0
    assert metrics.value("container_limit_bytes", resource="gpu") == TOTAL
    assert metrics.value("device_unexplained_bytes") == pytest.approx(2 * GIB, rel=0.1)
    assert metrics.value("device_attribution_exact") == 1
    subprocess.run([needs.program("promtool"), "check", "metrics"], input=metrics.text.encode(), check=True)


@pytest.mark.parametrize("module", [open_module("580.82.07"), PROPRIETARY], ids=["local-pids", "host-pids"])
def test_a_neighbours_leak_is_not_the_jobs(launch, driver, module):
    running, pid = start(launch, driver, module)
    # Among host PIDs, the one that leaks happens to equal the job's own.
    ours, theirs = (4242, pid) if module == PROPRIETARY else (pid, 4242)
    metrics = grow_until(
        running,
        driver,
        lambda size: (device(0, size + GIB), process(0, ours, GIB), process(0, theirs, size)),
        lambda m: m.value("device_leaking"),
    )
    assert not any(sample.value for name in ("process_leaking", "container_leaking") for sample in metrics.all(name))
    report = running.report()
    assert (report["verdict"], select(report["series"], scope="device")) == ("stable", [])
    assert "leaking" not in running.output()


def test_where_bytes_are_not_told_the_jobs_own_device_is_judged(launch, driver):
    running, pid = start(launch, driver, open_module("550.163.01"))
    metrics = grow_until(
        running,
        driver,
        lambda size: (device(0, size), process(0, pid, 0)),
        lambda m: m.value("container_leaking", resource="gpu"),
    )
    assert metrics.all("process_memory_bytes", resource="gpu") == []
    assert metrics.value("device_attribution", level="presence") == 1
    assert the(running.report()["series"], resource="gpu", scope="device")["seconds_to_limit"] > 0


@pytest.mark.parametrize(
    ("lines", "status", "words"),
    [
        ([device(0, GIB)], 0, "GPU 0, Stand-in GPU: 1.0 GiB of 80.0 GiB"),
        ([fault("fail", "Init", code=9)], 0, "No NVIDIA driver, so only host memory is watched. Fix:"),
        ([fault("crash", "Init")], 1, "failing The process that reads NVML crashed. Fix:"),
    ],
)
def test_doctor(driver, monkeypatch, launch, lines, status, words):
    driver.act(*lines)
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    done = memslope("doctor", "--pid", launch(*job("flat")).pid)
    assert (done.returncode, words in " ".join(done.stdout.split())) == (status, True), done.stdout
