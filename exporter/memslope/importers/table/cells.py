"""Parses a table's cells: numbers with their decimal marks and units, and dates and times of day."""

import re
from array import array
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import pairwise
from math import isnan, nan
from typing import NamedTuple

from memslope.importers.trace import TraceError
from memslope.units import DAY, parse_size

UNIT = r"[kmgt]i?b|[kmgt]i|(?:kilo|mega|giga|kibi|mebi|gibi|[kmg])?bytes?|b|[kmg]o"
# Words such as `maxbytes`, in which the m is not a prefix.
_NAMED_BYTES = re.compile(r"(?!(?:[kmgt]i?|kilo|mega|giga|tera|kibi|mebi|gibi|tebi)byte)[a-z]+bytes?")
_DIGITS = r"[+-]?(?:\d[\d.,]*(?:[ '_\u00a0\u202f]\d{3}(?:[.,]\d+)?)*|[.,]\d+)(?:e[+-]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_DIGITS})\s*({UNIT}|[kmgt]|%)?(?:\s*/\s*(\d.*))?", re.IGNORECASE)
_SPACERS = re.compile(r"[ '_\u00a0\u202f]")
_PLACEHOLDERS = r"-+|\?|null|none|nil|undefined|nan|[+-]?inf|#?\[?n/?a\]?|no data|#[a-z/0]+[!?]"
_MISSING = re.compile(rf"|{_PLACEHOLDERS}|\[(not supported|unknown error|insufficient permissions)\]", re.IGNORECASE)
_WELL_FORMED = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?(e[+-]?\d+)?", re.IGNORECASE)
    for mark, other in (".,", ",.")
}
_TIME_OF_DAY = r"(?<![\d:])(\d{1,4}):(\d\d(?:\.\d+(?!\.))?)(?::(\d\d(?:[.,]\d+)?))?(?![\d:])"
_AM_PM, _ZONE = r"(?:([ap])\.?m\b\.?)?", r"(?:(?:utc|gmt)?([+-]\d\d):?(\d\d)?\b)?"
_CLOCK = re.compile(rf"{_TIME_OF_DAY}\s*{_AM_PM}\s*{_ZONE}", re.IGNORECASE | re.ASCII)
_TWO_PARTS = re.compile(r"\s*\d+:[\d.]+\s*")
_COMPACT = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[T_ -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)Z?", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})", re.IGNORECASE)
_ELAPSED_DAYS = re.compile(r"(\d{1,5})(?:-| days?,?)")
_LEAP_YEAR = 2000  # For dates without a year, which may be February 29.
_ORDERS = ("dmy", "mdy", "ymd")

Ordinals = dict[str, int]  # The number of a day, for each order in which its date can be read.


class Quantity(NamedTuple):
    """A cell that holds a number, in its parts."""

    digits: str
    unit: str  # In lower case, and empty if there is none.
    out_of: str | None  # The second half of `1.2GiB / 4GiB`.


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip()))


def split_quantity(cell: str) -> Quantity | None:
    match = _QUANTITY.fullmatch(cell.strip()) if len(cell) < 100 else None
    if not match or (match[3] and not match[2]):
        return None
    digits = _SPACERS.sub("", match[1])
    well_formed = any(pattern.fullmatch(digits) for pattern in _WELL_FORMED.values())
    return Quantity(digits, (match[2] or "").lower(), match[3]) if well_formed else None


def to_number(digits: str, decimal: str | None = None) -> float:
    """Parse digits with this decimal mark, or else with one that fits. Raises ValueError if their marks do not fit."""
    decimal = decimal or ("." if _WELL_FORMED["."].fullmatch(digits) else ",")
    if not _WELL_FORMED[decimal].fullmatch(digits):
        raise ValueError(digits)
    return float(digits.replace(",", "") if decimal == "." else digits.replace(".", "").replace(",", "."))


