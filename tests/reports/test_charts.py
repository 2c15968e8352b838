import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.detector.linear_fit import LinearFit
from memslope.model.samples import Schedule
from memslope.reports import ordering
from memslope.reports.charts import draw_charts
from tests.support.findings import GIB, MIB, figures, play, process, total


def finish(readings, seconds=201, **settings):
    play(analyzer := Analyzer(30, will_finish=True), seconds, readings, **settings)
    return analyzer.finish()


def draw(findings):
    return draw_charts(ordering.suspects_first(findings.shown), findings)


def trend_start(chart, seconds=200):
    return float(chart.trend.partition(",")[0]) / chart.last_sample * seconds


@pytest.mark.parametrize(
    "size",
    [
        pytest.param(lambda t: min(1, t / 30) * 4 * GIB, id="a climb"),
        pytest.param(lambda t: 4 * GIB if t >= 30 else 6 * GIB * (t == 10), id="a load that passes the trend"),
    ],
)
def test_the_trend_begins_after_a_start_up_that_the_onset_is_in(size):
    findings = finish(lambda t: [total(size(t) + t * MIB)])
    [found] = findings.shown
    assessment = found.assessment._replace(onset=0.0, trend=LinearFit(200, 4 * GIB + 200 * MIB, MIB))
    [chart] = draw(findings._replace(shown=[found._replace(assessment=assessment)]))
    assert trend_start(chart) == pytest.approx(30, abs=0.1)


def test_the_trend_of_a_staircase_is_whole():
    findings = finish(lambda t: [total(GIB + t // 10 * 100 * MIB)])
    assert trend_start(draw(findings)[0]) == pytest.approx(findings.shown[0].assessment.onset, abs=1)


def test_the_trend_leaves_out_a_declared_warm_up():
    [chart] = draw(finish(lambda t: [total(GIB + t * MIB)], schedule=Schedule(warmup=50)))
    assert trend_start(chart) == pytest.approx(50, abs=0.1)


def test_a_curve_is_broken_where_nothing_was_measured():
    [chart] = draw(finish(lambda t: [total(GIB)._replace(stale=50 < t < 100)]))
    assert [part.partition(",")[0] for part in chart.curves[0].path.split("M")[1:]] == ["0", "50"]


def test_a_process_has_one_colour_on_the_host_and_on_its_gpu():
    host, gpu = draw(finish(lambda t: [process(1, GIB), process(2, 2 * GIB), process(1, 9 * GIB, gpu="0")], seconds=20))
    assert {curve.label: curve.colour for curve in (*host.curves, *gpu.curves)} == {
        "train.py (pid 2)": 0,
        "train.py (pid 1)": 1,
        "train.py (pid 1), GPU 0": 1,
    }


def test_a_pools_limit_and_trend_are_drawn_with_its_live_tensors_and_not_with_the_total():
    def readings(t):
        whole = total(9 * GIB, limit=80 * GIB)
        whole = whole._replace(key="device/0", subject=whole.subject._replace(resource="gpu", gpu="0"))
        pool = figures(jax_allocated=t * 30 * MIB, jax_reserved=8 * GIB, jax_limit=8 * GIB)
        return [whole, process(1, 9 * GIB, gpu="0")._replace(details=pool)]

    totals, parts = draw(finish(readings))
    assert (totals.curves[0].verdict, totals.limit, totals.trend) == ("leaking", None, None)
    assert (parts.limit.label, parts.arrival.label) == ("limit 8.0 GiB", "limit 73 s later")
    assert parts.arrival.y == parts.limit.y
