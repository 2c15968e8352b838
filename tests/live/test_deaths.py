"""Real deaths by memory under `run` and `agent`, and ends that are none.

memslope stays outside the cgroup: an allocation of its own, while the victim exits, can have the kernel kill again.
"""

import html
import json
import subprocess
import sys
from pathlib import Path

import pytest

from memslope.reports.death_summaries import from_lines
from tests.support import needs
from tests.support.cgroups import LIMIT
from tests.support.live import MEMSLOPE, MIB, ROOT, memslope, the, wait_for

LEVEL_SAMPLES = 35  # Some 3.5 s, after which a job counts as having levelled off.


def dying(*arguments):
    return [sys.executable, str(ROOT / "tests/programs/dying_job.py"), *map(str, arguments)]


class Run:
    def __init__(self, launch, command, prefix=(), options=()):
        self.report_path, self.recording = launch.directory / "report.json", launch.directory / "run.jsonl"
        files = ["--report", self.report_path, "--record", self.recording]
        self.process = launch.run(*command, options=[*files, *options], prefix=prefix, stdin=subprocess.PIPE, text=True)

    def go_on(self, after="level", samples=LEVEL_SAMPLES):
        self.wait(after, samples)
        print(file=self.process.stdin, flush=True)
        return self

    def wait(self, after="level", samples=LEVEL_SAMPLES):
        self.process.wait_for_output(f"(?m)^{after}$")
        wait_for_samples(self.recording, samples)

    def finish(self, status):
        assert self.process.wait(60) == status
        self.output = self.process.output()
        return json.loads(self.report_path.read_text())


def wait_for_samples(recording, count):
    wait_for(recording.exists)
    enough = recording.read_text().count("\n") + count
    wait_for(lambda: recording.read_text().count("\n") >= enough)


def facts(report):
    return [(death["kind"], death["pattern"], death["name"], death["certain"]) for death in report["deaths"]]


def total(report):
    return the(report["series"], scope="container", resource="host")


def test_a_spike_is_told_in_the_summary_the_reports_and_the_recording(launch, in_cgroup):
    run = Run(launch, [*in_cgroup, "sh", "-c", '"$@"; exit $?', "sh", *dying("spike")]).go_on()
    report = run.finish(137)
    assert facts(report) == [("oom-kill", "spike", "dying_job.py", True)]
    [death] = report["deaths"]
    assert death["level_bytes"] == pytest.approx(105 * MIB, abs=10 * MIB)
    assert total(report)["peak_bytes"] > 0.9 * LIMIT
    assert report["suggested_limit_bytes"] > LIMIT
    summary = run.output.partition("the job was OOM-killed")[2]
    for words in "died of memory in a spike", f"pid {death['pid']}) was OOM-killed", "Not a leak.", "more than 400 MiB":
        assert words in summary
    assert "no leak found" not in summary
    assert json.loads(memslope("analyze", "--json", run.recording).stdout)["deaths"][0] | {"source": None} == death
    memslope("analyze", "--report", page := launch.directory / "page.html", run.recording)
    assert death["explanation"] in html.unescape(page.read_text())


def test_a_job_that_never_fits(launch, in_cgroup):
    report = Run(launch, [*in_cgroup, *dying("too_small")], options=["--warmup=1m"]).finish(137)
    assert facts(report) == [("oom-kill", "too-small", "dying_job.py", True)]
    assert report["suggested_limit"]["basis"] == "more-than"


def test_the_worker_that_was_killed_is_named_while_the_job_goes_on(launch, in_cgroup):
    run = Run(launch, [*in_cgroup, *dying("worker")]).go_on()
    metrics = run.process.wait_for_metrics(lambda m: m.all("container_death_timestamp_seconds"))
    [series] = metrics.all("container_death_timestamp_seconds")
    assert [series.labels.get(name) for name in ("kind", "pattern", "certain")] == ["oom-kill", "spike", "true"]
    assert metrics.value("container_death_limit_bytes", kind="oom-kill") == LIMIT
    report = run.go_on("went on", 2).finish(0)
    parent = the(report["series"], scope="process", role="main")["pid"]
    assert report["deaths"][0]["pid"] == int(series.labels["pid"]) != parent
    assert len(report["deaths"]) == 1


