"""Gives each series with sustained growth its cause, or else the likely ones. A new rule goes into a list here."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from memslope.analysis.causes import rules
from memslope.analysis.causes.context import JobContext, RuleInput, side_evidence, summarize_heap
from memslope.logs import internal_errors
from memslope.model.evidence import Advice, Evidence, HolderGrew, ManagedRuntime, Observation
from memslope.model.findings import Cause, Diagnosis, Finding, NextStep
from memslope.model.samples import NATIVE, PYTHON, WORKERS, Basis, Resource, Role, Scope

Rule = Callable[[RuleInput], Diagnosis | None]

# The first rule that decides gives the cause. These are for groups, containers and devices.
SUM_RULES: list[Rule] = [rules.shm_files, rules.process_pile_up, rules.shared_memory, rules.copy_on_write]
PROCESS_RULES: list[Rule] = [
    rules.shared_memory,
    rules.compiled_code,
    rules.reference_cycles,
    rules.retained_objects,
    rules.pinned_memory,  # After the rules that can name the holder of pinned tensors.
    rules.allocator_reserve,
    rules.malloc_fragmentation,
    rules.retained_graphs,
    rules.outside_gpu_allocator,
    rules.outside_python,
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


def _guarded(step: Callable[..., _T], *args: object) -> _T | None:
    """The barrier around each rule. Rules run only while memory grows, just when the sample must not be lost."""
    try:
        return step(*args)
    except Exception as error:
        internal_errors.report(log, f"{step.__name__} failed, so the cause of a leak may be missing", error)
        return None


def _first_decision(ordered: Sequence[Rule], case: RuleInput) -> Diagnosis | None:
    return next(filter(None, (_guarded(rule, case) for rule in ordered)), None)


def _diagnose_process(finding: Finding, job: JobContext, probe_advice: NextStep) -> Diagnosis:
    # What the probe found is kept with the process's host memory.
    if host := job.processes[Resource.HOST].get(finding.reading.subject.pid):
        finding = finding._replace(probe=host[0].probe)
    case = RuleInput(finding, job, _guarded(summarize_heap, finding))
    diagnosis = _first_decision(PROCESS_RULES, case) or undecided(case, probe_advice, suspect_workers=False)
    return diagnosis._replace(evidence=diagnosis.evidence + (_guarded(side_evidence, case) or ()))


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
    diagnosis = _first_decision(SUM_RULES, case) or inherited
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
            return next(part.diagnosis for part in alike if part.slope >= min(fastest, fastest / 2))
    return None


def undecided(case: RuleInput, probe_advice: NextStep, *, suspect_workers: bool) -> Diagnosis:
    """The causes that are left open if no rule decides. `probe_advice` is the next step where a probe would decide."""
    probe, subject = case.finding.probe, case.finding.reading.subject
    hinted = list(_hinted_causes(case, suspect_workers))
    likely = [*hinted, *_usual_causes(case.finding)]
    advice: NextStep = None
    if probe.runtime == PYTHON and not hinted:
        if subject.role is Role.WORKER:
            likely, advice = [Cause.RETAINED_OBJECTS, *likely], Advice.CHECK_DATASET
        elif not probe.has_probe:
            advice = probe_advice
    count = 1 if subject.resource is Resource.SHM else _MAX_LIKELY_CAUSES
    return Diagnosis(evidence=_inconclusive_evidence(case), advice=advice, likely=tuple(dict.fromkeys(likely))[:count])


def _hinted_causes(case: RuleInput, suspect_workers: bool) -> Iterator[Cause]:
    """The causes for which there is some evidence, though not enough."""
    resource = case.finding.reading.subject.resource
    if resource is Resource.SHM or case.descriptors_grow():
        yield Cause.SHARED_MEMORY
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
    if not heap:
        return (*runtime, Observation.NO_SNAPSHOT) if probe.has_probe else tuple(runtime)
    found: list[Evidence] = [HolderGrew(heap.gains[0], heap.seconds, conclusive=False)] if heap.gains else []
    if instances := heap.instances_without_holder():
        found.append(instances)
    if not all(diff.whole for diff in heap.diffs):
        found.append(Observation.PARTIAL_SNAPSHOT)
    return (*runtime, *(found or [Observation.NOTHING_GROWS_IN_PYTHON]))
