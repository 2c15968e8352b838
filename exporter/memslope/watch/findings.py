"""What memslope makes of the samples so far. Every output is a view of this."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.sources.gap import Gap
from memslope.trend.assessment import Assessment, Forecast, Verdict, worst
from memslope.trend.outline import Outline
from memslope.trend.tape import Spell
from memslope.watch.sample import Reading


class Past(NamedTuple):
    """What is known of a series in a finished run."""

    outline: Outline
    judged_at: float
    """The last moment before its teardown."""
    ceiling: float | None
    """The size at which it would then have met its limit."""
    spell: Spell | None = None
    """Its longest leak that ended before the run did."""


class Finding(NamedTuple):
    reading: Reading
    assessment: Assessment
    limit: int | None = None
    forecast: Forecast | None = None
    past: Past | None = None

    @property
    def seconds_to_limit(self) -> float | None:
        return self.forecast.likely if self.forecast else None


class Findings(NamedTuple):
    time: float = 0.0
    shown: Sequence[Finding] = ()
    folded: Sequence[Finding] = ()
    """Processes and groups beyond the cap."""
    gaps: tuple[Gap, ...] = ()
    sustain: float | None = None
    notes: tuple[str, ...] = ()
    """What was assumed or left out in reading a file."""

    @property
    def verdict(self) -> Verdict:
        return worst(finding.assessment.verdict for finding in (*self.shown, *self.folded) if finding.reading.own)
