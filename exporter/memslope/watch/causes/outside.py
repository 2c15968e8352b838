"""What /proc and the driver show of any program."""

from mmap import PAGESIZE

from memslope.sources.runtime import NATIVE
from memslope.trend.assessment import Verdict
from memslope.units import MIB, format_size
from memslope.watch.causes.advice import CLOSE_TEMPORARIES, FORK_EARLY, decided
from memslope.watch.findings import Cause, Diagnosis, Finding
from memslope.watch.sample import Basis, Resource, Scope
from memslope.watch.trail import SIZE, Trail

MOST, LITTLE = 0.7, 0.25
"""Shares of a series' growth."""
_LEAST_PILE = 3
_LEAST_DESCRIPTORS = 20
_BARE_PROCESS = MIB / 16


def from_outside(finding: Finding) -> Diagnosis | None:
    reading, trail = finding.reading, finding.trail
    if reading.subject.resource is Resource.SHM and reading.basis not in (Basis.MACHINE, Basis.FILE, Basis.PERCENT):
        return decided(Cause.SHARED_MEMORY, "files pile up in /dev/shm", step=CLOSE_TEMPORARIES)
    if not trail or reading.subject.resource is not Resource.HOST:
        return None
    return _pile_up(finding, trail) or _shared(finding, trail) or _copied(finding, trail) or _native(finding, trail)


def _pile_up(finding: Finding, trail: Trail) -> Diagnosis | None:
    """Each newcomer must weigh about what the others do, or something else is growing beside the count."""
    more, gained, count = trail.change("processes"), trail.change(SIZE), finding.reading.details.get("processes")
    if not more or not gained or not count or more < _LEAST_PILE or finding.reading.subject.scope is not Scope.GROUP:
        return None
    if not _BARE_PROCESS < gained / more <= 1.5 * finding.reading.bytes / count:
        return None
    evidence = f"processes pile up: there are {count:,} now, of {format_size(gained / more)} each"
    return decided(Cause.PROCESS_PILE_UP, "processes are started and do not end", evidence)


def _shared(finding: Finding, trail: Trail) -> Diagnosis | None:
    if (trail.share("shared") or trail.share("resident_shared") or 0) < MOST:
        return None
    gist = "the growth is shared memory or files in a tmpfs"
    step = None if finding.reading.subject.pid else CLOSE_TEMPORARIES
    return decided(Cause.SHARED_MEMORY, gist, step=step)


def _copied(finding: Finding, trail: Trail) -> Diagnosis | None:
    resident, more = trail.share("resident"), trail.change("processes")
    if finding.reading.subject.group != "workers" or resident is None or abs(resident) > LITTLE or more:
        return None
    if (faults := trail.share("faults")) is not None and faults * PAGESIZE < LITTLE:
        gist = "the parent rewrites its pages, and its workers are left with the old ones"
        return decided(Cause.WORKER_COPY_ON_WRITE, gist, step=FORK_EARLY)
    gist = "the workers' private memory grows while their size does not, as they copy their parent's pages"
    return decided(Cause.WORKER_COPY_ON_WRITE, gist)


def _native(finding: Finding, trail: Trail) -> Diagnosis | None:
    if finding.clue.runtime != NATIVE or finding.assessment.verdict is not Verdict.LEAKING:
        return None
    if (trail.share("anonymous") or 0) + (trail.share("swap") or 0) < MOST:
        return None
    return decided(Cause.NATIVE_HEAP, "private memory grows in compiled code that has no interpreter or collector")


def descriptors_grow(finding: Finding) -> bool:
    return bool(finding.trail and (finding.trail.change("descriptors") or 0) >= _LEAST_DESCRIPTORS)
