"""A table's columns, as its header and its first rows show them."""

import re
from dataclasses import dataclass

from memslope.importers.numbers import is_missing, split_quantity, to_number
from memslope.importers.table.layout import Layout
from memslope.importers.table.titles import Meaning, meaning_of
from memslope.importers.trace import TraceError, quote_names
from memslope.text import printable


@dataclass(eq=False)
class Column:
    """A column's title, and what the preview shows of its cells."""

    position: int
    title: str
    meaning: Meaning
    cells: list[str]  # Those that are not empty.
    numbers: list[float]  # Approximate, as the decimal mark is not yet known.
    units: frozenset[str] = frozenset()  # Those written in its cells.

    @property
    def words(self) -> frozenset[str]:
        return self.meaning.words

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) > len(self.cells) / 2 or not self.cells

    @property
    def has_size_unit(self) -> bool:
        return bool(self.meaning.unit or self.units - {"", "%"})

    def is_called(self, name: str) -> bool:
        """Whether an option names it: by its title, by its title without the unit, or by its number."""
        title = self.title.lower()
        return name.strip().lower() in (title, re.split(r"[\[(]", title)[0].strip(), str(self.position + 1))


def describe_columns(layout: Layout) -> list[Column]:
    columns = []
    for position, column_cells in enumerate(zip(*layout.preview, strict=True)):
        title = printable(layout.header[position][:300]) if layout.header else ""
        cells = [cell.strip() for cell in column_cells if not is_missing(cell)]
        quantities = [quantity for cell in cells if (quantity := split_quantity(cell))]
        units = frozenset(quantity.unit for quantity in quantities)
        numbers = [to_number(quantity.digits) for quantity in quantities]
        meaning = meaning_of(title, percent="%" in units)
        columns.append(Column(position, title or f"column {position + 1}", meaning, cells, numbers, units))
    return columns


def find_column(columns: list[Column], name: str) -> Column:
    if found := [column for column in columns if column.is_called(name)]:
        return max(found, key=lambda column: column.title.lower() == name.strip().lower())
    raise TraceError(f"it has no column {quote_names([name])}, only {quote_names([c.title for c in columns], 12)}")
