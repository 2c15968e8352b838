"""Dates and times of day in their usual spellings. Whether the day or the month comes first is settled at the end."""

import re
from array import array
from datetime import date
from itertools import pairwise

from memslope.importers.trace import TraceError
from memslope.units import DAY

_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,4}):(\d\d(?:\.\d+(?!\.))?)(?::(\d\d(?:[.,]\d+)?))?(?![\d:])\s*(?:([ap])\.?m\b\.?)?\s*(?:(?:utc|gmt)?([+-]\d\d):?(\d\d)?\b)?",
    re.IGNORECASE | re.ASCII,
)
_TWO_PARTS = re.compile(r"\s*\d+:[\d.]+\s*")
_COMPACT = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)[T_ -](\d\d)[-_.]?(\d\d)[-_.]?(\d\d)Z?", re.ASCII)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_MONTHS)})", re.IGNORECASE)
_WORDS = re.compile(r"[a-z]+", re.IGNORECASE)
_ELAPSED_DAYS = re.compile(r"(\d{1,5})(?:-| days?,?)")
_LEAP_YEAR = 2000

Readings = dict[str, int]
"""The number of a day, by the order in which its date can be read."""


def is_date(cell: str) -> bool:
    parts = _split(cell)
    return parts is not None and _read_date(parts[0]) is not None


def has_clock(cell: str) -> bool:
    return bool(_CLOCK.search(cell) or _COMPACT.fullmatch(cell.strip()))


class DateColumn:
    """Each time is first noted as the seconds into its day, and which spelling of a day that is."""

    def __init__(self) -> None:
        self._spellings: dict[str, int] = {}
        self._readings: list[Readings] = []
        self._days = array("l")
        self._seconds = array("d")
        self.two_parts = True
        """Every time so far is as in 12:30, which may be hours or minutes."""

    def add(self, cell: str) -> None:
        """Raises ValueError, and then notes nothing."""
        parts = _split(cell)
        if parts is None:
            raise ValueError(cell)
        spelling, seconds = parts
        if spelling not in self._spellings:
            readings = _read_date(spelling)
            if readings is None or (self._readings and bool(spelling) == ("" in self._spellings)):
                raise ValueError(cell)
            self._spellings[spelling] = len(self._readings)
            self._readings.append(readings)
        self.two_parts = self.two_parts and not spelling and bool(_TWO_PARTS.fullmatch(cell))
        self._days.append(self._spellings[spelling])
        self._seconds.append(seconds)

    def times(self, order: str | None) -> "array[float]":
        if "" in self._spellings:
            return _across_midnight(self._seconds)
        days = self._settle(order)
        return array("d", (days[day] * DAY + seconds for day, seconds in zip(self._days, self._seconds, strict=True)))

    def as_minutes(self) -> "array[float]":
        """For times of two parts that are minutes and seconds, and may start again each hour."""
        return _across_midnight(array("d", (seconds / 60 for seconds in self._seconds)), 3600)

    def must_be_minutes(self) -> bool:
        """No clock has a fraction of a minute, or an hour past 23."""
        return any(seconds % 60 for seconds in self._seconds) or max(self._seconds, default=0) >= DAY

    def _settle(self, order: str | None) -> list[int]:
        orders = [order] if order else ["dmy", "mdy"]
        fitting = [
            [day[name] for day in self._readings] for name in orders if all(name in day for day in self._readings)
        ]
        if not fitting:
            raise TraceError(
                f"its dates do not fit --date-order {order}" if order else "its dates mix day-first and month-first"
            )
        # The order matters only if it changes the time between the rows.
        if len({tuple(day - days[0] for day in days) for days in fitting}) > 1:
            example = next(iter(self._spellings))
            raise TraceError(
                f"dates such as {example} could have the day or the month first. Settle it with --date-order dmy or mdy"
            )
        return fitting[0]


def _split(cell: str) -> tuple[str, float] | None:
    if len(cell) > 80:
        return None
    clock = _CLOCK.search(cell)
    if clock is None:
        if compact := _COMPACT.fullmatch(cell.strip()):
            return "-".join(compact.groups()[:3]), int(compact[4]) * 3600 + int(compact[5]) * 60 + int(compact[6])
        return (cell.strip(), 0.0) if cell.strip() else None
    hours, minutes, seconds, half, zone, zone_minutes = clock.groups()
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    total = hour * 3600 + float(minutes) * 60 + (float(seconds.replace(",", ".")) if seconds else 0.0)
    if zone:
        total -= int(zone) * 3600 + int(zone[0] + (zone_minutes or "0")) * 60
    return f"{cell[: clock.start()]} {cell[clock.end() :]}".strip(" \t[]TZ"), total


def _read_date(spelling: str) -> Readings | None:
    if not spelling:
        return {}
    if elapsed := _ELAPSED_DAYS.fullmatch(spelling):
        return dict.fromkeys(("dmy", "mdy", "ymd"), int(elapsed[1]))
    numbers = re.findall(r"\d+", spelling, re.ASCII)
    if month := _MONTH.search(spelling):
        if not 1 <= len(numbers) <= 2:
            return None
        day, year = [*numbers, str(_LEAP_YEAR)][:2] if len(numbers[0]) < 4 else [*numbers, "1"][1::-1]
        return _readings(dict.fromkeys(("dmy", "mdy", "ymd"), (year, str(_MONTHS.index(month[1].lower()) + 1), day)))
    if (
        len(numbers) != 3
        or any(len(word) > 9 for word in _WORDS.findall(spelling))
        or not re.search(r"\d[-/.] ?\d+[-/.] ?\d", spelling)
    ):
        return None
    first, second, third = numbers
    if len(first) == 4:
        return _readings(dict.fromkeys(("dmy", "mdy", "ymd"), (first, second, third)))
    orders = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    # Dates with points always have the day first.
    return _readings({**orders, "mdy": orders["dmy"]} if "." in spelling else orders)


def _readings(orders: dict[str, tuple[str, str, str]]) -> Readings | None:
    readings = {}
    for name, (year, month, day) in orders.items():
        try:
            readings[name] = date(int(year) + 2000 * (len(year) < 3), int(month), int(day)).toordinal()
        except (ValueError, OverflowError):
            continue
    return readings or None


def _across_midnight(seconds: "array[float]", cycle: int = DAY) -> "array[float]":
    """Without dates, a jump of more than half a day is the change of day, in whichever order the rows are."""
    times, day = array("d", seconds[:1]), 0
    for earlier, later in pairwise(seconds):
        if max(earlier, later) < cycle:
            day -= round((later - earlier) / cycle)
        times.append(day * cycle + later)
    return times
