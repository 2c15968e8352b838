"""Parses the numbers in a table's cells, with their decimal marks, thousands marks and units."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from memslope.importers.trace import TraceError
from memslope.units import parse_size

UNIT = r"[kmgt]i?b|[kmgt]i|(?:kilo|mega|giga|kibi|mebi|gibi|[kmg])?bytes?|b|[kmg]o"
_IN_BRACKETS = re.compile(rf"[\[(]\s*(?:in )?({UNIT})\s*[\])]", re.IGNORECASE)
_PLAIN_UNIT = re.compile(r"[kmgt]i?b|[a-z]{0,4}bytes?")
# Words such as `maxbytes`, in which the m is not a prefix.
_NAMED_BYTES = re.compile(r"(?!(?:[kmgt]i?|kilo|mega|giga|tera|kibi|mebi|gibi|tebi)byte)[a-z]+bytes?")
_DIGITS = r"[+-]?(?:\d[\d.,]*(?:[ '_\u00a0\u202f]\d{3}(?:[.,]\d+)?)*|[.,]\d+)(?:e[+-]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_DIGITS})\s*({UNIT}|[kmgt]|%)?(?:\s*/\s*(\d.*))?", re.IGNORECASE)
_SPACERS = re.compile(r"[ '_\u00a0\u202f]")
_MISSING = re.compile(
    r"|-+|\?|null|none|nil|undefined|nan|[+-]?inf|#?\[?n/?a\]?|no data|#[a-z/0]+[!?]"
    r"|\[(not supported|unknown error|insufficient permissions)\]",
    re.IGNORECASE,
)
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


def to_number(digits: str, decimal: str) -> float:
    """Parse digits with this decimal mark. Raises ValueError if their marks do not fit it."""
    if not _WELL_FORMED[decimal].fullmatch(digits):
        raise ValueError(digits)
    return float(digits.replace(",", "") if decimal == "." else digits.replace(".", "").replace(",", "."))


def to_number_with_any_mark(digits: str) -> float:
    return to_number(digits, "." if _WELL_FORMED["."].fullmatch(digits) else ",")


@cache
def bytes_per(unit: str) -> int:
    """Bytes per unit. MB is 10^6 and MiB is 2^20. A bare M is that of top and free, which is 2^20."""
    unit = unit.lower()
    if unit[0] == "b" or _NAMED_BYTES.fullmatch(unit):
        return 1
    binary = re.match(r".(ib?)?$|..bi", unit)
    return parse_size(f"1{unit[0]}{'i' if binary else ''}")


def unit_in_title(title: str, words: list[str]) -> int | None:
    """The bytes per unit that a title states. Outside brackets, `go` or `mi` is more likely part of a name."""
    if bracketed := _IN_BRACKETS.search(title):
        return bytes_per(bracketed[1])
    if re.search(r"DCGM_FI_DEV_FB_|system[./].*MB\b", title):
        return 2**20
    found = [word for word in (words[-1:] if re.search(r"\w-\w", title) else words) if _PLAIN_UNIT.fullmatch(word)]
    found += [word for word in words[-1:] if re.fullmatch("[kmgt]i", word)]
    return max(map(bytes_per, found)) if found else None


def find_decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The decimal mark of the cells, or None if none has a mark. Raises TraceError if both fit, as in 1,234."""
    marked = [q.digits for cell in cells if (q := split_quantity(cell)) and re.search("[.,]", q.digits)]
    fitting = [mark for mark, pattern in _WELL_FORMED.items() if all(map(pattern.fullmatch, marked))]
    if not marked:
        return None
    if len(fitting) < 2:
        return fitting[0] if fitting else "."
    # A point marks thousands only where the comma is the decimal mark, and there cells are separated by semicolons.
    if delimiter != ";" and "," not in marked[0]:
        return "."
    raise TraceError(f"{marked[0]} could have a decimal or a thousands mark. Give --decimal point or --decimal comma")
