"""Which cause the evidence decides on, and above all where it must not decide."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.analysis.analyzer import Analyzer
from memslope.collectors.probe.fields import MessageError
from memslope.collectors.probe.inspections import to_json
from memslope.collectors.probe.protocol import Answer, read_answer
from memslope.collectors.probe.released_schedule import SnapshotSchedule
from memslope.model.evidence import Advice
from memslope.model.heap import ArraySummary, HeapDiff, HolderGrowth, Inspection
from memslope.model.issues import SourceIssue
from memslope.model.samples import ProbeResult, Resource, Role, Sample
from memslope.reports.advice import ADVICE
from memslope.reports.diagnosis import evidence_lines, explanation, next_step
from tests.support.findings import GIB, MIB, device, figures, finding, group, play, process, total, worker

SECONDS = 10
ALL = SECONDS * MIB
"""The growth between two heap snapshots."""
LOSSES = ArraySummary("tensor", 1500, "cuda:0", "float32", (), "MseLossBackward0")
SMALL = ArraySummary("tensor", 80, "cpu", "float32", ())


def gain(host=ALL, holder="Logger.rows", **more):
    return HolderGrowth("bytes", 100, host, 0, 0, False, None, holder, "list")._replace(**more)


def heap_diff(*gains, **more):
    return HeapDiff(SECONDS, True, True, 0, None, gains, None, {})._replace(**more)


def diagnose(
    diffs=(),
    runtime="python",
    gpu=None,
    details=lambda t: {},
    snapshot_time=80,
    host_growth=ALL,
    curve=lambda t: t * MIB,
):
    analyzer = Analyzer(30)
    inspections = (Inspection(tuple(diffs), snapshot_time, host_growth, has_paths=False),) if diffs else ()
    for t in range(90):
        readings = [process(1, GIB + (0 if gpu else curve(t)))._replace(details=figures(**({} if gpu else details(t))))]
        readings += [process(1, GIB + curve(t), gpu=gpu)._replace(details=figures(**details(t)))] if gpu else []
        findings = analyzer.add(Sample(t, readings, probes={"1/None": ProbeResult(runtime, True, inspections)}))
    return finding(findings, f"1/{gpu}").diagnosis


def twice(*gains, **more):
    return {"diffs": [heap_diff(*gains, **more)] * 2}


def counters(allocated, reserved):
    return {
        "gpu": "0",
        "details": lambda t: {"pytorch_allocated": int(allocated(t)), "pytorch_reserved": int(reserved(t))},
    }


def flat(_):
    return GIB


def rising(t):
    return GIB + t * MIB


def anonymous(t):
    return {"anonymous": rising(t), "shared": 0}


TABLE = {
    "a list that explains it": (twice(gain()), "retained-objects"),
    "of tensors": (twice(gain(in_tensors=ALL)), "retained-tensors"),
    "a queue that was fuller once": ({"diffs": [heap_diff(gain(9 * ALL)), heap_diff()]}, None),
    "two holders that each grew once": ({"diffs": [heap_diff(gain()), heap_diff(gain(holder="other"))]}, None),
    "a snapshot of the start-up": (
        twice(gain()) | {"snapshot_time": 30, "curve": lambda t: max(0, t - 40) * MIB},
        None,
    ),
    "garbage": (twice(garbage=gain()), "reference-cycles"),
    "garbage that waits for the collector": ({"diffs": [heap_diff(garbage=gain()), heap_diff()]}, None),
    "a little garbage beside the list": (twice(gain(), garbage=gain(ALL // 2)), "retained-objects"),
    "graphs, whose size is hidden": (twice(gain(1000, arrays=LOSSES, opaque=True)), "retained-tensors"),
    "graphs that a backward pass has emptied": (twice(gain(1000, arrays=LOSSES), heap=(MIB, 0)), "native-heap"),
    "growth that had ended": (twice() | {"host_growth": 0}, None),
    "nothing in Python": (twice(), "native-heap"),
    "only a list of numbers": (twice(gain(3000)), "native-heap"),
    "a list of handles": (twice(gain(3000, opaque=True)), None),
    "a walk that was cut short": (twice(whole=False), None),
    "objects without a holder": (twice(instances={"Node": 50}), None),
    "Python's own blocks": (twice(blocks=100_000), None),
    "small tensors that may pin the heap": (twice(gain(3000, arrays=SMALL)), None),
    "a heap of holes": (twice(gain(3000, arrays=SMALL), heap=(0, MIB)), "allocator-fragmentation"),
    "half holes": (twice(heap=(MIB / 2, MIB / 2)), None),
    "Python without a snapshot": ({"details": anonymous}, None),
    "compiled code": ({"details": anonymous, "runtime": "native"}, "native-heap"),
    "another runtime": ({"details": anonymous, "runtime": "julia"}, None),
    "a runtime that cannot be read": ({"details": anonymous, "runtime": None}, None),
    "compiled code on a GPU": ({"gpu": "0", "runtime": "native"}, None),
    "shared memory": ({"details": lambda t: {"shared": t * MIB}} | twice(), "shared-memory"),
    "the reserve alone": (counters(flat, rising), "allocator-fragmentation"),
    "the reserve with live tensors": (counters(rising, rising) | twice(), None),
    "live tensors that swing too much to tell": (counters(lambda t: GIB + (t * 7919 % 97) * 9 * MIB, rising), None),
    "kept on a GPU": (counters(rising, rising) | twice(gain(0, gpu=ALL)), "retained-tensors"),
    "kept on the host, while the GPU grows": (counters(rising, rising) | twice(gain()), None),
    "outside the framework": (counters(flat, flat) | twice(), "native-heap"),
}


@pytest.mark.parametrize(("given", "cause"), TABLE.values(), ids=TABLE)
def test_causes(given, cause):
    diagnosis = diagnose(**given)
    assert diagnosis.cause == cause
    assert next_step(diagnosis).endswith(".")
    assert bool(diagnosis.likely) is (cause is None)


@pytest.mark.parametrize(
    ("probed", "issues", "step"),
    [
        (False, (), "Look inside the running job: memslope attach PID"),
        (True, (SourceIssue("probe", "not-found", "absent", "State it."),), "State it."),
        (True, (), "Turn off"),
    ],
)
def test_nobody_is_told_to_ask_for_a_probe_twice(probed, issues, step):
    analyzer = Analyzer(30)
    for t in range(90):
        findings = analyzer.add(Sample(t, [process(1, rising(t))], issues, {"1/None": ProbeResult("python")}, probed))
    assert next_step(findings.shown[0].diagnosis).startswith(step)


def test_the_words():
    diagnosis = diagnose(
        **counters(rising, rising) | twice(gain(0, "Logger.losses", type="Tensor", arrays=LOSSES, opaque=True))
    )
    assert explanation(diagnosis) == [
        "Cause: retained-tensors: +3,000 scalar tensors with grad_fn (float32, cuda:0, MseLossBackward0) in 20 s, "
        "held by the list `Logger.losses`; its host memory is flat.",
        f"Next: {ADVICE[Advice.KEEP_NUMBERS]}",
    ]


def test_growth_that_slows_can_have_a_cause_and_growth_that_is_over_has_none():
    def slowing(t):
        return 64 * MIB * int(8 * math.log1p(t))

    assert diagnose(**counters(flat, lambda t: GIB + slowing(t)), curve=slowing).cause == "allocator-fragmentation"
    assert diagnose(**twice(gain()), curve=lambda t: min(t, 20) * 50 * MIB) is None


def test_a_leak_late_in_a_long_run_has_its_cause_at_the_end():
    def readings(t):
        grown = max(0, t - 5000) * MIB
        return [process(1, GIB + grown)._replace(details=figures(shared=grown))]

    analyzer = Analyzer(30, will_finish=True)
    play(analyzer, 5090, readings)
    assert analyzer.finish().shown[0].diagnosis.cause == "shared-memory"


def test_counters_go_with_their_probe():
    def readings(t):
        return [process(1, GIB, gpu="0")._replace(details=figures(jax_allocated=MIB) if t < 10 else figures())]

    history = play(Analyzer(30, will_finish=True), 11, readings)
    assert [len(findings.shown[0].counters) for findings in history[-2:]] == [1, 0]


def of_workers(size, resident, count=lambda t: 2, own=lambda t: 0, faults=lambda t: t * 256):
    def readings(t):
        details = {"processes": count(t), "resident": resident(t), "faults": faults(t)}
        return [
            total(GIB + own(t) + size(t)),
            process(1, GIB + own(t)),
            group(size(t))._replace(details=figures(**details)),
            worker(2, GIB),
        ]

    return finding(play(Analyzer(30), 90, readings)[-1], "host").diagnosis


def test_workers():
    assert of_workers(rising, flat).cause == "worker-copy-on-write"
    assert [of_workers(rising, flat, **more).advice for more in ({}, {"faults": flat})] == [None, Advice.FORK_EARLY]
    assert of_workers(rising, rising).cause is None
    assert of_workers(lambda t: (2 + t) * 9 * MIB, rising, count=lambda t: 2 + t).cause == "process-pile-up"
    assert of_workers(lambda t: t * 90 * MIB, lambda t: t * 90 * MIB, count=lambda t: 60 + t // 8).cause is None
    # The total is mostly another process's growth.
    assert of_workers(rising, flat, own=lambda t: 3 * t * MIB).cause is None


def test_a_total_that_no_process_explains_points_to_the_workers():
    readings = [process(1, GIB), group(0)._replace(details=figures(processes=8))]
    diagnosis = finding(play(Analyzer(30), 90, lambda t: [total(rising(t)), *readings])[-1], "host").diagnosis
    assert (diagnosis.cause, diagnosis.likely[0]) == (None, "worker-copy-on-write")


@pytest.mark.parametrize(("leaking", "words"), [({0}, "only this one grows"), ({0, 1, 2}, "all 3 ranks here grow")])
def test_one_rank_against_all(leaking, words):
    def readings(t):
        return [process(rank, rising(t) if rank in leaking else GIB, role=Role.RANK, rank=rank) for rank in range(3)]

    assert words in evidence_lines(finding(play(Analyzer(30), 90, readings)[-1], "0/None").diagnosis)[0]


def snapshots_taken(curve, seconds=600, headroom=GIB):
    schedule, taken = SnapshotSchedule(), []
    for findings in play(Analyzer(60), seconds, lambda t: [process(1, curve(t))]):
        schedule.plan(findings.shown, headroom, findings.time, 60)
        request = schedule.next_request(findings.time)
        schedule.note_answer(request, Answer((), True, None if request == "first" else heap_diff()), findings.time)
        taken += [findings.time] * (request != "counters")
    return taken


def test_when_heap_snapshots_are_taken():
    taken = snapshots_taken(rising)
    assert (60 <= taken[0] < 75, [time - taken[0] for time in taken[:7]]) == (True, [0, 10, 20, 80, 90, 100, 220])
    assert snapshots_taken(flat) == snapshots_taken(lambda t: min(t, 30) * 50 * MIB) == []
    assert snapshots_taken(rising, headroom=90 * MIB) == []


ANSWER = {
    "version": 1,
    "pools": [{"framework": "jax", "gpu": 0, "allocated": 5, "uuid": "GPU-0123abcd"}],
    "census": to_json(heap_diff(gain(arrays=LOSSES), garbage=gain(), heap=(1, 2), instances={"Node": 3})),
}
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@given(st.data())
def test_whatever_a_probe_sends_is_refused_or_harmless(data):
    answer = place = json.loads(json.dumps(ANSWER))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not isinstance(place[key], dict | list) or not place[key] or not data.draw(st.integers(0, 5)):
            break
        place = place[key]
    place[key] = data.draw(ANYTHING)
    try:
        found = read_answer(json.dumps(answer).encode()).heap_diff
    except MessageError:
        return
    for line in explanation(diagnose([found] * 2)) if found else ():
        assert line.isprintable()
        assert len(line) < 1000
        assert not set(line) & set('<>"{}')


@pytest.mark.parametrize(
    ("on_gpu", "shm_rate", "pinned"), [(1, 0, True), (1, MIB, False), (1, None, False), (2, 0, False), (None, 0, False)]
)
def test_shared_memory_is_taken_for_pinned_only_on_a_gpu_and_outside_dev_shm(on_gpu, shm_rate, pinned):
    def readings(t):
        shm = total(t * (shm_rate or 0))._replace(key="shm", subject=total(0).subject._replace(resource=Resource.SHM))
        host = process(1, GIB + t * MIB)._replace(details=figures(shared=t * MIB))
        return [
            host,
            *[shm] * (shm_rate is not None),
            *[process(on_gpu, GIB, gpu="0"), device(GIB, True)] * bool(on_gpu),
        ]

    diagnosis = finding(play(Analyzer(30), 90, readings)[-1], "1/None").diagnosis
    assert (diagnosis.cause, diagnosis.advice is Advice.RELEASE_PINNED) == ("shared-memory", pinned)
