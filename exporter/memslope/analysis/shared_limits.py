"""Containers that grow under one limit, such as their pod's, and so reach it sooner than each would alone."""

from collections import defaultdict
from collections.abc import Collection

from memslope.analysis.series import Series


def share_room(totals: Collection[Series]) -> None:
    """Divide the room under each common limit among the containers that grow there, in proportion to their rates."""
    latest = max((total.last_seen for total in totals), default=0.0)
    # Containers that share a limit are given the same limit and the same use of it.
    sharing: dict[tuple[int | None, int | None], dict[Series, float]] = defaultdict(dict)
    for total in totals:
        total.room_share, assessment = 1.0, total.detector.assessment
        if assessment.onset is not None and assessment.slope and total.last_seen == latest:
            sharing[total.reading.limit, total.reading.occupied][total] = assessment.slope
    for slopes in sharing.values():
        for total, slope in slopes.items():
            total.room_share = slope / sum(slopes.values())
