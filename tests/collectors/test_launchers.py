"""Launchers whose tasks run elsewhere: known by the command or by the processes, and never mistaken for an errand."""

import json
import os
import re
import shlex
import sys

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.collectors.launchers import collector
from memslope.collectors.launchers.command import launcher_of
from memslope.model.events import Events, JobExit
from memslope.model.samples import Sample
from tests.support.findings import GIB, MIB, finding, play, process, total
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
        ("sh -c 'ssh host mkdir x; python train.py'", "ssh"),
        ("python -c 'import os; os.system(f\"qsub {job}\")'", "qsub"),
        ("sh -c 'echo srun'", None),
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
        ("#!/bin/sh\nid=$(sbatch --parsable job.sh)\nssh host touch done\n", "sbatch"),
        ("#!/bin/sh\nfor lr in 1 2; do docker run -d image $lr; done\n", "docker run"),
        ('#!/usr/bin/python3\nsubprocess.run(["kubectl", "apply", "-f", path])\n', "kubectl apply"),
        ("#!/bin/sh\nsource inner.sh\n", "bsub"),
        ("#!/bin/sh\n# srun it\necho use srun # or; ssh host\npython train.py --launcher srun\n", None),
        ("#!/bin/sh\n./submit\n", None),
    ],
)
def test_a_script_is_searched(tmp_path, monkeypatch, text, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inner.sh").write_text("bsub <job")
    (tmp_path / "submit").write_text(text)
    (tmp_path / "submit").chmod(0o755)
    for command in ["./submit"], ["bash", "-e", "submit"]:
        launcher = launcher_of(command)
        assert (launcher and launcher.name) == name


# Each process has its parent, its first and last second, and its command. The first has PID 10.
# A command that has `train.py` or `big` holds 60 MiB, and any other 10 MiB.
@pytest.mark.parametrize(
    ("processes", "is_busy", "blind"),
    [
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "srun python train.py"), (11, 0, 30, "srun")], False, (1, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "sh /bin/docker run x"), (11, 0, 30, "python x")], False, (3, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 10, "python prepare.py"), (10, 10, 30, "ssh h train")], True, (13, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 1, "sbatch x"), (10, 1, 30, "sleep 30")], False, (1, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "python monitor.py"), (10, 0, 30, "srun x")], False, (1, 30)),
        ([(0, 0, 30, "python driver.py"), (10, 1, 30, "kubectl exec pod -- train")], False, (4, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 5, "ssh h stage"), (10, 5, 30, "python train.py")], True, (3, 5)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 2, "ssh h mkdir"), (10, 2, 30, "python train.py")], False, None),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "docker run redis"), (10, 0, 30, "python train.py")], False, None),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "srun nvidia-smi"), (10, 0, 30, "python train.py")], True, None),
        ([(0, 0, 30, "python prep.py"), (10, 25, 30, "docker run x")], False, (25, 30)),
        ([(0, 0, 30, "python sweep.py"), (10, 0, 1, "docker run -d x")], False, (5, 30)),
        ([(0, 0, 30, "python big.py"), *((10, t, t + 3, "ssh h go") for t in range(0, 30, 3))], False, (4, 30)),
        ([(0, 0, 30, "sh /bin/srun x"), (10, 0, 30, "python train.py")], False, None),
        ([(0, 0, 30, "ssh h go"), (10, 0, 30, "python big-proxy.py")], False, (3, 30)),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 1, "ssh h mkdir"), (10, 1, 30, "./small")], True, None),
        ([(0, 0, 30, "bash job.sh"), (10, 0, 30, "sleep 30")], False, None),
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
                size = (60 if re.search("train.py|big", command) else 10) * MIB
                proc.add(pid, *command.split(), parent=parent, started=start * TICKS, anonymous=size)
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


@pytest.mark.parametrize(("first", "is_blind"), [("sleep 0.3", True), ("python train.py", False)])
def test_a_brief_sbatch_costs_the_verdict_unless_local_work_was_seen(launch, tmp_path, first, is_blind):
    (tmp_path / "sbatch").write_text("#!/bin/sh\n")
    (tmp_path / "sbatch").chmod(0o755)
    # It ends once the recording has it at its full size.
    wait = "while not re.search(r'\\b6\\d{7}\\b', open('r.jsonl').read()) and time.time() < end: time.sleep(0.05)"
    (tmp_path / "train.py").write_text(f"import re, time\nkept, end = b'x' * 60_000_000, time.time() + 2\n{wait}\n")
    script = f"{first.replace('python', sys.executable)}; id=$(./sbatch job.sh)"
    running = launch(*MEMSLOPE, "run", "--interval", "0.02", "--record", "r.jsonl", "--", "sh", "-c", script)
    assert running.wait(60) == 0
    assert ("`sbatch` has its tasks run elsewhere" in running.output()) == is_blind
    assert not (is_blind and re.search("stable|Suggested|This lasted", running.output()))


@pytest.mark.parametrize(("trainer_ends", "size"), [(80, 64 * MIB), (20, MIB)])
def test_the_whole_job_keeps_its_size_through_an_epilogue(trainer_ends, size):
    def readings(time):
        return [total(64 * MIB), process(1, 63 * MIB)] if time < trainer_ends else [total(MIB)]

    play(analyzer := Analyzer(30, will_finish=True), 100, readings)
    analyzer.feed(Sample(100, [], events=Events(job_exit=JobExit(0, 1)), events_only=True))
    assert finding(analyzer.finish(), "host").reading.bytes == size
