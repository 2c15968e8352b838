"""The layout of `ps`, with any columns in any order. Its sizes are KiB, and its TIME is CPU time."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.importers.tools.process_rows import COMMANDS, ProcessRows

_OWN_TITLES = frozenset({"%CPU", "%MEM", "VSZ", "STAT", "TTY", "TT", "PPID", "RSZ", *COMMANDS})
_TITLES = _OWN_TITLES | frozenset(
    """ADDR C CGROUP CLS DRS EGID EGROUP ELAPSED EUID EUSER EXE F GID GROUP LABEL LWP MAJFL MINFL NI NLWP OOM OOMADJ
    PGID PGRP PID POL PRI PSR PSS RSS RTPRIO RUID RUSER S SESS SID SIZE SPID START STARTED STIME SZ TGID THCNT TID TIME
    TPGID TRS UID UNIT USER USS WCHAN %VSZ CPU""".split()  # noqa: SIM905
)
_COLUMNS = [
    Column("RSS", 0),
    Column("RSZ", 1),
    Column("PSS", 2, "PSS"),
    Column("USS", 3, "USS"),
    Column("%MEM", 4, percent=True),
    *on_request("VSZ", "SIZE", "DRS"),
]
_ELAPSED = re.compile(r"(?:(?:(\d+)-)?(\d+):)??(?:(\d+):)?(\d+)")  # As etime or etimes.
_MAX_TITLES, _MAX_COMMANDS = 40, 2
_ADVICE = "Log RSS, as `ps -o pid,rss,comm` does"


def recognize(header: str) -> Layout | None:
    titles = header.split()
    if not 0 < len(titles) <= _MAX_TITLES or not _TITLES.issuperset(titles):
        return None
    columns = [column for column in _COLUMNS if column.title in titles]
    # Anyone may call a column PID, RSS or TIME. Only ps pads them so, or has its own titles beside them.
    own = len(_OWN_TITLES.intersection(titles))
    is_ps = own > 1 or ("  " in header and (own > 0 or header.startswith((" ", "USER"))))
    if header.startswith("TIME") or not (is_ps or (own and "TIME" not in titles)):
        return None
    if not (columns or "PID" in titles) or sum(map(titles.count, COMMANDS)) > _MAX_COMMANDS:
        return None
    rows, clock = ProcessRows(header), _ElapsedClock()

    def parse(line: str) -> Row | None:
        row = rows.parse(line)
        return row._replace(time=clock.read(row)) if row and "ELAPSED" in row.cells else row

    return Layout(
        "ps",
        titles,
        columns,
        parse,
        unit=1024 if is_ps else None,
        time_titles=["ELAPSED"] if "ELAPSED" in titles else [],
        naming_titles=["PID", *COMMANDS],
        rows_start_with_time=titles[0] in ("TIME", "ELAPSED", "START", "STARTED", "STIME"),
        advice=_ADVICE,
    )


class _ElapsedClock:
    """One clock from the ages of processes that started at different times."""

    def __init__(self) -> None:
        self._now = 0.0
        self._starts: dict[str, float] = {}

    def read(self, row: Row) -> float:
        match = _ELAPSED.fullmatch(row.cells["ELAPSED"][:20])
        if not match:
            raise ValueError("not an elapsed time")
        days, hours, minutes, seconds = map(int, match.groups("0"))
        age = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        start = self._starts.get(row.key)
        if start is None or start + age < self._now - 1:  # It is new, or has the PID or name of an earlier one.
            start = self._starts[row.key] = self._now - age
        self._now = max(self._now, start + age)
        return self._now
