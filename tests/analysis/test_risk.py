"""Who is paged, and when."""

import pytest
import yaml

from memslope.analysis import risk
from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Schedule
from memslope.units import parse_duration
from tests.support import shapes
from tests.support.chart import CHART
from tests.support.findings import GIB, MIB, device, figures, finding, play, process, total
from tests.support.pages import HOUR, analyzed, first_page, is_paged_at, is_paged_in_time

LIMIT = 64 * GIB


def rows(gib_at, seconds, interval=5):
    return [(t, gib_at(t) * GIB) for t in range(0, int(seconds), interval)]


def load(start, end, seconds, delay=0):
    return lambda t: start + (end - start) * min(max(t - delay, 0), seconds) / seconds


def checkpoints(base, rise, climb, period=1200):
    return lambda t: base + (rise * (t % period) / climb if t >= period and t % period < climb else 0)


DOOMED = rows(load(10, 64, 2 * HOUR), 2 * HOUR)


def test_the_thresholds_are_the_charts_defaults():
    rule = yaml.safe_load((CHART / "values.yaml").read_text())["prometheusRule"]
    ours = [risk.NEAR_SECONDS, risk.IMMINENT_SECONDS, risk.START_UP_SECONDS, risk.HOLD_SECONDS]
    assert [parse_duration(rule[name]) for name in ("nearLimit", "imminentLimit", "startUp", "for")] == ours


@pytest.mark.parametrize("shape", shapes.LEAKS)
def test_a_doomed_leak_pages_in_time_and_one_with_room_never(shape):
    for seed in range(3):
        assert is_paged_in_time(shapes.generate(shape, seed))
        assert not is_paged_at(shapes.generate(shape, seed), 0.7)


