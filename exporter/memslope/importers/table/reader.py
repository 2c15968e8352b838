"""Reads a table: with the reader of the tool that its header shows, and else by what its titles say."""

from collections.abc import Iterator

from memslope.importers.exports import mlflow, nvidia_smi, wandb_csv
from memslope.importers.table.columns import Column
from memslope.importers.table.layout import Layout, find_layout
from memslope.importers.table.memory import Metric, memory_in_use
from memslope.importers.table.rows import Series, Table
from memslope.importers.table.titles import Kind, Meaning, meaning_of, word_set
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError, looks_like_bytes, quote_names
from memslope.model.samples import Resource, Scope, Subject

_EXPORTS = (
    (nvidia_smi.recognizes, nvidia_smi.read),
    (wandb_csv.recognizes, wandb_csv.read),
    (mlflow.recognizes, mlflow.read),
)
_NAMING = word_set("name pod container namespace host hostname node instance process gpu")
_NAMING |= word_set("index idx id uuid pid rank worker device bus card")
_NAMING_METRIC = word_set("metric series kind key tag variable measurement")


def read_table(lines: Iterator[str], options: ReadOptions) -> ImportedRun:
    layout = find_layout(lines)
    for recognizes, read in _EXPORTS:
        if layout.header and recognizes(layout.header):
            return read(layout, options)
    table = Table(layout, options, lambda column: _names_series(column, len(layout.preview)))
    if not layout.header and not options.column:
        _name_untitled(layout, [column for column in table.others if column.numbers and not column.meaning.percent])
    stated = any(column.meaning.kind is Kind.IN_USE for column in table.others)
    wanted = [column for column in table.others if _may_matter(column, stated)]
    return memory_in_use(table, [_metric(series, len(wanted) > 1) for series in table.read(wanted)])


def _names_series(column: Column, rows: int) -> bool:
    if not column.cells or column.has_size_unit or column.meaning.percent:
        return False
    if column.is_numeric:
        named = bool(column.words) and column.words <= _NAMING | _NAMING_METRIC | {"local"}
        return named and len(set(column.cells)) <= max(1, rows / 2)
    return bool(column.words & (_NAMING | _NAMING_METRIC | {"job", "run"})) and column.meaning.kind is not Kind.IN_USE


def _name_untitled(layout: Layout, numeric: list[Column]) -> None:
    """Without a header, only a sole column of numbers is clear, or a size beside a constant one that is never less."""
    if len(numeric) == 2 and numeric[0].has_size_unit and numeric[0].units == numeric[1].units:
        low, high = sorted(numeric, key=lambda column: min(column.numbers))
        if len(set(high.numbers)) == 1 < len(set(low.numbers)) and max(low.numbers) <= high.numbers[0]:
            high.meaning = Meaning(Kind.LIMIT)
            return
    if len(numeric) > 1:
        above = [line.strip() for line in layout.preamble if line.strip()][-1:]
        cause = f"its header {quote_names(above)} does not line up with its rows" if above else "it has no header"
        raise TraceError(
            f"{cause}. Pick one of its {len(layout.preview[0])} columns by its number with --column, "
            "and name any that tells series apart with --series-column"
        )


def _may_matter(column: Column, memory_is_stated: bool) -> bool:
    """Whether to read a column. Most of a training log's are of no interest, and reading them takes time."""
    if column.meaning.kind is not Kind.UNKNOWN:
        return column.meaning.kind is not Kind.OTHER
    sized = column.has_size_unit or looks_like_bytes(column.numbers) or not column.cells
    return sized or column.meaning.hints_at_memory or "value" in column.words or not memory_is_stated


def _metric(series: Series, several_columns: bool) -> Metric:
    column, labels = series.column, dict(series.labels)
    title, meaning = column.title, column.meaning
    # A table may have a row for each metric, whose name then says what a title would.
    naming_metric = _NAMING_METRIC | ({"name"} if column.words == {"value"} else set())
    if key := next((named for named in labels if named.words & naming_metric and not named.is_numeric), None):
        title = labels.pop(key)
        meaning = meaning_of(title if column.words <= {"value"} else f"{title} {column.title}", percent=meaning.percent)
    if series.label("gpu") and not meaning.words & {"rss", "ram", "host"}:
        meaning = meaning._replace(resource=Resource.GPU)
    parts = [f"{named.title} {cell}" if named.is_numeric else cell for named, cell in series.labels.items()]
    name = " ".join([*parts, column.title] if several_columns or not parts else parts)[:128]
    pid, rank = (int(text) if text and text.isdecimal() else None for text in map(series.label, ("pid", "rank")))
    gpu = (series.label("gpu", "index", "device") or meaning.gpu) if meaning.resource is Resource.GPU else None
    scope = Scope.CONTAINER if pid is None else Scope.PROCESS
    series.trace.subject = Subject(scope, meaning.resource, name, pid, rank=rank, gpu=gpu)
    return Metric(series, title, meaning, tuple(labels.values()))
