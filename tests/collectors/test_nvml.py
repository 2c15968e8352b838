"""The real pynvml, in the real helper process, against the stand-in library."""

import os
import threading

import pytest

from memslope.collectors.gpu.vendors import nvidia as client
from tests.support.gpus import (
    DRIVER_NOT_LOADED,
    GIB,
    GPU_IS_LOST,
    NO_PERMISSION,
    NOT_SUPPORTED,
    RESERVED,
    TOTAL,
    VERSION_MISMATCH,
    build_library,
    device,
    fault,
    mig,
    process,
)
from tests.support.live import wait_for


@pytest.fixture
def changed():
    return threading.Event()


@pytest.fixture
def nvml(driver, monkeypatch, changed):
    for name, value in driver.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "_RETRY_SECONDS", 0.3)
    reader = client.NvmlReader(changed.set)
    yield reader
    reader.close()


def reasons(state):
    return [issue.reason for issue in state.issues]


def test_memory_leaves_out_the_drivers_reserve(driver, nvml):
    driver.act(device(0, 3 * GIB), device(1, 0))
    state = nvml.read(30)
    assert [(d.label, d.uuid, d.model) for d in state.devices] == [(i, f"GPU-{i}", "Stand-in GPU") for i in "01"]
    assert state.devices[0].memory == (TOTAL, 3 * GIB, TOTAL - 3 * GIB - RESERVED)
    assert (state.issues, state.driver) == ((), "570.86.15")


def test_all_three_process_lists_are_read(driver, nvml):
    driver.act(device(0, GIB), process(0, 1, 10), process(0, 2, None, "Graphics"), process(0, 3, 30, "MPSCompute"))
    assert nvml.read(30).devices[0].processes == [(1, 10), (2, 0), (3, 30)]


def test_a_driver_without_the_newer_calls(driver, nvml, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_library(tmp_path, "-DOLD_DRIVER")))
    driver.act(device(0, GIB), process(0, 1, 10), process(0, 2, 20))
    [found] = nvml.read(30).devices
    assert (found.memory.used, found.processes) == (GIB + RESERVED, [(1, 10), (2, 20)])


@pytest.mark.parametrize(("version", "listed"), [("535.54.03", None), ("535.104.05", [(2, 10), (3, 10)])])
def test_the_lists_of_a_driver_that_garbles_them_are_not_used(driver, nvml, tmp_path, monkeypatch, version, listed):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_library(tmp_path, f'-DVERSION="{version}"')))
    driver.act(device(0, GIB), process(0, 1, 10), device(1, GIB), process(1, 2, 10), process(1, 3, 10))
    assert [found.processes for found in nvml.read(30).devices] == [[(1, 10)], listed]


def test_a_name_that_is_not_text(driver, nvml, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_library(tmp_path, r'-DMODEL="\xf8\x95"')))
    assert [found.model for found in nvml.read(30).devices] == [""]


def test_mig_devices_stand_in_for_their_parent(driver, nvml):
    slices = device(mig(0, 0), GIB, 10 * GIB), device(mig(0, 3), 2 * GIB, 20 * GIB)
    driver.act(device(0, 0), *slices, process(mig(0, 3), 7, GIB), device(1, 0))
    state = nvml.read(30)
    found = [(d.label, d.memory.total, d.processes) for d in state.devices]
    assert found == [("0/0", 10 * GIB, []), ("0/3", 20 * GIB, [(7, GIB)]), ("1", TOTAL, [])]
    assert state.issues == ()


def test_what_a_device_does_not_offer_is_unknown(driver, nvml):
    no_lists = fault("fail", "Compute", 1, NOT_SUPPORTED)
    driver.act(device(0, GIB), fault("fail", "Memory", 0, NOT_SUPPORTED), device(1, GIB), no_lists)
    integrated, sandboxed = nvml.read(30).devices
    assert (integrated.memory, integrated.processes, sandboxed.processes) == (None, [], None)


def test_another_containers_gpu_is_no_failure(driver, nvml):
    driver.act(device(0, GIB), device(1, GIB), fault("fail", "Handle", 0, NO_PERMISSION))
    state = nvml.read(30)
    assert ([d.label for d in state.devices], state.issues) == (["1"], ())


def test_a_lost_gpu_is_reported_and_the_others_go_on(driver, nvml):
    driver.act(device(0, GIB), device(1, GIB), fault("fail", "Memory", 0, GPU_IS_LOST))
    state = nvml.read(30)
    assert [d.label for d in state.devices] == ["1"]
    assert "GPU 0: GPU is lost" in state.issues[0].message
    driver.act(device(0, GIB), device(1, GIB))
    wait_for(lambda: len(nvml.read(30).devices) == 2)


def test_what_the_library_prints_does_no_harm(driver, nvml):
    driver.act(device(0, GIB), fault("print", "Memory"))
    assert nvml.read(30).devices[0].memory.used == GIB


def test_one_client_serves_every_read(driver, nvml):
    for size in range(1, 20):
        driver.act(device(0, size))
        assert nvml.read(30).devices[0].memory.used == size
    assert len(driver.clients()) == 1


def test_no_driver_is_normal_and_leaves_no_helper(driver, nvml):
    driver.act(fault("fail", "Init", code=DRIVER_NOT_LOADED))
    for _ in range(3):
        assert [(issue.reason, issue.severity) for issue in nvml.read(30).issues] == [("no-driver", "absent")]
    assert len(driver.clients()) == 1
    wait_for(lambda: not os.path.exists(f"/proc/{driver.clients()[0]}/fd/0"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (fault("hang", "Init"), "hang"),
        (fault("hang", "Compute"), "hang"),
        (fault("crash", "Memory"), "crash"),
        (fault("fail", "Init", code=VERSION_MISMATCH), "error"),
    ],
)
def test_a_failure_is_reported_and_retried_without_being_asked(driver, nvml, changed, monkeypatch, line, reason):
    monkeypatch.setattr(client, "HANG_SECONDS", 2.0)
    driver.act(device(0, GIB), line)
    nvml.read(0)
    assert changed.wait(30)
    state = nvml.read(0)
    assert (reasons(state), state.devices, state.issues[0].severity) == ([reason], (), "failing")
    changed.clear()
    driver.act(device(0, GIB))
    assert changed.wait(30)
    assert wait_for(lambda: nvml.read(30).devices)[0].memory.used == GIB
    wait_for(lambda: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in driver.clients()[:-1]))


def test_a_hang_is_reported_and_retried_within_ten_seconds():
    assert max(client.HANG_SECONDS, client._RETRY_SECONDS) < 9


def test_a_driver_that_goes_away_is_a_failure(driver, nvml):
    assert nvml.read(30).devices
    driver.act(fault("fail", "Count", code=DRIVER_NOT_LOADED))
    assert [issue.severity for issue in nvml.read(30).issues] == ["failing"]