@pytest.mark.parametrize("minutes", [1, 5, 15, 30, 240, 2880])
@pytest.mark.parametrize(("start", "delay"), [(0, 0), (30, 0), (2, HOUR)])
def test_a_steady_load_to_seven_tenths_never_pages(minutes, start, delay):
    samples = rows(load(start, 45, 60 * minutes, delay), delay + 72 * minutes + 900, interval=max(5, minutes // 10))
    assert first_page(samples, LIMIT) is None


@pytest.mark.parametrize(("rise", "climb"), [(18, 60), (18, 180), (16, 300), (22, 180), (22, 300)])
def test_checkpoints_do_not_page(rise, climb):
    assert first_page(rows(checkpoints(40, rise, climb), 6000), LIMIT) is None


def test_a_climb_that_was_survived_before_pages_only_once_it_goes_higher():
    def twice(t, top):
        return load(20, 60, 60, delay=1200)(t) if t < 1400 else load(20, top, 1500, delay=2000)(t)

    assert analyzed(rows(lambda t: twice(t, 60), 3500), LIMIT).risk.doubt == "survived-before"
    assert analyzed(rows(lambda t: twice(t, 63.5), 3500), LIMIT).risk.level == "critical"


def test_a_forecast_is_trusted_only_for_part_of_the_time_that_growth_has_lasted():
    samples = rows(load(56, 64, 4 * HOUR, delay=HOUR), 5 * HOUR, interval=15)
    early = analyzed(samples[: 2 * 240], LIMIT)
    assert (early.risk.level, early.risk.doubt, early.risk.first_critical) == ("warning", "too-brief", None)
    assert first_page(samples, LIMIT) == pytest.approx(3.5 * HOUR + 60, abs=120)


def test_a_death_that_is_days_away_is_trusted_but_not_yet_critical():
    found = analyzed(rows(load(0, 64, 200 * HOUR), 180 * HOUR, interval=300), LIMIT)
    assert (found.risk.level, found.risk.trusted, found.risk.first_critical) == ("warning", True, None)


def test_the_first_page_includes_the_hold_and_depends_on_no_later_sample():
    paged = first_page(DOOMED, LIMIT)
    until = [[row for row in DOOMED if row[0] <= paged + shift] for shift in (-70, -50, 0)]
    found = [analyzed(samples, LIMIT).risk for samples in until]
    assert [(r.level, r.first_critical) for r in found] == [("warning", None), ("critical", None), ("critical", paged)]


def test_a_death_in_the_first_minutes_is_critical_but_the_alerts_only_warn():
    found = analyzed(rows(load(2, 64, 500), 500), LIMIT)
    assert (found.risk.level, found.risk.first_critical) == ("critical", None)


def test_growth_in_a_warm_up_does_not_page_and_keeps_its_forecast():
    samples = rows(load(2, 60, 1800), 3600)
    assert first_page(samples, LIMIT) is not None
    assert first_page(samples, LIMIT, warmup=1800) is None
    during = analyzed(samples[:350], LIMIT, warmup=1800)
    assert (during.risk.level, during.risk.doubt) == ("warning", "warm-up")
    assert during.seconds_to_limit == pytest.approx(179, rel=0.02)


def test_growth_that_outlasts_its_warm_up_pages():
    assert first_page(DOOMED, LIMIT) < first_page(DOOMED, LIMIT, warmup=1.5 * HOUR) < 1.9 * HOUR


@pytest.mark.parametrize("seconds", [300, 1800, 4 * HOUR])
def test_expected_growth_does_not_page_until_it_is_exceeded(seconds):
    samples = rows(load(2, 63, seconds, delay=900), seconds + 2700, interval=max(5, seconds // 500))
    assert first_page(samples, LIMIT, expected_growth=61 * GIB) is None
    assert analyzed([row for row in samples if row[0] < 900 + seconds], LIMIT, 40 * GIB).risk.level == "critical"


def test_a_death_after_the_deadline_does_not_page_unless_the_job_outlives_that():
    until_deadline = [row for row in DOOMED if row[0] < 1.8 * HOUR]
    found = analyzed(until_deadline, LIMIT, deadline=1.8 * HOUR)
    assert (found.risk.level, found.risk.doubt, found.risk.first_critical) == ("warning", "deadline-first", None)
    assert found.seconds_to_limit == pytest.approx(0.2 * HOUR, rel=0.02)
    assert first_page(DOOMED, LIMIT, deadline=2.1 * HOUR) == first_page(DOOMED, LIMIT)
    assert first_page(DOOMED, LIMIT, deadline=1.8 * HOUR) == pytest.approx(1.8 * HOUR + 300 + 65)


def test_the_schedule_counts_from_the_jobs_start_and_not_from_the_first_sample():
    def doubt(**schedule):
        history = play(Analyzer(30), 100, lambda t: [total(t * 150 * MIB)], schedule=Schedule(**schedule))
        return history[-1].shown[0].risk.doubt

    assert [doubt(warmup=1000), doubt(started=-1000, warmup=1000)] == ["warm-up", None]
    assert [doubt(deadline=1105), doubt(started=-1000, deadline=1105)] == [None, "deadline-first"]


def test_a_noisy_leak_stays_critical_once_it_is():
    samples = shapes.sampled(lambda t: t * 10 * MIB, 1200, interval=1, noise=40 * MIB)
    levels = [f.risk for f in play(Analyzer(60), 1200, lambda t: [total(samples[t][1])])]
    assert set(levels[levels.index("critical") :]) == {"critical"}


def test_a_growing_process_has_the_risk_of_its_container_and_a_level_one_has_none():
    def readings(t):
        return [total(t * 150 * MIB), process(1, t * 140 * MIB), process(2, t * 10 * MIB), process(3, GIB)]

    assert [f.risk.level for f in play(Analyzer(30), 100, readings)[-1].shown] == [*["critical"] * 3, "none"]


def test_a_neighbours_gpu_is_no_risk_to_the_job():
    last = play(Analyzer(30), 100, lambda t: [total(GIB), device(t * 800 * MIB, own=False)])[-1]
    assert (last.risk, finding(last, "device/0").risk.level) == ("none", "warning")


def test_a_pool_that_fills_is_critical_for_the_gpu_that_looks_flat():
    def readings(t):
        pool = figures(jax_allocated=t * 600 * MIB, jax_limit=60 * GIB)
        return [device(61 * GIB, own=True), process(1, 61 * GIB, gpu="0")._replace(details=pool)]

    assert finding(play(Analyzer(30), 100, readings)[-1], "device/0").risk.level == "critical"


def on_a_slow_leak(extra):
    """A leak of four hours, far from its limit, and `extra` GiB on top from then on."""
    return lambda t: 10 + t / HOUR + extra(max(0, t - 4 * HOUR))


def test_a_spike_gets_no_credit_for_the_age_of_the_leak_under_it():
    samples = rows(on_a_slow_leak(lambda t: 36 * t / 240 if t < 240 else 0), 4.5 * HOUR)
    at_the_top = analyzed([row for row in samples if row[0] < 4 * HOUR + 240], LIMIT)
    assert (at_the_top.risk.level, at_the_top.slope) == ("warning", pytest.approx(GIB / HOUR, rel=0.05))
    assert first_page(samples, LIMIT) is None


def test_a_runaway_on_top_of_a_leak_pages():
    samples = rows(on_a_slow_leak(lambda t: 50 * t / 340), 4 * HOUR + 340)
    assert 4 * HOUR < first_page(samples, LIMIT) < samples[-1][0]


def test_a_spike_does_not_end_the_page_of_a_doomed_leak():
    def readings(t):
        return [total(t * 15 * MIB + (600 * MIB * (t - 900) // 20 if 900 < t < 920 else 0) * 3)]

    assert {findings.risk for findings in play(Analyzer(60), 1000, readings)[880:]} == {"critical"}


@pytest.mark.parametrize("shape", [shapes.epoch_ramps, shapes.waves, shapes.quick_waves])
def test_ramps_and_waves_that_peak_at_seven_tenths_never_page(shape):
    assert not any(is_paged_at(shapes.generate(shape, seed), 0.7) for seed in range(12))


@pytest.mark.parametrize("shards", [6, 10, 16])
@pytest.mark.parametrize("seconds", [900, 7200])
def test_a_load_in_shards_to_seven_tenths_never_pages(shards, seconds):
    samples = rows(lambda t: 1 + 43.5 * int(min(t / seconds, 1) * shards) / shards, seconds + HOUR, interval=15)
    assert first_page(samples, LIMIT) is None
