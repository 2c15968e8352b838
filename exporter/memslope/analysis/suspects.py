"""Decides which process or group is most to blame for each growing total. Every view shows this one decision."""

from memslope.model.findings import Finding
from memslope.model.samples import Role, Scope

_SUSPECT_BONUS = 1.5  # The suspect becomes a metric's labels, so ranks that leak alike must not trade places.
_MIN_SUSPECT_SHARE = 0.03  # Of the total's slope. A process that grows more slowly is not named.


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
