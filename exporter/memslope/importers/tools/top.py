"""The layout of procps's `top -b`: a summary with the time of day, then the processes. Bare sizes are KiB."""

import re

from memslope.importers.tools.layout import Column, Layout, Row, on_request
from memslope.importers.tools.process_rows import ProcessRows
from memslope.model.samples import Resource, Scope, Subject

_FIRST_LINE = re.compile(r"top - (\d\d:\d\d:\d\d) up ")
_SUMMARY = re.compile(r"(Tasks|Threads|%?Cpu\S*|(\wiB )?(Mem|Swap)) *:")
# Older releases have no buff/cache, and count the caches as used.
_MEMORY = re.compile(r"(\wiB) Mem ?: *([\d.,]+) total, *[\d.,]+ free, *([\d.,]+) used, *[\d.,]+ buff/cache")
_MACHINE = Subject(Scope.CONTAINER, Resource.HOST, "Mem")
_COLUMNS = [
    Column("RES", 0),
    Column("%MEM", 1, percent=True),
    Column("used", 2, "used", limit="total"),
    *on_request("VIRT", "SHR", "SWAP", "DATA"),
]


def recognize(header: str) -> Layout | None:
    """From the summary's first line or, where the summary was filtered out, from the titles."""
    first_line, screen = _FIRST_LINE.match(header), _Screen()
    if not (first_line or screen.read_titles(header)):
        return None
    time = first_line[1] if first_line else None
    return Layout("top", [], _COLUMNS, screen.parse, 1024, time=time, naming_titles=["PID", "COMMAND"])


class _Screen:
    """The parser for the lines of one sample."""

    def __init__(self) -> None:
        self._rows: ProcessRows | None = None
        self._threads = False

    def read_titles(self, line: str) -> bool:
        titles = line.split()
        found = {"PID", "RES"} <= set(titles) and "TIME+" in titles and titles.count("COMMAND") < 2
        if found:
            self._rows = ProcessRows(line)
        return found

    def parse(self, line: str) -> Row | None:
        if self._rows:
            row = self._rows.parse(line)
            return row._replace(thread=True) if row and self._threads else row
        if memory := _MEMORY.match(line):
            unit, total, used = memory.groups()
            return Row("Mem", _MACHINE, {"used": used + unit, "total": total + unit})
        self._threads |= line.startswith("Threads")
        if _SUMMARY.match(line) or self.read_titles(line):
            return None
        raise ValueError("not in the summary")
