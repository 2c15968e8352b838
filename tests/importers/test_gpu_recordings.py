"""What `make gpu-check` recorded on a real GPU, judged by today's code."""

import gzip

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.importers.recording import Recording
from memslope.model.evidence import Advice
from memslope.model.samples import Resource, Scope
from memslope.reports import phrases
from tests.support.gpu_runs import FATAL, RECORDINGS, RUNS, check_recording, replay
from tests.support.live import the


def samples(name):
    with gzip.open(RECORDINGS / f"{name}.jsonl.gz", "rt") as file:
        return list(Recording(file).samples())


def the_total(findings, resource):
    return next((f for f in findings.shown if f.reading.subject[:2] == (Scope.CONTAINER, resource)), None)


@pytest.mark.parametrize("name", RUNS)
def test_verdict_and_cause(name):
    check_recording(RECORDINGS / f"{name}.jsonl.gz", RUNS[name])


@pytest.mark.parametrize("name", FATAL)
def test_a_job_that_ran_out_of_memory_was_leaking_to_its_end(name):
    found = the(replay(RECORDINGS / f"{name}.jsonl.gz"), scope="process", resource="gpu")
    assert (found["verdict"], found["cause"], found["seconds_to_limit"] < 1) == ("leaking", "retained-tensors", True)


@pytest.mark.parametrize("name", FATAL)
def test_each_forecast_from_the_first_flag_on(name):
    analyzer, recorded = Analyzer(8), samples(name)
    totals = [(sample.time, the_total(analyzer.add(sample), Resource.GPU)) for sample in recorded]
    flagged = [(time, total) for time, total in totals if total and total.assessment.verdict == "leaking"]
    tensors = [(sum(usage.allocated for r in s.readings for usage in r.details.allocators), -s.time) for s in recorded]
    full_at = -max(tensors)[1]
    assert full_at - flagged[0][0] > 10
    for time, total in flagged:
        assert total.seconds_to_limit == pytest.approx(max(0, full_at - time), rel=0.05, abs=1)
    assert ("live tensors" in phrases.growth(flagged[0][1])) is (name == "oom-jax")


def test_growth_inside_the_pool_of_jax_has_a_forecast_before_it_is_called_a_leak():
    analyzer = Analyzer(600)
    totals = [the_total(analyzer.add(sample), Resource.GPU) for sample in samples("oom-jax")]
    assert any(total and total.inside_pool and (total.seconds_to_limit or 0) > 10 for total in totals)


def test_pinned_memory_without_the_probe():
    analyzer = Analyzer(10, will_finish=True)
    for sample in samples("pinned"):
        analyzer.add(sample._replace(probes={}))
    told = the_total(analyzer.finish(), Resource.HOST).diagnosis
    assert (told.cause, told.advice) == ("shared-memory", Advice.RELEASE_PINNED)
