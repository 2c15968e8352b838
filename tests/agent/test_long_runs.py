"""Thirty days of a job on a made-up clock, through all that a sidecar and `run` keep."""

import gc
import itertools
import logging
import os
import random
import sys
from types import FunctionType, ModuleType, SimpleNamespace

from memslope.agent.daemon import JobFiles
from memslope.agent.listener import Listener
from memslope.agent.monitor import JobMonitor
from memslope.agent.routes import AgentRoutes
from memslope.agent.settings import Settings
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuState
from memslope.collectors.gpu.vendors.nvidia import failed
from memslope.collectors.sampler import SamplerSettings
from memslope.logs import internal_errors
from memslope.model.issues import Reason
from memslope.web.server import Request
from tests.support.fake_proc import GIB, MIB, OWN_PID

HOUR, DAY = 3600, 86400
SETTINGS = Settings(SamplerSettings(interval=1200), sustain=2 * HOUR)
INTERVAL = SETTINGS.sampling.interval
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
        proc.nvml.state = failed(Reason.HANG, "NVML hangs.") if now % DAY == 3 * HOUR else GpuState((gpu,))

    def _replace(self, old, **settings):
        if old:
            self._proc.kill(old)
        self._proc.add(pid := next(self._pids), "python", "train.py", anonymous=GIB, **settings)
        return pid


class Feeder(Listener):
    def __init__(self, analyzer):
        self._analyzer = analyzer

    def __call__(self, sample, findings):
        self._analyzer.feed(sample)


def test_memory_descriptors_and_series_stay_flat(proc, tmp_path, monkeypatch):
    # `run` keeps some series that have ended. With this cap they are all there within the first days.
    monkeypatch.setattr("memslope.analysis.analyzer._MAX_ENDED", 4)
    job, sampler = Job(proc), proc.sampler(interval=INTERVAL)
    sampler.clock = SimpleNamespace(read=lambda: now)
    monitor, of_a_run = JobMonitor(sampler, SETTINGS), Analyzer(SETTINGS.sustain, will_finish=True)
    JobFiles(state=str(tmp_path / "state"), termination_log=str(tmp_path / "last")).attach(monitor, SETTINGS)
    monitor.listeners.append(Feeder(of_a_run))
    routes, evenings, errors = AgentRoutes(lambda: monitor.status), [], internal_errors.count
    for now in range(0, 30 * DAY, INTERVAL):
        job.act(now)
        monitor.step()
        series = routes(Request("GET", "/metrics")).body.count(b"\nmemslope_")
        if now % DAY == DAY - INTERVAL:
            held = weigh(monitor, routes, but=(proc.nvml, of_a_run)), weigh(of_a_run)
            evenings.append((*held, len(os.listdir("/proc/self/fd")), series, monitor.status.findings.verdict))
    assert internal_errors.count == errors
    agent, run, descriptors, series, verdicts = zip(*evenings, strict=True)
    assert (set(verdicts), max(series), max(descriptors)) == ({"leaking"}, series[0], descriptors[0])
    # 1,440 workers come and go in the last 20 days, so even a pointer to each would show.
    assert max(agent[10:]) - max(agent[:10]) < 5000
    assert max(run[10:]) < 1.01 * max(run[:10])


def weigh(*roots, but=()):
    """The bytes of all that can be reached from these."""
    seen, waiting, size = set(map(id, but)), list(roots), 0
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen and not isinstance(thing, (type, ModuleType, FunctionType, logging.Logger)):
            seen.add(id(thing))
            size += sys.getsizeof(thing)
            waiting += gc.get_referents(thing)
    return size
