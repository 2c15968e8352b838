"""Finds out whether Prometheus has data for all of a span, so that "nothing died" is not said of a time without any."""

import re
from contextlib import suppress

from memslope.importers.history.store import HOST, Store, seconds
from memslope.importers.trace import TraceError
from memslope.units import DAY

_PARTS, _STEPS_PER_PART = 24, 12
_SECONDS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1}


def find_data_start(store: Store) -> float | None:
    """When the selected jobs' series begin, up to a 288th of the span late. None if they are there from its start."""
    memory = store.select("memory_bytes", HOST)
    if store.query(f"count({memory})", store.start):
        return None
    part = (store.end - store.start) / _PARTS
    step = max(1, part / _STEPS_PER_PART)
    # A part without samples costs next to nothing, so only the first that has some is read.
    for start in (store.start + number * part for number in range(_PARTS)):
        present = f"count(count_over_time({memory}[{seconds(step)}]))"
        if rows := store.query_range(present, start, start + part + step / 2, step):
            began = rows[0].points[0][0]
            return min(began, store.end) if began > store.start + 2 * step else None
    return None


def find_retention(store: Store) -> float | None:
    """The server's retention in seconds, if it tells one. Thanos and Mimir do not."""
    with suppress(TraceError, LookupError, TypeError):
        # Such as `15d`, `1w2d`, `512MiB` or `15d or 512MiB`.
        stated = store.server.ask("status/runtimeinfo", {})["storageRetention"]
        if duration := re.match(r"(\d{1,9}[ywdhms])+(?!\w)", stated):
            return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\w)", duration[0]))
    return None
