"""What follows from a job's steps: its start-up, its pace, and whether it finishes."""

import random

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Schedule
from memslope.reports.json_report import build_report
from tests.support.findings import MIB, play, process, total


def dies_at_1024(t):
    return [total(t * 16 * MIB)]


@pytest.mark.parametrize(
    ("last_step", "risks"), [(2000, {"warning"}), (2200, {"warning", "critical"}), (None, {"warning", "critical"})]
)
def test_a_run_that_finishes_first_is_never_critical(last_step, risks):
    history = play(Analyzer(30), 1000, dies_at_1024, progress_at=lambda t: (2 * t, last_step))
    assert {findings.risk for findings in history[100:]} == risks
    assert history[-1].shown[0].seconds_to_limit == pytest.approx(25)


def test_the_report_has_the_progress_and_the_growth_per_step():
    report = build_report([(None, play(Analyzer(30), 101, dies_at_1024, progress_at=lambda t: (4 * t, 8000))[-1])])
    assert report["progress"] == {"step": 400, "total": 8000, "seconds_left": 1900}
    [series] = report["series"]
    assert (series["bytes_per_step"], series["step_at_limit"]) == (4 * MIB, 4096)


def test_without_progress_its_fields_are_null():
    report = build_report([(None, play(Analyzer(30), 101, dies_at_1024)[-1])])
    assert [report["progress"], report["series"][0]["bytes_per_step"]] == [None, None]


@pytest.mark.parametrize(
    "progress",
    [
        pytest.param(lambda t: (min(t, 500), 501), id="hangs just before its end"),
        pytest.param(lambda t: (min(t, 500), 500), id="goes on after its last step"),
        pytest.param(lambda t: (t % 100, 100), id="is one trial of many"),
        pytest.param(lambda t: (t, 500), id="passes its total"),
        pytest.param(lambda t: (t, 600) if t < 590 else None, id="loses its probe"),
    ],
)
def test_an_end_that_is_in_doubt_does_not_keep_a_page_back(progress):
    last = play(Analyzer(30), 900, dies_at_1024, progress_at=progress)[-1]
    assert (last.risk, last.progress.seconds_left, last.ends_at) == ("critical", None, None)


def test_a_run_that_is_resumed_after_a_crash_has_an_end_again():
    last = play(Analyzer(30), 900, dies_at_1024, progress_at=lambda t: (t if t < 300 else t - 50, 900))[-1]
    assert (last.risk, last.progress.seconds_left) == ("warning", 51)


def test_pauses_for_evaluation_count_in_the_pace():
    last = play(Analyzer(30), 1000, dies_at_1024, progress_at=lambda t: (t // 50 * 25 + min(t % 50, 25), 1000))[-1]
    assert last.progress.seconds_left == pytest.approx(1000, rel=0.06)


@pytest.mark.parametrize(("per_step", "verdict"), [(0, "stable"), (MIB, "leaking")])
def test_time_before_the_first_step_is_start_up(per_step, verdict):
    def readings(t):
        size = min(t, 100) * 10 * MIB + max(0, t - 100) * per_step
        return [total(size), process(1, size), *([process(2, t * MIB)] if t < 90 else [])]

    analyzer = Analyzer(600, will_finish=True)
    play(analyzer, 125, readings, progress_at=lambda t: (t - 99, None) if t >= 100 else None)
    finished = analyzer.finish()
    assert [f.assessment.verdict for f in finished.shown] == [verdict] * 2
    assert finished.shown[0].slope == pytest.approx(per_step)
    assert finished.shown[0].run_summary.downsampled.cells()[0].time == 0


@pytest.mark.parametrize(("first_step_takes", "onset"), [(100, 150), (1000, 50)])
def test_the_first_step_is_start_up_too_unless_it_is_an_epoch(first_step_takes, onset):
    def progress(t):
        return None if t < 50 else ((t - 50) // first_step_takes, None)

    last = play(Analyzer(60), 1100, lambda t: [total(t * MIB)], progress_at=progress)[-1]
    assert last.shown[0].assessment.onset == pytest.approx(onset, abs=6)


def test_steps_that_first_appear_after_hours_do_not_erase_a_leak():
    history = play(
        Analyzer(600), 4000, lambda t: [total(t * MIB)], progress_at=lambda t: (t, None) if t > 3990 else None
    )
    assert history[-1].verdict == "leaking"


@pytest.mark.parametrize(("progress", "verdict"), [(None, "stable"), (lambda t: (min(t, 55), 55), "leaking")])
def test_growth_over_the_steps_is_no_start_up_though_the_run_ends_level(progress, verdict):
    analyzer = Analyzer(600, will_finish=True)
    play(analyzer, 60, lambda t: [total(min(t, 55) * 10 * MIB)], progress_at=progress)
    assert analyzer.finish().verdict == verdict


@pytest.mark.parametrize(("warmup", "verdict"), [(0, "leaking"), (3600, "stable")])
def test_a_last_progress_bar_does_not_erase_a_long_leak(warmup, verdict):
    analyzer = Analyzer(600, will_finish=True)
    play(
        analyzer,
        3030,
        lambda t: [total(min(t, 3000) * 3 * MIB)],
        progress_at=lambda t: (t - 3000, 30) if t >= 3000 else None,
        schedule=Schedule(warmup=warmup),
    )
    assert analyzer.finish().verdict == verdict


@pytest.mark.parametrize("pause_at", [5500, 6000], ids=["first evaluation", "last save"])
def test_a_run_that_was_to_finish_does_not_page_in_a_pause(pause_at):
    def step(t):
        return min(6000, t - min(max(t - pause_at, 0), 240))

    noise = random.Random(1)
    history = play(
        Analyzer(600),
        6240,
        lambda t: [total(round(step(t) * 2.5 * MIB + noise.uniform(0, 300 * MIB)))],
        progress_at=lambda t: (step(t), 6000),
    )
    assert {findings.risk for findings in history} == {"none", "warning"}


def test_growth_that_goes_on_after_the_last_step_uses_up_what_was_to_spare():
    history = play(Analyzer(10), 100, lambda t: [total(t * 160 * MIB)], progress_at=lambda t: (min(t, 59), 60))
    assert [history[t].shown[0].risk.doubt for t in (50, 75, 90)] == ["finishes-first", "finishes-first", None]
    assert history[90].risk == "critical"


def test_the_first_of_two_epochs_is_no_start_up():
    analyzer = Analyzer(600, will_finish=True)
    play(analyzer, 12, lambda t: [total(t * 10 * MIB)], progress_at=lambda t: (t // 7, 2))
    assert analyzer.finish().verdict == "leaking"
