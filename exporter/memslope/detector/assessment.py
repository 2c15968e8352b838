"""The detector's results: the verdict on a series, the test that held it back, and the forecast."""

from collections.abc import Iterable
from enum import StrEnum
from math import ceil
from typing import NamedTuple

from memslope.detector.linear_fit import LinearFit


class Verdict(StrEnum):
    """Whether a series leaks, from best to worst."""

    UNKNOWN = "unknown"
    STABLE = "stable"
    GROWING = "growing"
    LEAKING = "leaking"


VERDICT_RANK = {verdict: position for position, verdict in enumerate(Verdict)}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICT_RANK.__getitem__, default=Verdict.UNKNOWN)


class BlockedBy(StrEnum):
    """The test that kept a series from the next worse verdict. docs/detection.md explains each."""

    # Stable, and not growing:
    TOO_SMALL = "too-small"
    NOT_SPREAD_OUT = "not-spread-out"
    EDGES_DISAGREE = "edges-disagree"
    WITHIN_DRAWDOWN = "within-drawdown"
    WITHIN_NOISE = "within-noise"
    STOPPED = "stopped"
    # Growing, and not leaking:
    FEW_STEPS = "few-steps"
    TOO_BRIEF = "too-brief"
    AFTER_FALL = "after-fall"
    TOO_SMALL_FOR_LEAK = "too-small-for-leak"
    UNEVEN = "uneven"
    SLOW_FINISH = "slow-finish"
    LEVELLING_OFF = "levelling-off"
    START_UP = "start-up"
    BENDS_DOWN = "bends-down"
    JUST_FELL = "just-fell"
    ALIASING = "aliasing"
    STALLED = "stalled"
    RECENT_ONSET = "recent-onset"
    EXPECTED_GROWTH = "expected-growth"


class Staircase(NamedTuple):
    """Growth in steps of `size` bytes, one every `period` seconds."""

    size: float
    period: float


class Surge(NamedTuple):
    """A steep rise on top of slower growth, too young to tell whether it is a spike or a runaway."""

    line: LinearFit
    onset: float
    spike_top: float  # Up to this size, it is no higher than the spikes before it.
    headroom_share: float  # The share of its headroom that it must take to count as a runaway


class Forecast(NamedTuple):
    """Seconds until a limit is reached, if growth goes on as it is."""

    likely: float
    soonest: float
    latest: float | None  # None if the slope could be zero


class Assessment(NamedTuple):
    """All that the detector says about a series after one sample."""

    verdict: Verdict = Verdict.UNKNOWN
    trend: LinearFit | None = None  # Its slope is in bytes per second
    onset: float | None = None  # When the present growth began
    first_leaking: float | None = None  # When the verdict was first `leaking`
    peaks: LinearFit | None = None  # The line through the recurring peaks, while the series grows
    fall: float = 0.0  # Bytes by which it usually falls from a peak
    steps: Staircase | None = None
    within_expected_growth: bool = False  # It would be leaking, but has not yet grown by more than was expected
    blocked_by: BlockedBy | None = None  # None while `unknown` or `leaking`
    scatter: float = 0.0  # Bytes by which noise may put a peak off its line
    surge: Surge | None = None  # It is no part of the trend.

    @property
    def slope(self) -> float | None:
        return self.trend.slope if self.trend else None

    def given_limit(self, ceiling: float, value: float) -> "Assessment":
        """This assessment, or that of its surge if that has come so near to `ceiling` that it counts as a runaway."""
        if (surge := self.surge) is None:
            return self
        start = surge.line.at(surge.onset)
        if value <= max(surge.spike_top, start + surge.headroom_share * (ceiling - start)):
            return self
        line = surge.line
        return self._replace(trend=line, peaks=line, onset=surge.onset, fall=0.0, steps=None, surge=None)

    def forecast(self, ceiling: float, time: float, value: float) -> Forecast | None:
        """When the peaks will reach `ceiling`, given the latest sample. A job dies in a spike, not on its trend."""
        if (peaks := self.peaks) is None:
            return None
        if self.surge and (runaway := self.given_limit(ceiling, value)) is not self:
            return runaway.forecast(ceiling, time, value)
        step = self.steps.size if self.steps else 0.0
        if self.blocked_by is BlockedBy.FEW_STEPS:
            # Steps this large meet the limit only with the whole step that passes it.
            ceiling = peaks.value + step * ceil((ceiling - peaks.value) / step)
        # A series that has drifted off its line goes on from where it is.
        headroom = max(0.0, ceiling - min(max(value, peaks.at(time)), value + self.fall + step))
        margin = self.scatter + step / 2
        slowest = peaks.slope - peaks.error
        soonest = max(0.0, headroom - margin) / (peaks.slope + peaks.error)
        # The peaks' line can pass the limit between two spikes, so those widen only the far end.
        latest = (headroom + margin + self.fall / 2) / slowest if slowest > 0 else None
        return Forecast(headroom / peaks.slope, soonest, latest)
