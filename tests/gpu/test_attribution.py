"""Whose memory it is, by memslope and by nvidia-smi. Run these in the host's PID namespace."""

import os
import subprocess
from pathlib import Path

import pytest

from memslope.collectors.gpu.backend import Grant
from memslope.collectors.gpu.vendors.nvidia import HANG_SECONDS, NvmlReader
from tests.support import needs
from tests.support.gpu_runs import cuda_job
from tests.support.live import MIB, memslope, wait_for

HELD_MIB, NEIGHBOUR_MIB = 1024, 256


def smi(query):
    lines = subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True).splitlines()
    return [line.split(", ") for line in lines]


def smi_processes():
    return {int(pid): int(size) * MIB for pid, size in smi("--query-compute-apps=pid,used_memory")}


def smi_bytes_under(running):
    """Of the one process in that session which is on a GPU."""

    def is_under(pid):
        try:
            return os.getsid(pid) == running.pid
        except ProcessLookupError:
            return False

    [size] = [size for pid, size in smi_processes().items() if is_under(pid)]
    return size


def nested(levels):
    needs.namespaces()
    return needs.NEW_PID_NAMESPACE * levels


@pytest.mark.parametrize("behaviour", ["hold", "hold_in_thread", "hold_after_thread", "hold_with_forks"])
@pytest.mark.parametrize(
    ("agent_depth", "job_depth"), [(0, 0), (1, 0), (0, 1), (1, 1)], ids=["host", "sidecar", "node", "nested-node"]
)
def test_a_process_has_the_bytes_that_nvidia_smi_gives_it(launch, agent_depth, job_depth, behaviour):
    neighbour = launch(*cuda_job("hold", 120, NEIGHBOUR_MIB))
    running = launch.run(*nested(job_depth), *cuda_job(behaviour, 120, HELD_MIB), prefix=nested(agent_depth))
    pid = running.wait_for_output(r"ready (\d+)")[1]
    neighbour.wait_for_output("ready")
    expected = smi_bytes_under(running)
    assert expected > max(HELD_MIB * MIB, smi_bytes_under(neighbour))

    since = running.metrics().value("last_sample_timestamp_seconds")
    metrics = running.wait_for_metrics(lambda m: m.value("last_sample_timestamp_seconds") > since + 2)
    [found] = metrics.all("process_memory_bytes", resource="gpu")
    assert (found.value, found.labels["process"]) == (pytest.approx(expected, abs=MIB), "cuda_job.py")
    assert job_depth or found.labels["pid"] == pid
    assert metrics.value("container_memory_bytes", resource="gpu") == found.value
    assert metrics.value("device_unexplained_bytes", gpu=found.labels["gpu"]) >= NEIGHBOUR_MIB * MIB
    assert metrics.all("source_gap", source="nvml") == []


@pytest.mark.whole_gpu
def test_a_device_has_the_figures_that_nvidia_smi_gives_it(launch):
    running = launch.run(*cuda_job("hold", 120, HELD_MIB))
    running.wait_for_output("ready")
    since = running.metrics().value("last_sample_timestamp_seconds")
    metrics = running.wait_for_metrics(lambda m: m.value("last_sample_timestamp_seconds") > since + 1)
    for index, uuid, *sizes in smi("--query-gpu=index,uuid,memory.total,memory.used,memory.free"):
        ours = [metrics.value(f"device_{name}_bytes", gpu=index) / MIB for name in ("limit", "memory", "headroom")]
        assert ours == pytest.approx(list(map(int, sizes)), abs=1)
        assert metrics.value("device_info", gpu=index, uuid=uuid) == 1
    assert len(smi_processes()) == 1, "memslope has a CUDA context of its own"


def test_a_sidecar_holds_only_the_gpu_that_it_was_given():
    [(uuid,), *_] = smi("--query-gpu=uuid")
    nvml = NvmlReader(grant=Grant(uuids=frozenset([uuid])))
    try:
        # The first helper looks at all GPUs, and the second stays.
        states = [nvml.read(2 * HANG_SECONDS) for _ in range(3)]
        [helper] = nvml.pids()
        held = {os.readlink(link) for link in Path(f"/proc/{helper}/fd").iterdir()}
    finally:
        nvml.close()
    [device] = states[-1].devices
    assert (device.uuid, device.memory.total > 0, [state.issues for state in states]) == (uuid, True, [()] * 3)
    assert {path for path in held if path.removeprefix("/dev/nvidia").isdigit()} == {f"/dev/nvidia{device.minor}"}


def test_the_probe_does_not_start_cuda(launch):
    running = launch.run(*cuda_job("without_cuda", 5), options=["--probe"])
    running.wait_for_metrics(lambda m: m.value("source_up", source="probe"))
    assert running.wait_for_output(r"initialised (\w+)")[1] == "False"


def test_doctor(launch):
    job = launch(*cuda_job("hold", 120, HELD_MIB))
    wait_for(lambda: "ready" in job.output())
    done = memslope("doctor", "--pid", job.pid)
    [(model, driver), *_] = smi("--query-gpu=name,driver_version")
    assert (done.returncode, model in done.stdout, driver in done.stdout) == (0, True, True), done.stdout
