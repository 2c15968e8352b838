"""Growth that was seen to slow steadily, as a warm-up does, is not called a leak for a while."""

from typing import NamedTuple

from memslope.detector.window import Growth

FADE, FADE_TO_TAKE_BACK = 0.9, 0.85
"""Each segment's rate must be under this share of the last one's."""
_HOLD_SPANS, _RECHECK_SPANS = 0.7, 0.25
_CLEARLY_FASTER = 1.2


class Levelling(NamedTuple):
    seen_at: float
    span: float
    slope: float
    """That of the window which showed it."""
    latest_slope: float
    """That of the shortest window at the time."""

    @classmethod
    def of(cls, fading: Growth, shortest: Growth, time: float) -> "Levelling":
        return cls(time, fading.span, fading.line.slope, shortest.line.slope)

    @property
    def until(self) -> float:
        return self.seen_at + _HOLD_SPANS * self.span

    def explains(self, slope: float, time: float) -> bool:
        """Not if growth has sped up, nor if it has kept its rate since: then a leak lies under the warm-up."""
        kept_up = time > self.seen_at + _RECHECK_SPANS * self.span and slope > FADE * self.latest_slope
        return time < self.until and slope < _CLEARLY_FASTER * self.slope and not kept_up
