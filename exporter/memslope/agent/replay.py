"""Feeds a job's kept history to an analyzer in slices of time, as a long one takes seconds and sampling must go on."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from math import inf

from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.sampler import Clock
from memslope.logs import internal_errors
from memslope.model.events import NO_EVENTS
from memslope.model.issues import Reason
from memslope.model.samples import Reading, Resource, Sample, Scope

_MAX_WAIT_SECONDS = 10.0  # For the sources of a restarted agent. A driver that hangs is given up after 8.

log = logging.getLogger(__name__)


class Replay:
    """An analyzer, and the samples that it has still to take."""

    def __init__(self, samples: Iterator[Sample], analyzer: Analyzer) -> None:
        self.analyzer, self._samples = analyzer, samples
        self.last: Sample | None = None  # The latest that had readings.

    def advance(self, deadline: float = inf) -> bool:
        """Go on until the monotonic clock reaches `deadline`. Returns whether all samples are taken."""
        for sample in self._samples:
            with internal_errors.caught(log, "A sample of the history is left out"):
                self.analyzer.feed(sample)
            self.last = self.last if sample.events_only else sample
            if time.monotonic() >= deadline:
                return False
        return True


class Restoration(Replay):
    """The replay with which a restarted agent begins."""

    def __init__(self, store: StateStore, analyzer: Analyzer, clock: Clock) -> None:
        """At its end, `clock` is set to go on from the history."""
        super().__init__(self._kept(store, clock), analyzer)
        self._first_live: float | None = None

    def _kept(self, store: StateStore, clock: Clock) -> Iterator[Sample]:
        self.analyzer.inherit(store.growth_starts())
        yield from store.resume(clock)

    def awaits_sources(self, sample: Sample) -> bool:
        """Whether a new sample lacks what the history had, only because the driver or a probe has yet to answer.

        A leak inside an allocator's pool would look over in such a sample.
        """
        self._first_live = sample.time if self._first_live is None else self._first_live
        if self.last is None or sample.time - self._first_live >= _MAX_WAIT_SECONDS:
            return False
        had_gpus = any(reading.subject.resource is Resource.GPU for reading in self.last.readings)
        if had_gpus and any(issue.reason is Reason.STARTING for issue in sample.issues):
            return True
        return _count_allocators(sample) < _count_allocators(self.last)


class Reanalysis(Replay):
    """The replay of a running job's history under new settings, and then of the samples that were taken meanwhile."""

    def __init__(self, store: StateStore | None, analyzer: Analyzer) -> None:
        super().__init__(self._in_order(store), analyzer)
        self._live: deque[Sample] = deque()

    def add(self, sample: Sample) -> None:
        """Queue a live sample. The first one tells which GPUs are the job's own, for all of its history."""
        self._live.append(sample)

    def _in_order(self, store: StateStore | None) -> Iterator[Sample]:
        self.analyzer.inherit(store.growth_starts() if store else {})
        first = self._live[0]
        own = {reading.key: reading.own for reading in first.readings if reading.subject.scope is Scope.DEVICE}

        def as_owned_now(reading: Reading) -> Reading:
            return reading._replace(own=own[reading.key]) if reading.key in own else reading

        # Without events: the deaths are known, and stay as they were reported.
        for sample in store.samples() if store else ():
            if sample.time >= first.time:
                break
            yield sample._replace(readings=list(map(as_owned_now, sample.readings)), events=NO_EVENTS)
        while self._live:
            yield self._live.popleft()._replace(events=NO_EVENTS)


def _count_allocators(sample: Sample) -> int:
    return sum(len(reading.details.allocators) for reading in sample.readings)
