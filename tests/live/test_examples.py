"""Each example beside its fixed twin, judged with the default sustain as a finished run, and with the probe."""

import json
import re
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.live import MEMSLOPE, ROOT, select, the

CASES = ROOT / "examples/cases"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def judge(launch, tmp_path, name, *command):
    report = tmp_path / f"{name}.json"
    running = launch(
        *MEMSLOPE, "run", "--probe", "--interval=0.2", f"--report={report}", "--", *command, env=ON_THE_CPU
    )

    def result():
        assert running.wait(200) == 0
        return json.loads(report.read_text())["series"]

    return result


def check_twins(launch, tmp_path, name, cause, *command, scope="process"):
    leaky, fixed = judge(launch, tmp_path, "leaky", *command), judge(launch, tmp_path, "fixed", *command, "--fixed")
    found = the(leaky(), scope=scope, name=name)
    assert (found["verdict"], found["resource"], found["cause"]) == ("leaking", "host", cause)
    assert found["seconds_to_limit"] > 0
    assert the(leaky(), scope="container", resource="host")["cause"] == cause
    assert select(fixed(), resource="host", verdict="leaking") == []
    assert select(fixed(), resource="host", cause=None) == select(fixed(), resource="host")
    assert the(fixed(), scope=scope, name=name)["verdict"] != "unknown"
    return found


@pytest.mark.parametrize(
    ("name", "cause", "evidence", "step"),
    [
        ("rebuilt_model.py", "reference-cycles", r"Trial objects with tensors .* reference cycle", "gc.collect()"),
        ("kept_loss.py", "retained-tensors", r"scalar tensors with grad_fn .* list `validation_losses`", ".item()"),
        ("fragmentation.py", "allocator-fragmentation", r"free but unusable", "MALLOC_"),
        ("unreset_metric.py", "retained-tensors", r"tensors \(128x1000, float32, .* `Accuracy.predictions`", "Reset"),
        ("open_figures.py", "retained-objects", r"FigureManagerBase objects.* `Gcf.figs`", "plt.close"),
        ("repeated_hooks.py", "retained-tensors", r"function objects with tensors .* `Linear._forward_hooks`", "hook"),
        ("disabled_collector.py", "reference-cycles", r"while the collector is off", "gc.enable()"),
        ("native_call.py", "native-heap", r"neither Python's objects nor", "heaptrack"),
    ],
    ids=lambda value: value if value.endswith(".py") else "",
)
def test_pytorch(launch, tmp_path, name, cause, evidence, step):
    needs.torch()
    found = check_twins(launch, tmp_path, name, cause, sys.executable, CASES / name, "--seconds=20")
    assert re.search(evidence, "; ".join(found["evidence"]))
    assert step in found["next_step"]


def test_workers_over_a_python_list(launch, tmp_path):
    needs.torch()
    command = sys.executable, CASES / "worker_list.py", "--seconds=16"
    check_twins(launch, tmp_path, "worker_list.py workers", "worker-copy-on-write", *command, scope="group")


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
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    torchrun.append("--local-addr=127.0.0.1")
    series = judge(launch, tmp_path, "ranks", *torchrun, CASES / "leaking_rank.py", "--seconds=30")()
    culprit = the(series, scope="process", verdict="leaking")
    assert (culprit["name"], culprit["role"], culprit["rank"]) == ("leaking_rank.py", "rank", 1)
    assert culprit["cause"] == "retained-tensors"
    assert re.search(r"`main\(\).seen`; of 2 ranks here only this one grows", "; ".join(culprit["evidence"]))
    assert the(series, role="rank", rank=0)["verdict"] == "stable"
    assert the(series, role="launcher")["name"] == "torch.distributed.run"
    groups = select(series, scope="group", name="leaking_rank.py workers")
    assert sorted((group["rank"], group["verdict"] == "leaking") for group in groups) == [(0, False), (1, False)]
