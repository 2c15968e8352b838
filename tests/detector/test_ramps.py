"""A clear ramp that goes flat is cleared quickly and for good, and one that only paused comes back."""

import random

import pytest

from tests.support.shapes import GIB, MIB, calls, replay, sampled

RATE = 4 * GIB / 3600


def timeline(rows):
    return [(time, found) for (time, _), found in zip(rows, replay(rows), strict=True)]


def last_forecast(rows):
    return max(time for time, found in timeline(rows) if found.peaks)


@pytest.mark.parametrize(("interval", "within"), [(1, 60), (5, 60), (15, 75), (30, 100)])
@pytest.mark.parametrize("length", [300, 800, 1800, 7230])
def test_a_flat_ramp_loses_its_verdict_and_forecast_for_good(interval, within, length):
    rows = sampled(lambda t: RATE * min(t, length), 2 * length + 1000, interval, MIB)
    assert 0 <= last_forecast(rows) - length < within


def test_so_does_one_of_a_day():
    rows = sampled(lambda t: RATE / 2 * min(t, 86_400), 110_000, 15, MIB)
    assert 0 <= last_forecast(rows) - 86_400 < 90


@pytest.mark.parametrize("period", [10, 30, 60])
def test_so_does_one_of_small_steps(period):
    rows = sampled(lambda t: RATE * period * (min(t, 3600) // period), 7200, noise=MIB)
    assert calls(replay(rows)) == 1
    assert 0 <= last_forecast(rows) - 3600 < 135


@pytest.mark.parametrize(
    "after",
    [
        lambda t: 2 * GIB * (t > 400),
        lambda t: -GIB,
        lambda t: -GIB * (20 < t < 35),
        lambda t: random.Random(t).uniform(0, 40 * MIB),
        lambda t: 3 * GIB * (t % 900 > 870),
    ],
    ids=["step", "release", "dip", "noise", "spikes"],
)
def test_what_training_does_next_does_not_bring_the_ramp_back(after):
    rows = sampled(lambda t: RATE * min(t, 1800) + (after(t - 1800) if t > 1800 else 0), 6000, noise=MIB)
    assert 0 <= last_forecast(rows) - 1800 < 180


@pytest.mark.parametrize("interval", [5, 30])
@pytest.mark.parametrize("end", range(690, 830, 30))
def test_a_ramp_that_ends_just_before_its_verdict_never_gets_it(interval, end):
    assert calls(replay(sampled(lambda t: RATE * min(t, end), 3000, interval, MIB))) == 0


@pytest.mark.parametrize("interval", [5, 30])
@pytest.mark.parametrize("pause", [120, 300, 600])
@pytest.mark.parametrize("evaluation", [0, 2 * GIB, -GIB])
def test_a_leak_that_resumes_is_back_soon_with_its_onset_and_outlasts_the_next_pause(interval, pause, evaluation):
    def curve(t):
        rounds, into = divmod(t, 3600 + pause)
        return RATE * (rounds * 3600 + min(into, 3600)) + evaluation * (into > 3600)

    history = timeline(sampled(curve, 15_000, interval, MIB))
    assert calls([found for _, found in history]) == 2
    after = [found for time, found in history if time > 3600 + pause + 240]
    assert {found.verdict for found in after} == {"leaking"}
    assert max(found.onset for found in after) < 60


def test_a_leak_keeps_its_onset_through_a_pause_too_long_to_wait_out():
    found = replay(sampled(lambda t: RATE * (t - min(max(t - 3000, 0), 4000)), 8000, noise=MIB))[-1]
    assert (found.verdict, found.onset) == ("leaking", pytest.approx(0, abs=60))


@pytest.mark.parametrize("share", [0.2, 5])
def test_growth_at_another_rate_is_new_growth(share):
    rows = sampled(lambda t: RATE * (min(t, 3600) + share * max(0, t - 3900)), 5400, noise=MIB)
    history = timeline(rows)
    assert [time for time, found in history if 3700 < time < 4400 and found.verdict == "leaking"] == []
    assert history[-1][1].onset == pytest.approx(3900, abs=60)


@pytest.mark.parametrize("interval", [5, 30])
@pytest.mark.parametrize("share", [0.25, 0.4])
def test_a_slower_leak_after_a_load_has_its_own_rate(interval, share):
    rows = sampled(lambda t: 10 * RATE * (min(t, 3600) + share * max(0, t - 3600)), 7200, interval, MIB)
    slopes = [found.slope for time, found in timeline(rows) if time > 4550]
    assert slopes == pytest.approx([10 * RATE * share] * len(slopes), rel=0.1)
