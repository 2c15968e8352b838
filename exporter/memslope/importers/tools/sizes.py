"""Converts the cells of tools to bytes."""

import re
from math import isclose

from memslope.importers.numbers import bytes_per
from memslope.importers.tools.layout import Layout
from memslope.importers.trace import ReadOptions, TraceError

# No tool marks thousands, so a comma is a decimal mark.
_SIZE = re.compile(r"(\d{1,20}(?:([.,])(\d{1,20}))?(?:e[+-]\d\d?)?)([kmgt]i?b?|b|%)?", re.IGNORECASE | re.ASCII)
_SAME_UNIT = 0.05  # MB passes for MiB, as the tools' own headers have it.


class Sizes:
    """Reads sizes, and keeps track of the options that applied to them."""

    def __init__(self, options: ReadOptions) -> None:
        self._unit = max(options.unit or 0, 0)
        self._marks: set[str | None] = set()
        self._decimal = options.decimal
        self._used_unit = False

    def read(self, cell: str, layout: Layout, *, percent: bool = False) -> tuple[float, float]:
        """The size, and what its last digit is worth. Raises ValueError."""
        match = _SIZE.fullmatch(cell)
        if not match or (match[4] == "%" and not percent):
            raise ValueError("not a size")
        digits, mark, fraction, suffix = match.groups()
        self._marks.add(mark)
        number = float(digits.replace(",", "."))
        unit = 1 if percent else self._suffix(suffix, layout) if suffix else self._bare_unit(layout) if number else 0
        return number * unit, unit / 10 ** len(fraction or "")

    def _suffix(self, suffix: str, layout: Layout) -> int:
        return bytes_per(f"{suffix}b" if layout.si and suffix in "KMGT" else suffix)

    def _bare_unit(self, layout: Layout) -> int:
        if self._unit and (not layout.unit or isclose(self._unit, layout.unit, rel_tol=_SAME_UNIT)):
            self._used_unit = True
            return self._unit
        if not layout.unit:
            hint = ": KiB for plain free, MiB for -m, GiB for -g or B for -b" if layout.tool == "free" else ""
            raise TraceError(f"it is a log of {layout.tool} that states no unit. Give it with --unit{hint}")
        return layout.unit

    def obeyed(self) -> set[str]:
        fits = {"unit": self._used_unit, "decimal": self._marks <= {None, self._decimal}}
        return {name for name, applied in fits.items() if applied}
