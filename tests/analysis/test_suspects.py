"""The process that is blamed for a total, and the device that stands in for a container."""

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Scope
from tests.support.findings import GIB, MIB, device, finding, group, play, process, total, worker


def suspects(readings, seconds=90, key="host", **settings):
    """After each sample: the suspect's PID, or its kind of group."""
    found = [finding(findings, key).suspect for findings in play(Analyzer(30, **settings), seconds, readings)]
    return [suspect and (suspect.subject.group or suspect.subject.pid) for suspect in found]


def job(*sizes, unexplained=0):
    return [total(GIB + sum(sizes) + unexplained), *(process(pid, GIB + size) for pid, size in enumerate(sizes, 1))]


def inside(container, reading):
    return reading._replace(key=container + reading.key, subject=reading.subject._replace(container=container))


def test_the_fastest_is_named_with_its_own_slope_while_running_and_at_the_end():
    analyzer = Analyzer(30, will_finish=True)
    for findings in play(analyzer, 90, lambda t: job(t * MIB, 3 * t * MIB, 0))[-1], analyzer.finish():
        suspect = finding(findings, "host").suspect
        assert (suspect.subject.pid, suspect.slope) == (2, pytest.approx(3 * MIB))
        assert finding(findings, "2/None").suspect is None


def test_one_that_leaks_comes_before_a_faster_one_that_only_grows():
    named = suspects(lambda t: job(t * MIB, max(0, t - 70) * 5 * MIB), seconds=140)
    assert (named[95], named[-1]) == (1, 2)


@pytest.mark.parametrize(("rest", "named"), [(25, 1), (60, None)])
def test_a_process_under_three_percent_of_the_growth_is_not_named(rest, named):
    assert suspects(lambda t: job(t * MIB, unexplained=rest * t * MIB))[-1] == named


def test_a_group_is_named_in_place_of_its_workers():
    assert suspects(lambda t: [total(t * MIB), group(t * MIB), worker(2, 2 * t * MIB)])[-1] == "workers"


def test_other_containers_and_other_memory_are_not_blamed():
    def readings(t):
        own = [total(t * MIB), process(1, t * MIB), process(2, 9 * t * MIB, gpu="0")]
        return [*(inside("a", reading) for reading in own), inside("b", process(3, 9 * t * MIB))]

    assert suspects(readings, key="ahost")[-1] == 1


def test_a_process_beyond_the_cap_is_not_named():
    assert suspects(lambda t: [total(3 * t * MIB), process(1, GIB + t * MIB), process(2, 2 * t * MIB)], cap=1)[-1] == 1


def test_a_flat_total_has_no_suspect():
    assert set(suspects(lambda t: job(t * MIB, -t * MIB))) == {None}


@pytest.mark.parametrize(("later_rate", "expected"), [(1.3, [1]), (3, [1, 2])])
def test_the_suspect_changes_only_when_it_is_clearly_outgrown(later_rate, expected):
    def readings(t):
        return job(t * MIB, (0.9 * min(t, 100) + later_rate * max(0, t - 100)) * MIB)

    named = suspects(readings, seconds=600)[60:]
    assert [pid for pid, before in zip(named, [None, *named], strict=False) if pid != before] == expected


@pytest.mark.parametrize(
    ("own", "attributed", "stands_in"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_the_jobs_own_gpu_stands_in_for_a_missing_container(own, attributed, stands_in):
    def readings(t):
        whole = device(t * MIB, own)
        container = whole._replace(key="gpu", subject=whole.subject._replace(scope=Scope.CONTAINER), own=True)
        return [whole, inside("a", process(1, t * MIB, gpu="0")), *([container] if attributed else [])]

    history = play(Analyzer(30), 90, readings)
    assert {finding(findings, "device/0").stands_in_for_container for findings in history} == {stands_in}
    assert (finding(history[-1], "device/0").suspect is not None) is stands_in
