"""What a cause rule is given: the growing series, its process's heap snapshots, and the job's other series."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from memslope.detector.assessment import Verdict
from memslope.model.evidence import DescriptorsGrew, Evidence, InstancesGrew, Observation, RanksGrew
from memslope.model.findings import Figure, Finding
from memslope.model.heap import HeapDiff, HolderGrowth, Inspection, Location
from memslope.model.samples import ProbeResult, Resource, Role, Scope

MOST, LITTLE = 0.7, 0.25  # Shares of a series' growth.
_MIN_NEW_DESCRIPTORS = 20
_MIN_NEW_INSTANCES = 2


class HeapSummary(NamedTuple):
    """One of the probe's inspections, as far as it bears on one series."""

    inspection: Inspection
    seconds: float
    growth: float  # Bytes that the series gained in that time.
    on_gpu: bool
    gains: list[HolderGrowth]  # Of the holders that gained in every diff, the largest first.
    garbage: HolderGrowth | None  # If there was more of it in every diff.

    @property
    def diffs(self) -> Sequence[HeapDiff]:
        return self.inspection.diffs

    @property
    def is_whole(self) -> bool:
        return all(diff.whole for diff in self.diffs)

    @property
    def making_line(self) -> Location | None:
        return self.inspection.gpu_line if self.on_gpu else self.inspection.host_line

    def path_of(self, gain: HolderGrowth) -> str | None:
        return gain.holder if self.inspection.has_paths else None

    def process_grew(self) -> bool:
        """Growth that had just ended still has its slope, and snapshots would find nothing to account for it."""
        return self.on_gpu or 2 * self.inspection.host_growth >= self.growth * self.diffs[-1].seconds / self.seconds

    def malloc_rates(self) -> tuple[float, float]:
        """The mean growth of the C library's used and free memory, in bytes per second. 0 where it is not known."""
        used, free = (sum((diff.heap or (0, 0))[part] * diff.seconds for diff in self.diffs) for part in (0, 1))
        return used / self.seconds, free / self.seconds

    def share(self, *gains: HolderGrowth) -> float:
        """How much of the series' growth these account for."""
        return sum(gain.gpu if self.on_gpu else gain.host for gain in gains) / self.growth

    def instances_without_holder(self) -> InstancesGrew | None:
        """A class whose instances multiply in every diff, and that no holder was seen to gain."""
        held = {gain.type for gain in self.gains} | {"Tensor" for gain in self.gains if gain.arrays}
        for name in self.diffs[0].instances:
            counts = [diff.instances.get(name, 0) for diff in self.diffs]
            if name not in held and min(counts) >= _MIN_NEW_INSTANCES:
                return InstancesGrew(name, sum(counts))
        return None


def summarize_inspections(finding: Finding, probe: ProbeResult) -> list[HeapSummary]:
    """What a process's inspections say about a series, the latest first. Those from before its growth are left out."""
    if finding.slope <= 0:
        return []
    summaries = (_summarize(finding, inspection) for inspection in reversed(probe.inspections))
    return [heap for heap in summaries if _began(heap) >= (finding.assessment.onset or 0)]


def _began(heap: HeapSummary) -> float:
    """A probe that gives paths reports only what gained in every diff, so the last one speaks for all."""
    return heap.inspection.time - (heap.diffs[-1].seconds if heap.inspection.has_paths else heap.seconds)


def _summarize(finding: Finding, inspection: Inspection) -> HeapSummary:
    diffs, on_gpu = inspection.diffs, finding.subject.resource is Resource.GPU
    seconds = sum(diff.seconds for diff in diffs)
    by_holder = [{(gain.holder, gain.holder_type): gain for gain in reversed(diff.gains)} for diff in diffs]
    lasting = [[gains[key] for gains in by_holder] for key in by_holder[0] if all(key in gains for gains in by_holder)]
    gains = sorted(map(_add_up, lasting), key=lambda gain: -(gain.gpu if on_gpu else gain.host))
    found = [diff.garbage for diff in diffs if diff.garbage]
    garbage = _add_up(found) if len(found) == len(diffs) else None
    return HeapSummary(inspection, seconds, finding.slope * seconds, on_gpu=on_gpu, gains=gains, garbage=garbage)


