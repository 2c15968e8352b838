import pytest
from hypothesis import given
from hypothesis import strategies as st

from memslope.kube.controller.annotations import (
    LeakExplanation,
    NamedSuspect,
    PodMemory,
    from_annotations,
    to_annotations,
)
from memslope.kube.controller.annotator import has_recovered, own_leaks, plan_annotations
from memslope.kube.controller.fleet import AgentReport
from memslope.kube.controller.objects import OomKill
from memslope.model.findings import Risk
from memslope.model.samples import Resource
from tests.support.cases import GROWTH, HOST, HOUR, MIB, NOW, RANK_3, leak, marked, pod

SUMMARY = "memslope.io/summary"
KILLED = {"kills": (OomKill("trainer", NOW - 2 * HOUR, NOW),), "running": {}}
GPU = PodMemory(Resource.GPU, "trainer", "0")
DESCRIPTORS = GROWTH._replace(memory=PodMemory(Resource.FDS, "trainer"), rate=600 / HOUR, limit=1024, risk=Risk.WARNING)


def change(of, *leaks, ignored=False, settled=False, before_kill=None):
    return plan_annotations(of, leaks, NOW, ignored=ignored, settled=settled, before_kill=before_kill)


def test_a_new_leak():
    labelled, annotations, _, event = change(pod(), leak())
    assert labelled
    assert {name.removeprefix("memslope.io/"): value for name, value in annotations.items() if value} == {
        "summary": "host memory +3.5 GiB/h since 2027-01-15 07:00 UTC, limit of 16.0 GiB at about "
        "2027-01-15 08:10 UTC; fastest in train.py rank 3 (pid 41), container trainer",
        "resource": "host",
        "leaking-container": "trainer",
        "process": "train.py",
        "pid": "41",
        "rank": "3",
        "rate": "1048576",
        "limit": "17179869184",
        "since": "2027-01-15T07:00:00Z",
        "expected-oom": "2027-01-15T08:10:00Z",
    }
    assert (event.reason, event.message) == ("MemoryLeak", annotations[SUMMARY])
    assert from_annotations(marked().annotations) == GROWTH


@pytest.mark.parametrize(
    ("drift", "rewritten", "told"),
    [
        ({"rate": 1.2 * MIB, "since": NOW - HOUR + 600, "expected_oom": NOW + 680}, False, False),
        ({"rate": 1.3 * MIB}, True, False),
        ({"expected_oom": NOW + 300}, True, False),
        ({"expected_oom": None}, True, False),
        ({"risk": Risk.CRITICAL}, True, False),
        ({"since": NOW - 600}, True, False),
        ({"suspect": NamedSuspect("other.py", 7)}, True, False),
        ({"memory": GPU}, True, True),
        ({"explanation": LeakExplanation("native-heap")}, True, True),
        ({"explanation": LeakExplanation(likely="native-heap", next_step="Look.")}, True, False),
    ],
)
def test_only_a_large_change_is_written(drift, rewritten, told):
    planned = change(marked(), leak(GROWTH._replace(**drift)))
    assert (bool(planned), bool(planned and planned.event)) == (rewritten, told)


def test_descriptors_are_never_written_as_bytes():
    written = {name.removeprefix("memslope.io/"): value for name, value in to_annotations(DESCRIPTORS).items()}
    assert written["summary"].startswith("open file descriptors +600/h since 2027-01-15 07:00 UTC, limit of 1024 at")
    assert [written[name] for name in ("fds-per-hour", "fds-limit", "rate", "limit")] == ["600", "1024", None, None]
    assert from_annotations(marked(DESCRIPTORS).annotations) == DESCRIPTORS


@pytest.mark.parametrize("hourly", [0.2, 1.4, 600])
def test_descriptors_are_written_once(hourly):
    slow = DESCRIPTORS._replace(rate=hourly / HOUR)
    assert change(marked(slow), leak(slow)) is None


def test_the_critical_memory_is_written_and_not_a_nearer_warning():
    critical, nearer = leak(GROWTH._replace(risk=Risk.CRITICAL)), leak(DESCRIPTORS._replace(expected_oom=NOW + 590))
    leaks = own_leaks(pod(), [AgentReport("ft-0", [nearer, critical])])
    assert change(marked(nearer.record), *leaks).annotations == to_annotations(critical.record)


def test_ranks_and_gpus_that_take_turns_at_being_the_worst_are_no_news():
    other = GROWTH._replace(suspect=NamedSuspect("train.py", 42, 4))
    assert change(marked(), leak(other, other_suspects={RANK_3})) is None
    first, second = GROWTH._replace(memory=GPU), GROWTH._replace(memory=GPU._replace(gpu="1"), expected_oom=NOW + 590)
    assert change(marked(first), leak(second), leak(first)) is None
    assert change(marked(first), leak(second._replace(expected_oom=NOW + 100)), leak(first))


