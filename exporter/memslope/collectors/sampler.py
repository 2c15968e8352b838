"""Runs the collectors in order, and joins what they measure in one sample."""

import time
from collections.abc import Callable, Collection, Set
from typing import NamedTuple

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.events import EventCollector
from memslope.collectors.gpu.backend import GpuReader
from memslope.collectors.gpu.collector import GpuCollector, read_timeout
from memslope.collectors.gpu.ownership import AUTO
from memslope.collectors.host.collector import HostCollector
from memslope.collectors.launchers.collector import LauncherCollector
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import ProbeCollector
from memslope.collectors.process.collector import ProcessCollector, Target
from memslope.collectors.schedule import ScheduleCollector
from memslope.collectors.shm import ShmCollector
from memslope.model.events import Events, JobExit
from memslope.model.findings import Findings
from memslope.model.issues import Source
from memslope.model.samples import Sample

_MIN_STEP_SECONDS = 0.001


class SamplerSettings(NamedTuple):
    """The user's options that bear on measuring."""

    interval: float
    limit: int | None = None  # The host memory limit, in place of the one that is found.
    own_gpus: Collection[str] = (AUTO,)
    warmup: float = 0.0  # Seconds from the job's start for which growth is by design.
    deadline: float | None = None  # Seconds from the job's start after which it is ended anyway.
    end_time: float | None = None  # The Unix time at which it is ended anyway. The earlier of the two holds.


class Clock:
    """The time of samples: monotonic seconds since the first one."""

    def __init__(self) -> None:
        self._start: float | None = None

    def resume(self, seconds: float) -> None:
        """Continue the time of an earlier agent, whose first sample was this long ago."""
        self._start = time.monotonic() - seconds

    def restart(self) -> None:
        """Make the next sample the first."""
        self._start = None

    def read(self) -> float:
        now = time.monotonic()
        self._start = now if self._start is None else self._start
        return round(now - self._start, 4)


class Sampler:
    """Takes the samples of one job. A collector that fails costs only its own figures."""

    def __init__(
        self,
        platform: Platform,
        target: Target,
        gpus: GpuReader,
        settings: SamplerSettings,
        probes: ProbeCollector | None = None,
    ) -> None:
        """`probes` takes the place of the usual collector of probes."""
        self.clock, self._given_probes = Clock(), probes
        self.helper_pids: Callable[[], Set[int]] = set  # Further processes of memslope's own, which are not watched.
        host_sources = (Source.PROCFS, Source.CGROUP) if platform.measures_host else ()
        self.sources: tuple[str, ...] = (*host_sources, platform.gpu_backend.source)
        self._platform, self._target, self._settings = platform, target, settings
        self._own_pid = platform.procfs.own_pid()
        self._schedule = ScheduleCollector(one_tree=target.pid is not None)
        self._schedule.declare(settings.warmup, settings.deadline, settings.end_time)
        self._last_time = 0.0
        self._open_collectors(gpus)

    def _open_collectors(self, gpus: GpuReader) -> None:
        platform, settings, self._gpus = self._platform, self._settings, gpus
        self._process = ProcessCollector(platform, self._target, self._own_pids)
        self._gpu = GpuCollector(platform, gpus, settings.interval, settings.own_gpus)
        self._probe = self._given_probes or ProbeCollector(platform)
        self._host = HostCollector(platform, settings.interval, settings.limit)
        host = [self._host, ShmCollector(platform.procfs)]
        self._collectors = [self._process, *(host if platform.measures_host else ()), self._gpu, self._probe]
        self._collectors += [EventCollector(platform), self._schedule]
        self.launchers = LauncherCollector(platform.procfs, self._target.launcher)
        if self._target.pid is not None:
            self._collectors.append(self.launchers)

    def retune(self, settings: SamplerSettings) -> None:
        """Go on with other settings, but the same `limit`. The collectors keep what they know of the job."""
        before, self._settings = self._settings, settings
        self._host.budget.set_interval(settings.interval)
        self._schedule.declare(settings.warmup, settings.deadline, settings.end_time)
        same_wait = read_timeout(settings.interval) == read_timeout(before.interval)
        if set(settings.own_gpus) != set(before.own_gpus) or not same_wait:
            position = self._collectors.index(self._gpu)
            self._gpu = GpuCollector(self._platform, self._gpus, settings.interval, settings.own_gpus)
            self._collectors[position] = self._gpu

    def note_gpus_in_use(self, timeout: float) -> None:
        """Call before the job starts. What is on a GPU then is a neighbour's."""
        self._gpu.prepare(timeout)
        self._gpu.collect(SampleBuilder())

    def take(self) -> Sample:
        sample = SampleBuilder(may_have_copies=self._probe.is_inspecting)
        durations = dict.fromkeys((collector.name for collector in self._collectors), 0.0)

        def run(collector: Collector, step: Callable[..., None], *arguments: SampleBuilder) -> None:
            start = time.perf_counter()
            try:
                step(*arguments)
            except Exception as error:
                sample.add_error(collector, error)
            durations[collector.name] += time.perf_counter() - start

        for collector in self._collectors:
            run(collector, collector.prepare)
        sample.time = self._last_time = self.clock.read()
        for collector in self._collectors:
            run(collector, collector.collect, sample)
        issues = tuple({issue.key: issue for issue in sample.issues}.values())
        return Sample(
            sample.time,
            sample.readings,
            issues,
            sample.probes,
            sample.probed,
            durations,
            sample.progress,
            sample.schedule,
            _events_of(sample),
        )

    def take_last_events(self, job_exit: JobExit | None = None) -> Sample:
        """The events since the last sample, when the watch ends. `job_exit` is as the job's parent has seen it."""
        sample = SampleBuilder(may_have_copies=self._probe.is_inspecting, job_exit=job_exit)
        sample.time = max(self.clock.read(), round(self._last_time + _MIN_STEP_SECONDS, 4))
        for collector in self._collectors:
            try:
                collector.collect_last_events(sample)
            except Exception as error:
                sample.add_error(collector, error)
        return Sample(sample.time, [], events=_events_of(sample), events_only=True)

    def plan_snapshots(self, findings: Findings, sustain: float) -> None:
        """Have the next samples look closer at the processes that have grown for `sustain` seconds."""
        self._probe.plan_snapshots(findings, sustain)

    def interrupt(self) -> None:
        """End a wait for the GPU driver. It may be called from another thread, and no GPU is read afterwards."""
        self._gpus.close()

    def close(self) -> None:
        for collector in self._collectors:
            collector.close()
        self._platform.procfs.deadline.close()

    def _own_pids(self) -> set[int]:
        return {self._own_pid, *self.helper_pids(), *self._gpus.pids()}


def _events_of(sample: SampleBuilder) -> Events:
    exits, kills, errors = tuple(sample.exits), tuple(sample.kills), tuple(sample.errors)
    return Events(exits, kills, errors, sample.job_exit, tuple(sample.ordinary_errors))
