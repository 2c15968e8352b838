"""Refuses a trace whose rows are of several series that nothing names, such as two GPUs."""

from collections.abc import Sequence
from itertools import pairwise

from memslope.importers.trace import Trace, TraceError, quote_names

_ROWS = 2000  # The checks look at the first rows of each trace.
_SAME_SAMPLE_SECONDS, _SAME_SAMPLE_SHARE = 0.05, 0.2  # The second is of the mean time between rows.
_MAX_SPREAD = 0.05  # One series changes by less than this share within a sample.
_MAX_TURNS = 16


def refuse_mixed_rows(traces: Sequence[Trace], *, by_row: bool) -> None:
    """Raise TraceError if a trace's rows seem to be of several series. `by_row` says that its file has no times."""
    for trace in traces:
        times, values = trace.steps if by_row else trace.times, trace.values[:_ROWS]
        name = quote_names([trace.subject.name])
        samples = _group_by_time(times[:_ROWS], values) if times else []
        if sum(max(sample) - min(sample) > _MAX_SPREAD * max(sample) for sample in samples) > len(samples) / 2:
            cause, count = f"{name} has several different values at each {'step' if by_row else 'time'}", "N"
        elif (not times or _comes_in_bursts(times[:_ROWS])) and (turns := _count_turns(values)):
            cause, count = f"the values of {name} repeat every {turns} rows", str(turns)
        else:
            continue
        raise TraceError(
            f"{cause}, as those of several GPUs or processes would. Name the column that tells them apart with "
            f"--series-column. If there is none, give --series-count {count}, or 1 if all rows are of one series"
        )


def _group_by_time(times: Sequence[float], values: Sequence[float]) -> list[list[float]]:
    together = min(_SAME_SAMPLE_SECONDS, _SAME_SAMPLE_SHARE * (max(times) - min(times)) / len(times))
    samples = [[values[0]]]
    for (earlier, later), value in zip(pairwise(times), values[1:], strict=True):
        if abs(later - earlier) > together:
            samples.append([])
        samples[-1].append(value)
    return samples


def _comes_in_bursts(times: Sequence[float]) -> bool:
    close = _SAME_SAMPLE_SHARE * (max(times) - min(times)) / len(times)
    return sum(abs(later - earlier) <= close for earlier, later in pairwise(times)) > len(times) / 3


def _count_turns(values: Sequence[float]) -> int | None:
    """The number of rows after which a value is much more like itself than its neighbours are, if there is one."""

    def change(rows: int) -> float:
        return sum(abs(later - earlier) for earlier, later in zip(values, values[rows:], strict=False))

    between_neighbours = change(1)
    if between_neighbours <= len(values) * max(values) * _MAX_SPREAD / _MAX_TURNS:
        return None
    periods = range(2, min(_MAX_TURNS, len(values) // 4) + 1)
    return next((rows for rows in periods if change(rows) < between_neighbours / 4), None)
