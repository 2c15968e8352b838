"""Infers the unit of sizes and of Unix times from their values, where a file does not state it."""

from collections.abc import Sequence

from memslope.importers.trace import PERCENT, ReadOptions, Trace, TraceError, quote_names

_SURELY_BYTES = 10**8  # As KiB this would be 95 GiB.
_PAGE = 4096
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e8, 1.0))  # A Unix time's minimum, and its unit in seconds.


def epoch_unit(time: float) -> float | None:
    """Seconds per unit of a Unix time, which its magnitude shows. None if it is too small to be one."""
    return next((unit for minimum, unit in _EPOCH_UNITS if time >= minimum), None)


def unix_seconds(time: float | str) -> float:
    time = float(time)
    return time if time < 1e11 else time * (epoch_unit(time) or 1)  # The first case is only a shortcut.


def infer_unit(traces: list[Trace], options: ReadOptions, notes: list[str]) -> int:
    """Bytes per unit for series that state none. They are taken as bytes only where nothing else is plausible."""
    if options.unit == PERCENT:
        for trace in traces:
            trace.percent = True
        return 1
    if options.unit or not any(any(trace.values) for trace in traces):
        return options.unit or 1
    names = quote_names([trace.subject.name for trace in traces])
    if any(map(_could_be_from_ps, traces)) or not any(looks_like_bytes(trace.values) for trace in traces):
        raise TraceError(f"no unit is stated for {names}. Give it with --unit, such as B, KiB, MiB or %")
    notes.append(f"no unit is stated for {names}, so bytes are assumed. --unit changes that")
    return 1


def _could_be_from_ps(trace: Trace) -> bool:
    """Whether it looks like the RSS of ps or top, which is whole pages in KiB."""
    pages_in_kib = all(value % 4 == 0 for value in trace.values) and any(value % _PAGE for value in trace.values)
    return trace.subject.name.lower() in ("rss", "res") and max(trace.values) < 2**31 and pages_in_kib


def looks_like_bytes(values: Sequence[float]) -> bool:
    largest = max(values, default=0)
    return largest >= _SURELY_BYTES or (largest > 1000 * _PAGE and all(value % _PAGE == 0 for value in values))