@cache
def bytes_per(unit: str) -> int:
    """Bytes per unit. MB is 10^6 and MiB is 2^20. A bare M is that of top and free, which is 2^20."""
    unit = unit.lower()
    if unit[0] == "b" or _NAMED_BYTES.fullmatch(unit):
        return 1
    binary = re.match(r".(ib?)?$|..bi", unit)
    return parse_size(f"1{unit[0]}{'i' if binary else ''}")


def find_decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The decimal mark of the cells. Raises TraceError if both fit, as in 1,234."""
    marked = [q.digits for cell in cells if (q := split_quantity(cell)) and re.search("[.,]", q.digits)]
    fitting = [mark for mark, pattern in _WELL_FORMED.items() if all(map(pattern.fullmatch, marked))]
    if not marked:
        return "," if delimiter == ";" else "."
    if len(fitting) < 2:
        return fitting[0] if fitting else "."
    # A point marks thousands only where the comma is the decimal mark, and there cells are separated by semicolons.
    if delimiter != ";" and "," not in marked[0]:
        return "."
    raise TraceError(f"{marked[0]} could have a decimal or a thousands mark. Give --decimal point or --decimal comma")


class NumberColumn:
    """One column's cells as numbers. Cells with a unit of their own are converted to bytes as they are read."""

    def __init__(self, decimal: str, units: frozenset[str], header_unit: int | None) -> None:
        self._decimal, self.header_unit = decimal, header_unit
        self.numbers = array("d")
        self.in_bytes = bool(units - {"", "%"})
        self.out_of: float | None = None  # The limit in the last cell like `1.2GiB / 4GiB`.
        self._plain = decimal == "." and not self.in_bytes

    def parse(self, cell: str) -> float:
        """The number in a cell, or NaN for an empty one. Raises ValueError."""
        if self._plain:
            try:
                return float(cell)
            except ValueError:
                pass
        quantity = split_quantity(cell)
        if quantity is None:
            if is_missing(cell):
                return nan
            raise ValueError(cell)
        number = to_number(quantity.digits, self._decimal)
        if quantity.unit in ("", "%"):
            if self.in_bytes and number and not self.header_unit:
                raise ValueError(cell)
            return number * (self.header_unit or 1) if self.in_bytes else number
        if not self.in_bytes and not all(map(isnan, self.numbers)):
            raise ValueError(cell)
        self.in_bytes, self._plain = True, False
        if quantity.out_of:
            self.out_of = self.parse(quantity.out_of)
        return number * bytes_per(quantity.unit)


def is_date(cell: str) -> bool:
    date_text, _ = _split_date(cell)
    return date_text is not None and _parse_date(date_text) is not None


def has_clock(cell: str) -> bool:
    return bool(_CLOCK.search(cell) or _COMPACT.fullmatch(cell.strip()))


class DateColumn:
    """Collects a column of dates and times. Each is kept as its day and the seconds into it, until all are known."""

    def __init__(self) -> None:
        self._dates: dict[str, Ordinals] = {}  # Each distinct date, by its text.
        self._days: list[Ordinals] = []
        self._seconds = array("d")
        self.two_parts = True  # Whether all times look like 12:30, which may be hours or minutes.

    def add(self, cell: str) -> None:
        """Append a cell, or raise ValueError and change nothing."""
        date_text, seconds = _split_date(cell)
        if date_text is None:
            raise ValueError(cell)
        if date_text not in self._dates:
            ordinals = _parse_date(date_text)
            if ordinals is None or (self._dates and bool(date_text) == ("" in self._dates)):
                raise ValueError(cell)
            self._dates[date_text] = ordinals
        self.two_parts = self.two_parts and not date_text and bool(_TWO_PARTS.fullmatch(cell))
        self._days.append(self._dates[date_text])
        self._seconds.append(seconds)

    def times(self, order: str | None) -> "array[float]":
        if "" in self._dates:
            return _unwrap(self._seconds)
        order = self._choose_order(order)
        return array("d", (day[order] * DAY + seconds for day, seconds in zip(self._days, self._seconds, strict=True)))

    def as_minutes(self) -> "array[float]":
        """The times, with 12:30 read as minutes and seconds that may start again each hour."""
        return _unwrap(array("d", (seconds / 60 for seconds in self._seconds)), 3600)

    def must_be_minutes(self) -> bool:
        """Whether a time has a fraction of a minute or an hour past 23, which no time of day has."""
        return any(seconds % 60 for seconds in self._seconds) or max(self._seconds, default=0) >= DAY

    def _choose_order(self, order: str | None) -> str:
        days = list(self._dates.values())
        fitting = [name for name in ([order] if order else ["dmy", "mdy"]) if all(name in day for day in days)]
        if not fitting:
            problem = f"do not fit --date-order {order}" if order else "mix day-first and month-first"
            raise TraceError(f"its dates {problem}")
        # The order matters only if it changes the time between the rows.
        if len({tuple(day[name] - days[0][name] for day in days) for name in fitting}) > 1:
            example = next(iter(self._dates))
            raise TraceError(f"dates such as {example} could have the day or month first. Give --date-order dmy or mdy")
        return fitting[0]


