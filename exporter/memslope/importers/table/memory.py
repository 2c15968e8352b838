"""Picks the series of memory in use from a table, gives them their units and limits, and says what it left out."""

from typing import NamedTuple

from memslope.importers.mixed_rows import refuse_mixed_rows
from memslope.importers.table.rows import NO_CLOCK_ADVICE, Series, Table
from memslope.importers.table.titles import Kind, Meaning
from memslope.importers.trace import PERCENT, ImportedRun, ReadOptions, Trace, TraceError, looks_like_bytes, quote_names
from memslope.model.samples import Resource

_MAX_TOTALS = 3  # A machine's total may change when it boots again.
_ROUNDING = 0.6  # Of a percentage that is written as a whole number.


class Metric(NamedTuple):
    """A series, with what it measures."""

    series: Series
    title: str  # As messages and --column call it.
    meaning: Meaning
    owner: tuple[str, ...]  # Its pod, process or run. A limit is for the metrics of its own owner.

    @property
    def trace(self) -> Trace:
        return self.series.trace

    @property
    def is_bare(self) -> bool:
        return not (self.series.in_bytes or self.meaning.unit or self.meaning.percent)

    @property
    def is_limit(self) -> bool:
        if self.meaning.kind is not Kind.TOTAL:
            return self.meaning.kind is Kind.LIMIT
        levels = set(self.trace.values)
        return len(levels) <= _MAX_TOTALS and min(levels) > 0.9 * max(levels)


def memory_in_use(table: Table, metrics: list[Metric]) -> ImportedRun:
    options, notes = table.options, table.notes
    found = find_memory(metrics, options)
    used = _chosen(table, metrics) if options.column else found
    if not used:
        titles = [metric.title for metric in metrics] + [column.title for column in table.others]
        raise TraceError(f"no column is clearly memory in use. Pick from {quote_names(titles, 12)} with --column")
    left_out = _left_out(table, used, found, [metric for metric in metrics if not metric.is_limit])
    _scale(table, used, [metric for metric in metrics if metric.is_limit])
    traces = [metric.trace for metric in used]
    timeless = not (table.has_clock or options.interval)
    if not options.series_count:
        refuse_mixed_rows(traces, by_row=not table.has_clock)
    if options.interval and max(traces, key=lambda trace: len(trace.times)).is_spaced_by(options.interval):
        table.obeyed.add("interval")
    if timeless:
        if any(trace.restarts_too_often() for trace in traces):
            raise TraceError(f"it has no column of times, and its steps begin again and again. {NO_CLOCK_ADVICE}")
        notes.append(f"it has no column of times, so it is read by its steps. {NO_CLOCK_ADVICE}")
    return ImportedRun(traces, notes, timeless, left_out, obeyed=frozenset(table.obeyed))


def find_memory(metrics: list[Metric], options: ReadOptions) -> list[Metric]:
    """The metrics of memory in use, where the user picks none. A total that stands alone is no limit."""
    metrics = [m for m in metrics if not m.is_limit] or metrics
    unknown = [metric for metric in metrics if metric.meaning.kind in (Kind.UNKNOWN, Kind.TOTAL)]
    found = [m for m in metrics if m.meaning.kind is Kind.IN_USE] + [m for m in unknown if not m.is_bare]
    # Beside columns that state their unit, large numbers are as likely to be counts.
    if all(metric.is_bare or metric.meaning.percent for metric in found):
        in_bytes = {metric.title for metric in unknown if looks_like_bytes(metric.trace.values)}
        found += [metric for metric in unknown if metric.title in in_bytes]
    speaks_of_memory = any(metric.meaning.kind is Kind.RELATED and metric.meaning.names_memory for metric in metrics)
    if not (found or speaks_of_memory) and (options.unit or len({metric.title for metric in unknown}) == 1):
        return unknown
    sizes = [metric for metric in found if not metric.meaning.percent]
    return [m for m in found if not (m.meaning.percent and any(_is_redundant(m, size) for size in sizes))]


def _is_redundant(share: Metric, size: Metric) -> bool:
    """Whether a percentage tells nothing that a size does not: it is in proportion to that, or constant."""
    percents, sizes = share.trace.values, size.trace.values
    if (share.owner, share.meaning.resource, len(percents)) != (size.owner, size.meaning.resource, len(sizes)):
        return False
    ratio = sum(percents[-50:]) / (sum(sizes[-50:]) or 1)
    errors = (abs(percent - ratio * value) for percent, value in zip(percents, sizes, strict=True))
    return all(error <= _ROUNDING for error in errors) or all(percent == percents[0] for percent in percents)


