"""What the other series of a job say about one process, whatever its cause."""

from collections import defaultdict
from collections.abc import Iterable

from memslope.analysis.causes.outside import LITTLE, descriptors_grow
from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding
from memslope.model.samples import ProbeResult, Resource, Role, Scope


class Circumstances:
    def __init__(self, findings: Iterable[Finding]) -> None:
        self._of_pid: dict[int | None, list[Finding]] = defaultdict(list)
        self._ranks: list[Finding] = []
        self._totals: list[Finding] = []
        self._attributed = False
        """It is known which processes are on a GPU."""
        for finding in findings:
            subject = finding.reading.subject
            if subject.scope is Scope.PROCESS:
                self._of_pid[subject.pid].append(finding)
                self._attributed |= subject.resource is Resource.GPU
                if subject.role is Role.RANK:
                    self._ranks.append(finding)
            elif subject.pid is None and finding.reading.own:
                self._totals.append(finding)

    def probe(self, finding: Finding) -> ProbeResult:
        """A process's clue is kept with its host memory."""
        hosts = (f for f in self._of_pid[finding.reading.subject.pid] if f.reading.subject.resource is Resource.HOST)
        return next(hosts, finding).probe

    def may_be_pinned(self, finding: Finding) -> bool:
        """CUDA's page-locked memory counts as shared, but takes no descriptor and is not in /dev/shm."""
        own, told = self._of_pid[finding.reading.subject.pid], self._attributed
        on_gpu = any(other.reading.subject.resource is Resource.GPU for other in (own if told else self._totals))
        shm = [other for other in self._totals if other.reading.subject.resource is Resource.SHM]
        outside_shm = bool(shm) and not any(_keeps_up(other, finding) for other in shm)
        return on_gpu and outside_shm and not descriptors_grow(finding)

    def evidence(self, finding: Finding) -> list[str]:
        subject, lines = finding.reading.subject, []
        if descriptors_grow(finding):
            lines.append(f"its open descriptors grow too, to {finding.reading.details.descriptors or 0:,}")
        if subject.role is Role.RANK:
            lines += self._among_ranks(finding)
        other = [f for f in self._of_pid[subject.pid] if f.reading.subject.resource is not subject.resource]
        if other and all(f.assessment.verdict is Verdict.STABLE for f in other):
            lines.append(f"its {'GPU' if subject.resource is Resource.HOST else 'host'} memory is flat")
        return lines

    def _among_ranks(self, finding: Finding) -> list[str]:
        ranks = [rank for rank in self._ranks if rank.reading.subject.resource is finding.reading.subject.resource]
        pids = {rank.reading.subject.pid for rank in ranks}
        rising = {rank.reading.subject.pid for rank in ranks if _keeps_up(rank, finding)}
        if len(pids) > 1 and len(rising) == 1:
            return [f"of {len(pids)} ranks here only this one grows, so look at what it alone does, such as logging"]
        if len(pids) > 1 and rising == pids:
            return [f"all {len(pids)} ranks here grow, so look at what they all do, such as the step or its data"]
        return []


def _keeps_up(other: Finding, finding: Finding) -> bool:
    least = LITTLE * (finding.assessment.slope or 0)
    return other.assessment.onset is not None and (other.assessment.slope or 0) > least
