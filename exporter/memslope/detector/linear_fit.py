"""Robust linear regression: a Theil-Sen line, with a confidence interval for its slope."""

from math import sqrt
from operator import mul
from statistics import median
from typing import NamedTuple

from memslope.detector.thresholds import Thresholds

_MAD_TO_SIGMA = 1.4826


class LinearFit(NamedTuple):
    """The straight line through (`time`, `value`)."""

    time: float
    value: float
    slope: float
    noise: float = 0.0  # The median absolute deviation (MAD) of the points from the line
    error: float = 0.0  # Half the width of the slope's confidence interval

    def at(self, time: float) -> float:
        return self.value + self.slope * (time - self.time)


def theil_sen(times: list[float], values: list[float], th: Thresholds) -> LinearFit:
    """Fit the median slope of pairs of points that lie far apart: near pairs see only the treads of a staircase."""
    count, end = len(times), times[-1]
    lags = {count // 2, 2 * count // 3, 5 * count // 6}
    slopes = [(values[i] - values[i - lag]) / (times[i] - times[i - lag]) for lag in lags for i in range(lag, count)]
    slope = median(slopes)
    intercepts = [value + slope * (end - time) for time, value in zip(times, values, strict=True)]
    level = median(intercepts)
    residuals = [intercept - level for intercept in intercepts]
    noise = median(map(abs, residuals))
    # The effective sample size under lag-1 autocorrelation r is n (1 - r) / (1 + r).
    squares = sum(map(mul, residuals, residuals))
    correlation = sum(map(mul, residuals, residuals[1:])) / squares if squares else 0.0
    correlation = min(max(correlation, 0.0), th.max_autocorrelation)
    effective_count = count * (1 - correlation) / (1 + correlation)
    sigma = min(sqrt(squares / count), th.max_sigma_mads * _MAD_TO_SIGMA * noise)
    error = th.slope_error_sigmas * sigma / sqrt(effective_count) / (end - times[0])
    return LinearFit(end, level, slope, noise, error=max(error, th.min_slope_error_share * abs(slope)))
