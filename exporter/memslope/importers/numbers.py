"""Parses numbers as logs and spreadsheets write them, with their decimal marks and units."""

import re
from array import array
from collections.abc import Iterable
from functools import cache
from math import isnan, nan
from typing import NamedTuple

from memslope.importers.trace import TraceError
from memslope.units import parse_size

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
        self._empty = 0  # So many of the first cells are known to be empty.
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
        if not self.in_bytes and self._has_bare_number():
            raise ValueError(cell)
        self.in_bytes, self._plain = True, False
        if quantity.out_of:
            self.out_of = self.parse(quantity.out_of)
        return number * bytes_per(quantity.unit)

    def _has_bare_number(self) -> bool:
        while self._empty < len(self.numbers) and isnan(self.numbers[self._empty]):
            self._empty += 1
        return self._empty < len(self.numbers)
