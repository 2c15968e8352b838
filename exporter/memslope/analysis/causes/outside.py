"""What /proc and the driver show of any program."""

from mmap import PAGESIZE

from memslope.analysis.causes.advice import CLOSE_TEMPORARIES, FORK_EARLY, decided
from memslope.detector.assessment import Verdict
from memslope.model.breakdown import BreakdownHistory
from memslope.model.findings import Cause, Diagnosis, Finding
from memslope.model.samples import NATIVE, Basis, Resource, Scope
from memslope.units import MIB, format_size

MOST, LITTLE = 0.7, 0.25
"""Shares of a series' growth."""
_LEAST_PILE = 3
_LEAST_DESCRIPTORS = 20
_BARE_PROCESS = MIB / 16


def from_outside(finding: Finding) -> Diagnosis | None:
    reading, breakdown = finding.reading, finding.breakdown
    if reading.subject.resource is Resource.SHM and reading.basis not in (Basis.MACHINE, Basis.FILE, Basis.PERCENT):
        return decided(Cause.SHARED_MEMORY, "files pile up in /dev/shm", step=CLOSE_TEMPORARIES)
    if not breakdown or reading.subject.resource is not Resource.HOST:
        return None
    return (
        _pile_up(finding, breakdown)
        or _shared(finding, breakdown)
        or _copied(finding, breakdown)
        or _native(finding, breakdown)
    )


def _pile_up(finding: Finding, breakdown: BreakdownHistory) -> Diagnosis | None:
    """Each newcomer must weigh about what the others do, or something else is growing beside the count."""
    more, gained, count = (
        breakdown.change(lambda details: details.processes),
        breakdown.change(),
        finding.reading.details.processes,
    )
    if not more or not gained or not count or more < _LEAST_PILE or finding.reading.subject.scope is not Scope.GROUP:
        return None
    if not _BARE_PROCESS < gained / more <= 1.5 * finding.reading.bytes / count:
        return None
    evidence = f"processes pile up: there are {count:,} now, of {format_size(gained / more)} each"
    return decided(Cause.PROCESS_PILE_UP, "processes are started and do not end", evidence)


def _shared(finding: Finding, breakdown: BreakdownHistory) -> Diagnosis | None:
    if (
        breakdown.share(lambda details: details.shared) or breakdown.share(lambda details: details.resident_shared) or 0
    ) < MOST:
        return None
    gist = "the growth is shared memory or files in a tmpfs"
    step = None if finding.reading.subject.pid else CLOSE_TEMPORARIES
    return decided(Cause.SHARED_MEMORY, gist, step=step)


def _copied(finding: Finding, breakdown: BreakdownHistory) -> Diagnosis | None:
    resident, more = (
        breakdown.share(lambda details: details.resident),
        breakdown.change(lambda details: details.processes),
    )
    if finding.reading.subject.group != "workers" or resident is None or abs(resident) > LITTLE or more:
        return None
    if (faults := breakdown.share(lambda details: details.faults)) is not None and faults * PAGESIZE < LITTLE:
        gist = "the parent rewrites its pages, and its workers are left with the old ones"
        return decided(Cause.WORKER_COPY_ON_WRITE, gist, step=FORK_EARLY)
    gist = "the workers' private memory grows while their size does not, as they copy their parent's pages"
    return decided(Cause.WORKER_COPY_ON_WRITE, gist)


def _native(finding: Finding, breakdown: BreakdownHistory) -> Diagnosis | None:
    if finding.probe.runtime != NATIVE or finding.assessment.verdict is not Verdict.LEAKING:
        return None
    if (breakdown.share(lambda details: details.anonymous) or 0) + (
        breakdown.share(lambda details: details.swap) or 0
    ) < MOST:
        return None
    return decided(Cause.NATIVE_HEAP, "private memory grows in compiled code that has no interpreter or collector")


def descriptors_grow(finding: Finding) -> bool:
    return bool(
        finding.breakdown and (finding.breakdown.change(lambda details: details.descriptors) or 0) >= _LEAST_DESCRIPTORS
    )
