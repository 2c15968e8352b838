"""Picks the processes that views name: those within the cap, and each total's suspect. Both favour the last choice."""

from collections.abc import Iterable

from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding
from memslope.model.samples import Resource, Role, Scope, Subject
from memslope.units import MIB

DEFAULT_CAP = 32  # Only so many processes get series of their own, so that PID labels cannot flood Prometheus.
_INCUMBENT_BONUS, _INCUMBENT_BYTES = 1.25, 16 * MIB  # So that near equals do not trade places at each sample.
_SUSPECT_BONUS = 1.5  # The suspect becomes a metric's labels, so ranks that leak alike must not trade places.
_MIN_SUSPECT_SHARE = 0.03  # Of the total's slope. A process that grows more slowly is not named.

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


class SuspectTracker:
    """Picks each total's suspect, and keeps it from sample to sample until another clearly outgrows it."""

    def __init__(self) -> None:
        self._incumbents: dict[str, str] = {}  # The key of each total's last suspect, by the total's key.

    def assign(self, shown: list[Finding]) -> list[Finding]:
        """Set `suspect` on the growing totals among the findings that are shown, in place."""
        incumbents, self._incumbents = self._incumbents, {}
        growing = {position: finding for position, finding in enumerate(shown) if finding.assessment.onset is not None}
        for position, total in growing.items():
            if total.reading.subject.scope is Scope.CONTAINER or total.stands_in_for_container:
                parts = [part for part in growing.values() if part.is_within(total)]
                if suspect := _most_to_blame(total, parts, incumbents.get(total.reading.key)):
                    self._incumbents[total.reading.key] = suspect.reading.key
                    shown[position] = total._replace(suspect=suspect)
        return shown


def _most_to_blame(total: Finding, parts: list[Finding], incumbent: str | None) -> Finding | None:
    """One that leaks before one that only grows, and then the fastest. Never a worker, as its group stands for it."""

    def weight(part: Finding) -> float:
        return part.slope * _SUSPECT_BONUS if part.reading.key == incumbent else part.slope

    least = _MIN_SUSPECT_SHARE * total.slope
    candidates = [part for part in parts if weight(part) > least and part.subject.role is not Role.WORKER]
    return max(candidates, key=lambda part: (part.leaks, weight(part)), default=None)
