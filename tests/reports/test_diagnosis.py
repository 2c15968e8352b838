"""Every cause, piece of evidence and piece of advice has its words, and an error in them costs nothing else."""

import json
from typing import get_args

import pytest

from memslope.analysis.analyzer import Analyzer
from memslope.logs import InternalErrors
from memslope.model import evidence
from memslope.model.evidence import Advice, Evidence, Observation
from memslope.model.findings import Cause, Diagnosis
from memslope.model.heap import Activity, HolderGrowth, PileUp, Refusal, RefusalReason
from memslope.reports import diagnosis
from memslope.reports.json_report import build_report, render_report
from memslope.reports.notices import Announcer
from tests.support.findings import GIB, MIB, figures, play, process, total
from tests.support.live import ROOT


def rows(n):
    return HolderGrowth("bytes", n, n * MIB, 0, 0, False, None, "Logger.rows", "list")


DECISIVE = {
    "+3 bytes objects (3.0 MiB in all) in 3 s, held by the list `Logger.rows`": lambda n: evidence.HolderGrew(
        rows(n), n
    ),
    "kept by a reference cycle through `Logger.rows` while the collector is off": lambda n: evidence.GarbageGrew(
        rows(n), n, False
    ),
    "grown to 3.0 GiB, while live tensors stay near 3.0 MiB; it has had to empty its cache and try again 3 times": (
        lambda n: evidence.ReserveGrew(n * GIB, n * MIB, n)
    ),
    "unusable memory grows at +3.0 MiB/s, while what is in use does not; between its free blocks lie +3 bytes": (
        lambda n: evidence.MallocHeapGrew(n * MIB, False, evidence.HolderGrew(rows(n), n))
    ),
    "there are 3 now, of 3.0 MiB each": lambda n: evidence.ProcessesGrew(n, n * MIB),
    "tasks that run `watch` are started and do not end (+3 in 3 s, to 3)": (
        lambda n: evidence.ThreadsGrew(PileUp("tasks", "watch", n, n), n)
    ),
    "JAX compiles ever more programs (+3 ": lambda n: evidence.KeepsCompiling(Activity("jax", n)),
    "the PyTorch profiler is on": lambda n: evidence.ProfilerIsOn(Activity("pytorch", n)),
    "opened and never closed (+3 in 3 s)": lambda n: evidence.KeepsOpening(Activity(None, n), n),
}
SUPPORTING = {
    "also +3 bytes objects": evidence.SecondHolder(rows(3), 3),
    "too little room": evidence.ProbeDeclined(Refusal(RefusalReason.HEADROOM)),
    "which may not explain it": evidence.HolderGrew(rows(3), 3, conclusive=False),
    "+3 Node objects": evidence.InstancesGrew("Node", 3),
    "heap in use grows at +1.0 MiB/s": evidence.MallocHeapGrew(MIB, True),
    "descriptors grow too, to 1,000": evidence.DescriptorsGrew(1000),
    "all 3 ranks": evidence.RanksGrew(3, True),
    "it runs on julia": evidence.ManagedRuntime("julia"),
    "as the agent put it": evidence.StoredText("as the agent put it", ""),
    "its GPU memory is flat": Observation.GPU_MEMORY_IS_FLAT,
}
EXAMPLES = {words: make(3) for words, make in DECISIVE.items()} | SUPPORTING


def test_nothing_lacks_its_words_or_its_section_in_the_docs():
    page = (ROOT / "docs/causes.md").read_text()
    assert set(diagnosis.FIXES) == set(diagnosis.TESTS)
    assert set(diagnosis.FIXES) == {cause for cause in Cause if f"\n## {cause}\n" in page} == set(Cause)
    assert (set(diagnosis.ADVICE), set(diagnosis.OBSERVATIONS)) == (set(Advice), set(Observation))
    assert set(map(type, EXAMPLES.values())) == set(get_args(Evidence))


@pytest.mark.parametrize("words", EXAMPLES)
def test_evidence_in_words(words):
    [line] = diagnosis.evidence_lines(Diagnosis(evidence=(EXAMPLES[words],)))
    assert words in line


@pytest.mark.parametrize("reason", RefusalReason)
def test_each_refusal_has_its_words(reason):
    [line] = diagnosis.evidence_lines(Diagnosis(evidence=(evidence.ProbeDeclined(Refusal(reason)),)))
    assert line.startswith("the probe takes no heap snapshots, as ")


@pytest.mark.parametrize("make", DECISIVE.values())
def test_the_label_of_a_metric_does_not_change_with_the_figures(make):
    [label] = {diagnosis.stable_evidence(Diagnosis(Cause.NATIVE_HEAP, (make(n),))) for n in (3, 40)}
    assert "error" not in label


def test_an_error_in_wording_costs_only_those_words(monkeypatch):
    def readings(t):
        return [total(GIB + t * MIB), process(1, GIB + t * MIB)._replace(details=figures(shared=t * MIB))]

    findings = play(Analyzer(30), 90, readings)[-1]
    monkeypatch.setattr(diagnosis, "internal_errors", errors := InternalErrors())
    monkeypatch.setattr(diagnosis, "OBSERVATIONS", {})
    monkeypatch.setattr(diagnosis, "FIXES", {})
    series = json.loads(render_report(build_report([(None, findings)])))["series"][0]
    assert (series["verdict"], series["cause"]) == ("leaking", "shared-memory")
    assert series["evidence"][0] == "host memory +1.0 MiB/s since the start"
    labels = [word(findings.shown[0].diagnosis) for word in (diagnosis.stable_evidence, diagnosis.next_step)]
    assert {series["evidence"][-1], series["next_step"], *labels} == {"(missing because of an internal error)"}
    assert any("Cause: shared-memory" in notice.text for notice in Announcer().notices(findings))
    assert errors.count
