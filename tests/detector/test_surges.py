"""A steep rise on top of a slow leak: a spike must not become its rate, and a runaway must get its forecast."""

import pytest

from tests.support.shapes import GIB, MIB, replay, sampled

RATE = 2 * GIB / 3600
LIMIT = 64 * GIB


def checkpoints(height, climb):
    return lambda t: RATE * t + (height * (t % 1800) / climb if t > 3600 and t % 1800 < climb else 0)


@pytest.mark.parametrize("interval", [5, 30])
@pytest.mark.parametrize("climb", [40, 180, 300])
def test_a_checkpoint_changes_neither_rate_nor_onset(interval, climb):
    rows = sampled(checkpoints(8 * GIB, climb), 10_000, interval, MIB)
    for sample, found in list(zip(rows, replay(rows), strict=True))[3000 // interval :]:
        assert (found.verdict, found.slope) == ("leaking", pytest.approx(RATE, rel=0.1))
        assert found.onset < 60
        assert found.forecast(LIMIT, *sample).likely > 20 * 3600


def test_a_checkpoint_near_the_limit_looks_like_a_runaway_only_once():
    rows = sampled(checkpoints(40 * GIB, 180), 10_000, noise=MIB)
    soon = [row[0] for row, found in zip(rows, replay(rows), strict=True) if found.surge and is_soon(found, row)]
    assert 3600 < min(soon) < max(soon) < 3800


def is_soon(found, sample):
    return found.forecast(LIMIT, *sample).likely < 600


@pytest.mark.parametrize(("speed", "interval"), [(600 * MIB, 1), (100 * MIB, 5), (30 * MIB, 30)])
def test_a_runaway_is_forecast_for_the_second_half_of_its_life(speed, interval):
    rows = [row for row in sampled(lambda t: RATE * t + speed * max(0, t - 5000), 7200, interval) if row[1] < LIMIT]
    for (time, value), found in zip(rows, replay(rows), strict=True):
        if time > 5000 + 0.55 * (rows[-1][0] - 5000):
            assert found.forecast(LIMIT, time, value).likely == pytest.approx((LIMIT - value) / speed, rel=0.05, abs=5)
            assert found.given_limit(LIMIT, value).slope == pytest.approx(speed, rel=0.05)


def test_a_runaway_becomes_the_rate_once_it_has_outlasted_any_checkpoint():
    history = replay(sampled(lambda t: RATE * t + 30 * MIB * max(0, t - 5000), 5400))
    assert history[5300 // 5].slope == pytest.approx(RATE, rel=0.05)
    assert history[5300 // 5].surge.onset == pytest.approx(5000, abs=30)
    assert (history[-1].slope, history[-1].surge) == (pytest.approx(30 * MIB, rel=0.05), None)
