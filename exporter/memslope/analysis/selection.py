"""The cap: which processes and groups get series of their own, so that PID labels cannot flood Prometheus."""

from collections.abc import Iterable

from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding
from memslope.model.samples import Resource, Subject
from memslope.units import MIB

DEFAULT_CAP = 32
_INCUMBENT_BONUS, _INCUMBENT_BYTES = 1.25, 16 * MIB  # So that near equals do not trade places at each sample.

_Owner = tuple[int | None, str | None]  # A PID, and for a group its kind.


class Selection:
    """Keeps the leaking first, then those on a GPU, then the largest. Groups have a cap of the same size."""

    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._kept: set[_Owner] = set()

    def split(self, findings: list[Finding], barred: Iterable[Subject] = ()) -> tuple[list[Finding], list[Finding]]:
        """The shown and the folded findings. Totals are always shown, and a process's series stay together."""
        owners = [((subject := finding.reading.subject).pid, subject.group) for finding in findings]
        eligible = {owner for owner in owners if owner[0] is not None} - {(s.pid, s.group) for s in barred}
        kept = self._kept = eligible if len(eligible) <= self._cap else self._choose(findings, owners, eligible)
        shown: list[Finding] = []
        folded: list[Finding] = []
        for finding, owner in zip(findings, owners, strict=True):
            (shown if owner in kept or owner[0] is None else folded).append(finding)
        return shown, folded

    def _choose(self, findings: list[Finding], owners: list[_Owner], eligible: set[_Owner]) -> set[_Owner]:
        # Looking up an enum's member is slow, and this runs for each series in each sample.
        leak, gpu, kept = Verdict.LEAKING, Resource.GPU, self._kept
        processes: dict[_Owner, tuple[bool, bool, float]] = {}
        groups: dict[_Owner, tuple[bool, bool, float]] = {}
        for finding, owner in zip(findings, owners, strict=True):
            if owner in eligible:
                subject, held = finding.reading.subject, finding.reading.bytes
                ranks = groups if subject.group else processes
                leaking, on_gpu, size = ranks.get(owner, (False, False, 0.0))
                size += held * _INCUMBENT_BONUS + _INCUMBENT_BYTES if owner in kept else held
                ranks[owner] = leaking or finding.assessment.verdict is leak, on_gpu or subject.resource is gpu, size
        ranked = (sorted(ranks, key=ranks.__getitem__, reverse=True) for ranks in (processes, groups))
        return {owner for best in ranked for owner in best[: self._cap]}
