"""Suggests a host memory limit for a job's next run. docs/deaths.md gives the reasons."""

from math import ceil
from typing import NamedTuple

from memslope.model.deaths import Death, DeathSummary, LimitBasis, LimitSuggestion, Pattern
from memslope.model.events import DeathKind
from memslope.units import GIB, MIB

MARGIN = 0.2
MIN_MARGIN_BYTES = 32 * MIB  # A program's own files must fit too, and under `run` memslope itself.
CLOSE_SHARE = 0.95  # A peak above this share of the limit is a near miss.
_MIN_CLOSE_PEAKS = 2
_OVERSIZED_FACTOR, _MIN_UNUSED_BYTES = 2.5, 256 * MIB  # Times the need, and above the suggestion.


class HostUse(NamedTuple):
    """What is known of the host memory of one container over a run, in bytes."""

    peak: int
    limit: int | None = None  # None if only the machine's memory bounds it.
    killed: bool = False  # It was OOM-killed, and not for a neighbour's sake.
    leaks: bool = False
    size_at_end: int | None = None  # What a leak would have reached when the job was to end, if that is known.
    close_peaks: int = 0  # Peaks above CLOSE_SHARE of the limit that it came back from.
    cut_short: bool = False  # The run failed or was stopped.


def shows_need(death: Death | DeathSummary) -> bool:
    """Whether a death proves that the job needs more host memory than it had."""
    return death.kind is DeathKind.OOM_KILL and death.certain and death.pattern is not Pattern.NEIGHBOUR


def suggest_limit(use: HostUse) -> LimitSuggestion:
    reached = max(use.peak, use.limit or 0) if use.killed else use.peak
    if use.leaks and use.size_at_end is not None and use.size_at_end > reached:
        basis, need = LimitBasis.LEAK_TO_END, use.size_at_end
    else:
        basis, need = LimitBasis.MORE_THAN if use.killed else LimitBasis.PEAK, reached
    suggested = _round_up(need + max(MARGIN * need, MIN_MARGIN_BYTES))
    keeps_growing = use.leaks and use.size_at_end is None
    oversized = bool(use.limit and use.limit >= max(_OVERSIZED_FACTOR * need, suggested + _MIN_UNUSED_BYTES))
    return LimitSuggestion(
        suggested,
        basis,
        need,
        use.limit,
        close_peaks=use.close_peaks if use.close_peaks >= _MIN_CLOSE_PEAKS else 0,
        oversized=oversized and basis is LimitBasis.PEAK and not (keeps_growing or use.cut_short),
        leaks=keeps_growing,
        cut_short=use.cut_short and basis is LimitBasis.PEAK,
    )


def _round_up(size: float) -> int:
    """To a figure that one would write in a manifest."""
    step = GIB if size > 16 * GIB else 256 * MIB if size > 2 * GIB else 32 * MIB if size > 256 * MIB else 8 * MIB
    return ceil(size / step) * step
