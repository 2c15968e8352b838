"""Finds the lines of a recording that can still be read, and keeps account of those that cannot."""

import json
import re
from bisect import insort
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, TextIO

from memslope.importers.recorded_fields import Fields
from memslope.units import DAY, MIB

# The entries of a header's `growth_starts` begin alike, and go on with `bytes`.
_SAMPLE_START = re.compile(r'(?=\{"t": ?[\d.e+-]{1,30}(?:\}|, ?"(?!bytes)))')
_MAX_LINE_LENGTH = 16 * MIB
_MAX_TIME = 2.0**36  # A later time is damage, and a clock that went on from it could not tell samples apart.
_LOOKAHEAD_LINES = 7
_MAX_LAST_PAUSE = 2 * DAY  # No later line can confirm the time of the last one. It is twice the longest interval.
_MAX_NAMED_LINES = 4096
_MAX_NAMED_RANGES = 8
_DECODER = json.JSONDecoder()


class Line(NamedTuple):
    """A JSON object from a recording."""

    number: int
    length: int
    fields: Fields
    time: float | None  # None if it has none that a sample could have.
    losses_before: int  # It is higher than the last line's if something was left out between them.


class Damage:
    """What was lost in reading a recording."""

    def __init__(self) -> None:
        self.length = self.lost_length = 0  # In characters, of all lines and of those that were left out.
        self.lines = self.lost_lines = 0
        self.is_cut_off = False  # The last line is incomplete, as after a kill. It is not among the lost lines.
        self.final_zeros = 0  # How many the file ends in. They may stand where samples were, and count as lost text.
        self.header_is_lost = False
        self.unnamed_series = 0  # Those that lost the line that introduced them, and are known only by their keys.
        self.unread_series = 0  # Those that lost it and are left out. Both count until a line has its sample in full.
        self._first_lost: list[int] = []

    def add(self, number: int, length: int) -> None:
        """Note a line that is left out, or a part of one."""
        self.lost_length += length
        if number not in self._first_lost[-2 * _LOOKAHEAD_LINES :]:
            self.lost_lines += 1
            insort(self._first_lost, number)
            del self._first_lost[_MAX_NAMED_LINES:]

    @property
    def lost_share(self) -> float:
        """Of the text or of the lines, whichever is more. A block of zeros is one line, and garbage may be short."""
        of_text = (self.lost_length + self.final_zeros) / (self.length + self.final_zeros or 1)
        return max(of_text, self.lost_lines / (self.lines or 1))

    def describe_lost_lines(self) -> str:
        """Such as `lines 7 and 20 to 24 are damaged`."""
        ranges: list[tuple[int, int]] = []
        for number in self._first_lost:
            first = ranges.pop()[0] if ranges and number <= ranges[-1][1] + 1 else number
            ranges.append((first, number))
        del ranges[_MAX_NAMED_RANGES:]
        names = [f"{first}" if first == last else f"{first} to {last}" for first, last in ranges]
        if (others := self.lost_lines - sum(last - first + 1 for first, last in ranges)) > 0:
            names.append(f"{others:,} more")
        if self.lost_lines == 1:
            return f"line {names[0]} is damaged"
        return f"lines {' and '.join(filter(None, (', '.join(names[:-1]), names[-1])))} are damaged"


def parse_lines(file: TextIO, damage: Damage) -> Iterator[Line]:
    """The JSON objects in a file. A whole sample is found even in a line that has other text before or after it."""
    number, losses = 1, 0
    while raw := file.readline(_MAX_LINE_LENGTH):
        is_last = raw[-1] != "\n" and len(raw) < _MAX_LINE_LENGTH
        # A machine that loses power can leave zeros at the end of a file, and DOS a Ctrl-Z.
        text = (raw.rstrip("\0\x1a") if is_last else raw).strip()
        if is_last and raw.endswith("\0"):
            damage.final_zeros = len(raw) - len(raw.rstrip("\0"))
        damage.length, damage.lines = damage.length + len(text), damage.lines + bool(text)
        for fields, length in _objects(text):
            if fields is not None:
                time = fields.get("t")
                is_time = isinstance(time, int | float) and not isinstance(time, bool) and 0 <= time <= _MAX_TIME
                yield Line(number, length, fields, float(fields["t"]) if is_time else None, losses)
            elif is_last and length == len(text) and "\0" not in text:
                damage.is_cut_off = True
            else:
                damage.add(number, length)
                losses += 1
        number += raw[-1] == "\n"


def _objects(text: str) -> Iterator[tuple[Fields | None, int]]:
    """The parts of a line, each with its length: JSON objects, and None for any other text."""
    fields, end = _first_object(text)
    if fields is not None and end == len(text):
        yield fields, end
        return
    for part in _SAMPLE_START.split(text):
        fields, end = _first_object(part)
        if end:
            yield fields, end
        if end < len(part):
            yield None, len(part) - end


def _first_object(text: str) -> tuple[Fields | None, int]:
    """The JSON object with which a text begins and its length, or None and 0."""
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return _DECODER.raw_decode(text)
    return None, 0


def in_time_order(lines: Iterable[Line], damage: Damage) -> Iterator[Line]:
    """Leave out lines whose time is missing or out of order. One that is far too late must not cost all that follow."""
    ahead: deque[Line] = deque()
    last, losses = -1.0, 0
    for newest in chain(lines, [None] * _LOOKAHEAD_LINES):
        if newest:
            ahead.append(newest)
        if not ahead or (newest and len(ahead) <= _LOOKAHEAD_LINES):
            continue
        line = ahead.popleft()
        if line.time is not None and _is_next(line.time, last, ahead):
            last = line.time
            yield line._replace(losses_before=line.losses_before + losses) if losses else line
        else:
            damage.add(line.number, line.length)
            losses += 1


def _is_next(time: float, last: float, ahead: Iterable[Line]) -> bool:
    """Whether a time is after the `last` one, and no later than most of those that are still to come."""
    if time <= last:
        return False
    later = [line.time for line in ahead if line.time is not None and line.time > last]
    if not later:
        return last < 0 or time - last <= max(last, _MAX_LAST_PAUSE)
    return 2 * sum(other < time for other in later) <= len(later)
