"""Each driver behaviour, from the stand-in library through pynvml to the readings."""

import pytest

from memslope.collectors.gpu.vendors import nvidia
from memslope.collectors.gpu.vendors.nvidia import NvmlReader
from tests.support.fake_proc import OWN_PID, reading, readings, reasons
from tests.support.gpus import (
    GIB,
    MIB,
    NOT_SUPPORTED,
    PROPRIETARY,
    RESERVED,
    TOTAL,
    device,
    fault,
    mig,
    open_module,
    process,
)

TRAINER, NEIGHBOUR, HOST_PID = 10, 20, 31337


@pytest.fixture
def watch(proc, driver, monkeypatch):
    """watch(module) gives a function that acts out its lines and takes a sample."""
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    backend = nvidia.BACKEND._replace(compute_nodes=(str(proc.root / "meminfo"),))
    monkeypatch.setattr("memslope.collectors.platform.find_backend", lambda: backend)
    nvml = NvmlReader()
    proc.add(TRAINER, "python", "train.py")
    proc.add(NEIGHBOUR, "python", "other.py")
    (proc.root / f"{TRAINER}/fd").mkdir()

    def start(module, *, host_namespace=False, on_gpu=True, **settings):
        if module:
            proc.write(proc.root / "driver/nvidia/version", module)
        proc.set(OWN_PID, host_namespace=host_namespace)
        if on_gpu:
            (proc.root / f"{TRAINER}/fd/7").symlink_to(proc.root / "meminfo")
        sampler = proc.sampler(TRAINER, **settings)

        def sample(*lines, before_start=False):
            driver.act(*lines)
            proc.nvml.state = nvml.read(30)
            return sampler.note_gpus_in_use(0) if before_start else sampler.take()

        return sample

    yield start
    nvml.close()


def per_process(sample):
    return {(r.subject.pid, r.subject.gpu): r.bytes for r in readings(sample, scope="process", resource="gpu")}


def own(sample):
    return [r.subject.gpu for r in readings(sample, scope="device") if r.own]


@pytest.mark.parametrize(
    ("module", "host_namespace", "level"),
    [
        (PROPRIETARY, True, "exact"),
        (open_module("550.163.01"), True, "exact"),
        (open_module("565.57.01"), False, "exact"),
        (open_module("560.35.03"), False, "presence"),
        (open_module("535.113.01"), False, "presence"),
        (open_module("535.104.05"), False, "none"),
        (PROPRIETARY, False, "none"),
        (None, False, "none"),
    ],
)
def test_bytes_go_to_a_process_only_where_its_pid_is_certain(watch, module, host_namespace, level):
    sample = watch(module, host_namespace=host_namespace)(device(0, 3 * GIB), process(0, TRAINER, 2 * GIB))
    assert reading(sample, scope="device").basis == level
    assert per_process(sample) == ({(TRAINER, "0"): 2 * GIB} if level == "exact" else {})
    assert ("attribution" in reasons(sample)) == (level != "exact")


def test_a_shared_gpu_has_the_jobs_part_and_the_rest_apart(watch):
    lines = device(0, 10 * GIB), process(0, TRAINER, 2 * GIB), process(0, NEIGHBOUR, 7 * GIB)
    sample = watch(PROPRIETARY, host_namespace=True)(*lines)
    whole = reading(sample, scope="device")
    assert reading(sample, scope="container", resource="gpu").bytes == 2 * GIB
    assert (whole.details.unexplained, whole.own) == (8 * GIB, False)
    assert (whole.limit, whole.occupied) == (TOTAL, 10 * GIB + RESERVED)


def test_several_entries_give_their_maximum_and_a_thread_its_process(watch, proc):
    proc.add(11, "thread", tgid=TRAINER)
    entries = process(0, TRAINER, GIB), process(0, TRAINER, None, "Graphics"), process(0, 11, 2 * GIB, "MPSCompute")
    assert per_process(watch(open_module("570.86.15"))(device(0, 3 * GIB), *entries)) == {(TRAINER, "0"): 2 * GIB}


