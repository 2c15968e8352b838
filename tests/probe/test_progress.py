"""`memslope.probe.progress`, and the one progress that the agent makes of all its probes' reports."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap

import pytest

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.progress import JobProgress
from memslope.collectors.probe.protocol import ProgressReport, read_answer
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.model.samples import Progress
from tests.support import needs
from tests.support.live import ROOT, wait_for
from tests.support.probed import BOOT, PYTHONS, Probed
from tests.support.progress import look_at

INSTALL = f"import sys; sys.path.insert(0, {str(ROOT / 'exporter')!r})\n"


@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_it_is_importable_and_takes_anything(launch, python):
    """With memslope installed, the job has a second copy of the probe. The other Pythons lack it."""
    install = INSTALL if python == sys.executable else ""
    job = Probed(launch, python, install + "import memslope.probe\nfrom memslope.probe import progress")
    assert job.ask("counters").progress is None
    job.run("memslope.probe.progress(3, 10)")
    assert job.ask("counters").progress == ProgressReport("job", 3, 10, True)
    job.run("""
        class Bad:
            def __getattribute__(self, name): raise RuntimeError
        for step in None, -1, float("nan"), float("inf"), 10**400, "x", [1], Bad(), Bad: progress(step, step)
    """)
    assert job.ask("counters").progress == ProgressReport("job", 3, 10, True)
    job.run("progress(4.0, float('inf'))")
    assert job.ask("counters").progress == ProgressReport("job", 4, None, True)
    assert job.finish() == (0, "")


def test_a_value_on_a_device_is_read_once_for_each_request(launch):
    code = """
    from memslope.probe import progress
    reads = []
    class OnDevice:
        is_cpu = False
        def item(self):
            reads.append(1)
            return len(reads)
    def train():
        for _ in range(100): progress(OnDevice(), 9)
        print(len(reads))
    """
    job = Probed(launch, sys.executable, INSTALL + textwrap.dedent(code))
    assert job.run("train()") == "0"
    job.ask("counters")
    assert (job.run("train()"), job.ask("counters").progress.step, job.run("train()")) == ("1", 1, "2")


def test_tensors_and_numpy_scalars(launch, tmp_path):
    needs.torch()
    code = """
    import numpy, torch
    from memslope.probe import progress
    for step, total in (numpy.int64(1), numpy.float32(9)), (torch.tensor([2]), torch.tensor(8.0)), (torch.ones(2), 7):
        progress(step, total)
        look()
    """
    assert look_at(launch, tmp_path, code) == [(1, 9), (2, 8), (2, 8)]


def test_it_is_harmless_when_simply_imported():
    code = "from memslope.probe import progress; print(progress(1, 2))"
    variables = os.environ | {"PYTHONPATH": str(ROOT / "exporter")}
    done = subprocess.run([sys.executable, "-Werror", "-c", code], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "None\n", "")


@pytest.mark.parametrize("more", [{}, {"progress": None}, {"progress": {"source": "of a later release"}}])
def test_other_releases_probes_have_no_progress(more):
    assert read_answer(json.dumps({"version": 1, "pools": [], **more}).encode()).progress is None


RANK = """
import os, sys
from tqdm import tqdm
rank = int(sys.argv[1])
bar = tqdm(total=50, disable=rank > 0)
for step in range(50):
    bar.update()
    if step == 4 and not os.fork():  # As a DataLoader's worker, it has a copy of the bar that stands still.
        os.read(os.pipe()[0], 1)
    if step in (9, 29):
        sys.stdin.readline() if rank == 0 else os.read(os.pipe()[0], 1)
"""


def test_samples_of_a_job_with_ranks_and_forks(launch):
    needs.module("tqdm")
    ranks = '"$0" -c "$1" 1 & "$0" -c "$1" 0; wait'
    path = os.pathsep.join([str(BOOT), *filter(None, sys.path)])
    job = launch("sh", "-c", ranks, sys.executable, RANK, env={"PYTHONPATH": path}, stdin=subprocess.PIPE, text=True)
    platform = Platform(Procfs())
    sampler = Sampler(platform, Target(job.pid), platform.gpu_backend.open_reader(print, None), SamplerSettings(0.05))
    with contextlib.closing(sampler):
        wait_for(lambda: sampler.take().progress == Progress(10, 50))
        print(file=job.stdin, flush=True)
        wait_for(lambda: sampler.take().progress == Progress(30, 50))
        assert {sampler.take().progress.step for _ in range(5)} == {30}


def bar(step, total=100, running=True):
    return ProgressReport("bar", step, total, running)


def follow(*samples):
    job = JobProgress()
    return [job.update(reports) for reports in samples]


def test_ranks_give_one_count_that_does_not_go_back():
    found = follow({}, {1: bar(10)}, {1: bar(11), 2: bar(9)}, {1: bar(20), 2: bar(19), 3: bar(5, None)}, {2: bar(30)})
    assert found == [None, (10, 100), (10, 100), (19, 100), (30, 100)]


def test_the_surest_source_wins_and_different_totals_are_no_end():
    assert follow({1: bar(50), 2: ProgressReport("job", 5, None, True)}) == [Progress(5)]
    assert follow({1: bar(50), 2: bar(60, 200)}) == [Progress(50)]


def test_a_new_run_begins_again():
    assert follow({1: bar(90)}, {1: bar(80)}, {2: bar(3)}) == [(90, 100), (80, 100), (3, 100)]


@pytest.mark.parametrize("later", [{}, {1: bar(3, running=False)}], ids=["gone", "closed"])
def test_the_last_count_stands_when_no_run_goes_on(later):
    assert follow({1: bar(100)}, later) == [(100, 100), (100, 100)]
