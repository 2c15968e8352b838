"""Launchers whose tasks run elsewhere: known by the command or by the processes, and never mistaken for an errand."""

import json
import os
import re
import shlex

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.collectors.launchers import collector
from memslope.collectors.launchers.command import launcher_of
from memslope.model.events import Events, JobExit
from memslope.model.samples import Sample
from tests.support.findings import GIB, total
from tests.support.live import MEMSLOPE, memslope, wait_for

TICKS = os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/slurm/bin/srun -n 8 python train.py", "srun"),
        ("env -u X A=/bin/time sudo -u me -E timeout -s INT 1.5h nice -n 5 nohup sbatch job.sh", "sbatch"),
        ("docker --context gpu -D run --rm image", "docker run"),
        ("docker container exec c python train.py", "docker container exec"),
        ("docker compose -f train.yaml up", "docker compose up"),
        ("podman --remote run image", "podman run"),
        ("kubectl -n ml --context=a exec pod -- python train.py", "kubectl exec"),
        ("python3 /venv/bin/ray job submit -- python train.py", "ray job submit"),
        ("ssh -tt -p22 -o User=N -L 6006:localhost:6006 host python train.py -N", "ssh"),
        ("ssh host", "ssh"),
        ("bash -lc 'cd /x && ssh host mkdir y; A=1 exec srun python train.py 2>&1 | tee log'", "srun"),
        ("python train.py --launcher srun", None),
        ("env python train.py ssh host", None),
        ("sh -c 'ssh host mkdir x; python train.py'", None),
        ("sh -c 'ssh host cat data | python train.py'", None),
        ("sh -c 'srun hostname; echo \"$(python train.py)\"'", None),
        ("sh -c 'echo srun'", None),
        ('sh -c "srun \'unclosed"', None),
        ("sh -c", None),
        ("docker ps --filter run", None),
        ("kubectl port-forward pod 6006", None),
        ("ray start --head --block", None),
        ("systemd-run --user --scope python train.py", None),
        ("ssh -fNL 6006:localhost:6006 host", None),
        ("ssh host -R 80:localhost:80 sleep 1d", None),
        ("ssh -l me host rsync --server .", None),
    ],
)
def test_a_command_is_known_by_what_it_runs(command, name):
    launcher = launcher_of(shlex.split(command))
    assert (launcher and launcher.name) == name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("#!/usr/bin/env bash\n#SBATCH -N 2\n# It's big.\nmodule load cuda\nsrun \\\n  python train.py\n", "srun"),
        ("#!/bin/sh\nsrun hostname\ncd /x # then\npython train.py\n", None),
        ("#!/bin/sh\n./submit\n", None),
    ],
)
def test_a_plain_script_is_read(tmp_path, monkeypatch, text, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "submit").write_text(text)
    (tmp_path / "submit").chmod(0o755)
    for command in ["./submit"], ["bash", "-e", "submit"]:
        launcher = launcher_of(command)
        assert (launcher and launcher.name) == name


# Each process has its parent, its first and last second, and its command. The first has PID 10.
@pytest.mark.parametrize(
    ("processes", "is_busy", "blind"),
    [
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "srun python train.py"), (11, 0, 30, "srun")], False, (1, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "sh /bin/docker run x"), (11, 0, 30, "python x")], False, (3, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 10, "python prepare.py"), (10, 10, 30, "ssh h train")], True, (13, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 1, "sbatch x"), (10, 1, 30, "sleep 30")], False, (1, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "python monitor.py"), (10, 0, 30, "srun x")], False, (1, 30)),
        ([(0, 0, 30, "python driver.py"), (10, 1, 30, "kubectl exec pod -- train")], False, (6, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 5, "ssh h stage"), (10, 5, 30, "python train.py")], True, (3, 5)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 2, "ssh h mkdir"), (10, 2, 30, "python train.py")], False, None),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "docker run redis"), (10, 0, 30, "python train.py")], False, None),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "srun nvidia-smi"), (10, 0, 30, "python train.py")], True, None),
        ([(0, 0, 30, "python train.py"), (10, 15, 25, "ssh h upload")], False, None),
        ([(0, 0, 30, "python train.py"), (10, 0, 30, "ssh h tail -f log")], True, None),
        ([(0, 0, 30, "python train.py"), (10, 0, 30, "ssh -N -L 1:h:1 h"), (10, 0, 30, "docker ps")], False, None),
    ],
)
def test_a_launcher_counts_while_the_job_only_waits_for_it(proc, monkeypatch, processes, is_busy, blind):
    now, seen = 0, []
    monkeypatch.setattr(collector, "age_of", lambda started: now - started / TICKS)
    monkeypatch.setattr(proc.procfs, "cpu_seconds", lambda pid: now * is_busy)
    for now in range(30):
        for pid, (parent, start, end, command) in enumerate(processes, 10):
            if now == start:
                proc.add(pid, *command.split(), parent=parent, started=start * TICKS)
            elif now == end:
                proc.kill(pid)
        if now == 0:
            sampler = proc.sampler(10)
            monkeypatch.setattr(sampler.clock, "read", lambda: now)  # noqa: B023
        seen += [now for issue in sampler.take().issues if issue.source == "launcher" and issue.reason == "elsewhere"]
    assert seen == (list(range(*blind)) if blind else [])


def test_a_run_around_srun_says_where_to_put_memslope_and_has_no_verdict(launch, tmp_path):
    (tmp_path / "srun").write_text("#!/bin/sh\nwhile [ ! -e done ]; do sleep 0.1; done\n")
    (tmp_path / "srun").chmod(0o755)
    options = ["--interval", "0.02", "--sustain", "0.2", "--fail-on-leak", "--report", "r.json", "--record", "r.jsonl"]
    running = launch(*MEMSLOPE, "run", *options, "--", "./srun", "--token=secret")
    running.wait_for_output("memslope: `srun` has its tasks run elsewhere.*`srun memslope run -- COMMAND`")
    wait_for(lambda: (tmp_path / "r.jsonl").read_text().count("\n") > 20)
    (tmp_path / "done").touch()
    assert running.wait(60) == 0
    assert "Verdict: unknown, as the job's tasks r" in running.output()
    assert "--fail-on-leak has checked nothing" in running.output()
    assert not re.search("stable|Suggested", running.output())
    assert "secret" not in running.output() + (tmp_path / "r.jsonl").read_text()
    for text in (tmp_path / "r.json").read_text(), memslope("analyze", "--json", tmp_path / "r.jsonl").stdout:
        report = json.loads(text)
        assert ('"stable"' in text, report["suggested_limit_bytes"]) == (False, None)
        assert (report["verdict"], "elsewhere" in [gap["reason"] for gap in report["gaps"]]) == ("unknown", True)


@pytest.mark.parametrize(
    ("waits", "status", "verdict"),
    [
        (range(5), 0, "stable"),
        (range(95, 100), 0, "stable"),
        (range(95, 100), 137, "unknown"),
        (range(85, 100), 0, "unknown"),
        (range(15), 0, "stable"),
        (range(60), 0, "unknown"),
    ],
)
def test_a_short_wait_for_a_launcher_costs_a_run_its_verdict_only_if_it_fails_there(waits, status, verdict):
    analyzer, issue = Analyzer(30, will_finish=True), launcher_of(["srun"]).issue
    for time in range(100):
        analyzer.feed(Sample(time, [total(GIB)], (issue,) if time in waits else ()))
    analyzer.feed(Sample(100, [], events=Events(job_exit=JobExit(status, 1)), events_only=True))
    findings = analyzer.finish()
    assert (findings.verdict, findings.shown[0].assessment.verdict) == (verdict, verdict)
