"""Causes from outside, and the probe's way to the agent, with real processes."""

import json
import sys

import pytest

from memslope.importers.recording import Recording
from tests.support import gpus
from tests.support.live import GIB, MIB, ROOT, job, memslope, the, wait_for
from tests.support.probed import children_of

GPU_JOB = sys.executable, ROOT / "tests/programs/gpu_job.py"
KEEPS = "import time\nkept = []\nfor _ in range(1200): kept.append(b'x' * 500_000); time.sleep(0.05)"


def with_cause(running, cause, resource="host"):
    return running.wait_for_metrics(lambda metrics: metrics.all("container_cause", cause=cause, resource=resource))


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [("copy_on_write", "worker-copy-on-write"), ("pile_up", "process-pile-up"), ("shared_maps", "shared-memory")],
)
def test_from_outside(launch, behaviour, cause):
    running = launch.run(*job(behaviour))
    with_cause(running, cause)
    running.wait_for_output(f"Cause: {cause}: .*\n.* memslope: Next: ")


def test_python_without_the_probe_gets_no_cause_and_is_told_of_it(launch):
    running = launch.run(sys.executable, "-c", KEEPS)
    running.wait_for_output("Next: Look inside the running job")
    metrics = running.metrics()
    assert (metrics.all("container_cause"), metrics.all("source_up", source="probe")) == ([], [])
    assert "retained-objects" in metrics.all("container_diagnosis_info")[0].labels["likely"]


def test_one_import_is_enough_and_a_recording_keeps_the_cause(launch, tmp_path):
    trainer = launch(sys.executable, "-c", f"import memslope.probe\n{KEEPS}")
    agent = launch.agent("--pid", trainer.pid, "--record=run.jsonl")
    metrics = agent.wait_for_metrics(lambda found: found.all("container_diagnosis_info", code_location="<string>:4"))
    [told] = metrics.all("container_diagnosis_info", resource="host", cause="retained-objects", holder="kept")
    assert (told.labels["evidence"], metrics.value("source_up", source="probe")) == (
        "<string>:4 keeps bytes objects, held by `kept`",
        1,
    )
    agent.wait_for_output("Cause: retained-objects: <string>:4 keeps .* held by `kept`")
    agent.kill()
    agent.wait()
    replayed = memslope("analyze", "--json", "--report", tmp_path / "run.html", tmp_path / "run.jsonl")
    found = the(json.loads(replayed.stdout)["series"], scope="process")
    assert (found["cause"], found["holder"], found["location"]["line"]) == ("retained-objects", "kept", 4)
    assert "retained-objects</b>: <code>&lt;string&gt;:4</code> keeps " in (tmp_path / "run.html").read_text()
    assert trainer.poll() is None


def test_the_jobs_python_path_is_kept():
    show = "--", "sh", "-c", "echo $PYTHONPATH"
    stated, unset = (
        memslope("run", "--probe", *show, env=variables).stdout for variables in ({"PYTHONPATH": "/a:/b"}, {})
    )
    assert (stated, unset.endswith("/probe/boot\n")) == (f"{unset.strip()}:/a:/b\n", True)


def test_a_probe_that_was_asked_for_and_never_came_is_told():
    for option, told in ("-E", True), ("-u", False):
        done = memslope(
            "run", "--probe", "--interval=0.1", "--", sys.executable, option, "-c", "import time; time.sleep(3)"
        )
        assert ("no process has one" in done.stderr) is told


def test_no_snapshot_is_taken_near_the_limit(launch):
    running = launch.run(sys.executable, "-c", KEEPS, options=["--probe", "--limit=90Mi", "--record=run.jsonl"])
    running.wait_for_metrics(lambda metrics: (metrics.value("container_memory_bytes", resource="host") or 0) > 90 * MIB)
    assert running.metrics().value("source_up", source="probe") == 1
    assert "gains" not in running.log.with_name("run.jsonl").read_text()


WORKERS = """
import multiprocessing, os, time
class Clips:
    seen = []
    def __getitem__(self, index):
        self.seen.append(os.urandom(200_000))
def work(dataset):
    for index in range(1500):
        dataset[index]
        time.sleep(0.04)
if __name__ == "__main__":
    for _ in range(2):
        multiprocessing.get_context(os.environ["METHOD"]).Process(target=work, args=(Clips(),)).start()
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_looks_inside_the_workers_that_grow_one_at_a_time(launch, tmp_path, method):
    (tmp_path / "train.py").write_text(WORKERS)
    running = launch.run(sys.executable, "train.py", options=["--probe"], env={"METHOD": method})
    most = 0

    def has_line(metrics):
        nonlocal most
        pids = {int(sample.labels["pid"]) for sample in metrics.all("process_memory_bytes")}
        most = max(most, sum(len(children_of(pid)) for pid in pids))
        return metrics.all("container_diagnosis_info", holder="Clips.seen", code_location="train.py:6 in __getitem__")

    running.wait_for_metrics(has_line)
    assert most <= 1


@pytest.mark.parametrize("has_cgroup", [True, False])
def test_the_snapshots_child_is_in_no_figure(launch, tmp_path, request, has_cgroup):
    """A whole snapshot of this job copies some 100 MiB."""
    code = """
