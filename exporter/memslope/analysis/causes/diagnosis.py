"""Gives each series with sustained growth its cause, or else the likely ones. A new rule goes into a list here."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from memslope.analysis.causes import probe_rules, rules
from memslope.analysis.causes.context import HeapSummary, JobContext, RuleInput, side_evidence, summarize_inspections
from memslope.analysis.causes.holders import blame_holder
from memslope.analysis.causes.likely import undecided
from memslope.logs import internal_errors
from memslope.model.evidence import Advice, Observation
from memslope.model.findings import Cause, Diagnosis, Finding, NextStep
from memslope.model.samples import WORKERS, ProbeResult, Resource, Role, Scope

Rule = Callable[[RuleInput], Diagnosis | None]
ProbeRule = Callable[[RuleInput, HeapSummary], Diagnosis | None]

# The first rule that decides gives the cause. These are for groups, containers and devices.
SUM_RULES: list[Rule] = [rules.shm_files, rules.process_pile_up, rules.shared_memory, rules.copy_on_write]
# For a process, these come first, then the probe's, which can name the holder of pinned tensors, and then the last.
FIRST_RULES: list[Rule] = [rules.shared_memory, rules.compiled_code]
PROBE_RULES: list[ProbeRule] = [
    probe_rules.thread_pile_up,
    probe_rules.recompilation,
    probe_rules.reference_cycles,
    probe_rules.retained_objects,
]
LAST_RULES: list[Rule] = [rules.pinned_memory, rules.allocator_reserve]
# These go by what an inspection did not find, so all others come before them.
EXCLUSION_RULES: list[ProbeRule] = [
    probe_rules.profiler_left_on,
    probe_rules.growing_graph,
    probe_rules.malloc_fragmentation,
    probe_rules.retained_graphs,
    probe_rules.only_holder,
    probe_rules.outside_gpu_allocator,
    probe_rules.tensors_outside_python,
    probe_rules.outside_python,
]
_MAJORITY = 0.6  # A sum inherits the cause of parts that make up this share of its slope.
_PARTS_FIRST = (Scope.PROCESS, Scope.GROUP, Scope.CONTAINER, Scope.DEVICE)
_T = TypeVar("_T")

log = logging.getLogger(__name__)


def diagnose(findings: list[Finding], now: float, sustain: float, probe_advice: NextStep = Advice.USE_PROBE) -> None:
    """Set `diagnosis` in place. `probe_advice` is the next step for a Python process that has no probe."""
    due = [position for position, finding in enumerate(findings) if finding.is_sustained(now, sustain)]
    if not due:
        return
    job = JobContext(findings)
    for position in sorted(due, key=lambda position: _parts_first(findings[position])):
        finding = findings[position]
        explain = _diagnose_process if finding.reading.subject.scope is Scope.PROCESS else _diagnose_sum
        findings[position] = finding._replace(diagnosis=_guarded(explain, finding, job, probe_advice))
    _blame_children_for_their_handles(findings, due)


def _parts_first(finding: Finding) -> tuple[int, bool]:
    """/dev/shm is a part of host memory."""
    return _PARTS_FIRST.index(finding.subject.scope), finding.subject.resource is not Resource.SHM


def _guarded(step: Callable[..., _T], *args: object) -> _T | None:
    """The barrier around each rule. Rules run only while memory grows, just when the sample must not be lost."""
    try:
        return step(*args)
    except Exception as error:
        internal_errors.report(log, f"{step.__name__} failed, so the cause of a leak may be missing", error)
        return None


def _first_decision(ordered: Sequence[Callable[..., Diagnosis | None]], *case: object) -> Diagnosis | None:
    return next(filter(None, (_guarded(rule, *case) for rule in ordered)), None)


def _diagnose_process(finding: Finding, job: JobContext, probe_advice: NextStep) -> Diagnosis | None:
    # What the probe found is kept with the process's host memory.
    finding = finding._replace(probe=_probe_of(finding, job))
    own = _guarded(summarize_inspections, finding, finding.probe) or []
    case = RuleInput(finding, job, own[0] if own else None)
    if finding.counts_descriptors:
        return _latest_answer([_guarded(probe_rules.open_descriptors, case, h) for h in own if h.inspection.has_paths])
    diagnosis = _with_shared_holder(_first_decision(FIRST_RULES, case), own)
    if not diagnosis:
        from_outside = _first_decision(LAST_RULES, case)
        ordered = PROBE_RULES if from_outside else PROBE_RULES + EXCLUSION_RULES
        diagnosis = _latest_answer([_first_decision(ordered, case, heap) for heap in own])
        diagnosis = diagnosis or _guarded(_answer_of_sibling, case, ordered)
        diagnosis = diagnosis or from_outside or undecided(case, probe_advice, suspect_workers=False)
    evidence = diagnosis.evidence + (_guarded(side_evidence, case) or ())
    return diagnosis._replace(evidence=evidence, slope=finding.slope, bytes_per_step=finding.bytes_per_step)


def _probe_of(finding: Finding, job: JobContext) -> ProbeResult:
    host = job.processes[Resource.HOST].get(finding.subject.pid)
    return host[0].probe if host else finding.probe


def _answer_of_sibling(case: RuleInput, ordered: Sequence[ProbeRule]) -> Diagnosis | None:
    """That of another worker or rank that grows about as fast. They are inspected one at a time, and run alike."""
    finding, subject = case.finding, case.finding.subject
    for inspected in case.job.inspected if subject.role in (Role.WORKER, Role.RANK) else ():
        same_work = subject.rank is not None or inspected.reading.member_of == finding.reading.member_of
        if not same_work or (inspected.subject.role, inspected.subject.name) != (subject.role, subject.name):
            continue
        for other in case.job.processes[subject.resource].get(inspected.subject.pid, ()):
            if other.grows and other.subject.pid != subject.pid and finding.slope / 2 < other.slope < 2 * finding.slope:
                heaps = (heap for heap in summarize_inspections(other, inspected.probe) if heap.inspection.has_paths)
                if found := _latest_answer([_first_decision(ordered, case, heap) for heap in heaps]):
                    return found._replace(evidence=(*found.evidence, Observation.SEEN_IN_SIBLING))
    return None


def _latest_answer(answers: Sequence[Diagnosis | None]) -> Diagnosis | None:
    """The first of these, which are the latest first. If it lacks its line, an earlier one that agrees may have it.

    That nothing in Python grew may only mean that the holder was idle, so it takes two such answers to replace one.
    """
    found = [answer for answer in answers if answer]
    if len(found) > 1 and found[0].cause is Cause.NATIVE_HEAP and found[1].holder and found[1].location:
        found = found[1:]
    agreeing = (each for each in found if each.cause is found[0].cause and found[0].holder in (each.holder, None))
    return next((each for each in agreeing if each.location), found[0]) if found else None


def _with_shared_holder(diagnosis: Diagnosis | None, heaps: Iterable[HeapSummary]) -> Diagnosis | None:
    """Add to a diagnosis of shared memory what holds it, if an inspection saw that."""
    if not diagnosis or diagnosis.cause is not Cause.SHARED_MEMORY:
        return diagnosis
    holders = (
        (heap, gain) for heap in heaps for gain in heap.gains if gain.in_shared or (gain.handles and gain.opaque)
    )
    found = _latest_answer([blame_holder(heap, gain, Cause.SHARED_MEMORY) for heap, gain in holders])
    return found._replace(evidence=found.evidence + diagnosis.evidence) if found else diagnosis


def _with_starting_line(pile_up: Diagnosis, group: Finding, job: JobContext) -> Diagnosis:
    """Add to a pile-up of processes the line that starts them, as the pipes and threads of their parent show it."""
    case, heaps = RuleInput(group, job), summarize_inspections(group, _probe_of(group, job))
    found = _latest_answer([probe_rules.open_descriptors(case, heap) for heap in heaps if heap.inspection.has_paths])
    if not found:
        return pile_up
    return pile_up._replace(holder=found.holder if found.cause is Cause.OPEN_HANDLES else None, location=found.location)


def _blame_children_for_their_handles(findings: list[Finding], due: Sequence[int]) -> None:
    """Where a process's children pile up, the pipes and threads that it has for them are no leak of their own."""
    diagnosed = [(position, found) for position in due if (found := findings[position].diagnosis)]
    pile_ups = {findings[at].subject.pid: found for at, found in diagnosed if found.cause is Cause.PROCESS_PILE_UP}
    for position, found in diagnosed if pile_ups else ():
        pile_up = pile_ups.get(findings[position].subject.pid)
        if pile_up and found.cause in (Cause.OPEN_HANDLES, Cause.THREAD_PILE_UP):
            findings[position] = findings[position]._replace(diagnosis=pile_up)


