"""What memslope makes of the samples so far. Every output is a view of this."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.sources.gap import Gap
from memslope.trend.assessment import Assessment, Verdict, worst
from memslope.watch.sample import Reading


class Finding(NamedTuple):
    reading: Reading
    assessment: Assessment
    limit: int | None = None
    seconds_to_limit: float | None = None
    outline: Sequence[float] = ()
    """In a finished run: the peak of each equal stretch of the series."""
    lifetime: tuple[float, float] | None = None
    """In a finished run: when the series began and ended."""


class Findings(NamedTuple):
    time: float = 0.0
    shown: Sequence[Finding] = ()
    folded: Sequence[Finding] = ()
    """Processes and groups beyond the cap."""
    gaps: tuple[Gap, ...] = ()
    sustain: float | None = None

    @property
    def verdict(self) -> Verdict:
        return worst(finding.assessment.verdict for finding in (*self.shown, *self.folded) if finding.reading.own)
