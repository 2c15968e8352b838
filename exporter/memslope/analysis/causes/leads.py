"""Where the evidence does not decide: the causes that it leaves open, the likeliest first, each with a quick test."""

from memslope.analysis.causes import advice
from memslope.analysis.causes.gains import name_holder
from memslope.analysis.causes.inside import Inspection, unplaced
from memslope.analysis.causes.outside import descriptors_grow
from memslope.model.findings import Cause, Diagnosis, Finding, Hypothesis
from memslope.model.samples import NATIVE, PYTHON, Basis, Resource, Role

_MOST_LEADS = 3


def undecided(
    finding: Finding, inspection: Inspection | None, get_probe: str, *, has_workers: bool = False
) -> Diagnosis:
    runtime, subject = finding.probe.runtime, finding.reading.subject
    foreign = runtime not in (None, NATIVE, PYTHON)
    evidence = [f"it runs on {runtime}, whose collector may not feel memory that lies outside its own heap"] * foreign
    first = [Cause.SHARED_MEMORY] * (subject.resource is Resource.SHM or descriptors_grow(finding))
    first += [Cause.WORKER_COPY_ON_WRITE] * (has_workers and subject.resource is Resource.HOST)
    if inspection:
        evidence += _left_open(inspection)
        stray = unplaced(inspection)
        kept = stray or any(gain.opaque for gain in inspection.gains)
        if subject.resource is Resource.HOST:
            first += [Cause.RETAINED_TENSORS] * (stray is not None and stray[0] == "Tensor")
            first.append(Cause.RETAINED_OBJECTS if kept else Cause.NATIVE_HEAP)
    elif finding.probe.has_probe:
        evidence.append("the probe has taken no census of it, as that needs time and room under the limit")
    causes = list(dict.fromkeys([*first, *_usual(finding, foreign=foreign)]))
    leads = tuple(
        Hypothesis(cause, advice.TESTS[cause])
        for cause in causes[: 1 if subject.resource is Resource.SHM else _MOST_LEADS]
    )
    if subject.role is Role.WORKER and runtime == PYTHON and not first:
        leads = (
            Hypothesis(Cause.RETAINED_OBJECTS, advice.IN_WORKERS),
            *(lead for lead in leads if lead.cause is not Cause.RETAINED_OBJECTS),
        )[:_MOST_LEADS]
    probe_would_tell = (
        runtime == PYTHON and not finding.probe.has_probe and subject.role is not Role.WORKER and not first
    )
    return Diagnosis(None, tuple(evidence), "", get_probe if probe_would_tell and get_probe else leads[0].test, leads)


def _usual(finding: Finding, *, foreign: bool) -> list[Cause]:
    on_gpu = finding.reading.subject.resource is Resource.GPU
    if finding.probe.runtime == NATIVE:
        return [Cause.NATIVE_HEAP, Cause.ALLOCATOR_FRAGMENTATION]
    if foreign:
        return [Cause.REFERENCE_CYCLES, Cause.RETAINED_OBJECTS, Cause.NATIVE_HEAP]
    # One step each round is something that is built each round. An allocator's steps slow down, and are not a leak.
    first = [Cause.REFERENCE_CYCLES] if finding.assessment.steps else []
    if on_gpu and finding.assessment.verdict != "leaking" and finding.reading.basis != Basis.PERCENT:
        first.insert(0, Cause.ALLOCATOR_FRAGMENTATION)
    if on_gpu:
        return [*first, Cause.RETAINED_TENSORS, Cause.REFERENCE_CYCLES, Cause.ALLOCATOR_FRAGMENTATION]
    return [*first, Cause.RETAINED_TENSORS, Cause.RETAINED_OBJECTS, Cause.NATIVE_HEAP]


def _left_open(inspection: Inspection) -> list[str]:
    lines = [f"{inspection.tell(gain)}, {name_holder(gain)}, which may not explain it" for gain in inspection.gains[:1]]
    if stray := unplaced(inspection):
        lines.append(f"+{stray[1]:,} {stray[0]} objects, whose holder was not found")
    if not all(census.whole for census in inspection.censuses):
        lines.append("the census could not look at everything")
    return lines or ["a census found nothing in Python that grows"]
