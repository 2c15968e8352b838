"""A straight line that a few wild points cannot bend."""

from typing import NamedTuple


class Line(NamedTuple):
    time: float
    value: float
    slope: float

    def at(self, time: float) -> float:
        return self.value + self.slope * (time - self.time)


def median(values: list[float]) -> float:
    # The statistics module would cost the agent a megabyte of imports.
    ordered = sorted(values)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2


def fit(times: list[float], values: list[float]) -> Line:
    """Theil-Sen, over pairs at least a third of the points apart: nearer pairs see the treads of a staircase."""
    count, end = len(times), times[-1]
    apart = max(1, count // 3)
    slope = median(
        [(values[j] - values[i]) / (times[j] - times[i]) for i in range(count) for j in range(i + apart, count)]
    )
    return Line(end, median([value + slope * (end - time) for time, value in zip(times, values, strict=True)]), slope)
