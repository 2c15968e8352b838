"""Puts a diagnosis into words: its evidence, its next step, and a test for each likely cause.

What the job's code does is always in the present, as the code outlasts the run. What was measured takes a `Tense`.
An error in wording is logged and costs only those words, as /metrics and /report are built from them.
"""

import logging
from collections.abc import Callable, Mapping
from typing import assert_never

from memslope.logs import internal_errors
from memslope.model import evidence as found
from memslope.model.evidence import Advice, Evidence, Observation
from memslope.model.findings import Cause, Diagnosis
from memslope.model.issues import SourceIssue
from memslope.reports import probe_evidence
from memslope.reports.advice import ADVICE, AFTER_THE_RUN, FIXES, TESTS, fill_in
from memslope.reports.tense import Tense
from memslope.units import format_rate, format_size

log = logging.getLogger(__name__)

OBSERVATIONS = {
    Observation.SHM_FILES_GROW: "files [pile/piled] up in /dev/shm",
    Observation.SHARED_MEMORY_GROWS: "the growth [is/was] shared memory or files in a tmpfs",
    Observation.PINNED_MEMORY_GROWS: "the growth [is/was] shared memory outside /dev/shm, as CUDA's pinned memory is",
    Observation.PARENT_REWRITES_PAGES: (
        "the parent [rewrites/rewrote] its pages, and its workers [are/were] left with the old ones"
    ),
    Observation.WORKERS_COPY_PAGES: (
        "the workers [copy/copied] their parent's pages: their private memory [grows/grew], but not RSS"
    ),
    Observation.COMPILED_CODE_GROWS: "private memory [grows/grew] in compiled code that has no garbage collector",
    Observation.GROWS_OUTSIDE_ALLOCATOR: "GPU memory [grows/grew] outside the framework's allocator",
    Observation.GROWS_OUTSIDE_PYTHON: "neither Python's objects nor a framework's tensors account for the growth",
    Observation.TENSORS_HELD_NATIVELY: "tensors [stay/stayed] allocated that no Python object [holds/held]",
    Observation.SEEN_IN_SIBLING: "that was seen in another process of the same script, which [grows/grew] alike",
    Observation.NO_SNAPSHOT: (
        "the probe [has/took] no heap snapshot of this growth: one needs time and room under the limit"
    ),
    Observation.PARTIAL_SNAPSHOT: "the heap snapshots did not cover the whole heap",
    Observation.NOTHING_GROWS_IN_PYTHON: "heap snapshots show nothing in Python that [grows/grew]",
    Observation.HOST_MEMORY_IS_FLAT: "its host memory [is/was] flat",
    Observation.GPU_MEMORY_IS_FLAT: "its GPU memory [is/was] flat",
}
_ONLY_CAUSE_STORED = "the agent named this cause, and its evidence for this series was not stored"
_ONLY_LINE_STORED = "this line makes the memory, and its holder was not found"
_LATER_CAUSE = "See docs/causes.md of the agent's release, as this release does not know that cause."


def evidence_lines(diagnosis: Diagnosis, tense: Tense = Tense.PRESENT) -> list[str]:
    if stored := _stored_text(diagnosis):
        return _stored_evidence(diagnosis, stored)
    lines = [_guarded(_describe, item, tense) for item in diagnosis.evidence]
    return [_with_line(diagnosis, lines[0], with_figures=True), *lines[1:]] if lines else []


def stable_evidence(diagnosis: Diagnosis) -> str:
    """What decided the cause, without figures, so that it stays the same from sample to sample. Empty without one."""
    if not diagnosis.cause:
        return ""
    if stored := _stored_text(diagnosis):
        return _stored_evidence(diagnosis, stored)[0]
    return _with_line(diagnosis, _guarded(lambda: _describe_without_figures(diagnosis.evidence[0])), with_figures=False)


def _stored_text(diagnosis: Diagnosis) -> found.StoredText | None:
    return next((item for item in diagnosis.evidence if isinstance(item, found.StoredText)), None)


def _stored_evidence(diagnosis: Diagnosis, stored: found.StoredText) -> list[str]:
    if stored.evidence or diagnosis.cause:
        return [stored.evidence or _ONLY_CAUSE_STORED]
    return [f"{diagnosis.location}: {_ONLY_LINE_STORED}"] if diagnosis.location else []


def _with_line(diagnosis: Diagnosis, evidence: str, *, with_figures: bool) -> str:
    """Such as `train.py:88 in validation_step keeps 1.2 MiB a step: +3,000 tensors in ...`."""
    location, first = diagnosis.location, diagnosis.evidence[0]
    if not location:
        return evidence
    if not isinstance(first, found.HolderGrew):
        return f"{location}: {evidence}"
    if not with_figures or not diagnosis.slope or diagnosis.cause is Cause.OPEN_HANDLES:
        return f"{location} keeps {evidence}"
    slope, per_step = diagnosis.share * diagnosis.slope, diagnosis.share * (diagnosis.bytes_per_step or 0)
    rate = f"{format_size(per_step)} a step" if per_step else format_rate(slope).lstrip("+")
    return f"{location} keeps {rate}: {evidence}"


