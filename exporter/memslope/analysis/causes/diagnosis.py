"""Gives each series that has grown for long enough its cause, or the likely ones. A sum has that of its parts."""

from collections import defaultdict
from collections.abc import Sequence

from memslope.analysis.causes.advice import RELEASE_PINNED, USE_PROBE, decided
from memslope.analysis.causes.circumstances import Circumstances
from memslope.analysis.causes.inside import from_inside, in_python, inspect
from memslope.analysis.causes.leads import undecided
from memslope.analysis.causes.outside import from_outside
from memslope.model.findings import Cause, Diagnosis, Finding
from memslope.model.samples import Scope

_MAJORITY = 0.6
_PARTS_FIRST = (Scope.PROCESS, Scope.GROUP, Scope.CONTAINER, Scope.DEVICE)
_PINNED = decided(
    Cause.SHARED_MEMORY, "the growth is shared memory outside /dev/shm, as CUDA's pinned memory is", step=RELEASE_PINNED
)


def diagnose(findings: list[Finding], now: float, sustain: float, get_probe: str = USE_PROBE) -> list[Finding]:
    """`get_probe` says how a Python process without a probe would get one, and is empty if nothing is to be said."""
    due = [position for position, finding in enumerate(findings) if finding.is_sustained(now, sustain)]
    if not due:
        return findings
    around = Circumstances(findings)
    for position in sorted(due, key=lambda position: _PARTS_FIRST.index(findings[position].reading.subject.scope)):
        finding = findings[position]
        if finding.reading.subject.scope is Scope.PROCESS:
            diagnosis = _of_process(finding._replace(probe=around.probe(finding)), around, get_probe)
        else:
            diagnosis = _of_sum(finding, [part for part in findings if _is_part(part, finding)], get_probe)
        findings[position] = finding._replace(diagnosis=diagnosis)
    return findings


def _of_process(finding: Finding, around: Circumstances, get_probe: str) -> Diagnosis:
    probe = finding.probe
    # A census of earlier growth, such as the start-up's, says nothing of this.
    began = probe.snapshot_time - sum(census.seconds for census in probe.heap_diffs)
    inspection = inspect(finding, probe.heap_diffs) if began >= (finding.assessment.onset or 0) else None
    diagnosis = from_outside(finding)
    if diagnosis and diagnosis.cause is Cause.SHARED_MEMORY and around.may_be_pinned(finding):
        diagnosis = (inspection and in_python(inspection)) or _PINNED
    diagnosis = diagnosis or from_inside(finding, inspection) or undecided(finding, inspection, get_probe)
    return diagnosis._replace(evidence=(*diagnosis.evidence, *around.evidence(finding)))


def _of_sum(finding: Finding, parts: Sequence[Finding], get_probe: str) -> Diagnosis:
    by_cause: dict[Cause | None, list[Finding]] = defaultdict(list)
    for part in parts:
        if part.diagnosis:
            by_cause[part.diagnosis.cause].append(part)
    needed = _MAJORITY * (finding.assessment.slope or 0)
    inherited = None
    for alike in by_cause.values():
        if sum(map(_slope, alike)) >= needed:
            inherited = _steadiest(alike).diagnosis
    if inherited and inherited.cause:
        return inherited
    # Where the workers are too large to measure, their copies show only in a total that no process explains.
    has_workers = any(part.reading.subject.group == "workers" and part.reading.details.processes for part in parts)
    unexplained = sum(_slope(part) for part in parts if part.assessment.onset is not None) < needed
    return (
        from_outside(finding)
        or inherited
        or undecided(finding, None, get_probe, has_workers=has_workers and unexplained)
    )


def _is_part(part: Finding, whole: Finding) -> bool:
    own, its = part.reading.subject, whole.reading.subject
    if its.scope is Scope.GROUP:
        return part.reading.member_of == whole.reading.key
    same_place = (own.resource, own.gpu) == (its.resource, its.gpu) and its.container in (own.container, None)
    return same_place and own.pid is not None and part.reading.member_of is None


def _steadiest(parts: Sequence[Finding]) -> Finding:
    """Of ranks that leak alike, always the same one."""
    fastest = max(map(_slope, parts))
    return next(part for part in parts if _slope(part) >= fastest / 2 or _slope(part) == fastest)


def _slope(finding: Finding) -> float:
    return finding.assessment.slope or 0
