"""An error in a cause rule costs only that cause, and debug logging explains verdicts."""

import logging

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.analysis.causes import diagnosis
from memslope.analysis.imported import ImportedSeries, ImportSettings, analyze_imported
from memslope.logs import InternalErrors
from memslope.model.samples import Schedule
from tests.support.findings import GIB, MIB, figures, play, process, total


def leak(t):
    shared = process(1, GIB + 3 * t * MIB)._replace(details=figures(shared=3 * t * MIB))
    return [total(2 * GIB + 4 * t * MIB), shared, process(2, GIB + t * MIB)]


def every_kind_of_run():
    """The findings of a running job, of its end, and of an imported series."""
    analyzer = Analyzer(30, will_finish=True)
    live = play(analyzer, 90, leak)[-1]
    imported = ImportedSeries(process(1, 0).subject, range(90), [t * MIB for t in range(90)], False, GIB)
    settings = ImportSettings(30, None, 0, Schedule())
    return [*live.shown, *analyzer.finish().shown, *analyze_imported([imported], settings).shown]


def broken(*_, **__):
    raise KeyError("a bug")


def causes(findings):
    return [finding.diagnosis and finding.diagnosis.cause for finding in findings]


def conclusions(findings):
    return [(f.assessment, f.forecast, f.suspect and (f.suspect.subject, f.suspect.slope)) for f in findings]


@pytest.fixture
def errors(monkeypatch):
    monkeypatch.setattr(diagnosis, "internal_errors", counted := InternalErrors())
    return counted


def test_a_broken_rule_leaves_the_other_rules_working(monkeypatch, errors, caplog):
    healthy = every_kind_of_run()
    assert (causes(healthy), errors.count) == (["shared-memory", "shared-memory", None] * 2 + [None], 0)
    monkeypatch.setattr(diagnosis, "FIRST_RULES", [broken, *diagnosis.FIRST_RULES])
    found = every_kind_of_run()
    assert [finding.diagnosis for finding in found] == [finding.diagnosis for finding in healthy]
    assert conclusions(found) == conclusions(healthy)
    [record] = caplog.records
    assert (record.getMessage().split()[0], record.exc_info[0]) == ("broken", KeyError)
    assert errors.count > 1


def test_without_any_working_rule_there_are_still_likely_causes(monkeypatch, errors):
    monkeypatch.setattr(diagnosis, "FIRST_RULES", [broken])
    monkeypatch.setattr(diagnosis, "SUM_RULES", [broken])
    assert all(finding.diagnosis.likely for finding in every_kind_of_run())


@pytest.mark.parametrize("step", ["summarize_inspections", "side_evidence", "undecided"])
def test_nor_does_an_error_around_the_rules_cost_a_verdict_or_another_cause(step, monkeypatch, errors):
    healthy = every_kind_of_run()
    monkeypatch.setattr(diagnosis, step, broken)
    found = every_kind_of_run()
    assert (causes(found), conclusions(found)) == (causes(healthy), conclusions(healthy))
    assert errors.count


def test_each_change_of_a_verdict_or_of_what_blocks_it_is_logged_once(caplog):
    caplog.set_level(logging.DEBUG, "a-pod")
    history = play(Analyzer(30, log=logging.getLogger("a-pod")), 200, lambda t: [process(7, min(t, 90) * MIB)])
    states = [(f.shown[0].assessment.verdict, f.shown[0].assessment.blocked_by) for f in history]
    assert caplog.messages == [
        f"process train.py, host (series 7/None): at {t}.0 s, verdict={states[t][0]} blocked_by={states[t][1]}"
        for t in range(1, 200)
        if states[t] != states[t - 1]
    ]
    assert {"growing", "leaking", "stable"} <= {verdict for verdict, _ in states}
    assert {(record.name, record.levelname) for record in caplog.records} == {("a-pod", "DEBUG")}


def test_final_verdicts_are_logged_for_finished_and_imported_runs(caplog):
    caplog.set_level(logging.DEBUG, "memslope")
    every_kind_of_run()
    final = [message for message in caplog.messages if "final, verdict=leaking" in message]
    assert [message.split("series ")[1].split(")")[0] for message in final] == ["host", "1/None", "2/None", "0"]
