"""The cause rules that need no heap snapshot: only /proc, the GPU driver and the frameworks' counters."""

from mmap import PAGESIZE

from memslope.analysis.causes.context import LITTLE, MOST, RuleInput, is_flat
from memslope.model import evidence as found
from memslope.model.evidence import Advice, Observation
from memslope.model.findings import ALLOCATED, RESERVED, Cause, Diagnosis
from memslope.model.samples import NATIVE, WORKERS, Basis, Resource, Scope
from memslope.units import MIB

_MIN_NEW_PROCESSES = 3
_MIN_PROCESS_BYTES = MIB / 16


def shm_files(case: RuleInput) -> Diagnosis | None:
    """The job's own /dev/shm fills."""
    reading = case.finding.reading
    if reading.subject.resource is not Resource.SHM or reading.basis == Basis.MACHINE or case.finding.is_imported:
        return None
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.SHM_FILES_GROW,), Advice.DELETE_SHM_FILES)


def process_pile_up(case: RuleInput) -> Diagnosis | None:
    """A group gains members, each about as large as the others. If they are larger, something else grows too."""
    reading, added = case.finding.reading, case.change(lambda details: details.processes)
    if not reading.subject.matches(Scope.GROUP, Resource.HOST) or added < _MIN_NEW_PROCESSES:
        return None
    before_end = case.finding.run_summary and case.finding.breakdown and case.finding.breakdown.latest()
    size, details = before_end or (reading.bytes, reading.details)
    count, bytes_each = details.processes, case.change() / added
    if not count or not _MIN_PROCESS_BYTES < bytes_each <= 1.5 * size / count:
        return None
    return Diagnosis(Cause.PROCESS_PILE_UP, (found.ProcessesGrew(count, bytes_each),))


def shared_memory(case: RuleInput) -> Diagnosis | None:
    """Most of the growth is shared memory, of a kind other than pinned memory."""
    if not _is_mostly_shared(case) or _may_be_pinned(case):
        return None
    advice = None if case.finding.reading.subject.pid else Advice.DELETE_SHM_FILES
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.SHARED_MEMORY_GROWS,), advice)


def pinned_memory(case: RuleInput) -> Diagnosis | None:
    """Most of the growth is CUDA's page-locked memory."""
    if not _is_mostly_shared(case) or not _may_be_pinned(case):
        return None
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.PINNED_MEMORY_GROWS,), Advice.RELEASE_PINNED)


def copy_on_write(case: RuleInput) -> Diagnosis | None:
    """Workers' private memory grows, while their number and their resident size do not."""
    resident = case.host_share(lambda details: details.resident)
    if case.finding.reading.subject.group != WORKERS or resident is None or abs(resident) > LITTLE:
        return None
    if case.change(lambda details: details.processes):
        return None
    # Whoever writes to a shared page takes the fault.
    if (faults := case.host_share(lambda details: details.faults)) is not None and faults * PAGESIZE < LITTLE:
        return Diagnosis(Cause.WORKER_COPY_ON_WRITE, (Observation.PARENT_REWRITES_PAGES,), Advice.FORK_EARLY)
    return Diagnosis(Cause.WORKER_COPY_ON_WRITE, (Observation.WORKERS_COPY_PAGES,))


def compiled_code(case: RuleInput) -> Diagnosis | None:
    """A process without an interpreter leaks private memory."""
    if case.finding.probe.runtime != NATIVE or not case.finding.leaks:
        return None
    private = (case.host_share(lambda d: d.anonymous) or 0) + (case.host_share(lambda d: d.swap) or 0)
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.COMPILED_CODE_GROWS,)) if private >= MOST else None


def _is_mostly_shared(case: RuleInput) -> bool:
    return (case.host_share(lambda d: d.shared) or case.host_share(lambda d: d.resident_shared) or 0) >= MOST


def _may_be_pinned(case: RuleInput) -> bool:
    """Pinned memory needs a GPU, and counts as shared, but takes no descriptor and is not in /dev/shm."""
    subject, totals = case.finding.reading.subject, case.job.totals
    if gpu_pids := case.job.processes[Resource.GPU]:
        on_gpu = subject.pid in gpu_pids
    else:
        on_gpu = any(total.reading.subject.resource is Resource.GPU for total in totals)
    shm = [total for total in totals if total.reading.subject.resource is Resource.SHM]
    outside_shm = bool(shm) and not any(map(case.grows_along, shm))
    return subject.scope is Scope.PROCESS and on_gpu and outside_shm and not case.descriptors_grow()


def allocator_reserve(case: RuleInput) -> Diagnosis | None:
    """A framework's reserve grows while its live tensors are flat."""
    finding = case.finding
    for (framework, name), reserve in finding.counters.items():
        live = finding.counters.get((framework, ALLOCATED))
        keeps_up = name == RESERVED and reserve.grows and reserve.slope >= finding.slope / 2
        if live and keeps_up and is_flat(live, reserve.slope):
            usage = finding.reading.details.allocator(framework)
            evidence = found.ReserveGrew(reserve.reading.bytes, live.reading.bytes, usage.retries if usage else None)
            advice = None if framework == "pytorch" else Advice.PAD_BATCHES
            return Diagnosis(Cause.ALLOCATOR_FRAGMENTATION, (evidence,), advice)
    return None
