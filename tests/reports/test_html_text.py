import re

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.model.evidence import Advice, StoredText
from memslope.model.findings import Cause, Diagnosis
from memslope.model.heap import Location
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Details, Resource
from memslope.reports.advice import ADVICE, FIXES, TESTS
from memslope.reports.code_spans import code_spans
from memslope.reports.diagnosis import explanation, next_step
from memslope.reports.html_report import render_page
from memslope.reports.tense import Tense
from tests.support.findings import GIB, MIB, group, play, process, total


def marked(sentence, *records):
    return "".join(f"«{text}»" if is_code else text for text, is_code in code_spans(sentence, *records))


@pytest.mark.parametrize(
    ("sentence", "code"),
    [
        (ADVICE[Advice.USE_PROBE], ["memslope attach PID", "kubectl memslope POD --attach", "memslope run --probe"]),
        (ADVICE[Advice.TUNE_MALLOC], ["MALLOC_MMAP_THRESHOLD_=131072", "malloc_trim(0)"]),
        (ADVICE[Advice.COPY_VIEW], [".clone()", ".copy()"]),
        (ADVICE[Advice.AVOID_CYCLE], ["itertools.cycle", "while True: yield from loader"]),
        (FIXES[Cause.ALLOCATOR_FRAGMENTATION], ["PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"]),
        (TESTS[Cause.WORKER_COPY_ON_WRITE], ["num_workers=0"]),
        ("For that, watch longer: --duration 10m.", ["--duration 10m"]),
        ("train.py (pid 7) grew by 2 GiB/h - a leak", []),
    ],
)
def test_code_is_found(sentence, code):
    assert [span.text for span in code_spans(sentence) if span.is_code] == code
    assert "".join(span.text for span in code_spans(sentence)) == sentence.replace("`", "")


def test_a_holder_and_a_line_are_whole_whatever_they_hold():
    diagnosis = Diagnosis(Cause.RETAINED_OBJECTS, holder="f().d['`a` b']", location=Location("/x/my `job`.py", 8, "f"))
    said = marked(f"{diagnosis.location} keeps lists, held by `{diagnosis.holder}`", diagnosis)
    assert said == "«my `job`.py:8 in f» keeps lists, held by «f().d['`a` b']»"
    assert marked(next_step(diagnosis), diagnosis).startswith("Reset «d['`a` b']» each epoch")


def test_names_from_a_job_are_never_code():
    subject = process(1, GIB, name="`x` --y").subject
    assert marked('`x` --y and "f(a) `b`" need --unit', subject) == '`x` --y and "f(a) `b`" need «--unit»'


def test_an_agents_stored_words_have_their_code():
    stored = StoredText("dicts, held by `rows`", "")
    assert marked(stored.evidence, Diagnosis(evidence=(stored,))) == "dicts, held by «rows»"


def top_of_page(reason, slope):
    issue = SourceIssue("x", reason, Severity.FAILING, '"`heap`" was left out.', "Give --column.")
    play(analyzer := Analyzer(30, will_finish=True), 90, lambda t: [total(GIB + t * slope)])
    page = render_page([(None, analyzer.finish().with_issue(issue))])
    return re.sub(r"</?(?!/?code)[^>]*>", "", page.partition("<body>")[2].partition("<figure>")[0])


@pytest.mark.parametrize("reason", [Reason.ELSEWHERE, Reason.NOT_ANALYZED])
@pytest.mark.parametrize(("slope", "verdict"), [(0, "unknown"), (MIB, "leaking")])
def test_what_was_not_seen_is_said_once_above_the_charts(reason, slope, verdict):
    top = top_of_page(reason, slope)
    assert (top.split()[0], "stable" in top) == (verdict, False)
    assert (top.count("`heap`"), top.count("Give <code>--column</code>.")) == (1, 1)


def test_no_limit_is_suggested_from_a_launchers_memory():
    issue = SourceIssue("launcher", Reason.ELSEWHERE, Severity.FAILING, "Its tasks run elsewhere.")
    play(analyzer := Analyzer(30, will_finish=True), 20, lambda t: [total(MIB)], issues_at=lambda t: (issue,))
    assert analyzer.finish().suggested_limit is None


def test_the_page_says_when_workers_that_have_ended_had_their_size():
    def readings(t):
        return [total(GIB), group(400 * MIB * (t <= 50))._replace(details=Details(processes=4 * (t <= 50)))]

    play(analyzer := Analyzer(30, will_finish=True), 90, readings)
    assert re.search(r"(?s)<td>400 MiB</td>.*its size is from 50 s into", render_page([(None, analyzer.finish())]))


def test_the_page_gives_the_jobs_highest_risk_and_says_whose_it_is():
    def readings(t):
        shm = total(t * MIB, limit=90 * MIB)
        shm = shm._replace(key="shm", subject=shm.subject._replace(resource=Resource.SHM))
        return [process(1, GIB + 2 * t * MIB), total(GIB + 2 * t * MIB), shm]

    play(analyzer := Analyzer(30, will_finish=True), 90, readings)
    top = render_page([(None, analyzer.finish())]).partition("<figure>")[0]
    assert re.search(r"leaked host memory.*Most at risk: whole job: /dev/shm.*Risk: critical", top, re.DOTALL)


@pytest.mark.parametrize("advice", [Advice.USE_PROBE, Advice.CHECK_DATASET])
def test_a_job_that_has_ended_is_not_to_be_attached_to(advice):
    said = " ".join(explanation(Diagnosis(advice=advice, likely=(Cause.RETAINED_OBJECTS,)), Tense.PAST))
    assert (ADVICE[advice] in said, "--probe for the next run" in said) == (False, True)
