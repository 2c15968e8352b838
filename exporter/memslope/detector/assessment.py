"""What a trend says about a series."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from memslope.detector.linear_fit import LinearFit
from memslope.detector.shape import Staircase


class Verdict(StrEnum):
    """From best to worst."""

    UNKNOWN = "unknown"
    STABLE = "stable"
    GROWING = "growing"
    LEAKING = "leaking"


VERDICT_RANK = {verdict: position for position, verdict in enumerate(Verdict)}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICT_RANK.__getitem__, default=Verdict.UNKNOWN)


class Forecast(NamedTuple):
    """Seconds until a limit is reached, if growth goes on as it is."""

    likely: float
    soonest: float
    latest: float | None
    """None if the slope could be zero."""


class Assessment(NamedTuple):
    verdict: Verdict = Verdict.UNKNOWN
    trend: LinearFit | None = None
    """Its slope is in bytes per second."""
    onset: float | None = None
    """When the present growth began."""
    first_leaking: float | None = None
    peaks: LinearFit | None = None
    """The line through the recurring peaks, while the series grows."""
    fall: float = 0.0
    """How far it usually falls from a peak."""
    steps: Staircase | None = None
    within_expected_growth: bool = False
    """It would be leaking, but has not yet grown by more than was expected."""
    blocked_by: str | None = None
    """The test that kept the series from a worse verdict."""

    @property
    def slope(self) -> float | None:
        return self.trend.slope if self.trend else None

    def forecast(self, ceiling: float, time: float, value: float) -> Forecast | None:
        """A job dies in a spike, not on its trend line, so this is when the peaks get there."""
        peaks = self.peaks
        if peaks is None:
            return None
        step = self.steps.size if self.steps else 0.0
        # A series that has drifted off its line goes on from where it is.
        room = max(0.0, ceiling - min(max(value, peaks.at(time)), value + self.fall + step))
        doubt = 2 * peaks.noise + step / 2
        slowest = peaks.slope - peaks.error
        # The peaks' line can pass the limit between two spikes, so those widen only the far end.
        return Forecast(
            room / peaks.slope,
            max(0.0, room - doubt) / (peaks.slope + peaks.error),
            (room + doubt + self.fall / 2) / slowest if slowest > 0 else None,
        )
