"""What the probe shows: the allocators' counters, and censuses of the heap."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.analysis.causes import advice
from memslope.analysis.causes.advice import decided
from memslope.analysis.causes.gains import combine, count_gain, name_gain, name_holder
from memslope.analysis.causes.outside import LITTLE, MOST
from memslope.detector.assessment import Verdict
from memslope.model.findings import ALLOCATED, RESERVED, AllocatorTrend, Cause, Diagnosis, Finding
from memslope.model.heap import HeapDiff, HolderGrowth
from memslope.model.samples import Resource
from memslope.units import format_duration, format_rate, format_size

_ENOUGH = 0.3
"""Python sees only a part of what its objects hold."""
_TRACE = 0.1
_LEAST_GRAPHS = 2
_MOST_PER_GRAPH = 2**33
_BYTES_PER_BLOCK = 100


class Inspection(NamedTuple):
    """A round of censuses, as far as it bears on one series."""

    censuses: Sequence[HeapDiff]
    seconds: float
    growth: float
    """Of the series in that time."""
    on_gpu: bool
    gains: list[HolderGrowth]
    """Those of every difference, the largest first."""
    garbage: HolderGrowth | None

    def share(self, gain: HolderGrowth | None) -> float:
        return (gain.gpu if self.on_gpu else gain.host) / self.growth if gain else 0.0

    def tell(self, gain: HolderGrowth) -> str:
        return f"{count_gain(gain)} in {format_duration(self.seconds)}"


def inspect(finding: Finding, censuses: Sequence[HeapDiff]) -> Inspection | None:
    seconds, slope = sum(census.seconds for census in censuses), finding.assessment.slope
    if not censuses or not slope or slope <= 0:
        return None
    on_gpu = finding.reading.subject.resource is Resource.GPU
    by_holder = [{(gain.holder, gain.holder_type): gain for gain in reversed(census.gains)} for census in censuses]
    lasting = [[gains[key] for gains in by_holder] for key in by_holder[0] if all(key in gains for gains in by_holder)]
    gains = sorted(map(combine, lasting), key=lambda gain: -(gain.gpu if on_gpu else gain.host))
    found = [census.garbage for census in censuses if census.garbage]
    return Inspection(
        censuses, seconds, slope * seconds, on_gpu, gains, combine(found) if len(found) == len(censuses) else None
    )


def from_inside(finding: Finding, inspection: Inspection | None) -> Diagnosis | None:
    if inspection is None:
        return _reserved(finding)
    return (
        in_python(inspection)
        or _reserved(finding)
        or _free_in_heap(inspection)
        or _graphs(inspection)
        or _unaccounted(finding, inspection)
    )


def in_python(inspection: Inspection) -> Diagnosis | None:
    held, garbage = sum(map(inspection.share, inspection.gains)), inspection.garbage
    if garbage and inspection.share(garbage) >= max(_ENOUGH, held):
        collecting = inspection.censuses[-1].collecting
        tail = "unreachable, but kept by a reference cycle" + ("" if collecting else " while the collector is off")
        step = None if collecting else advice.ENABLE_COLLECTOR
        return decided(
            Cause.REFERENCE_CYCLES, f"{name_gain(garbage)}, {tail}", f"{inspection.tell(garbage)}, {tail}", step=step
        )
    if held >= _ENOUGH:
        return _retained(inspection, inspection.gains[0])
    # What an extension's objects hold cannot be seen. But they are kept, and they do weigh.
    return _retained(inspection, inspection.gains[0]) if held >= _TRACE and inspection.gains[0].opaque else None


def _retained(inspection: Inspection, gain: HolderGrowth) -> Diagnosis:
    has_graph, holder = bool(gain.arrays and gain.arrays.grad_fn), name_holder(gain)
    tensors = has_graph or inspection.on_gpu or 2 * gain.in_tensors >= gain.host + gain.gpu
    step = advice.DETACH if gain.type == "graph" else advice.KEEP_NUMBERS if has_graph else None
    if gain.bounded and not has_graph:
        step = advice.EXPECT_GROWTH
    elif (gain.holder or "").endswith("hooks"):
        step = advice.REMOVE_HOOKS
    elif gain.holder == "Gcf.figs":
        step = advice.CLOSE_FIGURES
    cause = Cause.RETAINED_TENSORS if tensors else Cause.RETAINED_OBJECTS
    return decided(cause, f"{name_gain(gain)}, {holder}", f"{inspection.tell(gain)}, {holder}", step=step)


def _graphs(inspection: Inspection) -> Diagnosis | None:
    """Of graphs that are too large to weigh, or whose release does not show them, there is only the count to go by."""
    for gain in inspection.gains:
        arrays = gain.arrays
        enough = max(_LEAST_GRAPHS, inspection.growth / _MOST_PER_GRAPH)
        here = arrays and not (inspection.on_gpu and arrays.device == "cpu")
        if arrays and here and gain.opaque and arrays.grad_fn and arrays.count >= enough:
            return _retained(inspection, gain)
    return None


def _reserved(finding: Finding) -> Diagnosis | None:
    slope = finding.assessment.slope or 0
    for reserved in (counter for counter in finding.counters if counter.name == RESERVED):
        allocated = next((c for c in finding.counters if c[:2] == (reserved.framework, ALLOCATED)), None)
        grows = reserved.assessment.onset is not None and (reserved.assessment.slope or 0) >= slope / 2
        if allocated and grows and _is_flat(allocated, reserved.assessment.slope or 0):
            usage = finding.reading.details.allocator(reserved.framework)
            retries = usage and usage.retries
            held, live = format_size(reserved.bytes), format_size(allocated.bytes)
            evidence = [f"the allocator's reserve has grown to {held}, while live tensors stay near {live}"]
            evidence += [f"it has had to empty its cache and try again {retries:,} times"] if retries else []
            step = None if reserved.framework == "pytorch" else advice.TUNE_POOL
            return decided(
                Cause.ALLOCATOR_FRAGMENTATION,
                "the allocator's reserve grows while live tensors do not",
                *evidence,
                step=step,
            )
    return None


def _is_flat(counter: AllocatorTrend, against: float) -> bool:
    """With its error, as a counter that swings within each step can hide a slow rise."""
    line = counter.assessment.trend
    return (
        line is not None
        and counter.assessment.verdict is not Verdict.LEAKING
        and line.slope + line.error < LITTLE * against
    )


def _free_in_heap(inspection: Inspection) -> Diagnosis | None:
    slope, rates = (
        inspection.growth / inspection.seconds,
        [census.heap for census in inspection.censuses if census.heap],
    )
    if inspection.on_gpu or len(rates) < len(inspection.censuses):
        return None
    if not all(abs(used) < LITTLE * slope and free > slope / 2 for used, free in rates):
        return None
    evidence = [
        f"the C library's free but unusable memory grows at {format_rate(rates[-1][1])}, while what is in use does not"
    ]
    evidence += [
        f"between its holes lie {inspection.tell(gain)}, {name_holder(gain)}"
        for gain in inspection.gains[:1]
        if gain.arrays
    ]
    gist = "the C library's heap grows while what is in use does not"
    return decided(Cause.ALLOCATOR_FRAGMENTATION, gist, *evidence, step=advice.TUNE_MALLOC)


def _unaccounted(finding: Finding, inspection: Inspection) -> Diagnosis | None:
    """Only where everything else was looked at, and nothing that is kept could hide the memory."""
    censuses, slope = inspection.censuses, inspection.growth / inspection.seconds
    seen = [gain for census in censuses for gain in (*census.gains, census.garbage) if gain]
    if finding.assessment.verdict is not Verdict.LEAKING or not all(census.whole for census in censuses):
        return None
    if (
        any(gain.opaque for gain in inspection.gains)
        or sum(map(inspection.share, seen)) > _TRACE
        or unplaced(inspection)
    ):
        return None
    if inspection.on_gpu:
        if not finding.counters or not all(_is_flat(counter, slope) for counter in finding.counters):
            return None
        return decided(
            Cause.NATIVE_HEAP, "GPU memory grows outside the framework's allocator", step=advice.OUTSIDE_FRAMEWORK
        )
    # Growth that had just ended still has its slope, and a census would find nothing to account for it.
    if finding.probe.host_growth < slope * censuses[-1].seconds / 2:
        return None
    if sum(census.blocks for census in censuses) * _BYTES_PER_BLOCK > _TRACE * inspection.growth:
        return None
    used, free = (sum(census.heap[part] for census in censuses if census.heap) / len(censuses) for part in (0, 1))
    # Small tensors that are kept can pin a heap whose figures are not known.
    if free > (1 - MOST) * slope or (used < slope / 2 and any(gain.arrays for gain in inspection.gains)):
        return None
    gist = "the process grows, and neither Python's objects nor a framework's tensors account for it"
    return decided(
        Cause.NATIVE_HEAP,
        gist,
        gist,
        *[f"the C library's heap in use grows at {format_rate(used)}"] * (used >= slope / 2),
    )


def unplaced(inspection: Inspection) -> tuple[str, int] | None:
    """A class whose instances multiply in every difference, and that no container was seen to gain."""
    placed = {gain.type for gain in inspection.gains} | {"Tensor" for gain in inspection.gains if gain.arrays}
    for name in inspection.censuses[0].instances:
        counts = [census.instances.get(name, 0) for census in inspection.censuses]
        if name not in placed and min(counts) >= _LEAST_GRAPHS:
            return name, sum(counts)
    return None
