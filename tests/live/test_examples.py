"""Each example beside its fixed twin, judged with the default sustain as a finished run."""

import json
import subprocess
import sys

import pytest

from tests.support import needs
from tests.support.live import MEMSLOPE, ROOT, select, the

CASES = ROOT / "examples/cases"
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}


def judge(launch, tmp_path, name, *command):
    report = tmp_path / f"{name}.json"
    running = launch(*MEMSLOPE, "run", "--interval=0.2", f"--report={report}", "--", *command, env=ON_THE_CPU)

    def result():
        assert running.wait(200) == 0
        return json.loads(report.read_text())["series"]

    return result


def check_twins(launch, tmp_path, name, *command):
    leaky, fixed = judge(launch, tmp_path, "leaky", *command), judge(launch, tmp_path, "fixed", *command, "--fixed")
    found = the(leaky(), scope="process", name=name)
    assert (found["verdict"], found["resource"]) == ("leaking", "host")
    assert found["seconds_to_limit"] > 0
    assert select(fixed(), resource="host", verdict="leaking") == []
    assert the(fixed(), scope="process", name=name)["verdict"] != "unknown"


@pytest.mark.parametrize("name", ["rebuilt_model.py", "kept_loss.py", "fragmentation.py"])
def test_pytorch(launch, tmp_path, name):
    needs.torch()
    check_twins(launch, tmp_path, name, sys.executable, CASES / name, "--seconds=20")


@pytest.mark.parametrize(("name", "seconds"), [("native_loop", 5), ("foreign_runtime", 8)])
def test_cpp(launch, tmp_path, name, seconds):
    compiler = [needs.program("c++"), "-std=c++17", "-O1", "-Wall", "-Werror"]
    subprocess.run([*compiler, CASES / f"{name}.cpp", "-o", tmp_path / name], check=True)
    check_twins(launch, tmp_path, name, tmp_path / name, "--seconds", seconds)


def test_the_leaking_rank_is_named(launch, tmp_path):
    needs.torch()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    torchrun.append("--local-addr=127.0.0.1")
    series = judge(launch, tmp_path, "ranks", *torchrun, CASES / "leaking_rank.py", "--seconds=30")()
    culprit = the(series, scope="process", verdict="leaking")
    assert (culprit["name"], culprit["role"], culprit["rank"]) == ("leaking_rank.py", "rank", 1)
    assert the(series, role="rank", rank=0)["verdict"] == "stable"
    assert the(series, role="launcher")["name"] == "torch.distributed.run"
    groups = select(series, scope="group", name="leaking_rank.py workers")
    assert sorted((group["rank"], group["verdict"] == "leaking") for group in groups) == [(0, False), (1, False)]
