"""Thresholds can be passed in, and take effect."""

import dataclasses

import pytest

from memslope.detector.detector import NOTHING_EXPECTED, Expectation
from memslope.detector.replay_buffer import ReplayBuffer
from memslope.detector.thresholds import DEFAULT_THRESHOLDS, Thresholds
from tests.detector.test_finished_runs import finish
from tests.support import shapes
from tests.support.shapes import GIB, MIB, SUSTAIN, generate, replay, sampled

RATE = GIB / 3600
LEAK = sampled(lambda t: RATE * t, 3600, noise=MIB)


def test_a_higher_minimum_rise_makes_a_leak_stable():
    assert replay(LEAK)[-1].verdict == "leaking"
    found = replay(LEAK, thresholds=Thresholds(min_rise_bytes=4 * GIB))[-1]
    assert (found.verdict, found.blocked_by) == ("stable", "too-small")


def test_a_longer_start_up_delays_the_verdict():
    found = replay(LEAK, thresholds=Thresholds(start_up_sustains=4))[-1]
    assert found.first_leaking == pytest.approx(4 * SUSTAIN, abs=60)


def test_the_forecast_interval_follows_its_threshold():
    usual, wide = (
        replay(LEAK, thresholds=thresholds)[-1].forecast(8 * GIB, *LEAK[-1])
        for thresholds in (DEFAULT_THRESHOLDS, Thresholds(forecast_noises=50))
    )
    assert wide.soonest < usual.soonest < usual.likely == wide.likely < usual.latest < wide.latest


@pytest.mark.parametrize(("start_up", "verdict"), [(1.4, "leaking"), (4, "growing")])
def test_a_short_run_is_replayed_with_the_given_thresholds(start_up, verdict):
    rows = sampled(lambda t: 100 * RATE * t, 60, interval=1)
    buffer = ReplayBuffer(SUSTAIN, NOTHING_EXPECTED, Thresholds(start_up_sustains=start_up))
    for (time, value), live in zip(rows, replay(rows), strict=True):
        buffer.add(time, value, None, live)
    assert buffer.finish(60).assessment.verdict == verdict


def test_every_threshold_is_read():
    read = set()

    class Spy:
        def __getattr__(self, name):
            read.add(name)
            return getattr(DEFAULT_THRESHOLDS, name)

    for shape, seed in ((shapes.slow_warm_up, 1), (shapes.random_staircase, 0)):
        buffer, rows = ReplayBuffer(SUSTAIN, NOTHING_EXPECTED, Spy()), generate(shape, seed)
        for (time, value), live in zip(rows, replay(rows, thresholds=Spy()), strict=True):
            buffer.add(time, value, None, live)
        buffer.finish(rows[-1][0])
    for rows in (sampled(lambda t: GIB * min(t, 57), 60, interval=1), sampled(lambda t: RATE * min(t, 3500), 3600)):
        finish(rows, ceiling=256 * GIB, thresholds=Spy())
    replay(
        sampled(lambda t: RATE * (t - min(max(t - 2000, 0), 200)) + 600e6 * max(0, t - 3500), 3600), thresholds=Spy()
    )
    replay(sampled(lambda t: 4 * GIB * (t // 2700), 6000), thresholds=Spy())
    replay(sampled(lambda t: RATE * (t - min(max(t - 2000, 0), 2000)), 5000), thresholds=Spy())
    replay(sampled(lambda t: 10 * RATE * (t + 3 * min(t, 3600)), 5000, noise=MIB), thresholds=Spy())
    replay(LEAK, expected=Expectation(growth=GIB), thresholds=Spy())
    assert read == {field.name for field in dataclasses.fields(Thresholds)}
