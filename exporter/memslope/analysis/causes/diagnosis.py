"""Gives each series with sustained growth its cause, or else the likely ones. A new rule goes into a list here."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from memslope.analysis.causes import probe_rules, rules
from memslope.analysis.causes.context import HeapSummary, JobContext, RuleInput, side_evidence, summarize_inspections
from memslope.analysis.causes.holders import blame_holder
from memslope.logs import internal_errors
from memslope.model.evidence import Advice, Evidence, HolderGrew, ManagedRuntime, Observation, ProbeDeclined
from memslope.model.findings import Cause, Diagnosis, Finding, NextStep
from memslope.model.samples import NATIVE, PYTHON, WORKERS, Basis, ProbeResult, Resource, Role, Scope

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
    probe_rules.malloc_fragmentation,
    probe_rules.retained_graphs,
    probe_rules.only_holder,
    probe_rules.outside_gpu_allocator,
    probe_rules.tensors_outside_python,
    probe_rules.outside_python,
]
_MAX_LIKELY_CAUSES = 3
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
    for position in sorted(due, key=lambda position: _PARTS_FIRST.index(findings[position].reading.subject.scope)):
        finding = findings[position]
        explain = _diagnose_process if finding.reading.subject.scope is Scope.PROCESS else _diagnose_sum
        findings[position] = finding._replace(diagnosis=_guarded(explain, finding, job, probe_advice))
    _blame_children_for_their_handles(findings, due)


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
    heaps = own or _guarded(_inspections_of_its_like, finding, job) or []
    case = RuleInput(finding, job, heaps[0] if heaps else None)
    if finding.counts_descriptors:
        return _latest_answer([_guarded(probe_rules.open_descriptors, case, h) for h in own if h.inspection.has_paths])
    diagnosis = _with_shared_holder(_first_decision(FIRST_RULES, case), heaps)
    if not diagnosis:
        from_outside = _first_decision(LAST_RULES, case)
        ordered = PROBE_RULES if from_outside else PROBE_RULES + EXCLUSION_RULES
        diagnosis = _latest_answer([_first_decision(ordered, case, heap) for heap in heaps])
        if diagnosis and not own:
            diagnosis = diagnosis._replace(evidence=(*diagnosis.evidence, Observation.SEEN_IN_ITS_LIKE))
        diagnosis = diagnosis or from_outside or undecided(case, probe_advice, suspect_workers=False)
    evidence = diagnosis.evidence + (_guarded(side_evidence, case) or ())
    return diagnosis._replace(evidence=evidence, bytes_per_step=finding.bytes_per_step)


def _probe_of(finding: Finding, job: JobContext) -> ProbeResult:
    host = job.processes[Resource.HOST].get(finding.subject.pid)
    return host[0].probe if host else finding.probe


def _inspections_of_its_like(finding: Finding, job: JobContext) -> list[HeapSummary]:
    """Those of another worker or rank that grows about as fast. They are inspected one at a time, and run alike."""
    subject = finding.subject
    if subject.role not in (Role.WORKER, Role.RANK):
        return []
    for others in job.processes[subject.resource].values():
        for other in others:
            is_like = (other.subject.role, other.subject.name) == (subject.role, subject.name)
            if is_like and other.grows and finding.slope / 2 < other.slope < 2 * finding.slope:
                heaps = summarize_inspections(other, _probe_of(other, job))
                if heaps := [heap for heap in heaps if heap.inspection.has_paths]:
                    return heaps
    return []


def _latest_answer(answers: Sequence[Diagnosis | None]) -> Diagnosis | None:
    """The first of these, which are the latest first. If it lacks its line, an earlier one that agrees may have it."""
    found = [answer for answer in answers if answer]
    agreeing = (each for each in found if each.cause is found[0].cause and found[0].holder in (each.holder, None))
    return next((each for each in agreeing if each.location), found[0]) if found else None


def _with_shared_holder(diagnosis: Diagnosis | None, heaps: Sequence[HeapSummary]) -> Diagnosis | None:
    """Add to a diagnosis of shared memory what holds it, if an inspection saw that."""
    if not diagnosis or diagnosis.cause is not Cause.SHARED_MEMORY:
        return diagnosis
    holders = ((heap, gain) for heap in heaps for gain in heap.gains if gain.in_shared or (gain.handles and gain.opaque))
    found = _latest_answer([blame_holder(heap, gain, Cause.SHARED_MEMORY) for heap, gain in holders])
    return found._replace(evidence=found.evidence + diagnosis.evidence) if found else diagnosis


def _blame_children_for_their_handles(findings: list[Finding], due: Sequence[int]) -> None:
    """Where a process's children pile up, the pipes and threads that it has for them do too. They show the line."""
    piles = [at for at in due if (d := findings[at].diagnosis) and d.cause is Cause.PROCESS_PILE_UP]
    for position in piles:
        pile = findings[position]
        assert pile.diagnosis
        owners = (f for f in findings if f.subject.scope is Scope.PROCESS and f.probe.inspections)
        parents = {findings[at].subject.pid for at in piles}
        heaps = [heap for owner in owners if owner.subject.pid in parents for heap in summarize_inspections(pile, owner.probe)]
        found = _latest_answer([probe_rules.open_descriptors(RuleInput(pile, JobContext([])), heap) for heap in heaps])
        if found:
            holder = found.holder if found.cause is Cause.OPEN_HANDLES else None
            findings[position] = pile._replace(diagnosis=pile.diagnosis._replace(holder=holder, location=found.location))
    by_parent = {findings[at].subject.pid: findings[at].diagnosis for at in piles}
    for position in due if piles else ():
        finding = findings[position]
        is_side_effect = finding.diagnosis and finding.diagnosis.cause in (Cause.OPEN_HANDLES, Cause.THREAD_PILE_UP)
        if is_side_effect and finding.subject.pid in by_parent:
            findings[position] = finding._replace(diagnosis=by_parent[finding.subject.pid])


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
    processes = (found[0] for found in job.processes[Resource.HOST].values())
    heaps = [heap for process in processes for heap in summarize_inspections(finding, process.probe)]
    diagnosis = _with_shared_holder(_first_decision(SUM_RULES, case), heaps) or inherited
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