import ctypes, time
dataset = [[str(number)] for number in range(800_000)]
for _ in range(3000):
    ctypes.CDLL(None).strdup(b"x" * 30_000)
    time.sleep(0.02)
"""
    prefix = request.getfixturevalue("in_cgroup") if has_cgroup else ()
    running = launch.run(sys.executable, "-c", code, options=["--probe", "--record=run.jsonl"], prefix=prefix)
    running.wait_for_output("<string>:5")
    with open(tmp_path / "run.jsonl") as file:
        samples = [
            {r.subject.scope: r for r in s.readings if r.subject.resource == "host"} for s in Recording(file).samples()
        ]
    steady = [sample for sample in samples[len(samples) // 4 :] if "process" in sample]
    assert {(*sample, sample["container"].details.processes) for sample in steady} == {("container", "process", 1)}
    assert max(abs(sample["container"].bytes - sample["process"].bytes) for sample in steady) < 15 * MIB


def test_a_slow_exit_is_not_the_end_of_a_leak(tmp_path):
    code = """
import time
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(3)
slow, kept = Slow(), []
for _ in range(160):
    kept.append(b"x" * 500_000)
    time.sleep(0.05)
"""
    done = memslope("run", "--probe", "--interval=0.2", "--fail-on-leak", "--", sys.executable, "-c", code)
    assert "Verdict: leaking" in done.stderr


def test_a_reserve_that_grows_in_slowing_steps(launch):
    """Without NVML, the GPU's figures are the probe's."""
    running = launch.run(*GPU_JOB, "pytorch", "fragments", options=["--probe"])
    metrics = with_cause(running, "allocator-fragmentation", "gpu")
    assert metrics.value("container_limit_bytes", resource="gpu", gpu=1) == 16 * GIB
    assert metrics.value("process_memory_bytes", resource="gpu") == metrics.value(
        "process_allocator_bytes", counter="reserved"
    )
    assert (
        metrics.value("process_allocator_leaking", counter="allocated"),
        metrics.value("process_allocator_retries_total"),
    ) == (0, 3)
    running.wait_for_output(r"live tensors stay near 1.4 GiB.*\n.*expandable_segments:True")


def test_live_tensors_that_grow_are_not_fragmentation(launch):
    running = launch.run(*GPU_JOB, "pytorch", "leaks", options=["--probe", "--record=run.jsonl"])
    wait_for(lambda: running.url and '"gains"' in running.log.with_name("run.jsonl").read_text())
    found = wait_for(
        lambda: (
            (one := the(running.report()["series"], scope="process", resource="gpu"))["verdict"] == "leaking" and one
        )
    )
    assert (found["cause"], found["likely_causes"][0]["cause"]) == (None, "retained-tensors")


@pytest.mark.parametrize("framework", ["pytorch", "jax", "tensorflow"])
def test_a_leak_under_a_pool_that_the_driver_sees_as_flat(launch, driver, framework):
    running = launch.run(
        *GPU_JOB,
        framework,
        "leaks-in-pool",
        options=["--probe"],
        env=driver.env,
        prefix=gpus.in_container(gpus.open_module("570.86.15")),
    )
    pid = int(running.wait_for_output(r"pid (\d+)")[1])
    driver.act(gpus.device(0, 12 * GIB), gpus.process(0, pid, 12 * GIB))
    metrics = running.wait_for_metrics(lambda metrics: metrics.value("container_leaking", resource="gpu", gpu=0))
    assert metrics.value("process_memory_bytes", resource="gpu") == 12 * GIB
    assert metrics.value("container_slope_bytes_per_second", resource="gpu") == pytest.approx(100 * MIB, rel=0.2)
    room = (12 * GIB if framework == "jax" else gpus.TOTAL) - metrics.value(
        "process_allocator_bytes", counter="allocated"
    )
    assert metrics.value("container_time_to_limit_seconds", resource="gpu") == pytest.approx(
        room / (100 * MIB), rel=0.25
    )
    assert running.report()["verdict"] == "leaking"
