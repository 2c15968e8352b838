"""A straight line that a few wild points cannot bend."""

from itertools import pairwise
from math import sqrt
from statistics import median
from typing import NamedTuple

_MAD_TO_SIGMA = 1.4826
_SIGMAS_PER_SPAN = 14.0
"""Least squares would need 7 for 95%. This fit is less efficient, and its window is picked from many."""
_MOST_CORRELATION = 0.7
_LEAST_ERROR = 0.002


class LinearFit(NamedTuple):
    time: float
    value: float
    slope: float
    noise: float = 0.0
    """The median distance of the points from the line."""
    error: float = 0.0
    """The slope is good to within this much, either way."""

    def at(self, time: float) -> float:
        return self.value + self.slope * (time - self.time)


def fit(times: list[float], values: list[float]) -> LinearFit:
    """Theil-Sen, over pairs that lie far apart: near pairs see only the treads of a staircase."""
    count, end = len(times), times[-1]
    lags = {count // 2, 2 * count // 3, 5 * count // 6}
    slope = median(
        [(values[i] - values[i - lag]) / (times[i] - times[i - lag]) for lag in lags for i in range(lag, count)]
    )
    ends = [value + slope * (end - time) for time, value in zip(times, values, strict=True)]
    level = median(ends)
    misses = [value - level for value in ends]
    noise = median([abs(miss) for miss in misses])
    # Misses that follow one another are worth fewer points.
    power = sum([miss * miss for miss in misses])
    correlation = sum([a * b for a, b in pairwise(misses)]) / power if power else 0.0
    correlation = min(max(correlation, 0.0), _MOST_CORRELATION)
    worth = count * (1 - correlation) / (1 + correlation)
    sigma = min(sqrt(power / count), 2 * _MAD_TO_SIGMA * noise)
    error = _SIGMAS_PER_SPAN * sigma / sqrt(worth) / (end - times[0])
    return LinearFit(end, level, slope, noise, max(error, _LEAST_ERROR * abs(slope)))
