"""What the agent makes of a probe's inspections, and when it asks for them."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.analysis.analyzer import Analyzer
from memslope.collectors.probe.fields import MessageError
from memslope.collectors.probe.inspections import write_inspection
from memslope.collectors.probe.protocol import read_answer
from memslope.collectors.probe.schedule import InspectionSchedule, RecentRise
from memslope.importers.recording import Recorder, Recording, RecordingHeader
from memslope.model.heap import (
    Activity,
    ArraySummary,
    HeapDiff,
    HolderGrowth,
    Inspection,
    Location,
    PileUp,
    Refusal,
    RefusalReason,
)
from memslope.model.samples import ProbeResult, Progress, Sample
from memslope.reports.diagnosis import explanation, stable_evidence
from memslope.reports.json_report import build_report
from tests.support.findings import GIB, MIB, figures, finding, group, play, process, total, with_descriptors, worker

ALL = 10 * MIB
"""The growth between two snapshots."""
LINE, OTHER_LINE = Location("/app/train.py", 88, "validation_step"), Location("/app/train.py", 9, "<module>")
PREDICTIONS = HolderGrowth(
    *("Tensor", 1500, ALL, 0, ALL, False, ArraySummary("tensor", 1500, "cpu", "float32")),
    holder="trainer.model.auroc.preds",
    holder_type="list",
    role="metric",
    location=LINE,
)
THREADS = PileUp("threads", "fill", 300, 40, OTHER_LINE)


def inspection(*gains, time=80, whole=True, heap=None, **more):
    diffs = (HeapDiff(10, whole, True, 0, heap, gains, None, {}),) * 2
    return Inspection(diffs, time, ALL)._replace(**more)


def analyze(*inspections, readings=lambda t: [process(1, GIB + t * MIB)], seconds=400, key="1/None", **probe):
    analyzer = Analyzer(30)
    for t in range(seconds):
        latest = [each for each in inspections if each.time <= t][-1:]
        result = ProbeResult("python", True, tuple(latest))._replace(**probe)
        findings = analyzer.add(Sample(t, readings(t), probes={key: result}, progress=Progress(2 * t + 1)))
    return findings


def diagnose(*inspections, **more):
    return finding(analyze(*inspections, **more), "1/None").diagnosis


def test_the_words():
    diagnosis = diagnose(inspection(PREDICTIONS))
    assert explanation(diagnosis) == [
        "Cause: retained-tensors: train.py:88 in validation_step keeps 512 KiB a step: "
        "+3,000 tensors (float32, cpu, 20.0 MiB in all) in 20 s, held by `trainer.model.auroc.preds`.",
        "Next: Call trainer.model.auroc.reset() at the end of each epoch.",
    ]
    assert (
        stable_evidence(diagnosis)
        == "train.py:88 in validation_step keeps tensors, held by `trainer.model.auroc.preds`"
    )


def test_a_second_holder_is_named_and_each_has_its_own_share():
    first = PREDICTIONS._replace(host=ALL * 5 // 8)
    second = first._replace(host=ALL * 3 // 8, holder="cache", location=OTHER_LINE)
    [cause, _] = explanation(diagnose(inspection(first, second)))
    assert ("keeps 320 KiB a step" in cause, cause.endswith("held by `cache`, at train.py:9.")) == (True, True)


TABLE = {
    "threads that hold it": (inspection(PREDICTIONS._replace(in_threads=True), pile_up=THREADS), "thread-pile-up"),
    "threads that hold only their stacks": (inspection(pile_up=THREADS), "thread-pile-up"),
    "a few threads beside a list": (inspection(PREDICTIONS, pile_up=THREADS), "retained-tensors"),
    "too few threads for a native leak": (inspection(pile_up=THREADS._replace(added=3), heap=(MIB, 0)), "native-heap"),
    "compilations": (inspection(whole=False, compilations=Activity("jax", 30)), "recompilation"),
    "a compiler's caches": (
        inspection(PREDICTIONS._replace(holder="torch._dynamo.cache"), compilations=Activity("pytorch", 30)),
        "recompilation",
    ),
    "compilations beside a list": (inspection(PREDICTIONS, compilations=Activity("jax", 30)), "retained-tensors"),
    "a profiler": (inspection(whole=False, profiler=Activity("pytorch", 0)), "native-heap"),
    "tensors from workers": (inspection(PREDICTIONS._replace(in_shared=ALL)), "shared-memory"),
    "open files": (inspection(PREDICTIONS._replace(handles=100), descriptors=Activity(None, 200)), "open-handles"),
    "the job's own variables alone": (inspection(whole=False), None),
    "a list that gained only once": (inspection(heap=(MIB, 0), uneven=ALL), None),
    "objects that cannot be weighed": (
        inspection(HolderGrowth("Session", 5, 500, 0, 0, True, None, "sessions", "list", location=LINE)),
        "retained-objects",
    ),
}


@pytest.mark.parametrize(("given", "cause"), TABLE.values(), ids=TABLE)
def test_causes(given, cause):
    assert diagnose(given).cause == cause


def test_the_answer_survives_later_inspections_that_find_nothing():
    later = [inspection(time=time, whole=False) for time in range(100, 390, 20)]
    without_line = inspection(PREDICTIONS._replace(location=None), time=395)
    for inspections in later, [*later, without_line], [inspection(time=200, heap=(MIB, 0))]:
        found = diagnose(inspection(PREDICTIONS), *inspections)
        assert (found.holder, found.location) == (PREDICTIONS.holder, LINE)


def test_a_later_answer_replaces_it():
    other = inspection(PREDICTIONS._replace(holder="cache", location=None), time=200)
    assert diagnose(inspection(PREDICTIONS), other)[4:6] == ("cache", None)
    native = [inspection(time=time, heap=(MIB, 0), host_line=OTHER_LINE) for time in (200, 300)]
    assert diagnose(inspection(PREDICTIONS), *native).location == OTHER_LINE


def test_one_worker_answers_for_its_group():
    def readings(t):
        workers = [worker(pid, GIB + t * MIB) for pid in (2, 3, 4)]
        return [total(GIB + 3 * t * MIB), process(1, GIB), group(3 * t * MIB), *workers]

    findings = analyze(inspection(PREDICTIONS), readings=readings, key="3/None")
    assert {finding(findings, key).diagnosis.location for key in ("2/None", "workers", "host")} == {LINE}


def test_descriptors_alone_give_their_process_a_cause_and_a_line():
    opening = inspection(descriptors=Activity(None, 40, LINE))
    findings = analyze(opening, readings=lambda t: [with_descriptors(process(1, GIB), 2 * t)])
    [entry] = build_report([(None, findings)])["series"]
    assert (entry["cause"], entry["location"]) == ("open-handles", LINE._asdict())


def test_a_refusal_is_told_with_its_way_out():
    [cause, *_] = explanation(diagnose(refusal=Refusal(RefusalReason.PAUSE, 7.2, 5)))
    assert "would stop the job for about 7.2 s. MEMSLOPE_PROBE_MAX_PAUSE in its environment allows 5 s" in cause


def test_a_job_without_a_framework_is_not_told_of_tensors():
    assert "retained-tensors" in diagnose(has_tensors=True).likely
    assert diagnose(has_tensors=False).likely == ("retained-objects", "native-heap", "reference-cycles")


def test_children_that_end_with_the_job_are_still_a_pile_up():
    def readings(t):
        count = 0 if t >= 178 else 1 + t // 6
        return [process(1, 8 * MIB), group(count * 16 * MIB)._replace(details=figures(processes=count))]

    analyzer = Analyzer(32, will_finish=True)
    play(analyzer, 180, readings)
    assert finding(analyzer.finish(), "workers").diagnosis.cause == "process-pile-up"


@pytest.mark.parametrize(
    ("steps", "inspected", "verdict"),
    [((45, 52, 90, 97), 100, "growing"), ((45, 52, 90, 97), 60, "stable"), ((45, 48, 52, 60), 100, "stable")],
)
def test_a_holder_that_keeps_gaining_shows_through_uneven_steps(steps, inspected, verdict):
    analyzer = Analyzer(600, will_finish=True)
    for t in range(120):
        probe = ProbeResult("python", True, (inspection(PREDICTIONS, time=inspected),) * (t >= inspected))
        analyzer.add(
            Sample(t, [process(1, GIB + 20 * MIB * sum(t > step for step in steps))], probes={"1/None": probe})
        )
    [found] = analyzer.finish().shown
    assert (found.assessment.verdict, bool(found.diagnosis and found.diagnosis.location)) == (
        verdict,
        verdict != "stable",
    )


def test_a_recording_keeps_all_of_an_inspection(tmp_path):
    found = inspection(PREDICTIONS, pile_up=THREADS, profiler=Activity("jax", 0, LINE), host_line=LINE, uneven=5)
    probe = ProbeResult("python", True, (found,), Refusal(RefusalReason.FAILED, error="KeyError"), has_tensors=False)
    recorder = Recorder(str(tmp_path / "run.jsonl"), RecordingHeader(0, 1, 30))
    recorder.add(Sample(0, [process(1, GIB)], probes={"1/None": probe}))
    [sample] = Recording(io.StringIO((tmp_path / "run.jsonl").read_text())).samples()
    assert sample.probes == {"1/None": probe}


ANYTHING = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=400) | st.just([]) | st.just({})


@given(st.data())
def test_whatever_a_probe_sends_is_refused_or_harmless(data):
    found = inspection(PREDICTIONS, pile_up=THREADS, compilations=Activity("jax", 3, LINE), host_line=LINE)
    place = write_inspection(found) | {"age": 1, "taken": 5}
    answer = {"version": 1, "pools": [], "inspecting": False, "inspection": place}
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not isinstance(place[key], dict | list) or not place[key] or not data.draw(st.integers(0, 5)):
            break
        place = place[key]
    place[key] = data.draw(ANYTHING)
    try:
        read = read_answer(json.dumps(answer).encode(), 80).inspection
    except MessageError:
        return
    for line in explanation(diagnose(read, seconds=90)):
        assert (line.isprintable(), len(line) < 1200, set(line) & set('"{}'), "internal" in line) == (1, 1, set(), 0)


def inspection_times(curve, answers=()):
    schedule, analyzer, times = InspectionSchedule(), Analyzer(60), []
    for t in range(1500):
        probes = {"1/None": ProbeResult("python", True, tuple(answers) if times else ())}
        findings = analyzer.add(Sample(t, [process(1, curve(t))], probes=probes))
        schedule.plan([each for each in findings.shown if each.grows], t, 60)
        if wanted := schedule.wanted:
            times.append((t, wanted.spacing))
            schedule.note_start()
            schedule.note_end(t, found_line=bool(answers))
    return times


def test_it_tries_again_with_wider_spacing_until_it_has_an_answer_and_then_seldom():
    unanswered = inspection_times(lambda t: GIB + t * MIB)
    assert (60 <= unanswered[0][0] < 75, [spacing for _, spacing in unanswered[:4]]) == (True, [10, 20, 30, 30])
    answered = inspection_times(lambda t: GIB + t * MIB, [inspection(PREDICTIONS, time=60)])
    assert [time - answered[0][0] for time, _ in answered] == [0, 200, 600, 1400]
    assert inspection_times(lambda t: GIB) == inspection_times(lambda t: min(t, 30) * 50 * MIB) == []


@pytest.mark.parametrize(
    ("curve", "rises"),
    [
        (lambda t: t * MIB + t % 2 * 300 * MIB, True),
        (lambda t: t // 12 * 30 * MIB, True),
        (lambda t: t % 5 * 100 * MIB, False),
        (lambda t: t * 1000, False),
        (lambda t: min(t, 10) * 100 * MIB, False),
    ],
)
def test_a_recent_rise(curve, rises):
    recent = RecentRise()
    assert bool([recent.add(t, GIB + curve(t), 30) for t in range(60)][-1]) is rises
