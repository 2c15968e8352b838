"""The causes that are left open where no rule decides. Only those that this job could have are offered."""

from collections.abc import Iterator

from memslope.analysis.causes.context import RuleInput
from memslope.model.evidence import Advice, Evidence, HolderGrew, ManagedRuntime, Observation, ProbeDeclined
from memslope.model.findings import Cause, Diagnosis, Finding, NextStep
from memslope.model.samples import NATIVE, PYTHON, Basis, Resource, Role, Scope

_MAX_LIKELY_CAUSES = 3


def undecided(case: RuleInput, probe_advice: NextStep, *, suspect_workers: bool) -> Diagnosis:
    """The causes that are left open if no rule decides. `probe_advice` is the next step where a probe would decide."""
    probe, subject = case.finding.probe, case.finding.reading.subject
    hinted = list(_hinted_causes(case, suspect_workers))
    likely = [*hinted, *_usual_causes(case.finding)]
    if not _may_have_tensors(case):
        likely = [cause for cause in [*likely, Cause.REFERENCE_CYCLES] if cause != Cause.RETAINED_TENSORS]
    advice: NextStep = None
    if probe.runtime == PYTHON and not hinted:
        if subject.role is Role.WORKER and probe.has_tensors is not False and not probe.has_probe:
            likely, advice = [Cause.RETAINED_OBJECTS, *likely], Advice.CHECK_DATASET
        elif not probe.has_probe:
            advice = probe_advice
    count = 1 if subject.resource is Resource.SHM else _MAX_LIKELY_CAUSES
    # Where there was no room for a whole snapshot, the line that makes the memory is still known.
    location = case.heap.making_line if case.heap and not case.heap.is_whole else None
    return Diagnosis(
        None, _inconclusive_evidence(case), advice, tuple(dict.fromkeys(likely))[:count], location=location
    )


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
    found: list[Evidence] = [
        HolderGrew(gain, heap.seconds, conclusive=False, has_path=has_path) for gain in heap.gains[:1]
    ]
    if instances := heap.instances_without_holder():
        found.append(instances)
    if not heap.is_whole:
        found.append(Observation.PARTIAL_SNAPSHOT)
    return (*runtime, *(found or [Observation.NOTHING_GROWS_IN_PYTHON]))
