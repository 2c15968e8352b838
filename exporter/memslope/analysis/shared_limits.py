"""Containers that grow under one limit, such as their pod's, and so reach it sooner than each would alone."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from memslope.analysis.series import Series
from memslope.detector.assessment import Verdict

_MIN_AGE_SHARE = 0.5


class _Growth(NamedTuple):
    slope: float
    age: float
    leaks: bool


def share_room(totals: Collection[Series]) -> None:
    """Divide the room under each common limit among the containers that grow there, in proportion to their rates."""
    latest = max((total.last_seen for total in totals), default=0.0)
    # Containers that share a limit are given the same limit and the same use of it.
    sharing: dict[tuple[int | None, int | None], dict[Series, _Growth]] = defaultdict(dict)
    for total in totals:
        total.room_share, found = 1.0, total.detector.assessment
        if found.onset is not None and found.slope and total.last_seen == latest:
            growth = _Growth(found.slope, max(0.0, latest - found.onset), found.verdict is Verdict.LEAKING)
            sharing[total.reading.limit, total.reading.occupied][total] = growth
    for growths in sharing.values():
        for total, own in growths.items():
            # A neighbour's brief rise must not get the credit of this container's long one.
            counted = (other for other in growths.values() if other.leaks or other.age >= _MIN_AGE_SHARE * own.age)
            total.room_share = own.slope / sum(other.slope for other in counted)