def test_a_process_on_a_mig_device_and_a_whole_gpu(watch):
    lines = device(0, 0), device(mig(0, 2), GIB, 10 * GIB), device(1, 2 * GIB)
    sample = watch(open_module("580.82.07"))(*lines, process(mig(0, 2), TRAINER, GIB), process(1, TRAINER, 2 * GIB))
    assert per_process(sample) == {(TRAINER, "0/2"): GIB, (TRAINER, "1"): 2 * GIB}
    assert reading(sample, scope="device", gpu="0/2").limit == 10 * GIB


@pytest.mark.parametrize(("module", "size"), [(open_module("550.163.01"), 0), (open_module("570.86.15"), None)])
def test_unknown_bytes_are_no_zero_and_the_device_is_judged(watch, module, size):
    sample = watch(module)(device(0, 3 * GIB), process(0, TRAINER, size), device(1, 5 * GIB))
    assert (per_process(sample), readings(sample, scope="container", resource="gpu")) == ({}, [])
    assert own(sample) == ["0"]


def test_not_with_a_neighbour_in_the_list(watch):
    sample = watch(open_module("550.163.01"))
    shared = sample(device(0, 3 * GIB), process(0, TRAINER, 0), process(0, NEIGHBOUR, 0))
    assert (own(shared), "gpu-unjudged" in reasons(shared)) == ([], True)


def test_not_after_an_unlisted_neighbour_was_seen_to_use_it(watch):
    sample = watch(open_module("550.163.01"))
    sample(device(0, 5 * GIB))
    assert own(sample(device(0, 8 * GIB), process(0, TRAINER, 0))) == []
    sample(device(0, 0))
    assert own(sample(device(0, 3 * GIB), process(0, TRAINER, 0))) == ["0"]


def test_host_pids_that_the_job_can_account_for(watch):
    sample = watch(PROPRIETARY)
    assert own(sample(device(0, 3 * GIB), process(0, HOST_PID, GIB), device(1, 0))) == ["0"]
    assert own(sample(device(0, 4 * GIB), process(0, HOST_PID, GIB), process(0, 4242, GIB), device(1, 0))) == []


def test_a_job_that_uses_no_gpu_owns_none_even_if_the_pids_match(watch):
    sample = watch(PROPRIETARY, on_gpu=False)
    sample(device(0, 0))
    assert own(sample(device(0, 3 * GIB), process(0, TRAINER, 3 * GIB))) == []


def test_a_gpu_that_was_busy_before_the_job_began_is_not_its_own(watch):
    sample, lines = watch(PROPRIETARY), (device(0, 3 * GIB), process(0, HOST_PID, 3 * GIB))
    sample(*lines, before_start=True)
    assert own(sample(*lines)) == []


@pytest.mark.parametrize(("visible", "expected"), [("GPU-1", ["1"]), ("all", [])])
def test_among_a_nodes_gpus_only_the_one_that_the_pod_was_given(watch, proc, visible, expected):
    proc.set(TRAINER, env={"NVIDIA_VISIBLE_DEVICES": visible})
    lines = device(0, GIB), process(0, 4242, GIB), device(1, GIB), process(1, HOST_PID, GIB)
    assert own(watch(PROPRIETARY)(*lines)) == expected


@pytest.mark.parametrize("no_list", [(), (fault("fail", "Compute", code=NOT_SUPPORTED),)])
def test_with_totals_only_the_device_must_have_been_seen_idle(watch, no_list):
    sample = watch(None)
    assert own(sample(device(0, 0), device(1, GIB), *no_list)) == []
    assert own(sample(device(0, GIB), device(1, GIB), *no_list)) == ["0"]


@pytest.mark.parametrize(("declared", "expected"), [("all", ["0", "1"]), ("1", ["1"]), ("GPU-0", ["0"]), ("none", [])])
def test_the_user_has_the_last_word(watch, declared, expected):
    sample = watch(open_module("550.163.01"), own_gpus={declared})
    assert own(sample(device(0, GIB), process(0, TRAINER, 0), device(1, GIB))) == expected


