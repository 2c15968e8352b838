"""One job, sampled and judged on a thread of its own."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from memslope.agent.loop import Loop, OnError
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.clock import Clock
from memslope.collectors.gpu.vendors.nvidia.reader import GpuSource
from memslope.collectors.platform import Platform
from memslope.collectors.process.table import Target
from memslope.collectors.sampler import Sampler
from memslope.model.findings import Findings
from memslope.model.samples import Sample

Listener = Callable[[Sample, Findings], None]
Labels = tuple[tuple[str, str], ...]


class Settings(NamedTuple):
    interval: float
    sustain: float
    limit: int | None
    max_processes: int
    own_gpus: Collection[str]
    expect_growth: int | None = None

    def new_sampler(self, gpus: GpuSource, target: Target, platform: Platform, clock: Clock | None = None) -> Sampler:
        return Sampler(
            platform.procfs,
            gpus,
            target,
            interval=self.interval,
            limit=self.limit,
            own_gpus=self.own_gpus,
            platform=platform,
            clock=clock,
        )

    def new_analyzer(self, *, will_finish: bool = False) -> Analyzer:
        return Analyzer(self.sustain, self.max_processes, self.expect_growth or 0, will_finish=will_finish)


class Snapshot(NamedTuple):
    findings: Findings
    taken: float | None
    """Unix time. None before the first sample."""
    stalled: bool
    labels: Labels = ()
    """For all its series."""
    sources: tuple[str, ...] = ("procfs", "cgroup", "nvml")
    pods: Sequence["Snapshot"] = ()
    """Of a node."""
    pod_uid: str | None = None


class SampleSource(Protocol):
    def take(self) -> Sample: ...

    def follow(self, findings: Findings, sustain: float) -> None:
        """So that it looks closer at what has grown for that long."""

    def interrupt(self) -> None:
        """From another thread, at the end."""

    def close(self) -> None: ...


class Watcher:
    def __init__(
        self, loop: Loop, sampler: SampleSource, analyzer: Analyzer, labels: Labels = (), pod_uid: str | None = None
    ) -> None:
        self.listeners: list[Listener] = []
        self.preparations: list[Callable[[], None]] = []
        """Run on the thread before its first sample."""
        self._loop, self._sampler, self._judge, self._labels = loop, sampler, analyzer, labels
        self._pod_uid = pod_uid
        self._latest: tuple[Findings, float | None] = (Findings(), None)
        self._judging = threading.Lock()

    def start(self, on_error: OnError) -> None:
        self._loop.start(lambda: self._step(on_error), self._sampler.close, on_error)

    def snapshot(self) -> Snapshot:
        return Snapshot(*self._latest, self._loop.stalled, self._labels, pod_uid=self._pod_uid)

    def stop(self) -> None:
        """Afterwards the judge gets no more samples, even if the thread is stuck in a read or a write."""
        with self._judging:
            self._loop.stopping = True
        self._loop.stop(self._sampler.interrupt)

    def _step(self, on_error: OnError) -> None:
        while self.preparations:
            self.preparations.pop(0)()
        sample = self._sampler.take()
        sample = with_gaps_of([self._loop.pause, *self.listeners], sample)
        with self._judging:
            if self._loop.stopping:
                return
            findings = self._judge.add(sample)
        self._latest = (findings, time.time())
        self._loop.note_sample()
        tell(self.listeners, sample, findings, on_error)
        self._sampler.follow(findings, self._judge.sustain_so_far())


def with_gaps_of(parts: Iterable[object], sample: Sample) -> Sample:
    """A part of the agent that is in trouble, such as a listener that cannot write, has a `gap`."""
    issues = [issue for part in parts if (issue := getattr(part, "issue", None))]
    return sample._replace(issues=(*sample.issues, *issues)) if issues else sample


def tell(listeners: Iterable[Listener], sample: Sample, findings: Findings, on_error: OnError) -> None:
    for listener in listeners:
        try:
            listener(sample, findings)
        except Exception as error:
            on_error(error)
