"""Parses dates and times of day as logs and spreadsheets write them."""

import re
from array import array
from contextlib import suppress
from datetime import date
from itertools import pairwise

from memslope.importers.trace import TraceError
from memslope.units import DAY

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
