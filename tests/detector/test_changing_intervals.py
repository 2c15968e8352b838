"""Samples that are dense, then sparse for long, and then dense again, as in a thinned recording."""

import random

import pytest

from memslope.detector.detector import Detector
from memslope.units import GIB, MIB


@pytest.mark.parametrize("dense_again", [20_000, 20_100, 20_200])
def test_the_first_dense_samples_are_no_part_of_a_later_leak(dense_again):
    detector, noise, leaks = Detector(600), random.Random(0), []
    for time in (*range(0, 400, 10), *range(400, dense_again, 200), *range(dense_again, 21_000, 10)):
        found = detector.add(time, 6 * GIB + max(0, time - 20_000) * 5 * MIB + noise.gauss(0, 10 * MIB))
        leaks += [found] if found.verdict == "leaking" else []
    assert leaks[0].onset == pytest.approx(20_000, abs=200)
    assert leaks[0].first_leaking >= 20_500
