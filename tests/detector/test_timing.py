"""How soon a verdict comes and goes, and what comes with it."""

import random
import statistics

import pytest

from memslope.detector.detector import Expectation
from tests.support import shapes
from tests.support.shapes import GIB, MIB, SUSTAIN, calls, generate, replay, sampled

RATE = GIB / 3600
INTERVALS = [1, 5, 15, 30, 60]


def last_leaking(rows):
    return max(time for (time, _), found in zip(rows, replay(rows), strict=True) if found.verdict == "leaking")


@pytest.mark.parametrize("interval", INTERVALS)
@pytest.mark.parametrize("onset", [0, 170, 2000, 20_030])
def test_a_clean_leak_is_called_after_one_sustain_and_within_one_and_a_half(interval, onset):
    found = replay(sampled(lambda t: RATE * max(0, t - onset), onset + 2000, interval))[-1]
    assert SUSTAIN <= found.first_leaking - onset <= 1.5 * SUSTAIN
    assert found.onset == pytest.approx(onset, abs=0.1 * SUSTAIN)
    assert found.slope == pytest.approx(RATE, rel=0.01)


@pytest.mark.parametrize("interval", INTERVALS)
@pytest.mark.parametrize("end", [1500, 7230, 30_000])
@pytest.mark.parametrize("noise", [0, MIB])
def test_it_clears_within_about_one_sustain(interval, end, noise):
    assert 0 < last_leaking(sampled(lambda t: RATE * min(t, end), end + 6000, interval, noise)) - end <= 1.15 * SUSTAIN


@pytest.mark.parametrize("period", [200, 900, 2400])
def test_a_staircase_has_its_steps_named_and_clears_when_one_is_overdue(period):
    rows = sampled(lambda t: 300 * MIB * min(t // period, 20), 40 * period, interval=10)
    history = replay(rows)
    assert history[19 * period // 10].steps == pytest.approx((300 * MIB, period), rel=0.1)
    assert calls(history) == 1
    assert 1.5 < last_leaking(rows) / period - 20 < 7


@pytest.mark.parametrize(
    "shape", [shapes.steady, shapes.accelerating, shapes.leak_under_noise, shapes.leak_under_sawtooth]
)
def test_other_leaks_have_no_steps(shape):
    assert [seed for seed in range(8) if replay(generate(shape, seed))[-1].steps] == []


def test_a_runaway_has_a_forecast_after_six_samples():
    rows = sampled(lambda t: 600e6 * t, 6, interval=1)
    assert replay(rows)[-1].forecast(64 * GIB, *rows[-1]).likely == pytest.approx(60 * GIB / 600e6 - 5, rel=0.01)


def test_a_runaway_late_in_a_level_run_sets_the_rate_at_once():
    rows = sampled(lambda t: 600e6 * max(0, t - 5000), 5010, interval=1)
    assert replay(rows)[-1].slope == pytest.approx(600e6, rel=0.02)


@pytest.mark.parametrize("interval", INTERVALS)
def test_one_step_gives_no_forecast(interval):
    assert not any(found.peaks for found in replay(sampled(lambda t: 3 * GIB * (t > 1000), 9000, interval, MIB)))


@pytest.mark.parametrize("load", [10, 60, 400])
def test_nor_does_a_load_that_has_ended(load):
    history = replay(sampled(lambda t: 8 * GIB * min(1, t / load), 5000, interval=1, noise=MIB))
    assert history[load - 1].peaks
    assert not any(found.peaks for found in history[int(1.5 * load) + 5 :])


@pytest.mark.parametrize("period", [300, 1800])
def test_the_forecast_is_that_of_the_checkpoint_spikes(period):
    rows = sampled(lambda t: RATE * t + 3 * GIB * (t % period > period - 30), 6 * 3600 - 100)
    forecast = replay(rows)[-1].forecast(16 * GIB, *rows[-1])
    assert forecast.likely == pytest.approx(3 * 3600 + 100, rel=0.03)


def test_a_spike_that_came_once_is_not_forecast_to_come_again():
    rows = sampled(lambda t: RATE * t + 3 * GIB * (19_000 < t < 19_030), 6 * 3600)
    assert replay(rows)[-1].forecast(16 * GIB, *rows[-1]).likely == pytest.approx(6 * 3600, rel=0.03)


def test_forecasts_are_close_and_their_intervals_mostly_hold():
    errors, held = [], []
    for shape in set(shapes.LEAKS) - {shapes.accelerating}:
        for seed in range(6):
            rows = generate(shape, seed)
            seen, limit = rows[: len(rows) * 7 // 10], max(value for _, value in rows)
            actual = next(time for time, value in rows if value == limit) - seen[-1][0]
            forecast = replay(seen)[-1].forecast(limit, *seen[-1])
            errors.append(abs(forecast.likely / actual - 1) if forecast else 1)
            held.append(bool(forecast) and forecast.soonest <= actual <= (forecast.latest or actual))
    assert statistics.median(errors) < 0.03
    assert statistics.mean(held) > 0.8


def test_the_slope_is_within_its_interval_and_that_is_not_wide():
    lines = []
    for seed in range(40):
        rng = random.Random(seed)
        lines.append(replay([(t, 4 * GIB + RATE * t + rng.gauss(0, 40 * MIB)) for t in range(0, 10_000, 15)])[-1].trend)
    assert sum(abs(line.slope - RATE) <= line.error for line in lines) >= 36
    assert statistics.median(line.error for line in lines) < 0.1 * RATE


@pytest.mark.parametrize("rate", [4 * RATE, 40 * RATE])
def test_a_declared_buffer_is_forecast_but_not_called(rate):
    def curve(t):
        return 6 * GIB * min(1, t / 40) + min(20 * GIB, rate * max(0, t - 60))

    rows = sampled(curve, int(20 * GIB / rate) + 3000, noise=MIB)
    history = replay(rows, expected=Expectation(growth=20 * GIB))
    filling = history[int(18 * GIB / rate / 5)]
    assert calls(history) == 0
    assert (filling.within_expected_growth, filling.slope) == (True, pytest.approx(rate, rel=0.02))
    assert filling.peaks


def test_growth_beyond_what_was_declared_is_called():
    found = replay(sampled(lambda t: 4 * RATE * t, 6 * 3600), expected=Expectation(growth=20 * GIB))[-1]
    assert found.first_leaking == pytest.approx(5 * 3600, rel=0.05)


def test_a_slow_clean_leak_in_a_large_job_has_a_forecast_before_its_verdict():
    found = replay(sampled(lambda t: 36 * GIB + RATE / 5 * t, 1200))[-1]
    assert (found.verdict, found.slope) == ("growing", pytest.approx(RATE / 5))


def test_creep_of_no_size_is_no_leak():
    assert calls(replay(sampled(lambda t: 4 * GIB * 0.001 * t / 3600, 12 * 3600, interval=30))) == 0


def test_one_release_does_not_hide_the_forecast():
    found = replay(sampled(lambda t: RATE * t - 2 * GIB * (t > 9000), 10_500))[-1]
    assert found.peaks.slope == pytest.approx(RATE)


def test_a_short_accelerating_leak_is_called():
    assert replay(sampled(lambda t: 8 * GIB * (t / 600) ** 2, 600, interval=1), sustain=200)[-1].verdict == "leaking"


def test_a_leak_that_pauses_again_and_again_is_cleared_only_once():
    history = replay(sampled(lambda t: RATE * (t // 6000 * 4000 + min(t % 6000, 4000)), 59_000, interval=15))
    assert calls(history) == 2
    assert history[-1].slope == pytest.approx(RATE * 2 / 3, rel=0.2)