def test_an_integrated_gpu_has_no_device_figure(watch):
    lines = device(0, GIB), fault("fail", "Memory", code=NOT_SUPPORTED), process(0, TRAINER, GIB)
    sample = watch(PROPRIETARY, host_namespace=True)(*lines)
    assert (readings(sample, scope="device"), per_process(sample)) == ([], {(TRAINER, "0"): GIB})


PLUGIN_PIPES = {"CUDA_MPS_PIPE_DIRECTORY": "/mps/nvidia.com/gpu/pipe"}


def mps_client(watch, used_by_others=GIB, index=0):
    lines = device(index, 2 * GIB + used_by_others), process(index, TRAINER, 2 * GIB, "MPSCompute")
    return watch(PROPRIETARY, host_namespace=True)(*[device(other, 0) for other in range(index)], *lines)


def shares(sample):
    found = (r for r in readings(sample, resource="gpu") if r.subject.scope != "device")
    return {(r.limit, r.occupied) if r.part_of is None else "the device's" for r in found}


@pytest.mark.parametrize(
    ("value", "visible", "share"),
    [
        ("0=1G,1=10240MB", None, 10 * GIB),
        ("0=8G", "1", 8 * GIB),
        ("0=8G", None, None),
        ("1=1G", None, None),
        ("1=x", None, None),
    ],
)
def test_an_mps_client_is_limited_by_its_variable(watch, proc, value, visible, share):
    proc.set(
        TRAINER,
        env={"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": value} | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}),
    )
    assert shares(mps_client(watch, index=1)) == {(share, 2 * GIB) if share else "the device's"}


def test_a_full_device_comes_before_the_share(watch, proc):
    proc.set(TRAINER, env={"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=10G"})
    assert shares(mps_client(watch, used_by_others=75 * GIB)) == {"the device's"}


def test_a_device_that_stands_in_for_a_client_has_its_share(watch, proc):
    proc.set(TRAINER, env={"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=10G"})
    whole = reading(watch(open_module("550.163.01"))(device(0, GIB), process(0, TRAINER, 0)), scope="device")
    assert (whole.own, whole.limit, whole.occupied) == (True, 10 * GIB, GIB)


def test_the_device_plugins_share_is_asked_for_once_and_its_rounding_undone(watch, proc, tmp_path, monkeypatch):
    control, asked = tmp_path / "bin/nvidia-cuda-mps-control", tmp_path / "asked"
    proc.write(control, f'#!/bin/sh\nread -r line; echo "$line $CUDA_MPS_PIPE_DIRECTORY" >> {asked}; echo 26G\n')
    control.chmod(0o755)
    monkeypatch.setenv("PATH", str(control.parent))
    monkeypatch.setattr("memslope.collectors.gpu.vendors._mps._ASK_SECONDS", 60)
    proc.set(TRAINER, env=PLUGIN_PIPES)
    sample = watch(PROPRIETARY, host_namespace=True)
    for _ in range(2):
        assert shares(sample(device(0, GIB), process(0, TRAINER, GIB))) == {(TOTAL // 3 // MIB * MIB, GIB)}
    assert asked.read_text() == f"get_default_device_pinned_mem_limit 0 {proc.root}/10/root/mps/nvidia.com/gpu/pipe\n"


def test_the_node_agent_reads_the_share_in_the_daemons_log(watch, proc, tmp_path, monkeypatch):
    monkeypatch.setattr("memslope.collectors.platform.Platform.host_pids", True)
    (proc.root / "1").mkdir()
    (proc.root / "1/root").symlink_to(tmp_path / "node")
    lines = (
        f"[2024-04-05 12:49:05.100 Control 61] Cmd:set_default_device_pinned_mem_limit {n} {n + 1}0240M\n"
        for n in (1, 0)
    )
    proc.write(tmp_path / "node/run/nvidia/mps/nvidia.com/gpu/log/control.log", "".join(lines))
    proc.set(TRAINER, env=PLUGIN_PIPES)
    assert shares(mps_client(watch)) == {(10 * GIB, 2 * GIB)}


def test_a_share_that_cannot_be_found_is_a_gap(watch, proc, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    proc.set(TRAINER, env=PLUGIN_PIPES)
    sample = mps_client(watch)
    assert shares(sample) == {"the device's"}
    assert "limit-unknown" in reasons(sample)
