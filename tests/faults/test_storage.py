"""The state or the recording is on a full or read-only file system, or is damaged."""

import contextlib
import os
import random
import resource
import signal

import pytest

from memslope.kube.handover import Handover
from memslope.model.findings import Findings
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import Sample
from tests.faults.harness import frozen, keeps_sampling, recorded, wait_for_gap, wait_for_no_gap
from tests.support.live import MEMSLOPE, job, memslope, wait_for

OUTPUTS = "state", "record"
NOISE = random.Random(1).randbytes(5000)


class Disk:
    """A small file system of the agent's own."""

    def __init__(self, launch, sandbox, directory):
        self._launch, self._sandbox, self._point = launch, sandbox, directory / "disk"
        self._point.mkdir()
        sandbox.do("mount", "-t", "tmpfs", "-o", "size=1m", "none", self._point)
        self.root = sandbox.path(self._point)
        sandbox.start(5000, *job("leak", 90, 1))

    def agent(self):
        paths = f"--state={self._point}/state", f"--record={self._point}/run.jsonl"
        return self._launch.agent(*paths, prefix=self._sandbox.enter)

    def fill(self):
        with (self.root / "filler").open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(4096))

    def free(self):
        (self.root / "filler").unlink()

    def remount(self, mode):
        self._sandbox.do("mount", "-o", f"remount,bind,{mode}", self._point)

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*.jsonl")}

    def history(self):
        return sorted(self.root.glob("state/history-*"))


@pytest.fixture
def disk(launch, sandbox, tmp_path):
    return Disk(launch, sandbox, tmp_path)


def wait_for_trouble(agent, cause):
    agent.wait_for_output(f"cannot keep history in .*: {cause}")
    agent.wait_for_output(f"cannot record to .*: {cause}")
    for source in OUTPUTS:
        wait_for_gap(agent, source=source, reason="unwritable")
    keeps_sampling(agent)


def wait_for_recovery(agent):
    agent.wait_for_output("history is kept in .* again")
    agent.wait_for_output("recording to .* goes on")
    wait_for_no_gap(agent, reason="unwritable")
    keeps_sampling(agent)
    assert agent.output().count("cannot ") == len(OUTPUTS), agent.output()


def test_a_disk_that_fills_costs_only_the_samples_of_that_time(disk):
    agent = disk.agent()
    keeps_sampling(agent)
    disk.fill()
    wait_for_trouble(agent, "No space left")
    before = disk.contents()
    counts = {path: len(recorded(path)) for path in before}
    assert len(before) == len(OUTPUTS)

    disk.free()
    wait_for_recovery(agent)
    for path, content in before.items():
        samples = recorded(path)
        assert path.read_bytes().startswith(content)
        assert len(samples) > counts[path] + 1 > 1
        sizes = [r.bytes for sample in samples[2:] for r in sample.readings if r.subject.name == "job.py"]
        assert sizes[-1] > sizes[0]


@pytest.mark.parametrize("cause", ["No space left", "Read-only file system"])
def test_an_agent_that_restarts_where_it_cannot_write(disk, cause):
    first = disk.agent()
    keeps_sampling(first)
    os.killpg(first.pid, signal.SIGKILL)
    wait_for(lambda: not is_serving(first))
    before = disk.contents()
    disk.fill() if cause == "No space left" else disk.remount("ro")

    agent = disk.agent()
    wait_for_trouble(agent, cause)
    assert "going on with the history" in agent.output()

    disk.free() if cause == "No space left" else disk.remount("rw")
    wait_for_recovery(agent)
    assert set(before.values()) < set(disk.contents().values())
    assert recorded(disk.root / "run.jsonl")[0].time > recorded(disk.root / "run.1.jsonl")[0].time
    assert recorded(disk.history()[-1])[0].time > recorded(disk.history()[0])[-1].time


def is_serving(agent):
    with contextlib.suppress(OSError):
        return agent.get("/healthz")


