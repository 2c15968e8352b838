"""What `attach` concludes from a minute of a large job, whose leak the detector alone would not see."""

import random

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.model.heap import HeapDiff, HolderGrowth, Inspection, Location
from memslope.model.samples import ProbeResult, Sample
from memslope.reports.json_report import build_report
from memslope.reports.phrases import brief_look_caveat, headline
from tests.support.findings import GIB, MIB, group, process, total, worker

SLOW = 1.2 * GIB / 3600


def inspection(time, rate, **fields):
    gain = HolderGrowth("Sample", 50, round(3 * rate), 0, 0, False, holder="kept", holder_type="list")
    gain = gain._replace(location=Location("train.py", 7, "step"), **fields)
    return Inspection((HeapDiff(3, False, True, 0, None, (gain,), None, {}),) * 2, time, 0)


def look(extra, *inspections, seconds=60):
    analyzer = Analyzer(seconds / 3, will_finish=True)
    for time in (tick / 4 for tick in range(4 * seconds + 1)):
        size, probe = 40 * GIB + extra(time), ProbeResult("python", True, inspections)
        analyzer.feed(Sample(time, [total(size, 64 * GIB), process(1, size)], probes={"1/None": probe}))
    return analyzer.finish_brief_look()


def swings(rate=0):
    generator = random.Random(1)
    return lambda time: rate * time + generator.uniform(0, 400 * MIB)


def test_a_slow_and_steady_rise_gets_its_rate():
    series = build_report([(None, look(lambda time: SLOW * time))])["series"][0]
    assert (series["verdict"], series["slope_bytes_per_second"]) == ("growing", pytest.approx(SLOW, rel=0.05))


def test_a_holder_is_found_under_swings_that_hide_its_growth():
    series = build_report([(None, look(swings(SLOW / 4), inspection(15, SLOW), inspection(30, SLOW)))])["series"][0]
    assert (series["verdict"], series["holder"], series["location"]["line"]) == ("growing", "kept", 7)


@pytest.mark.parametrize(
    "inspections",
    [
        [],
        [inspection(15, SLOW)],
        [inspection(15, SLOW), inspection(30, SLOW, holder="other")],
        [inspection(15, SLOW, bounded=True), inspection(30, SLOW, bounded=True)],
        [inspection(15, 3000), inspection(30, 3000)],
    ],
    ids=["none", "seen once", "another each time", "bounded", "a list of losses"],
)
def test_a_level_job_is_stable_unless_one_holder_keeps_gaining_enough(inspections):
    assert headline(look(lambda time: time % 2 * 200 * MIB, *inspections)) == "stable for these 60 s"


def test_a_list_that_is_cleared_each_epoch_is_not_blamed():
    assert look(lambda time: time % 15 * MIB, inspection(12, MIB), inspection(37, MIB)).verdict == "stable"


def test_a_holder_that_gains_in_a_flat_process_is_too_short_to_tell():
    assert look(lambda time: 0, inspection(12, MIB), inspection(37, MIB)).verdict == "unknown"


def test_the_leak_that_could_have_hidden_depends_on_the_swings():
    assert "a leak under 180 MiB/h" in brief_look_caveat(look(lambda time: 0))
    assert "a leak under 5.0 MiB/s" in brief_look_caveat(look(lambda time: 100 * MIB * (20 < time < 45)))


def test_workers_that_are_replaced_each_epoch_do_not_make_the_job_grow():
    analyzer = Analyzer(20, will_finish=True)
    for time in (tick / 4 for tick in range(238)):
        size = GIB + time % 8 * 20 * MIB
        analyzer.feed(Sample(time, [process(1, GIB), group(size), worker(2 + int(time // 8), size)]))
    assert analyzer.finish_brief_look().verdict == "stable"


def test_a_buffer_that_has_filled_is_not_said_to_grow_throughout():
    assert (
        look(lambda time: min(time, 20) * 10 * MIB, inspection(9, 10 * MIB), inspection(18, 10 * MIB)).verdict
        == "unknown"
    )


def test_nor_is_one_that_fills_again_in_memory_that_it_has_freed():
    assert look(lambda time: min(time, 32) * 10 * MIB, inspection(40, 10 * MIB)).verdict == "unknown"


def test_what_the_probes_themselves_may_have_added_is_no_leak():
    analyzer = Analyzer(20, will_finish=True)
    for time in range(61):
        analyzer.feed(Sample(time, [total(200 * MIB + time * MIB / 4), process(1, 100 * MIB)]))
    assert [analyzer.finish_brief_look(None, added * MIB).verdict for added in (0, 32)] == ["leaking", "unknown"]


def test_one_step_is_too_short_to_tell_and_never_stable():
    findings = look(lambda time: GIB * (time > 25))
    assert (findings.verdict, headline(findings)) == ("unknown", "unknown, as 60 s was too short to tell")


def test_a_few_seconds_give_no_verdict():
    assert look(lambda time: time * GIB, seconds=3).verdict == "unknown"
