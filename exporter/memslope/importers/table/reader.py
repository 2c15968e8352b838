"""Reads a table: with the reader of the tool that its header shows, and else by what its titles say."""

from collections.abc import Iterator

from memslope.importers.exports.registry import find_export_reader
from memslope.importers.table.columns import Column
from memslope.importers.table.layout import Layout, find_layout
from memslope.importers.table.memory import Metric, find_memory, memory_in_use
from memslope.importers.table.rows import Series, Table
from memslope.importers.table.titles import Kind, Meaning, meaning_of, word_set
from memslope.importers.timestamps import split_timestamp
from memslope.importers.trace import ImportedRun, ReadOptions, TraceError, looks_like_bytes, quote_names
from memslope.model.samples import Resource, Scope, Subject

_NAMING = word_set("name pod container namespace host hostname node instance process gpu metric series")
_NAMING |= word_set("index idx id uuid pid rank worker device bus card")
_NAMING_METRIC = word_set("metric series kind key tag variable measurement")
_MAX_GPUS = 32


def read_table(lines: Iterator[str], options: ReadOptions) -> ImportedRun:
    layout = find_layout(lines)
    if read_export := find_export_reader(layout.header or []):
        return read_export(layout, options)
    has_values = any(title.lower().startswith("value") for title in layout.header or ())
    table = Table(layout, options, lambda column: _names_series(column, len(layout.preview), has_values))
    if not layout.header and not options.column:
        # The day and the year in the output of `date` are cells of their own.
        skipped = len((split_timestamp(" ".join(layout.preview[0]))[0] or "").split()) if layout.delimiter == " " else 0
        table.others = [column for column in table.others if column.position >= skipped]
        _name_untitled(layout, [column for column in table.others if column.numbers and not column.meaning.percent])
    found = table.read([column for column in table.others if _may_be_size(column)])
    metrics = _in_context(list(map(_metric, found)))
    several_columns = len(options.column or {metric.series.column for metric in find_memory(metrics, options)}) > 1
    for metric in metrics:
        metric.trace.subject = _subject(metric, several_columns)
    return memory_in_use(table, metrics)


def _names_series(column: Column, rows: int, has_values: bool) -> bool:
    if not column.cells or column.has_size_unit or column.meaning.percent:
        return False
    if column.is_numeric:
        named = bool(column.words) and column.words <= _NAMING | {"local"}
        is_size_or_utilisation = column.words == {"gpu"} and max(column.numbers) >= _MAX_GPUS
        return named and len(set(column.cells)) <= max(1, rows / 2) and not is_size_or_utilisation
    naming = _NAMING | {"job", "run"} | (_NAMING_METRIC if has_values else set())
    return bool(column.words & naming) and column.meaning.kind is not Kind.IN_USE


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


def _may_be_size(column: Column) -> bool:
    return column.meaning.kind is not Kind.OTHER or column.has_size_unit or looks_like_bytes(column.numbers)


def _metric(series: Series) -> Metric:
    column, labels = series.column, dict(series.labels)
    title, meaning = column.title, column.meaning
    # A table may have a row for each metric, whose name then says what a title would.
    naming_metric = _NAMING_METRIC | ({"name"} if column.words == {"value"} else set())
    key = next((named for named in labels if named.words & naming_metric and not named.is_numeric), None)
    if key and not meaning.names_memory:
        title = labels.pop(key)
        meaning = meaning_of(title if column.words <= {"value"} else f"{title} {column.title}", percent=meaning.percent)
    return Metric(series, title, meaning, tuple(labels.values()))


def _in_context(metrics: list[Metric]) -> list[Metric]:
    """Correct what each title says alone by what stands beside it."""
    meanings = [metric.meaning for metric in metrics if "-" not in metric.title]
    # Where no title speaks of memory, they are names, such as those of pods, and their words mean nothing.
    are_names = not any(meaning.names_memory or meaning.unit for meaning in meanings)
    of_allocator = any("allocated" in meaning.words for meaning in meanings)

    def corrected(meaning: Meaning, series: Series) -> Meaning:
        if of_allocator and "cached" in meaning.words:  # PyTorch's older word for reserved.
            meaning = meaning._replace(kind=Kind.IN_USE)
        if are_names and not (meaning.unit or meaning.percent) and (meaning.own_words or meaning.kind is Kind.OTHER):
            meaning = Meaning(Kind.UNKNOWN, words=meaning.words)
        of_a_gpu = series.label("gpu") and not meaning.words & {"rss", "ram", "host"}
        return meaning._replace(resource=Resource.GPU) if of_a_gpu else meaning

    return [metric._replace(meaning=corrected(metric.meaning, metric.series)) for metric in metrics]


def _subject(metric: Metric, several_columns: bool) -> Subject:
    series, resource = metric.series, metric.meaning.resource
    parts = [f"{named.title} {cell}" if named.is_numeric else cell for named, cell in series.labels.items()]
    name = " ".join([*parts, series.column.title] if several_columns or not parts else parts)[:128]
    pid, rank = (int(text) if text and text.isdecimal() else None for text in map(series.label, ("pid", "rank")))
    gpu = (series.label("gpu", "index", "device") or metric.meaning.gpu) if resource is Resource.GPU else None
    return Subject(Scope.CONTAINER if pid is None else Scope.PROCESS, resource, name, pid, rank=rank, gpu=gpu)