def test_run_still_refuses_before_the_job_starts(tmp_path):
    done = memslope("run", "--record=/dev/full", "--", "touch", "started", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "No space left" in done.stderr


def test_damaged_state_costs_only_the_damaged_part(launch, tmp_path):
    state, options = tmp_path / "state", ("--pid", launch(*job("leak", 90, 5)).pid, "--state=state")
    first = launch.agent(*options)
    first.wait_for_metrics(lambda metrics: metrics.value("process_leaking"))
    keeps_sampling(first)
    first.kill()
    first.wait()
    header = (state / "history-1.jsonl").read_bytes().partition(b"\n")[0]
    (state / "history-0.jsonl").write_bytes(NOISE)
    # So late that a second more would be lost in rounding.
    (state / "history-2.jsonl").write_bytes(header + b'\n{"t":1e18}\n')
    os.mkfifo(state / "history-3.jsonl")
    (state / "notes.txt").write_text("keep me")

    agent = launch.agent(*options)
    assert keeps_sampling(agent).value("process_leaking") == 1
    agent.wait_for_output(r"(?s)history-0.jsonl cannot be read.*history-2.jsonl cannot.*history-3.jsonl cannot")
    wait_for(lambda: len(recorded(state / "history-4.jsonl")) > 2)
    assert ((state / "notes.txt").read_text(), (state / "history-0.jsonl").read_bytes()) == ("keep me", NOISE)


def test_what_is_no_recording_is_left_alone_until_it_is_taken_away(launch, tmp_path):
    (path := tmp_path / "run.jsonl").write_bytes(NOISE)
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--record=run.jsonl")
    agent.wait_for_output("cannot record to run.jsonl: it exists and is not a recording")
    wait_for_gap(agent, source="record", reason="unwritable")
    keeps_sampling(agent)
    assert path.read_bytes() == NOISE

    path.unlink()
    wait_for_no_gap(agent, source="record")
    assert recorded(path)[0].readings


def test_files_that_are_changed_under_the_agent_are_begun_anew(launch, tmp_path):
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--record=run.jsonl", "--state=state")

    def newest():
        return tmp_path / "run.jsonl", max(tmp_path.glob("state/history-*"))

    def scribble(path):
        with path.open("ab") as file:
            file.write(b"scribble")

    def are_whole():
        with contextlib.suppress(Exception):
            return all(len(samples := recorded(path)) > 1 and samples[-1].readings for path in newest())

    wait_for(are_whole)
    for damage in os.unlink, lambda path: os.truncate(path, 0), scribble:
        with frozen(agent):
            for path in newest():
                damage(path)
        keeps_sampling(agent)
        wait_for(are_whole)
    agent.wait_for_output("run.jsonl was changed or removed")
    assert any(b"scribble" in path.read_bytes() for path in tmp_path.glob("run.*.jsonl"))


def test_a_termination_message_that_cannot_be_renewed_stays(launch, clocks, tmp_path):
    agent = launch.agent("--pid", launch(*job("flat")).pid, "--termination-log=message", env=clocks.env)
    message = tmp_path / "message"
    wait_for(lambda: agent.url and message.exists() and message.read_text())
    limits = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    clocks.skip(15)
    keeps_sampling(agent)
    assert "when last seen" in message.read_text()

    written = message.stat().st_mtime_ns
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, limits)
    wait_for(lambda: clocks.skip(1) or message.stat().st_mtime_ns != written)


def test_the_node_agent_is_asked_for_help_once_that_can_be_written(tmp_path):
    handover = Handover(str(state := tmp_path / "state"))
    sample = Sample(0.0, [], (SourceIssue("nvml", "no-access", Severity.FAILING, "No access."),))
    handover(sample, Findings())
    state.mkdir()
    handover(sample, Findings())
    assert [path.name for path in state.iterdir()] == ["no-gpu-access"]


def test_a_recording_on_standard_output_does_not_move_the_jobs_log(launch, tmp_path):
    command = "run", "--interval=0.1", "--record=/dev/stdout", "--", "sh", "-c", "echo hello; sleep 0.5"
    running = launch(*MEMSLOPE, *command)
    assert (running.wait(60), list(tmp_path.glob("*.log"))) == (0, [running.log])
