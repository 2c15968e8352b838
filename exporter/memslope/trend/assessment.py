"""What a trend says about a series."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from memslope.trend.line import Line


class Verdict(StrEnum):
    """From best to worst."""

    UNKNOWN = "unknown"
    STABLE = "stable"
    GROWING = "growing"
    LEAKING = "leaking"


SEVERITY = {verdict: position for position, verdict in enumerate(Verdict)}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=SEVERITY.__getitem__, default=Verdict.UNKNOWN)


class Assessment(NamedTuple):
    verdict: Verdict = Verdict.UNKNOWN
    slope: float | None = None
    """Bytes per second."""
    onset: float | None = None
    """When the present growth began."""
    first_leaking: float | None = None
    peaks: Line | None = None
    """The line through the recurring peaks, while the series grows."""

    def seconds_to(self, ceiling: float, time: float, value: float) -> float | None:
        """A job dies in a spike, not on its trend line, so this is when the peaks get there."""
        if self.peaks is None:
            return None
        return max(0.0, (ceiling - max(value, self.peaks.at(time))) / self.peaks.slope)
