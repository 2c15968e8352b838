"""Sorts the lines of a log into headers, rows, times and others. One loop may have run several tools."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memslope.importers.timestamps import find_timestamp, is_blank, split_timestamp
from memslope.importers.tools import dmon, docker_stats, free, kubectl_top, ps, psrecord, sstat, top
from memslope.importers.tools.layout import Layout, Row

_TOOLS = (free, docker_stats, kubectl_top, sstat, psrecord, dmon, top, ps)
_MAX_LINE = 8192  # Only a command is longer, and only its start is used.
_MAX_LAYOUTS = 1000
_ESCAPE = re.compile(r"\x1b(?:\[[\d;?]*[A-Za-z]|\(B)")
_CURSOR_HOME, _ERASE_LINE = "\x1b[H", "\x1b[K"
_ERROR = re.compile(r"error|warn|fail|cannot|can't|couldn't|unable|refused|no such|not found|timeout", re.IGNORECASE)


class Header(NamedTuple):
    layout: Layout
    starts_sample: bool


class Timestamp(NamedTuple):
    """A time that the loop printed."""

    text: str
    starts_sample: bool  # False where every line has one.


class Other(NamedTuple):
    """A line that is none of these."""

    is_error: bool


class Line(NamedTuple):
    number: int
    text: str
    content: Header | Timestamp | Row | Other


def scan(lines: Iterable[str]) -> Iterator[Line]:
    """What each line holds. A line that starts with a time comes twice: as that time, and as the rest."""
    scanner = _Scanner()
    for number, text in enumerate(lines, 1):
        for content in scanner.read(text):
            yield Line(number, text, content)


class _Scanner:
    def __init__(self) -> None:
        self._layouts: dict[str, Layout] = {}  # By header, so that a repeated one keeps its parser's state.
        self._layout: Layout | None = None
        self._header = ""  # The last one, with its escapes.
        self._header_had_time = False

    def read(self, raw: str) -> Iterator[Header | Timestamp | Row | Other]:
        line = _ESCAPE.sub("", raw[:_MAX_LINE]).replace("\u00a0", " ").replace("\u202f", " ").rstrip()
        if not line:
            return
        time, rest = split_timestamp(line)
        # Dashes after a time may be the line below sstat's titles.
        if self._layout and not (time and is_blank(rest) and not rest.startswith("--")):
            readings = [(time, rest), (None, line)] if time else [(None, line)]
            if self._layout.rows_start_with_time and not self._header_had_time:
                readings.reverse()
            for prefix, text in readings:
                try:
                    row = self._layout.parse(text)
                except ValueError:
                    continue
                if prefix:
                    yield Timestamp(prefix, not self._header_had_time)
                if row:
                    yield row
                return
        yield from self._read_other(raw, time, rest)

    def _read_other(self, raw: str, time: str | None, rest: str) -> Iterator[Header | Timestamp | Other]:
        layout = self._recognize(rest)
        is_error = not layout and bool(_ERROR.search(rest))
        found = None if is_error else time or (None if layout else find_timestamp(rest))
        if found:
            yield Timestamp(found, True)
        if layout:
            # Docker 28 draws each sample twice, and erases to the end of the line only the second time.
            is_redraw = _ERASE_LINE in raw and _CURSOR_HOME in self._header and _ERASE_LINE not in self._header
            self._layout, self._header, self._header_had_time = layout, raw, time is not None
            yield Header(layout, layout.header_starts_sample and not is_redraw)
        elif not is_blank(rest) and (time or not found):
            yield Other(is_error)

    def _recognize(self, header: str) -> Layout | None:
        layout = self._layouts.get(header) or next(filter(None, (tool.recognize(header) for tool in _TOOLS)), None)
        if layout and not layout.time and len(self._layouts) < _MAX_LAYOUTS:
            self._layouts[header] = layout
        return layout