def _add_up(gains: Sequence[HolderGrowth]) -> HolderGrowth:
    """The gains of one holder in successive diffs, as one."""
    arrays = gains[-1].arrays
    return gains[-1]._replace(
        count=sum(gain.count for gain in gains),
        host=sum(gain.host for gain in gains),
        gpu=sum(gain.gpu for gain in gains),
        in_tensors=sum(gain.in_tensors for gain in gains),
        in_views=sum(gain.in_views for gain in gains),
        in_shared=sum(gain.in_shared for gain in gains),
        handles=sum(gain.handles for gain in gains),
        opaque=any(gain.opaque for gain in gains),
        arrays=arrays and arrays._replace(count=sum(gain.arrays.count for gain in gains if gain.arrays)),
    )


class JobContext:
    """All findings of one job, indexed so that a rule need not search them for each of many processes."""

    def __init__(self, findings: list[Finding]) -> None:
        self.findings = findings
        self.totals = [f for f in findings if f.reading.subject.pid is None and f.reading.own]
        self.inspected = [f for f in findings if f.probe.inspections and f.subject.resource is Resource.HOST]
        self.ranks: list[Finding] = []
        self.processes: dict[Resource, dict[int | None, list[Finding]]] = defaultdict(dict)  # By resource and PID.
        process, rank = Scope.PROCESS, Role.RANK  # Looking up an enum's member is slow.
        for finding in findings:
            if (subject := finding.reading.subject).scope is process:
                self.processes[subject.resource].setdefault(subject.pid, []).append(finding)
                if subject.role is rank:
                    self.ranks.append(finding)


class RuleInput(NamedTuple):
    """One series whose growth is to be explained."""

    finding: Finding
    job: JobContext
    heap: HeapSummary | None = None  # The latest inspection.

    def change(self, figure: Figure | None = None) -> float:
        """How much a figure, or else the size, rose during the growth. 0 if that is unknown."""
        return (self.finding.breakdown and self.finding.breakdown.change(figure)) or 0

    def host_share(self, figure: Figure) -> float | None:
        """How much of a growth in host memory a figure accounts for."""
        breakdown = self.finding.breakdown
        if not breakdown or self.finding.reading.subject.resource is not Resource.HOST:
            return None
        part = breakdown.change(figure)
        return part / whole if part is not None and (whole := self.change()) > 0 else None

    def descriptors_grow(self) -> bool:
        return self.change(lambda details: details.descriptors) >= _MIN_NEW_DESCRIPTORS

    def grows_along(self, other: Finding) -> bool:
        """Whether another series grows at more than a small share of this one's rate."""
        return other.grows and other.slope > LITTLE * self.finding.slope


def is_flat(counter: Finding, slope: float) -> bool:
    """Whether a counter is flat beside that slope. Its error counts, as swings within a step can hide a slow rise."""
    fit = counter.assessment.trend
    return fit is not None and not counter.leaks and fit.slope + fit.error < LITTLE * slope


def side_evidence(case: RuleInput) -> tuple[Evidence, ...]:
    """What narrows the search in a process, whatever the cause: its descriptors, the other ranks, its other memory."""
    reading, subject = case.finding.reading, case.finding.reading.subject
    evidence: list[Evidence] = [DescriptorsGrew(reading.details.descriptors or 0)] if case.descriptors_grow() else []
    if subject.role is Role.RANK:
        ranks = [rank for rank in case.job.ranks if rank.reading.subject.resource is subject.resource]
        pids = {rank.reading.subject.pid for rank in ranks}
        growing = {rank.reading.subject.pid for rank in ranks if case.grows_along(rank)}
        if len(pids) > 1 and len(growing) in (1, len(pids)):
            evidence.append(RanksGrew(len(pids), all_grow=growing == pids))
    on_host = subject.resource is Resource.HOST
    other = case.job.processes[Resource.GPU if on_host else Resource.HOST].get(subject.pid, ())
    if {finding.assessment.verdict for finding in other} == {Verdict.STABLE}:
        evidence.append(Observation.GPU_MEMORY_IS_FLAT if on_host else Observation.HOST_MEMORY_IS_FLAT)
    return tuple(evidence)