@pytest.mark.parametrize(
    ("state", "given", "cleared"),
    [
        ({}, {}, False),
        ({}, {"settled": True}, True),
        ({}, {"ignored": True}, True),
        ({"phase": "Succeeded"}, {}, True),
        ({"phase": "Failed"}, {"settled": True}, False),
        ({"terminating": True}, {"settled": True}, False),
        ({"created": NOW}, {}, True),
    ],
)
def test_when_the_marks_go(state, given, cleared):
    planned = change(marked(**state), **given)
    assert bool(planned) == cleared
    assert not planned or (planned.labelled, set(planned.annotations.values())) == (False, {None})


def test_an_ignored_pod_is_never_marked():
    assert change(pod(), leak(), ignored=True) is None


@pytest.mark.parametrize(
    ("reports", "recovered"),
    [
        ([], False),
        ([AgentReport("ft-0", [], {HOST})], True),
        ([AgentReport(None, [], {HOST})], True),
        ([AgentReport("ft-0", [], {GPU}, visible={"host"})], False),
        ([AgentReport("ft-0", [], {HOST._replace(container="proxy")})], False),
        ([AgentReport("earlier", [], {HOST})], False),
        ([AgentReport("ft-0", [], {HOST}), AgentReport("ft-0", [leak(GROWTH._replace(memory=GPU))])], False),
    ],
)
def test_silence_is_not_recovery(reports, recovered):
    assert has_recovered(marked(), reports) is recovered


def test_a_gpu_has_recovered_without_a_verdict_only_if_it_is_seen_to_be_unused():
    on_gpu, unused = marked(GROWTH._replace(memory=GPU)), AgentReport("ft-0", [], {HOST}, {HOST}, {"host", "gpu"})
    assert has_recovered(on_gpu, [unused])
    assert not has_recovered(on_gpu, [unused._replace(in_use={HOST, GPU})])
    assert not has_recovered(on_gpu, [unused._replace(visible={"host"})])
    assert not has_recovered(on_gpu._replace(running={}), [unused])


def test_an_earlier_pods_leak_is_not_this_ones():
    reports = [AgentReport("earlier", [leak(pod_uid="earlier")], set()), AgentReport(None, [leak(pod_uid=None)], set())]
    assert own_leaks(pod(), reports) == [leak(pod_uid=None)]
    assert own_leaks(pod(running={"trainer": NOW - 60}), reports) == []


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
@pytest.mark.parametrize(("before", "before_kill"), [(marked, None), (pod, GROWTH)])
def test_a_pod_that_died_of_it_is_explained_once(phase, before, before_kill):
    dead = before(phase=phase, **KILLED)
    labelled, annotations, _, event = change(dead, settled=True, before_kill=before_kill)
    assert (labelled, event.reason) == (True, "OOMKilledAfterGrowth")
    assert annotations[SUMMARY].startswith("OOM-killed at 2027-01-15 08:00 UTC: host memory +3.5 GiB/h since")
    explained = dead._replace(
        labels=marked().labels, annotations={name: text for name, text in annotations.items() if text}
    )
    assert change(explained, settled=True, before_kill=before_kill) is None


def test_a_kill_is_put_down_only_to_its_own_containers_host_memory():
    assert change(pod(phase="Failed", **KILLED)) is None
    assert change(marked(GROWTH._replace(memory=GPU), phase="Failed", **KILLED)) is None
    assert change(marked(DESCRIPTORS, phase="Failed", **KILLED)) is None
    assert change(marked(kills=(OomKill("logger", 0, NOW),))) is None
    assert change(marked(kills=(OomKill("trainer", 0, NOW - 2 * HOUR),))) is None


def test_the_explanation_outlasts_the_label_of_a_container_that_runs_again():
    again = marked(kills=KILLED["kills"], running={"trainer": NOW})
    [(name, text)] = change(again).annotations.items()
    cleared = change(again._replace(annotations={**again.annotations, name: text}), settled=True)
    assert (name, cleared.labelled, name in cleared.annotations) == ("memslope.io/oom-killed", False, False)


@given(st.sampled_from(sorted(to_annotations(None))), st.text() | st.integers().map(str) | st.datetimes().map(str))
def test_whatever_a_user_writes_there_can_be_read(name, text):
    growth = from_annotations({**marked().annotations, name: text})
    assert growth is None or growth.summary().isprintable()
