"""Which of a process's inspections are kept, so that an answer survives later ones that find nothing."""

from memslope.model.heap import Inspection
from memslope.model.samples import ProbeResult

_LATEST, _BEST = 4, 3


def with_earlier_inspections(new: ProbeResult, old: ProbeResult) -> ProbeResult:
    """The new result, with the latest inspections of both and the most telling of the rest."""
    if not old.inspections:
        return new
    by_time = {inspection.time: inspection for inspection in (*old.inspections, *new.inspections)}
    ordered = [by_time[time] for time in sorted(by_time)]
    best = sorted(ordered[:-_LATEST], key=_worth)[-_BEST:]
    return new._replace(inspections=(*sorted(best, key=lambda each: each.time), *ordered[-_LATEST:]))


def _worth(inspection: Inspection) -> tuple[bool, bool, float]:
    """Whether it has a line, whether it has a suspect that is no holder, and the rate at which its holders gained."""
    last = inspection.diffs[-1]
    gains = [gain for gain in (*last.gains, last.garbage) if gain]
    return inspection.has_line, bool(inspection.activities), sum(gain.host + gain.gpu for gain in gains) / last.seconds