def next_step(diagnosis: Diagnosis, tense: Tense = Tense.PRESENT) -> str:
    """What to do next: the fix for the cause, or else a way to find the cause."""
    advice, cause = diagnosis.advice, diagnosis.cause
    if (stored := _stored_text(diagnosis)) and stored.next_step:
        return stored.next_step
    if isinstance(advice, SourceIssue):
        return f"{advice.message} {advice.fix}".strip()
    if tense is Tense.PAST and advice in AFTER_THE_RUN:
        return AFTER_THE_RUN[advice]
    if advice:
        return _guarded(lambda: fill_in(ADVICE[advice], diagnosis.holder))
    if cause:
        return _guarded(lambda: fill_in(_words_for(cause, FIXES), diagnosis.holder))
    return _guarded(lambda: _words_for(diagnosis.likely[0], TESTS))


def _words_for(cause: Cause, words: Mapping[Cause, str]) -> str:
    """A diagnosis that was stored by a later release may have plain text for a cause."""
    return words[cause] if cause in set(Cause) else _LATER_CAUSE


def likely_tests(diagnosis: Diagnosis, tense: Tense = Tense.PRESENT) -> dict[Cause, str]:
    """How to check each likely cause. What a DataLoader worker retains has a test of its own."""
    tests = {cause: _guarded(_words_for, cause, TESTS) for cause in diagnosis.likely}
    if diagnosis.advice is Advice.CHECK_DATASET:
        tests[Cause.RETAINED_OBJECTS] = next_step(diagnosis, tense)
    return tests


def explanation(diagnosis: Diagnosis, tense: Tense = Tense.PRESENT, *, briefly: bool = False) -> list[str]:
    """The cause and its fix, or the likely causes and their tests. `briefly` always gives two lines."""
    evidence, step = evidence_lines(diagnosis, tense), next_step(diagnosis, tense)
    if diagnosis.cause:
        return [f"Cause: {diagnosis.cause}: {'; '.join(evidence)}.", f"Next: {step}"]
    unknown = "; ".join(["Cause: not known", *evidence])
    tests = likely_tests(diagnosis, tense)
    if briefly:
        return [f"{unknown}. Likely: {', '.join(tests)}.", f"Next: {step}"]
    lines = [f"{unknown}. Likely ones, and a test for each:", *(f"  {cause}: {test}" for cause, test in tests.items())]
    return lines if step in tests.values() else [*lines, f"Next: {step}"]


def _guarded(word: Callable[..., str], *args: object) -> str:
    with internal_errors.caught(log, "Part of a diagnosis could not be put into words, and is left out"):
        return word(*args)
    return "(missing because of an internal error)"


def _describe(item: Evidence, tense: Tense) -> str:
    if isinstance(item, found.ProbeEvidence):
        return probe_evidence.describe(item, tense)
    render = tense.render
    match item:
        case Observation():
            return render(OBSERVATIONS[item])
        case found.ReserveGrew(reserved, live, retries):
            text = f"the allocator's reserve [has grown/grew] to {format_size(reserved)}"
            text += f", while live tensors [stay/stayed] near {format_size(live)}"
            retried = f"; it [has had/had] to empty its cache and try again {retries:,} times" if retries else ""
            return render(text + retried)
        case found.MallocHeapGrew(rate, in_use=True):
            return render(f"the C library's heap in use [grows/grew] at {format_rate(rate)}")
        case found.MallocHeapGrew(rate, pinned_by=pinned_by):
            text = render(f"the C library's free but unusable memory [grows/grew] at {format_rate(rate)}")
            text += render(", while what [is/was] in use [does/did] not")
            between = render("between its free blocks [lie/lay]")
            return f"{text}; {between} {_describe(pinned_by, tense)}" if pinned_by else text
        case found.ProcessesGrew(count, bytes_each):
            text = f"processes [pile/piled] up: there [are/were] {count:,} [now/in the end]"
            return render(f"{text}, of {format_size(bytes_each)} each")
        case found.DescriptorsGrew(count):
            return render(f"its open descriptors [grow/grew] too, to {count:,}")
        case found.RanksGrew(ranks, all_grow):
            every = f"all {ranks} ranks here [grow/grew], so look at what they all do, such as the step or its data"
            one = f"of {ranks} ranks here only this one [grows/grew], so look at what it alone does, such as logging"
            return render(every if all_grow else one)
        case found.ManagedRuntime(name):
            collector = "whose garbage collector may not count GPU or native memory, and so run too seldom"
            return f"{render('it [runs/ran] on')} {name}, {collector}"
        case found.StoredText(evidence):
            return evidence
    assert_never(item)


def _describe_without_figures(item: Evidence) -> str:
    """Only evidence that can decide a cause needs a case here."""
    match item:
        case _ if isinstance(item, found.ProbeEvidence):
            return probe_evidence.describe_without_figures(item)
        case found.ReserveGrew():
            return "the allocator's reserve grows while live tensors do not"
        case found.MallocHeapGrew(in_use=False):
            return "the C library's heap grows while what is in use does not"
        case found.ProcessesGrew():
            return "processes are started and do not end"
    return _describe(item, Tense.PRESENT)
