"""The ways in that the README gives, each from a fresh copy of the project."""

import re
import shutil
import subprocess
import sys

import pytest

from memslope import __version__
from tests.support import needs
from tests.support.live import ROOT


def call(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def clone(tmp_path):
    return shutil.copytree(
        ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "node_modules")
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install(clone, tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", cwd=clone)
        [requirement] = clone.glob("dist/*.whl")
    else:
        git = [needs.program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]:
            call(*git, *step, cwd=clone)
        requirement = f"git+{clone.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"
    # To compile all of the Kubernetes client would take most of the time.
    call(*pip, "install", "--quiet", "--no-compile", requirement)
    shutil.rmtree(clone)
    assert call(tmp_path / "venv/bin/memslope", "--version") == f"memslope {__version__}\n"
    said = call(tmp_path / "venv/bin/memslope", "run", "--listen", "127.0.0.1:0", "--", "sleep", "1", cwd=tmp_path)
    assert "the job exited with status 0" in said
    assert "crashed" not in said


def test_make_demo(clone, launch):
    demo = launch(needs.program("make"), "demo", "MEMSLOPE_LISTEN=127.0.0.1:0", cwd=clone)
    metrics = demo.wait_for_metrics(lambda m: m.value("process_leaking", process="train_leaky.py"))
    assert metrics.value("process_leaking", process="train_healthy.py") == 0
    assert demo.wait(120) == 0
    assert re.search(r"train_leaky.py \(pid \d+\): host memory .* \+[\d.]+ MiB/s .* limit of 1.0 GiB in", demo.output())
    assert "leaking: train_healthy.py" not in demo.output()