def test_a_neighbour_that_fills_the_cgroup_is_blamed(launch, in_cgroup):
    # The kernel kills the largest, unless it is told to prefer another.
    run = Run(launch, [*in_cgroup, "choom", "-n", "1000", "--", *dying("spike")])
    neighbour = launch(*in_cgroup, *dying("spike"), stdin=subprocess.PIPE, text=True)
    neighbour.wait_for_output("level")
    run.wait()
    print(file=neighbour.stdin, flush=True)
    neighbour.wait(60)
    report = run.finish(137)
    assert facts(report) == [("oom-kill", "neighbour", "dying_job.py", True)]
    assert report["suggested_limit"]["basis"] == "peak"


def test_a_neighbours_own_kill_is_not_the_jobs(launch, in_cgroup):
    run = Run(launch, [*in_cgroup, *dying("peak", "at-the-end")])
    neighbour = launch(*in_cgroup, *dying("spike"), stdin=subprocess.PIPE, text=True)
    neighbour.wait_for_output("level")
    run.wait(samples=3)
    print(file=neighbour.stdin, flush=True)
    assert neighbour.wait(60) == -9
    assert run.go_on(samples=3).finish(0)["deaths"] == []


@pytest.mark.parametrize(("name", "status"), [("killed", 137), ("raises", 1)])
def test_another_end_near_the_limit_is_no_death(launch, in_cgroup, name, status):
    run = Run(launch, [*in_cgroup, *dying(name)]).go_on(samples=8)
    report = run.finish(status)
    assert total(report)["bytes"] > 0.9 * LIMIT
    assert report["deaths"] == []
    assert "OOM" not in run.output


@pytest.mark.parametrize("when", ["meanwhile", "at-the-end"])
def test_a_peak_between_two_samples_counts(launch, when):
    # What memslope's own parent has held is no part of the job's peak, and does not hide it.
    large_parent = [sys.executable, "-c", "import os, sys; b'x' * (300 << 20); os.execv(sys.argv[1], sys.argv[1:])"]
    run = Run(launch, dying("peak", when), large_parent, options=["--interval=1.5", "--limit=4Gi"]).go_on(samples=1)
    report = (run.go_on("peaked", 1) if when == "meanwhile" else run).finish(0)
    for series in total(report), the(report["series"], scope="process"):
        assert series["peak_bytes"] == pytest.approx(225 * MIB, abs=8 * MIB)
    assert 1.2 * total(report)["peak_bytes"] <= report["suggested_limit_bytes"] <= 288 * MIB
    assert report["suggested_limit"]["oversized"]


@pytest.mark.parametrize("status", [1, 0])
def test_running_out_of_descriptors_is_a_likely_death_if_the_job_fails(launch, status):
    report = Run(launch, ["prlimit", "--nofile=64", *dying("descriptors", status)]).finish(status)
    assert facts(report) == [("too-many-files", "leak", "dying_job.py", False)] * status


def test_a_dev_shm_that_fills_between_two_samples(launch):
    needs.need(subprocess.run(["unshare", "--mount", "true"]).returncode == 0, "a mount namespace")
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"', "sh"]
    report = Run(launch, dying("shm"), prefix).go_on(samples=3).finish(1)
    assert [(death["kind"], death["certain"]) for death in report["deaths"]] == [("shm-full", False)]


def test_an_agent_that_is_stopped_right_after_the_kill_has_it_in_its_termination_message(launch, in_cgroup, tmp_path):
    job = launch(*in_cgroup, *dying("spike"), stdin=subprocess.PIPE, text=True)
    job.wait_for_output("level")
    message, recording = tmp_path / "message", tmp_path / "agent.jsonl"
    options = ["--pid", job.pid, "--interval=60", "--termination-log", message, "--record", recording]
    agent = launch(*MEMSLOPE, "agent", "--listen=127.0.0.1:0", *options)
    wait_for(lambda: recording.exists() and '"scope":"process"' in recording.read_text())
    print(file=job.stdin, flush=True)
    assert job.wait(60) == -9
    agent.terminate()
    assert agent.wait(60) == 0
    [death] = from_lines(Path(message).read_text())
    assert (death.kind, death.pid, death.certain, death.limit_bytes) == ("oom-kill", job.pid, True, LIMIT)
    assert "stable" not in message.read_text()
