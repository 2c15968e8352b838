"""The size that a finished run gives its workers."""

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.model.samples import Details
from memslope.reports.json_report import build_report
from tests.support.findings import GIB, MIB, finding, group, play, process, total, worker


def finish(seconds, sizes_at):
    """A run whose workers have these sizes at each second."""

    def readings(time):
        sizes = sizes_at(time)
        workers = group(sum(sizes))._replace(details=Details(processes=len(sizes)))
        members = [worker(10 + number, size) for number, size in enumerate(sizes)]
        return [total(GIB + sum(sizes)), process(1, GIB), workers, *members]

    play(analyzer := Analyzer(600, will_finish=True), seconds, readings)
    return analyzer.finish()


@pytest.mark.parametrize(
    "members_at",
    [
        pytest.param(lambda t: 4 * (t < 100), id="all end well before the job"),
        pytest.param(lambda t: 4 - min(4, max(0, (t - 90) // 10)), id="one ends after the other"),
        pytest.param(lambda t: 4 if t < 150 else 1, id="one is left behind"),
        pytest.param(lambda t: 4 * (t % 120 < 100), id="the job ends between two epochs"),
    ],
)
def test_a_group_has_the_size_of_all_its_workers(members_at):
    findings = finish(239, lambda t: [100 * MIB] * members_at(t))
    [entry] = [entry for entry in build_report([(None, findings)])["series"] if entry["scope"] == "group"]
    assert (entry["bytes"], entry["verdict"]) == (400 * MIB, "stable")
    assert (members_at(int(entry["last_seconds"])), members_at(int(entry["last_seconds"]) + 1) < 4) == (4, True)


def test_a_group_that_goes_on_with_fewer_workers_has_their_size():
    findings = finish(200, lambda t: [100 * MIB] * (4 if t < 100 else 2))
    assert finding(findings, "workers").reading.bytes == 200 * MIB


def test_a_short_lived_worker_that_was_sampled_while_it_ended_has_its_size_from_before():
    findings = finish(60, lambda t: [{59: 3 * MIB}.get(t, 500 * MIB)] * (t >= 56))
    assert finding(findings, "10/None").reading.bytes == 500 * MIB


def test_workers_that_grew_and_ended_early_keep_their_last_size_and_are_no_leak_at_the_end():
    found = finding(finish(200, lambda t: [t * 10 * MIB] * 2 * (t <= 100)), "workers")
    assert (found.reading.bytes, found.assessment.verdict) == (2000 * MIB, "stable")


def test_a_lone_worker_that_is_most_of_the_run_has_its_own_size():
    found = finding(finish(200, lambda t: [GIB] * 4 if t < 20 else [GIB]), "workers")
    assert found.reading.bytes == GIB