def undecided(case: RuleInput, probe_advice: NextStep, *, suspect_workers: bool) -> Diagnosis:
    """The causes that are left open if no rule decides. `probe_advice` is the next step where a probe would decide."""
    probe, subject = case.finding.probe, case.finding.reading.subject
    hinted = list(_hinted_causes(case, suspect_workers))
    likely = [*hinted, *_usual_causes(case.finding)]
    if not _may_have_tensors(case):
        likely = [cause for cause in likely if cause is not Cause.RETAINED_TENSORS] + [Cause.REFERENCE_CYCLES]
    advice: NextStep = None
    if probe.runtime == PYTHON and not hinted:
        if subject.role is Role.WORKER and probe.has_tensors is not False and not probe.has_probe:
            likely, advice = [Cause.RETAINED_OBJECTS, *likely], Advice.CHECK_DATASET
        elif not probe.has_probe:
            advice = probe_advice
    count = 1 if subject.resource is Resource.SHM else _MAX_LIKELY_CAUSES
    return Diagnosis(evidence=_inconclusive_evidence(case), advice=advice, likely=tuple(dict.fromkeys(likely))[:count])


def _may_have_tensors(case: RuleInput) -> bool:
    """False if the process, or every growing process of a total, is known to have loaded no framework."""
    if case.finding.subject.resource is Resource.GPU:
        return True
    if case.finding.subject.scope is Scope.PROCESS:
        return case.finding.probe.has_tensors is not False
    known = {found[0].probe.has_tensors for found in case.job.processes[Resource.HOST].values() if found[0].grows}
    return known != {False}


def _hinted_causes(case: RuleInput, suspect_workers: bool) -> Iterator[Cause]:
    """The causes for which there is some evidence, though not enough."""
    resource = case.finding.reading.subject.resource
    if resource is Resource.SHM or case.descriptors_grow():
        has_batches = resource is Resource.SHM or _may_have_tensors(case)
        yield Cause.SHARED_MEMORY if has_batches else Cause.OPEN_HANDLES
    if resource is Resource.HOST and suspect_workers:
        yield Cause.WORKER_COPY_ON_WRITE
    if resource is Resource.HOST and case.heap:
        instances = case.heap.instances_without_holder()
        if instances and instances.type == "Tensor":
            yield Cause.RETAINED_TENSORS
        yield Cause.RETAINED_OBJECTS if instances or any(gain.opaque for gain in case.heap.gains) else Cause.NATIVE_HEAP


def _usual_causes(finding: Finding) -> list[Cause]:
    """The common causes for this runtime, this kind of memory and this shape of curve."""
    if finding.probe.runtime == NATIVE:
        return [Cause.NATIVE_HEAP, Cause.ALLOCATOR_FRAGMENTATION]
    if finding.probe.runtime not in (None, PYTHON):
        return [Cause.REFERENCE_CYCLES, Cause.RETAINED_OBJECTS, Cause.NATIVE_HEAP]
    # One step each round is something that is built each round. An allocator's steps slow down, and are not a leak.
    first = [Cause.REFERENCE_CYCLES] if finding.assessment.steps else []
    if finding.reading.subject.resource is not Resource.GPU:
        return [*first, Cause.RETAINED_TENSORS, Cause.RETAINED_OBJECTS, Cause.NATIVE_HEAP]
    if not finding.leaks and finding.reading.basis != Basis.PERCENT:
        first.insert(0, Cause.ALLOCATOR_FRAGMENTATION)
    return [*first, Cause.RETAINED_TENSORS, Cause.REFERENCE_CYCLES, Cause.ALLOCATOR_FRAGMENTATION]


def _inconclusive_evidence(case: RuleInput) -> tuple[Evidence, ...]:
    probe, heap = case.finding.probe, case.heap
    runtime = [] if probe.runtime in (None, NATIVE, PYTHON) else [ManagedRuntime(str(probe.runtime))]
    if probe.refusal:
        return (*runtime, ProbeDeclined(probe.refusal))
    if not heap:
        return (*runtime, Observation.NO_SNAPSHOT) if probe.has_probe else tuple(runtime)
    has_path = heap.inspection.has_paths
    found: list[Evidence] = [HolderGrew(gain, heap.seconds, conclusive=False, has_path=has_path) for gain in heap.gains[:1]]
    if instances := heap.instances_without_holder():
        found.append(instances)
    if not heap.is_whole:
        found.append(Observation.PARTIAL_SNAPSHOT)
    return (*runtime, *(found or [Observation.NOTHING_GROWS_IN_PYTHON]))
