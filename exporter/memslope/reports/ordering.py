"""Which findings a view lists, and in which order."""

from collections.abc import Iterable
from math import inf

from memslope.detector.assessment import VERDICT_RANK
from memslope.model.findings import RISK_RANK, Diagnosis, Finding, Risk
from memslope.model.samples import Resource, Scope
from memslope.reports.diagnosis import stable_evidence
from memslope.units import MIB

_SPECIFIC_FIRST = {Scope.PROCESS: 0, Scope.GROUP: 0, Scope.DEVICE: 1, Scope.CONTAINER: 2}


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """The order of tables and JSON reports: by verdict, parts before totals, then the fastest or else the largest."""

    def order(finding: Finding) -> tuple[int, int, bool, bool, float]:
        reading, rank = finding.reading, VERDICT_RANK[finding.assessment.verdict]
        weight = finding.slope if finding.grows else reading.bytes
        scope, is_member = _SPECIFIC_FIRST[reading.subject.scope], reading.member_of is not None
        return -rank, scope, not finding.counts_descriptors, is_member, -weight

    return sorted(findings, key=order)


def suspects_first(findings: Iterable[Finding]) -> list[Finding]:
    """The order of explanations. Within a verdict, each total's suspect leads, or the total itself if it has none."""
    ordered = worst_first(findings)
    totals = (f for f in ordered if f.subject.scope is Scope.CONTAINER or f.stands_in_for_container)
    blamed = {(total.suspect or total).subject for total in totals if total.grows and not total.is_imported}
    # Descriptors have no total.
    blamed |= {f.subject for f in ordered if f.counts_descriptors and f.risk.level is Risk.CRITICAL}
    return sorted(ordered, key=lambda f: (-VERDICT_RANK[f.assessment.verdict], f.subject not in blamed))


def riskiest(findings: Iterable[Finding]) -> Finding | None:
    """The series whose risk is the job's. Among equals it is a total, as those page, and the first to run out."""

    def urgency(finding: Finding) -> tuple[int, bool, bool, float]:
        left = inf if finding.seconds_to_limit is None else finding.seconds_to_limit
        return RISK_RANK[finding.risk.level], bool(finding.risk.first_critical), not finding.subject.pid, -left

    return max((finding for finding in findings if finding.reading.own), key=urgency, default=None)


def without_members(findings: list[Finding]) -> list[Finding]:
    """Leave out the processes whose group is in the list."""
    keys = {finding.reading.key for finding in findings}
    return [finding for finding in findings if finding.reading.member_of not in keys]


def diagnosed(findings: Iterable[Finding]) -> list[tuple[Finding, Diagnosis]]:
    """Each distinct cause once, the worst first. If there is none, the worst diagnosis without a cause."""
    candidates = without_members([f for f in suspects_first(findings) if f.diagnosis and f.reading.own])
    pairs = [(finding, finding.diagnosis) for finding in candidates if finding.diagnosis]
    distinct: dict[tuple[str, str], tuple[Finding, Diagnosis]] = {}
    for finding, diagnosis in pairs:
        if diagnosis.cause:
            distinct.setdefault((diagnosis.cause, stable_evidence(diagnosis)), (finding, diagnosis))
    return list(distinct.values()) or pairs[:1]


def is_worth_a_row(finding: Finding) -> bool:
    """False for an empty /dev/shm, and for a group's member unless it leaks: a worker's RSS is mostly its parent's."""
    if finding.reading.member_of:
        return finding.leaks
    cells = finding.run_summary.downsampled.cells() if finding.run_summary else []
    return finding.subject.resource is not Resource.SHM or any(cell.high >= MIB for cell in cells)
