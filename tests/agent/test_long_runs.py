"""Thirty days of a job on a made-up clock, through all that a sidecar and `run` keep."""

import gc
import itertools
import logging
import os
import random
import sys
from types import FunctionType, ModuleType, SimpleNamespace

from memslope.agent.last_findings import LastFindings
from memslope.agent.metrics import MetricsPage
from memslope.agent.monitor import Settings, Snapshot
from memslope.agent.state import StateStore
from memslope.collectors.gpu.state import Device, DeviceMemory, GpuState, failed
from memslope.console import Console
from memslope.reports.notices import Announcer
from tests.support.fake_proc import GIB, MIB, OWN_PID

HOUR, DAY = 3600, 86400
SETTINGS = Settings(interval=1200, sustain=2 * HOUR, limit=None, max_processes=32, own_gpus=["auto"])
WORKERS = 3


class Job:
    """Its workers are new each hour. Its trainer leaks, and is replaced each day. NVML fails each night."""

    def __init__(self, proc):
        self._proc, self._pids, self._noise = proc, itertools.count(10_000), random.Random(0)
        self._trainer, self._workers = None, []
        proc.set(OWN_PID, host_namespace=True)

    def act(self, now):
        proc = self._proc
        if now % DAY == 0:
            self._trainer = self._replace(self._trainer)
        if now % HOUR == 0:
            old = self._workers or [None] * WORKERS
            self._workers = [self._replace(pid, parent=self._trainer, forked=True) for pid in old]
        size = GIB + now % DAY * 20_000 + self._noise.randrange(MIB)
        proc.set(self._trainer, anonymous=size)
        gpu = Device("0", "GPU-0", "H100", DeviceMemory(80 * GIB, size, 80 * GIB - size), [(self._trainer, size)])
        proc.nvml.state = failed("hang", "NVML hangs.") if now % DAY == 3 * HOUR else GpuState((gpu,))

    def _replace(self, old, **settings):
        if old:
            self._proc.kill(old)
        self._proc.add(pid := next(self._pids), "python", "train.py", anonymous=GIB, **settings)
        return pid


def test_memory_descriptors_and_series_stay_flat(proc, tmp_path, monkeypatch):
    # `run` keeps some series that have ended. With this cap they are all there within the first days.
    monkeypatch.setattr("memslope.analysis.analyzer._MAX_ENDED", 4)
    clock, job, page = SimpleNamespace(read=lambda: now), Job(proc), MetricsPage()
    sampler, console = proc.sampler(interval=SETTINGS.interval, clock=clock), Console(os.open(os.devnull, os.O_WRONLY))
    analyzer, of_a_run = SETTINGS.new_analyzer(), SETTINGS.new_analyzer(will_finish=True)
    announcer, log = Announcer(), logging.getLogger(__name__)
    listeners = [LastFindings(log, SETTINGS.interval, str(tmp_path / "last"))]
    listeners.append(StateStore(str(tmp_path / "state"), SETTINGS, console.say))
    evenings = []
    for now in range(0, 30 * DAY, SETTINGS.interval):
        job.act(now)
        sample = sampler.take()
        findings = analyzer.add(sample)
        of_a_run.feed(sample)
        announcer.notices(findings)
        for listener in listeners:
            listener(sample, findings)
        sampler.follow(findings, SETTINGS.sustain)
        series = page.render(Snapshot(findings, now, stalled=False)).count(b"\nmemslope_")
        if now % DAY == DAY - SETTINGS.interval:
            held = weigh(sampler, analyzer, page, announcer, listeners, but=proc.nvml), weigh(of_a_run)
            evenings.append((*held, len(os.listdir("/proc/self/fd")), series, findings.verdict))
    agent, run, descriptors, series, verdicts = zip(*evenings, strict=True)
    assert (set(verdicts), max(series), max(descriptors)) == ({"leaking"}, series[0], descriptors[0])
    # 1,440 workers come and go in the last 20 days, so even a pointer to each would show.
    assert max(agent[10:]) - max(agent[:10]) < 5000
    assert max(run[10:]) < 1.01 * max(run[:10])


def weigh(*roots, but=None):
    """The bytes of all that can be reached from these."""
    seen, waiting, size = {id(but)}, list(roots), 0
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen and not isinstance(thing, (type, ModuleType, FunctionType, logging.Logger)):
            seen.add(id(thing))
            size += sys.getsizeof(thing)
            waiting += gc.get_referents(thing)
    return size
