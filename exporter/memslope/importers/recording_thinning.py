"""Replaces the samples of a long run by fewer, from which analysis comes to the same findings.

Time is divided into buckets, and each becomes two samples with the lowest and the highest reading of every series.
The detector keeps its own history in that way. Taking every n-th sample would lose the peaks, and could turn a cycle
into a slow ramp. Buckets are narrow near the run's start, its end and its key moments, and wide in between.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import floor, inf, log2

from memslope.analysis.causes.inspections import with_earlier_inspections
from memslope.model.events import NO_EVENTS, AllocationError, Events, OomKills
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import ProbeResult, Reading, Sample

_BUCKETS_PER_SUSTAIN = 12  # As in the detector, whose buckets then have the same extremes as they had live.
_UNTHINNED_SECONDS, _MAX_UNTHINNED_SAMPLES = (
    30.0,
    64,
)  # So near to a moment, every sample is kept. Deaths are judged by these.
_MOMENTS_SHARE = 1 / 3  # Of the samples that are kept, about this share goes to the surroundings of moments.
_DOUBLINGS = 8  # How often the width of buckets usually doubles on the way from a moment.
_MIN_BUCKETS_PER_DOUBLING = 4
_MAX_EXACT_SHARE = 1 / 8  # Of the samples that are kept, at most this share are those at the moments themselves.
_MAX_RAMP_FALL_SHARE = 0.25  # A series that never falls by more than this share of its rise is a ramp.
_ALLOCATED_WEIGHT = 2**-20  # Live tensors decide between readings of one size, as they do inside a reserved pool.


class ThinningPlan:
    """Divides the time from `start` to `end` into buckets, which leave at most about `count` samples."""

    def __init__(
        self, start: float, end: float, moments: Sequence[float], count: int, *, interval: float, sustain: float
    ) -> None:
        """`moments` are times near which detail matters, the most important first. The last may find no room."""
        self._unit = sustain / _BUCKETS_PER_SUSTAIN
        # A moment has two sides, and a bucket two samples.
        budget, per_bucket = _MOMENTS_SHARE * count, 4 * _DOUBLINGS
        self._unthinned_seconds = min(_UNTHINNED_SECONDS, interval * min(_MAX_UNTHINNED_SAMPLES, budget / 4))
        room = budget / (2 * self._unthinned_seconds / interval + per_bucket * _MIN_BUCKETS_PER_DOUBLING)
        self._moments = sorted({start, end, *moments[: max(1, floor(room) - 1)]})
        # A death needs its own sample, which has the process's exit, even if there is no room for its surroundings.
        self._exact = frozenset(moments[: floor(_MAX_EXACT_SHARE * count)])
        self._buckets_per_doubling = max(1.0, budget / per_bucket / (len(self._moments) - 1 or 1))
        self._max_width = self._rounded(4 * (end - start + interval) / ((1 - _MOMENTS_SHARE) * count))

    def bucket(self, time: float) -> tuple[float, float]:
        """The start and the end of the bucket that a time is in."""
        after = bisect_left(self._moments, time)
        distance = min(abs(time - moment) for moment in self._moments[max(0, after - 1) : after + 1])
        if distance <= self._unthinned_seconds or time in self._exact:
            return time, time
        width = min(self._max_width, self._rounded(distance / self._buckets_per_doubling))
        start = time // width * width
        return start, start + width

    def _rounded(self, width: float) -> float:
        """Widths differ by powers of two, so that a later thinning merges whole buckets."""
        return self._unit * 2.0 ** floor(log2(width / self._unit))


def thin(samples: Iterable[Sample], plan: ThinningPlan) -> Iterator[list[Sample]]:
    """For each sample that it takes, the samples that are ready by then, so that a caller can pause at any of them."""
    for (start, end), members in groupby(samples, key=lambda sample: plan.bucket(sample.time)):
        bucket = _Bucket(next(members), (start + end) / 2)
        for sample in members:  # noqa: B031
            bucket.add(sample)
            yield []
        yield bucket.samples()


class _Extremes:
    """The lowest and the highest reading of one series in a bucket."""

    __slots__ = ("_high_level", "_largest_fall", "_low", "_low_is_first", "_low_level", "high")

    def __init__(self, first: Reading) -> None:
        self._low = self.high = first
        self._low_level, self._high_level, self._largest_fall = inf, -inf, 0.0
        self._low_is_first = True

    def add(self, reading: Reading) -> None:
        if reading.stale:
            return
        level: float = reading.bytes - reading.doubtful
        for usage in reading.details.allocators:
            level += _ALLOCATED_WEIGHT * usage.allocated
        if level < self._low_level:
            self._low, self._low_level, self._low_is_first = reading, level, False
        if level >= self._high_level:
            self.high, self._high_level, self._low_is_first = reading, level, True
        elif self._high_level - level > self._largest_fall:
            self._largest_fall = self._high_level - level

    def pair(self, middle: Reading) -> tuple[Reading, Reading]:
        """The two readings to keep. A ramp keeps the one from the bucket's middle, or it would become a staircase."""
        if not self._low_is_first:
            return self.high, self._low
        is_ramp = self._largest_fall <= _MAX_RAMP_FALL_SHARE * (self._high_level - self._low_level)
        return middle if is_ramp else self._low, self.high


