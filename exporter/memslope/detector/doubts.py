"""Reasons to wait before calling sustained growth a leak."""

from itertools import pairwise

from memslope.detector.history import History
from memslope.detector.window import Growth

_START_UP_SUSTAINS = 1.4
_SLOWING = 0.07


def in_doubt(history: History, sustain: float, growths: list[Growth], sustained: list[Growth]) -> bool:
    age = history.last - history.start
    # Nearly every job grows at first.
    if age < _START_UP_SUSTAINS * sustain - history.step / 2:
        return True
    clear_of_start_up = [growth for growth in growths if 0.7 * sustain < growth.span < 0.8 * age]
    latest = history.rings[0].lows().values
    return (
        any(map(_bends_down, clear_of_start_up))
        or _has_just_fallen(sustained[0], latest[-1])
        or _could_be_aliasing(sustained[-1], latest)
    )


def _bends_down(growth: Growth) -> bool:
    return growth.bend < -max(_SLOWING, growth.line.error / growth.line.slope)


def _has_just_fallen(growth: Growth, value: float) -> bool:
    return value < growth.window._replace(by_peaks=False).level() - growth.line.slope * growth.span / 4


def _could_be_aliasing(growth: Growth, latest: list[float]) -> bool:
    """As samples drift along a sawtooth, its floor and peaks seem to creep by up to one sample's rise."""
    gains = sorted(later - earlier for earlier, later in pairwise(latest))
    return growth.line.slope * growth.span < 1.5 * gains[len(gains) * 2 // 3]
