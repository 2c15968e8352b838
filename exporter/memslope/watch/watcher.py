"""The sampling loop, on a thread of its own."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from memslope.sources.nvml.client import Nvml
from memslope.sources.procfs import Procfs
from memslope.watch.findings import Findings
from memslope.watch.judge import Judge
from memslope.watch.sample import Sample
from memslope.watch.sampler import Sampler
from memslope.watch.table import Target

_STALLED_INTERVALS = 5
_LEAST_STALL_SECONDS = 30.0
_STOP_SECONDS = 3.0

Listener = Callable[[Sample, Findings], None]


class Settings(NamedTuple):
    interval: float
    sustain: float
    limit: int | None
    max_processes: int
    own_gpus: Collection[str]
    expect_growth: int | None = None


class Snapshot(NamedTuple):
    findings: Findings
    taken: float | None
    """Unix time. None before the first sample."""
    stalled: bool


class Watcher:
    def __init__(self, target: Target, settings: Settings, *, will_finish: bool = False) -> None:
        self._interval = settings.interval
        self._wake = threading.Event()
        self._nvml = Nvml(on_change=self._wake_if_slow)
        self.sampler = Sampler(
            Procfs(), self._nvml, target, interval=settings.interval, limit=settings.limit, own_gpus=settings.own_gpus
        )
        self.judge = Judge(
            settings.sustain, settings.max_processes, settings.expect_growth or 0, will_finish=will_finish
        )
        self._latest: tuple[Findings, float | None, float] = (Findings(), None, time.monotonic())
        self._stopping = False
        self._judging = threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self, listeners: Sequence[Listener], on_error: Callable[[Exception], None]) -> None:
        self._thread = threading.Thread(target=self._loop, args=(listeners, on_error), name="memslope", daemon=True)
        self._thread.start()

    def snapshot(self) -> Snapshot:
        findings, taken, clock = self._latest
        stalled = time.monotonic() - clock > max(_LEAST_STALL_SECONDS, _STALLED_INTERVALS * self._interval)
        return Snapshot(findings, taken, stalled)

    def stop(self) -> None:
        """Afterwards the judge gets no more samples, even if the thread is stuck in a read or a write."""
        with self._judging:
            self._stopping = True
        self._wake.set()
        self._nvml.close()
        if self._thread:
            self._thread.join(_STOP_SECONDS)

    def _wake_if_slow(self) -> None:
        if self._interval > 1:
            self._wake.set()

    def _loop(self, listeners: Sequence[Listener], on_error: Callable[[Exception], None]) -> None:
        due = time.monotonic()
        while not self._stopping:
            try:
                self._step(listeners, on_error)
            except Exception as error:
                on_error(error)
            now = time.monotonic()
            if now >= due:
                # Late samples are not made up for, and a slow one is always followed by a rest.
                due = max(due + self._interval, now + self._interval / 4)
            self._wake.wait(due - now)
            self._wake.clear()
        self.sampler.close()

    def _step(self, listeners: Sequence[Listener], on_error: Callable[[Exception], None]) -> None:
        sample = self.sampler.take()
        with self._judging:
            if self._stopping:
                return
            findings = self.judge.add(sample)
        self._latest = (findings, time.time(), time.monotonic())
        for listener in listeners:
            try:
                listener(sample, findings)
            except Exception as error:
                on_error(error)
