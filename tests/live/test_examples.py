"""Each example beside its fixed twin, judged with the default sustain as a finished run, and with the probe."""

import re
import subprocess
import sys
import time

import pytest

from memslope.importers.files import open_input
from memslope.importers.replay import replay_file
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions
from memslope.reports.json_report import build_report
from tests.support import needs
from tests.support.live import MEMSLOPE, ROOT, select, the, wait_for

CASES = ROOT / "examples/cases"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def judge(launch, tmp_path, name, *command, probe=True):
    """Returns a function that gives the series as soon as they meet a condition, were the run to end then."""
    record = tmp_path / f"{name}.jsonl"
    options = ["--probe"] * probe + ["--interval=0.2", f"--record={record}"]
    running = launch(*MEMSLOPE, "run", *options, "--", *command, env=ON_THE_CPU)
    wait_for(lambda: record.exists() and record.stat().st_size)

    def once(condition):
        while True:
            ended = running.poll() is not None
            with open_input(str(record)) as opened:
                series = build_report([(None, replay_file(opened, AnalysisSettings(), ReadOptions()))])["series"]
            if ended or condition(series):
                return series
            time.sleep(1)

    return once


def check_twins(launch, tmp_path, name, cause, *command, scope="process", with_line=False, probe=True):
    leaky, fixed = (
        judge(launch, tmp_path, "leaky", *command, probe=probe),
        judge(launch, tmp_path, "fixed", *command, "--fixed", probe=probe),
    )
    wanted = {"resource": "host", "verdict": "leaking", "cause": cause}

    def is_explained(series):
        found = [select(series, scope=each, **wanted) for each in (scope, "container")]
        return cause and all(found) and (found[0][0]["location"] or not with_line)

    series = leaky(is_explained)
    found = the(series, scope=scope, name=name, **wanted)
    assert found["seconds_to_limit"] > 0
    assert select(series, scope="container", **wanted)

    twin = fixed(lambda s: all(entry["verdict"] == "stable" for entry in select(s, resource="host")))
    assert select(twin, resource="host", verdict="leaking") == []
    assert select(twin, resource="host", cause=None) == select(twin, resource="host")
    assert the(twin, scope=scope, name=name)["verdict"] != "unknown"
    return found


@pytest.mark.parametrize(
    ("name", "cause", "holder", "line", "step"),
    [
        ("rebuilt_model.py", "reference-cycles", "Trial.scheduler.lr_lambdas", "self.scheduler =", "gc.collect()"),
        ("kept_loss.py", "retained-tensors", "validation_losses", "validation_losses.append", ".item()"),
        ("fragmentation.py", "allocator-fragmentation", "", "", "MALLOC_"),
        ("unreset_metric.py", "retained-tensors", ".predictions", "predictions.append", ".reset()"),
        # Matplotlib's calls use up a burst of the line watch, so on a busy machine it may miss this line.
        ("open_figures.py", "retained-objects", "Gcf.figs", "", "plt.close"),
        ("repeated_hooks.py", "retained-tensors", "._forward_hooks", "register_forward_hook", "hook"),
        ("disabled_collector.py", "reference-cycles", "dict", "", "gc.enable()"),
        ("native_call.py", "native-heap", "", "library.strdup(document)", "heaptrack"),
    ],
    ids=lambda value: value if value.endswith(".py") else "",
)
def test_pytorch(launch, tmp_path, name, cause, holder, line, step):
    needs.torch()
    command = sys.executable, CASES / name, "--seconds=120"
    found = check_twins(launch, tmp_path, name, cause, *command, with_line=bool(line))
    assert (holder in (found["holder"] or ""), step in found["next_step"]) == (True, True)
    if line:
        assert line in (CASES / name).read_text().splitlines()[found["location"]["line"] - 1]


def test_workers_over_a_python_list(launch, tmp_path):
    needs.torch()
    command = sys.executable, CASES / "worker_list.py", "--seconds=24"
    # Copied pages are not measured during a heap snapshot, which on a slow machine takes much of so short a run.
    check_twins(
        launch, tmp_path, "worker_list.py workers", "worker-copy-on-write", *command, scope="group", probe=False
    )


def test_the_native_loop(launch, tmp_path):
    compiler, program = [needs.program("c++"), "-std=c++17", "-O1", "-Wall", "-Werror"], tmp_path / "native_loop"
    subprocess.run([*compiler, CASES / "native_loop.cpp", "-o", program], check=True)
    check_twins(launch, tmp_path, "native_loop", "native-heap", program, "--seconds", 5)


def test_a_foreign_runtime_gets_only_likely_causes(launch, tmp_path):
    subprocess.run([needs.program("javac"), "-d", tmp_path, CASES / "ForeignRuntime.java"], check=True)
    found = check_twins(launch, tmp_path, "java", None, "java", "-cp", tmp_path, "ForeignRuntime", "--seconds", 8)
    assert "full garbage collection" in found["likely_causes"][0]["test"] == found["next_step"]


def test_the_leaking_rank_is_named(launch, tmp_path):
    needs.torch()

    def is_settled(series):
        calm = (
            select(series, role="rank", verdict="stable")
            and len(select(series, scope="process", verdict="leaking")) == 1
        )
        return calm and select(series, role="rank", verdict="leaking", cause="retained-tensors")

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    torchrun.append("--local-addr=127.0.0.1")
    series = judge(launch, tmp_path, "ranks", *torchrun, CASES / "leaking_rank.py", "--seconds=90")(is_settled)
    culprit = the(series, scope="process", verdict="leaking")
    assert (culprit["name"], culprit["role"], culprit["rank"]) == ("leaking_rank.py", "rank", 1)
    assert culprit["cause"] == "retained-tensors"
    assert re.search(r"`main\(\).seen`; of 2 ranks here only this one grew", "; ".join(culprit["evidence"]))
    assert the(series, role="rank", rank=0)["verdict"] == "stable"
    assert the(series, role="launcher")["name"] == "torch.distributed.run"
    groups = select(series, scope="group", name="leaking_rank.py workers")
    assert sorted((group["rank"], group["verdict"] == "leaking") for group in groups) == [(0, False), (1, False)]
