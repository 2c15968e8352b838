"""Finds a table's delimiter, its header and its first row of data."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from memslope.importers.dates import is_date
from memslope.importers.loop_times import LoopTimes, has_loop_times
from memslope.importers.numbers import UNIT, is_missing, split_quantity
from memslope.importers.trace import TraceError

MAX_COLUMNS = 10_000
_PREVIEW_LINES, _PREVIEW_CHARACTERS = 2000, 2**20
_SPACES, _ONE_COLUMN = " ", "\n"
# A comma can be part of a number and a space part of a date, so they are tried last.
_DELIMITERS = ("\t", ";", "|", ",", _SPACES)
_BETWEEN_WORDS = re.compile(rf"(?<! /) (?!(?:{UNIT}|%|[ap]m|/)(?: |$)|[\[(])", re.IGNORECASE)
_UNIT_ROW = re.compile(rf"[\[(]?({UNIT}|%|m?s|sec|min|h|)[\])]?", re.IGNORECASE)


class Layout(NamedTuple):
    """How a table is laid out, and the rest of its file."""

    delimiter: str
    header: list[str] | None  # None also if it does not line up with the rows.
    preamble: dict[str, None]  # The lines above the data, in order. A log may repeat them.
    preview: list[list[str]]  # The first rows of data.
    lines: Iterator[tuple[int, str]]  # Every line from the first of data on, with its number.
    loop_times: LoopTimes | None  # If a loop printed the time before each sample.


def find_layout(lines: Iterator[str]) -> Layout:
    head = _read_head(lines)
    loop_times = LoopTimes() if has_loop_times(head) else None
    if loop_times:
        lines = loop_times.take_from(chain(head, lines))
        head = list(islice(lines, len(head)))
    stated = next((match[1] for line in head[:3] if (match := re.fullmatch(r'"?sep=(.)"?', line.strip("\r\n")))), None)
    for delimiter in [stated] if stated else [*_DELIMITERS, _ONE_COLUMN]:
        rows = [split_row(line, delimiter) for line in head]
        data = [number for number, row in enumerate(rows) if _is_data(row)]
        widths = Counter(len(rows[number]) for number in data if len(rows[number]) > 1 or delimiter == _ONE_COLUMN)
        if not widths or widths.total() < len(data) / 2:
            continue
        [(width, _)] = widths.most_common(1)
        first = _find_first_data_row(rows, set(data), width)
        preview = [rows[number] for number in data if number >= first and len(rows[number]) == width]
        header = _find_header(rows[:first], width)
        if preview and header and len(header) < width:
            header = None if any(row[-1].strip() for row in preview) else [*header, ""]
        if preview:
            numbered = enumerate(chain(head[first:], lines), first + 1)
            return Layout(delimiter, header, dict.fromkeys(head[:first]), preview, numbered, loop_times)
    raise TraceError("it has no rows of numbers, or is in no format that memslope reads")


def _read_head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if max(*map(line.count, "\t;|,"), len(line.split())) > MAX_COLUMNS:
            raise TraceError(f"it has more than {MAX_COLUMNS:,} columns. Cut it down to times and sizes")
        if len(head) == _PREVIEW_LINES or (size > _PREVIEW_CHARACTERS and len(head) > 20):
            break
    return head


def split_row(line: str, delimiter: str) -> list[str]:
    if delimiter == _ONE_COLUMN:
        return [line.strip().strip('"')]
    if delimiter == _SPACES:
        return _BETWEEN_WORDS.split(" ".join(line.split()))
    line = line.rstrip("\r\n")
    if '"' not in line:
        return (line.strip().strip("|") if delimiter == "|" else line).split(delimiter)
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _is_data(row: list[str]) -> bool:
    if row[0].lstrip().startswith("#"):
        return False
    filled = [cell for cell in row[:50] if not is_missing(cell)]
    numbers = sum(bool(split_quantity(cell)) or is_date(cell) for cell in filled)
    return numbers >= min(2, len(filled)) > 0 or (numbers > 0 and len(row) > 2 and len(filled) <= 3)


def _find_first_data_row(rows: list[list[str]], data: set[int], width: int) -> int:
    """The index of the first row of data. A title can hold a number, and a header can name its columns 0, 1, 2."""
    first = min(number for number in data if len(rows[number]) == width)
    below = [number for number in range(first + 1, min(first + 20, len(rows))) if _could_be_header(rows[number], width)]
    if below and below[0] not in data and not _find_header(rows[:first], width) and below[0] + 1 in data:
        return below[0] + 1
    names_time = re.fullmatch(r"(?i)\s*(time|timestamp|date|seconds)\b.*", rows[first][0])
    return first + 1 if names_time and first + 1 < len(rows) else first


def _could_be_header(row: list[str], width: int) -> bool:
    named = sum(bool(re.search(r"[^\W\d_]", cell)) for cell in row)
    return (0 <= width - len(row) <= 1 and named >= min(2, width)) or (len(row) > width and not any(row[width:]))


def _find_header(rows: list[list[str]], width: int) -> list[str] | None:
    above = [[cell.strip() for cell in row] for row in rows if any(cell.strip(" -=:+#") for cell in row)]
    # The first rows of data may have a bad cell, such as #VALUE!.
    while above and len(above[-1]) == width and any(map(split_quantity, above[-1])):
        if _could_be_header(above[-1], width):
            break
        above.pop()
    if above and above[-1][0].startswith("#"):
        above[-1][0] = above[-1][0].lstrip("# ")
        above[-1] = above[-1][1:] if not above[-1][0] else above[-1]
    units = [""] * width
    if len(above) > 1 and len(above[-1]) == len(above[-2]) == width and all(map(_UNIT_ROW.fullmatch, above[-1])):
        units = [f" [{cell.strip('[]()')}]" if cell else "" for cell in above.pop()]
    if not above or not _could_be_header(above[-1], width):
        return None
    return [name + unit for name, unit in zip(above[-1], units, strict=False)]
