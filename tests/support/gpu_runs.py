"""Runs on a real GPU, with what memslope must say of each: live in tests/gpu, and anywhere of their recordings."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from memslope.importers.files import open_input
from memslope.importers.replay import replay_file
from memslope.importers.settings import AnalysisSettings
from memslope.importers.trace import ReadOptions
from memslope.reports.json_report import build_report
from tests.support.live import ROOT, select, the

RECORDINGS = ROOT / "tests/traces/gpu"
SECONDS = 40


def cuda_job(*arguments):
    return [sys.executable, ROOT / "tests/programs/cuda_job.py", *arguments]


def example(name, *options):
    return [sys.executable, ROOT / f"examples/cases/{name}.py", f"--seconds={SECONDS}", *options]


class Run(NamedTuple):
    command: list
    cause: str | None = None
    """None for a healthy one."""
    evidence: str = ""
    resource: str = "gpu"
    env: dict | None = None
    holder: str | None = None
    line: str | None = None
    """A part of the source of the line that is to be blamed."""


_EXAMPLES = {
    "rebuilt_model": ("reference-cycles", r"Trial objects with tensors .*cuda:0.* reference cycle"),
    "kept_loss": ("retained-tensors", r"scalar tensors with grad_fn .*cuda:0.*`validation_losses`"),
    "fragmentation": ("allocator-fragmentation", r"reserve grew to .* while live tensors stayed near"),
    "unreset_metric": ("retained-tensors", r"tensors \(128x1000, float32, cuda:0.*\.predictions`"),
    "repeated_hooks": ("retained-tensors", r"function objects with tensors .*\._forward_hooks`"),
    "disabled_collector": ("reference-cycles", r"while the collector is off"),
}
RUNS = {
    **{name: Run(example(name), *found) for name, found in _EXAMPLES.items()},
    **{f"{name}-fixed": Run(example(name, "--fixed")) for name in _EXAMPLES},
    "fragmentation-as-advised": Run(
        example("fragmentation"), env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    ),
    "outside_the_allocator": Run(cuda_job("outside_the_allocator", SECONDS), "native-heap", "outside the framework"),
    "pinned": Run(cuda_job("pinned", SECONDS), "retained-tensors", r"`pinned\(\).batches`", "host"),
    "train": Run(cuda_job("train", SECONDS)),
}
_ON_A_GPU = {
    "kept_beside_nccl": ("retained-tensors", "kept_beside_nccl().features", "features.append"),
    "held_by_native_code": ("retained-tensors", None, "caching_allocator_alloc"),
}
LINE_RUNS = {
    name: Run(cuda_job(name, 60), cause, holder=holder, line=line) for name, (cause, holder, line) in _ON_A_GPU.items()
}
"""These have no recording yet. With one, they belong in RUNS."""


FATAL = {"oom": ("torch", "fill"), "oom-jax": ("jax", "fill_jax")}
"""The module that each needs, and how it behaves."""


def replay(path):
    with open_input(str(path)) as opened:
        return build_report([(None, replay_file(opened, AnalysisSettings(), ReadOptions()))])["series"]


def check_recording(path, run):
    series = replay(path)
    on_gpu = the(series, scope="process", resource="gpu")
    assert on_gpu["basis"] != "probe", "the figure is not the driver's"
    assert len(on_gpu["allocators"]) == 2 or run.resource == "host"
    if run.cause is None:
        assert on_gpu["verdict"] != "unknown"
        assert (select(series, verdict="leaking"), select(series, cause=None)) == ([], series)
        return
    for scope in "process", "container":
        found = the(series, scope=scope, resource=run.resource)
        assert (found["cause"], found["seconds_to_limit"] > 0) == (run.cause, True), found
        assert re.search(run.evidence, "; ".join(found["evidence"]))
        assert found["verdict"] == "leaking"
        if run.line:
            source = Path(run.command[1]).read_text().splitlines()
            assert (found["holder"], run.line in source[found["location"]["line"] - 1]) == (run.holder, True)
