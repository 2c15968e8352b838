"""What a tool's module tells the shared reader: how its rows are laid out, and which of their cells are memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from memslope.model.samples import Resource, Subject


class Column(NamedTuple):
    """A figure of memory that a tool prints."""

    title: str  # As --column names it.
    rank: int | None = None  # Of a tool's columns for one resource, the lowest rank is analyzed. None needs --column.
    label: str = ""  # It follows the subject's name in the name of the series.
    cells: tuple[str, ...] = ()  # The figure is the first of these less the others. By default, the cell `title`.
    limit: str = ""  # The cell that holds its limit.
    resource: Resource | None = None  # If it is not that of the row's subject.
    only_if_changing: bool = False  # It is usually idle, as swap is, and then gets no series.
    also_if_faster: bool = False  # It is analyzed beside a better column if it grew more than that.
    percent: bool = False
    note: str = ""  # What the user must know if it is analyzed.


class Row(NamedTuple):
    """One line of a sample."""

    key: str  # Identifies its subject from one sample to the next.
    subject: Subject
    cells: Mapping[str, str]  # By title. A cell that the tool left blank is absent.
    time: str | float | None = None  # By the tool's own clock: a date or time of day, or seconds.
    identified: bool = True  # False if another subject could have the same key.
    thread: bool = False  # It may repeat the memory of another row's process.


class Layout(NamedTuple):
    """What a header says of the lines below it."""

    tool: str
    titles: Sequence[str]
    columns: Sequence[Column]
    parse: Callable[[str], Row | None]  # None for a line of the tool's without memory. ValueError for any other.
    unit: int | None = None  # Bytes per unit of a bare number, if that is known.
    si: bool = False  # Whether a bare G is 10^9 and not 2^30.
    time: str | None = None  # The time of day in the header itself.
    time_titles: Sequence[str] = ()  # The columns of the tool's own clock.
    naming_titles: Sequence[str] = ()  # The columns that tell its series apart.
    header_starts_sample: bool = True
    rows_start_with_time: bool = False  # Such a time is a cell, and not a timestamp that a loop put before the row.
    advice: str = ""  # What to log, if it has no memory in use.


def on_request(*titles: str) -> list[Column]:
    """Columns that only --column selects."""
    return [Column(title, label=title) for title in titles]
