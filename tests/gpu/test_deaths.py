"""What `run --probe` says of a real GPU out-of-memory error."""

import json
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.gpu_runs import cuda_job
from tests.support.live import GIB, MIB, the

SMALL_POOL = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1"}


def run(launch, *arguments, env=None):
    """The ended run and its report."""
    path = launch.directory / "report.json"
    running = launch.run(*cuda_job(*arguments), options=["--probe", f"--report={path}"], env=env)
    running.wait(180)
    return running, json.loads(path.read_text())


def check_death(running, report, function):
    [death] = report["deaths"]
    on_gpu, place = the(report["series"], scope="process", resource="gpu"), death["location"]
    assert (running.returncode, death["kind"], death["certain"]) == (1, "gpu-oom", True)
    assert (death["name"], death["pid"], death["gpu"]) == ("cuda_job.py", on_gpu["pid"], on_gpu["gpu"])
    assert death["requested_bytes"] == pytest.approx(int(running.wait_for_output(r"asks for (\d+)")[1]), rel=0.01)
    assert place["function"] == function
    assert Path(place["file"]).read_text().splitlines()[place["line"] - 1].endswith("# fatal")
    return death


def test_one_allocation_that_is_too_large(launch):
    death = check_death(*run(launch, "too_large", 15), "too_large")
    assert death["allocated_bytes"] == pytest.approx(GIB, abs=16 * MIB)
    assert death["allocated_bytes"] <= death["reserved_bytes"] < 2 * GIB
    assert death["pattern"] in ("spike", "too-small")  # By how long CUDA took to start.
    assert death["seconds"] > 15


def test_one_allocation_that_is_too_large_for_the_pool_of_jax(launch):
    needs.module("jax")
    check_death(*run(launch, "too_large_jax", 5, env=SMALL_POOL), "too_large_jax")


def test_errors_that_the_job_catches_are_counted_and_are_no_death(launch):
    running, report = run(launch, "too_large", 3, 4)
    on_gpu = the(report["series"], scope="process", resource="gpu")
    assert (running.returncode, report["deaths"], report["caught_gpu_errors"]) == (0, [], 4)
    assert 4 in [allocator.get("ooms") for allocator in on_gpu["allocators"]]


@pytest.mark.whole_gpu
def test_a_leak_that_the_job_handles_with_an_exit(launch):
    running, report = run(launch, "fill", 45)
    [death] = report["deaths"]
    assert (running.returncode, death["kind"], death["pattern"], death["certain"]) == (1, "gpu-oom", "leak", True)
    assert death["location"]["function"] == "gpu_bytes"