class _Bucket:
    """Merges consecutive samples into two: one at the time of the last before `middle`, and one at that of the last."""

    def __init__(self, first: Sample, middle: float) -> None:
        self._middle_time = middle
        self._first = self._middle = self._last = first
        self._count = 0
        self._series: dict[str, _Extremes] = {}  # Those of the last sample.
        self._probes: dict[str, ProbeResult] = {}
        self._failures: dict[object, SourceIssue] = {}
        self._kills: dict[str, OomKills] = {}
        self._errors: dict[object, AllocationError] = {}
        self.add(first)
        self._first_series = self._middle_series = self._series

    def add(self, sample: Sample) -> None:
        if self._count and self._last.time < self._middle_time:
            self._middle, self._middle_series = self._last, self._series
        before, self._series = self._series, {}
        for reading in sample.readings:
            extremes = self._series[reading.key] = before.get(reading.key) or _Extremes(reading)
            extremes.add(reading)
        for key, probe in sample.probes.items():
            self._probes[key] = with_earlier_inspections(probe, self._probes.get(key, ProbeResult()))
        self._failures |= {issue.key: issue for issue in sample.issues if issue.severity is Severity.FAILING}
        self._kills |= {kills.container: kills for kills in sample.events.kills}
        self._errors |= {(error.process, error.kind, error.fatal): error for error in sample.events.errors}
        self._last, self._count = sample, self._count + 1

    def samples(self) -> list[Sample]:
        middle, last = self._middle, self._last
        if self._count <= 2:
            return [self._first, last][: self._count]
        # A series that is in only one of the two samples keeps its peak.
        earlier = {key: each.high for key, each in (self._first_series | self._middle_series).items()}
        later = {key: each.high for key, each in self._series.items()}
        for reading in middle.readings:
            if (extremes := self._middle_series[reading.key]) is self._series.get(reading.key):
                earlier[reading.key], later[reading.key] = extremes.pair(reading)
        issues = tuple((self._failures | {issue.key: issue for issue in middle.issues}).values())
        # Exits are left out: beside a series' highest reading, one that was harmless could pass for a death.
        events = Events(kills=tuple(self._kills.values()), errors=tuple(self._errors.values()))
        ended = {key: probe for key, probe in self._probes.items() if key in earlier and key not in later}
        living = {key: probe for key, probe in self._probes.items() if key in later}
        return [
            middle._replace(readings=list(earlier.values()), issues=issues, probes=ended, events=NO_EVENTS),
            last._replace(readings=list(later.values()), probes=living, events=events),
        ]
