"""Tells a short run's start-up from a leak. Both climb for most of the run, but a start-up ends at a level."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf

from memslope.detector.thresholds import Thresholds


def ends_level(highs: Sequence[tuple[float, float]], slope: float, th: Thresholds) -> bool:
    """Whether a series that grew at `slope` made no new high at the end. `highs` are its times and values."""
    highs = _without_early_spikes(highs, th)
    (start, high), end = highs[0], highs[-1][0]
    # A job that leaks to its end is level too while it exits.
    min_level = th.exit_seconds + th.min_level_share * (end - start)
    min_level += th.long_level_share * max(0.0, end - start - th.usual_start_up_seconds)
    advances = [start]
    for time, value in highs:
        if value > high + th.min_pace_share * slope * min_level:
            advances.append(time)
            high = value
    # Imports stall a few times, whereas a staircase waits before every step, and may end in such a wait.
    waits = sorted([later - earlier for earlier, later in pairwise(advances)], reverse=True)
    usual_wait = waits[min(th.start_up_stalls, len(waits) - 1)] if waits else 0.0
    return end - advances[-1] >= max(min_level, th.level_waits * usual_wait)


def _without_early_spikes(highs: Sequence[tuple[float, float]], th: Thresholds) -> Sequence[tuple[float, float]]:
    """Cap the earlier values at those of a late window. A leak below the peak of a model's loading is no level."""
    end = highs[-1][0]
    width = th.spike_window_share * (end - highs[0][0])
    opens, closes = end - 2 * width, end - width
    cap = max((value for time, value in highs if opens <= time <= closes), default=inf)
    return [(time, min(value, cap) if time < opens else value) for time, value in highs]