def _chosen(table: Table, metrics: list[Metric]) -> list[Metric]:
    chosen: dict[Trace, Metric] = {}
    for name in table.options.column:
        named = [m for m in metrics if m.title.lower() == name.strip().lower()]
        named = named or [m for m in metrics if m.series.column.is_called(name)]
        if not named:
            titles = [metric.title for metric in metrics] + [c.title for c in table.others if c.numbers]
            raise TraceError(f"it has no column of sizes called {quote_names([name])}, only {quote_names(titles, 12)}")
        chosen |= {metric.trace: metric for metric in named}
    return list(chosen.values())


def _scale(table: Table, used: list[Metric], limits: list[Metric]) -> None:
    """Turn the numbers into bytes, and set the limits."""
    given, bare = table.options.unit, [metric for metric in used if metric.is_bare]
    stated = {metric.meaning.unit for metric in used if not metric.is_bare and not metric.meaning.percent}
    # The option is for bare numbers. Without any, it corrects a header, as of `MB` that is really MiB.
    corrects = given != PERCENT and not bare and len(stated) == 1 and not any(m.series.in_bytes for m in used)
    if bare or corrects or given in stated or (given == PERCENT and not stated):
        table.obeyed.add("unit")
    bare_unit = table.options.infer_unit([metric.trace for metric in bare], table.notes)
    for metric in used:
        trace, meaning = metric.trace, metric.meaning
        trace.percent |= meaning.percent
        unit = (given if corrects else None) or meaning.unit or bare_unit
        trace.scale(1 if metric.series.in_bytes or trace.percent else unit)
        fitting = [limit for limit in limits if not trace.percent and _can_limit(limit, metric)]
        if limit := max(fitting, key=lambda limit: len(limit.meaning.words & meaning.words), default=None):
            limit_unit = unit if limit.meaning.unit in (None, meaning.unit) else limit.meaning.unit or 1
            size = limit.trace.values[-1] * (1 if limit.series.in_bytes else limit_unit)
            trace.limit = round(min(size, 2**62)) or None


def _can_limit(limit: Metric, metric: Metric) -> bool:
    words, own = limit.meaning.words, metric.meaning.words
    specific = limit.meaning.own_words | set(filter(str.isdigit, words))
    if limit.trace is metric.trace or limit.owner != metric.owner or ("swap" in words) != ("swap" in own):
        return False
    if not limit.meaning.hints_at_memory:  # A bare `total` is that of whatever the table holds.
        return specific <= own
    # An allocator's figures, with no word of where they are, may be a GPU's.
    is_unplaced = metric.meaning.resource is Resource.HOST and bool(own & {"allocated", "reserved"})
    return limit.meaning.resource is metric.meaning.resource and specific <= own and not is_unplaced


def _left_out(table: Table, used: list[Metric], found: list[Metric], candidates: list[Metric]) -> list[str]:
    """The titles of what may be memory in use, and is not analyzed. A note gets those of all that is not."""
    analyzed = {metric.trace for metric in used}
    covered = {metric.meaning.resource for metric in used if "swap" not in metric.meaning.words}
    level = max(max(metric.trace.values) for metric in used)
    rise = sum(max(0, metric.trace.rise()) for metric in used)

    def may_be_memory(metric: Metric) -> bool:
        meaning, highest = metric.meaning, max(metric.trace.values)
        if meaning.kind in (Kind.RELATED, Kind.OTHER):
            # What is available can fall through a process that the table does not have.
            falls = "available" in meaning.words and -metric.trace.rise() > 2 * rise + level / 10
            return meaning.kind is Kind.RELATED and (meaning.resource not in covered or falls)
        # Numbers up to 100 are more likely a utilisation or a score.
        climbs_beside_memory = level / 20 < highest < level * 50 and metric.trace.rise() > highest / 20
        clues = (highest > 100, meaning.hints_at_memory, climbs_beside_memory)
        return looks_like_bytes(metric.trace.values) or sum(clues) > 1

    rest = [metric for metric in candidates if metric.trace not in analyzed]
    doubtful = [m.title for m in found if m.trace not in analyzed]
    doubtful += [m.title for m in rest if not m.meaning.percent or m.meaning.kind is Kind.RELATED if may_be_memory(m)]
    text = [column for column in table.others if not column.is_numeric and column.meaning.kind is Kind.IN_USE]
    doubtful += [column.title for column in text if any(map(str.isdigit, column.cells[0]))]
    if rest and not table.options.column:
        table.notes.append(f"not analyzed: {quote_names([metric.title for metric in rest])}. --column picks others")
    return list(dict.fromkeys(doubtful))
