"""Open file descriptors against the process's own limit."""

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.reports.html_report import render_page
from memslope.reports.json_report import build_report
from tests.support.findings import GIB, play, process, total, with_descriptors
from tests.support.live import the


def opening(count_at, limit=1024):
    return lambda t: [total(GIB), with_descriptors(process(1, GIB), count_at(t), limit)]


def entry(findings):
    return the(build_report([(None, findings)])["series"], pid=1)


def test_a_leak_gets_a_verdict_a_forecast_and_a_page():
    history = play(Analyzer(600), 3000, opening(lambda t: 10 + t / 3.2))
    found = entry(history[-1])
    assert found["open_fds"].pop("verdict") == "leaking"
    expected = {"count": 947, "limit": 1024, "slope_per_second": 1 / 3.2, "seconds_to_limit": 246}
    assert found["open_fds"] == pytest.approx(expected, rel=0.02)
    assert (history[-1].verdict, found["verdict"], found["risk"]) == ("leaking", "stable", "critical")
    assert found["first_critical_seconds"] == pytest.approx(2420, rel=0.02)


@pytest.mark.parametrize("count", [lambda t: 9, lambda t: min(t, 30) * 20, lambda t: 10 + t % 60 * 5])
def test_opening_many_at_the_start_or_in_each_round_is_no_leak(count):
    history = play(Analyzer(600), 2000, opening(count))
    assert {findings.risk for findings in history} == {"none"}
    assert "leaking" not in {findings.verdict for findings in history}


@pytest.mark.parametrize(("count", "verdict"), [(9, "stable"), (None, "unknown")])
def test_descriptors_that_cannot_be_counted_are_not_called_stable(count, verdict):
    reading = process(1, GIB) if count is None else with_descriptors(process(1, GIB), count)
    found = entry(play(Analyzer(30), 20, lambda t: [reading])[-1])["open_fds"]
    assert (found["count"], found["verdict"], found["seconds_to_limit"]) == (count, verdict, None)


def test_without_a_limit_there_is_a_verdict_and_no_forecast():
    found = entry(play(Analyzer(30), 100, opening(lambda t: 10 * t, limit=None))[-1])
    assert (found["open_fds"]["verdict"], found["open_fds"]["seconds_to_limit"], found["risk"]) == (
        "leaking",
        None,
        "warning",
    )


def test_a_process_that_hangs_at_its_limit_still_ends_as_leaking():
    analyzer = Analyzer(600, will_finish=True)
    play(analyzer, 150, opening(lambda t: min(10 + 10 * t, 1023)))
    finished = analyzer.finish()
    assert (finished.verdict, finished.risk) == ("leaking", "critical")
    assert "train.py (pid 1) leaked open file descriptors at 10/s" in render_page([(None, finished)])
