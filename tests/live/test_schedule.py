"""Warm-ups, deadlines and descriptors, with real processes."""

import json
import os
import re
import time

import pytest

from tests.support.live import job, memslope, the, wait_for


def schedule_of(path):
    lines = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return next((line["schedule"] for line in lines if "schedule" in line), None)


def test_an_agent_counts_from_the_start_of_the_job_that_it_finds(launch, tmp_path):
    before = time.monotonic()
    watched = launch(*job("flat"))
    watched.wait_for_output("ready")
    wait_for(lambda: time.monotonic() > before + 2)
    launch.agent("--pid", watched.pid, "--warmup=10m", "--deadline=2h", "--record=run.jsonl")
    schedule = wait_for(lambda: schedule_of(tmp_path / "run.jsonl"))
    assert (schedule["warmup"], schedule["deadline"]) == (600, 7200)
    assert 1 < -schedule["started"] < time.monotonic() - before + 0.2


@pytest.mark.parametrize("told_by", ["variable", "squeue"])
def test_slurms_end_time_is_found(launch, tmp_path, told_by):
    end = int(time.time()) + 5000
    squeue = tmp_path / "squeue"
    squeue.write_text(f'#!/bin/sh\n[ "$SLURM_TIME_FORMAT $*" = "%s --noheader --jobs=42 --format=%e" ] && echo {end}\n')
    squeue.chmod(0o755)
    by_squeue = {"SLURM_JOB_ID": "42", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    running = launch.run(*job("flat"), env=by_squeue if told_by == "squeue" else {"SLURM_JOB_END_TIME": str(end)})
    metrics = running.wait_for_metrics(lambda metrics: metrics.all("job_end_timestamp_seconds"))
    assert metrics.value("job_end_timestamp_seconds") == pytest.approx(end, abs=10)


@pytest.mark.parametrize("variables", [{"SLURM_JOB_END_TIME": "soon"}, {"SLURM_JOB_ID": "42"}])
def test_an_end_time_that_slurm_does_not_tell_is_no_deadline(launch, tmp_path, variables):
    running = launch.run(*job("flat"), env=variables | {"PATH": str(tmp_path)})
    assert not running.wait_for_metrics(lambda metrics: metrics.all("container_memory_bytes")).all(
        "job_end_timestamp_seconds"
    )


def test_a_recording_keeps_its_warm_up_and_analyze_can_change_it(launch, tmp_path):
    running = launch.run(*job("leak"), options=["--warmup=1h", "--record=run.jsonl"])
    running.wait_for_output("memslope: leaking")
    running.terminate()
    running.wait(30)

    def doubt(*options):
        report = json.loads(memslope("analyze", "--json", *options, tmp_path / "run.jsonl").stdout)
        return the(report["series"], scope="container", resource="host")["forecast_doubt"]

    assert doubt("--limit=1Ti") == "warm-up"
    assert doubt("--limit=1Ti", "--warmup=0") == "ample-headroom"
    assert doubt("--limit=1Ti", "--deadline=10m") == "deadline-first"


def test_each_line_in_a_log_has_its_time(launch):
    running = launch.run(*job("leak"))
    running.wait_for_output("memslope: leaking")
    running.terminate()
    running.wait(30)
    ours = [line for line in running.output().splitlines() if "memslope: " in line]
    assert len(ours) >= 3
    assert [line for line in ours if not re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ memslope: ", line)] == []


def test_a_job_that_runs_out_of_descriptors_is_warned_of_and_explained(launch, tmp_path):
    program = "import os, time\nfor _ in range(1000):\n    os.open(os.devnull, os.O_RDONLY)\n    time.sleep(0.02)"
    command = ["sh", "-c", 'ulimit -n 400; exec "$@"', "sh", job()[0], "-c", program]
    running = launch.run(*command, options=["--report=r.json"])
    assert running.wait(60) == 1
    assert re.search(r"limit near: .* open file descriptors \d+, .* limit of 400 in", running.output())
    report = json.loads((tmp_path / "r.json").read_text())
    found = the(report["series"], scope="process", resource="host")["open_fds"]
    assert (report["verdict"], report["risk"], found["limit"], found["verdict"]) == (
        "leaking",
        "critical",
        400,
        "leaking",
    )
