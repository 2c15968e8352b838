"""Runs the cause rules on each series with sustained growth. A new rule goes into one of the two lists here."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from memslope.analysis.causes import rules
from memslope.analysis.causes.context import JobContext, RuleInput, side_evidence, summarize_heap
from memslope.analysis.causes.hypotheses import undecided
from memslope.logs import internal_errors
from memslope.model.evidence import Advice
from memslope.model.findings import Cause, Diagnosis, Finding
from memslope.model.issues import SourceIssue
from memslope.model.samples import WORKERS, Resource, Scope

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
_MAJORITY = 0.6  # A sum inherits the cause of parts that make up this share of its slope.
_PARTS_FIRST = (Scope.PROCESS, Scope.GROUP, Scope.CONTAINER, Scope.DEVICE)
_T = TypeVar("_T")

log = logging.getLogger(__name__)


def diagnose(
    findings: list[Finding], now: float, sustain: float, probe_advice: Advice | SourceIssue | None = Advice.USE_PROBE
) -> None:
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


def _diagnose_process(finding: Finding, job: JobContext, probe_advice: Advice | SourceIssue | None) -> Diagnosis:
    # What the probe found is kept with the process's host memory.
    if host := job.processes[Resource.HOST].get(finding.reading.subject.pid):
        finding = finding._replace(probe=host[0].probe)
    case = RuleInput(finding, job, _guarded(summarize_heap, finding))
    diagnosis = _first_decision(PROCESS_RULES, case) or undecided(case, probe_advice, suspect_workers=False)
    return diagnosis._replace(evidence=diagnosis.evidence + (_guarded(side_evidence, case) or ()))


def _diagnose_sum(finding: Finding, job: JobContext, probe_advice: Advice | SourceIssue | None) -> Diagnosis:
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
