"""What a detector may cost, and that no input breaks it."""

import gc
import math
import random
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.detector.detector import Detector
from tests.support.live import ROOT
from tests.support.shapes import GIB, MIB, replay

DAY, INTERVAL = 86400, 60


def feed(detector, rate, days, start=0):
    rng = random.Random(start)
    for time in range(int(start * DAY), int((start + days) * DAY), INTERVAL):
        detector.add(float(time), 4 * GIB + rate * time + rng.gauss(0, 5 * MIB))
    return detector


def largest_size(rate):
    """The most that a detector keeps allocated in three days."""
    feed(Detector(600), rate, 0.5)
    tracemalloc.start()
    detector, largest = Detector(600), 0
    for quarter in range(12):
        feed(detector, rate, 0.25, start=quarter / 4)
        gc.collect()
        largest = max(largest, tracemalloc.get_traced_memory()[0])
    return largest


@pytest.mark.parametrize("rate", [0, 1e5])
def test_a_series_takes_under_16_kib_after_days(rate):
    # In a process of its own, where no other test's thread allocates meanwhile.
    program = f"from tests.detector.test_bounds import largest_size; print(largest_size({rate}))"
    assert 0 < int(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) < 16 * 1024


@pytest.mark.parametrize("rate", [0, 1e5])
def test_day_thirty_takes_no_more_calls_than_day_two(rate):
    def calls_on(day):
        count = 0

        def profile(*_):
            nonlocal count
            count += 1

        sys.setprofile(profile)
        feed(detector, rate, 1, start=day)
        sys.setprofile(None)
        return count

    detector = feed(Detector(600), rate, 1)
    early = calls_on(1)
    feed(detector, rate, 27, start=2)
    assert calls_on(29) <= 1.05 * early


STRETCHES = st.tuples(
    st.integers(1, 60),
    st.sampled_from([0, 1e-6, 0.01, 1, 60, 1e6]),
    st.sampled_from([0, 1, -1e6, 1e6, 1e9, -1e12, 1e15]),
)


@given(st.lists(STRETCHES, max_size=12), st.sampled_from([1e-6, 0.1, 600]))
def test_any_series_gives_finite_figures(stretches, sustain):
    rows, time, value = [], 0.0, 1e9
    for count, step, gain in stretches:
        for _ in range(count):
            time, value = time + step, max(0.0, value + gain)
            rows.append((time, value))
    for (time, value), found in zip(rows, replay(rows, sustain), strict=True):
        forecast = found.forecast(2e9, time, value)
        assert all(math.isfinite(figure) for figure in (*(found.trend or ()), found.onset or 0))
        assert (forecast is None) == (found.verdict in ("unknown", "stable"))
        assert forecast is None or 0 <= forecast.soonest <= forecast.likely <= (forecast.latest or math.inf)