def _split_date(cell: str) -> tuple[str | None, float]:
    """The text of the date and the seconds into that day. The text is None if the cell cannot be a time."""
    if len(cell) > 80:
        return None, 0.0
    clock = _CLOCK.search(cell)
    if clock is None:
        if compact := _COMPACT.fullmatch(cell.strip()):
            return compact.expand(r"\1-\2-\3"), int(compact[4]) * 3600 + int(compact[5]) * 60 + int(compact[6])
        return cell.strip() or None, 0.0
    hours, minutes, seconds, am_pm, zone, zone_minutes = clock.groups()
    hour = int(hours) % 12 + (12 if am_pm in "pP" else 0) if am_pm else int(hours)
    total = hour * 3600 + float(minutes) * 60 + (float(seconds.replace(",", ".")) if seconds else 0.0)
    if zone:
        total -= int(zone) * 3600 + int(zone[0] + (zone_minutes or "0")) * 60
    return f"{cell[: clock.start()]} {cell[clock.end() :]}".strip(" \t[]TZ"), total


def _parse_date(date_text: str) -> Ordinals | None:
    if not date_text:
        return {}
    if elapsed := _ELAPSED_DAYS.fullmatch(date_text):
        return dict.fromkeys(_ORDERS, int(elapsed[1]))
    numbers = re.findall(r"\d+", date_text, re.ASCII)
    if month := _MONTH.search(date_text):
        if not 1 <= len(numbers) <= 2:
            return None
        first, second = numbers[0], numbers[1] if len(numbers) > 1 else None
        day, year = (first, second or str(_LEAP_YEAR)) if len(first) < 4 else (second or "1", first)
        return _to_ordinals(dict.fromkeys(_ORDERS, (year, str(_MONTHS.index(month[1].lower()) + 1), day)))
    has_long_word = re.search(r"[a-z]{10}", date_text, re.IGNORECASE)
    if len(numbers) != 3 or has_long_word or not re.search(r"\d[-/.] ?\d+[-/.] ?\d", date_text):
        return None
    first, second, third = numbers
    if len(first) == 4:
        return _to_ordinals(dict.fromkeys(_ORDERS, (first, second, third)))
    orders = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    # Dates with points always have the day first.
    return _to_ordinals({**orders, "mdy": orders["dmy"]} if "." in date_text else orders)


def _to_ordinals(orders: dict[str, tuple[str, str, str]]) -> Ordinals | None:
    ordinals = {}
    for name, (year, month, day) in orders.items():
        with suppress(ValueError, OverflowError):
            ordinals[name] = date(int(year) + (2000 if len(year) < 3 else 0), int(month), int(day)).toordinal()
    return ordinals or None


def _unwrap(seconds: "array[float]", cycle: int = DAY) -> "array[float]":
    """Make times without dates continuous: a jump of over half a `cycle` is a wrap, in either direction."""
    times, day = array("d", seconds[:1]), 0
    for earlier, later in pairwise(seconds):
        if max(earlier, later) < cycle:
            day -= round((later - earlier) / cycle)
        times.append(day * cycle + later)
    return times