def _diagnose_sum(finding: Finding, job: JobContext, probe_advice: NextStep) -> Diagnosis:
    if finding.reading.subject.scope is Scope.GROUP:
        parts = [part for part in job.findings if part.reading.member_of == finding.reading.key]
    else:
        parts = [part for part in job.findings if part.reading.member_of is None and part.is_within(finding)]
    case, majority = RuleInput(finding, job), _MAJORITY * finding.slope
    inherited = _inherit(parts, majority)
    if inherited and inherited.cause:
        return inherited
    # Where the workers are too large to measure, their copies show only in a total that no process explains.
    has_workers = any(part.reading.subject.group == WORKERS and part.reading.details.processes for part in parts)
    suspect_workers = has_workers and sum(part.slope for part in parts if part.grows) < majority
    heaps = (heap for process in job.inspected for heap in summarize_inspections(finding, process.probe))
    diagnosis = _with_shared_holder(_first_decision(SUM_RULES, case), heaps) or inherited
    if diagnosis and diagnosis.cause is Cause.PROCESS_PILE_UP:
        return _with_starting_line(diagnosis, finding, job)
    if not (diagnosis and diagnosis.cause) and finding.subject.matches(Scope.CONTAINER, Resource.HOST):
        # Files in /dev/shm that no process has read are in no process's figure.
        shm = (part for part in job.findings if part.subject.resource is Resource.SHM and part.slope >= majority)
        diagnosis = next((part.diagnosis for part in shm if part.diagnosis and part.diagnosis.holder), diagnosis)
    return diagnosis or undecided(case, probe_advice, suspect_workers=suspect_workers)


def _inherit(parts: list[Finding], min_slope: float) -> Diagnosis | None:
    """The diagnosis of the parts that agree on a cause, or on having none, and that together grow fast enough."""
    by_cause: dict[Cause | None, list[Finding]] = defaultdict(list)
    for part in parts:
        if part.diagnosis:
            by_cause[part.diagnosis.cause].append(part)
    for alike in reversed(by_cause.values()):
        if sum(part.slope for part in alike) >= min_slope:
            # The first of the fast ones, so that among ranks that leak alike it is always the same one.
            fastest = max(part.slope for part in alike)
            fast = [part.diagnosis for part in alike if part.diagnosis and part.slope >= min(fastest, fastest / 2)]
            return next((diagnosis for diagnosis in fast if diagnosis.location), fast[0])
    return None
