"""Two like, very large steps are growth. Other steps are not."""

import pytest

from tests.support.shapes import GIB, MIB, calls, replay, sampled


def steps(*sizes_at, climb=1):
    return lambda t: 4 * GIB + sum(size * GIB * min(1, max(0, (t - at) / climb)) for size, at in sizes_at)


@pytest.mark.parametrize("interval", [5, 30])
@pytest.mark.parametrize("climb", [1, 90])
@pytest.mark.parametrize("noise", [MIB, 800 * MIB])
def test_they_give_a_forecast_until_the_next_is_overdue(interval, climb, noise):
    rows = sampled(steps((14, 2700), (16, 5400), climb=climb), 12_000, interval, noise)
    history = replay(rows)
    found, sample = history[6000 // interval], rows[6000 // interval]
    assert found.onset == pytest.approx(2700, abs=100)
    assert found.steps == pytest.approx((15 * GIB, 2700), rel=0.1)
    # The third step, at 8100 s, passes the first of these limits, and only the fourth the second.
    assert found.forecast(45 * GIB, *sample).likely == pytest.approx(2100, rel=0.15)
    assert found.forecast(60 * GIB, *sample).likely == pytest.approx(4800, rel=0.15)
    assert {found.verdict for found in history[5750 // interval : 9000 // interval]} == {"growing"}
    assert {found.verdict for found in history[9800 // interval :]} == {"stable"}
    assert calls(history) == 0


def test_a_third_keeps_the_onset():
    found = replay(sampled(steps((14, 2700), (14, 5400), (14, 8100)), 11_000))[-1]
    assert (found.verdict, found.onset) == ("growing", pytest.approx(2700, abs=100))


def test_a_second_step_that_is_given_back_no_longer_counts():
    history = replay(sampled(steps((14, 2700), (14, 5400), (-14, 6000)), 7000))
    assert history[5900 // 5].verdict == "growing"
    assert not any(found.peaks for found in history[6300 // 5 :])


@pytest.mark.parametrize(
    "curve",
    [
        steps((8, 60), (8, 400), (8, 750)),
        steps((14, 300), (14, 3000)),
        steps((14, 900), (14, 9000)),
        steps((14, 2700), (4, 5400)),
        steps((14, 2700), (-14, 3300), (14, 5400)),
        steps(*[(0.5, 700 * 2.2**i) for i in range(4)]),
    ],
    ids=["start-up", "load and one step", "one late step", "unlike", "the same level twice", "ratchet"],
)
def test_other_steps_give_no_forecast(curve):
    assert not any(found.peaks for found in replay(sampled(curve, 12_000, 15, MIB)))
