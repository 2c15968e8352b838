"""`memslope compare`: whether a change fixed a leak, from the JSON reports of a run before it and a run after."""

from math import hypot
from typing import Any

from memslope.reports.pairing import RISING, Entry, Report, pair_series
from memslope.units import format_duration, format_rate

_MIN_CHANGE = 0.03  # Two runs of one program differ by about this much, however clean each is.


def compare_reports(before: Report, after: Report) -> dict[str, Any]:
    """The result as JSON data: the two series that were compared, the outcome, and the change in rate."""
    old, new, cautions = pair_series(before, after)
    was, now = (_rate(series) if series["verdict"] in RISING else None for series in (old, new))
    change = interval = None
    if was and now:
        (old_slope, old_error), (new_slope, new_error) = was, now
        change = new_slope / old_slope - 1
        error = (1 + change) * hypot(old_error / old_slope, new_error / new_slope)
        interval = [round(change - error, 4), round(change + error, 4)]
        outcome = "unchanged" if abs(change) <= max(error, _MIN_CHANGE) else "improved" if change < 0 else "worse"
    elif was:
        change, outcome = -1.0, "fixed"
    else:
        outcome = "worse" if now else "unchanged"
    result = {"schema": 1, "before": old, "after": new, "outcome": outcome}
    result |= {"change": None if change is None else round(change, 4), "change_interval": interval}
    return result | {
        "summary": _summary(outcome, change, old, new),
        "notes": [*cautions, *_cautions(old, new, before, after)],
    }


def _rate(series: Entry) -> tuple[float, float] | None:
    """The slope and its error."""
    if series["bytes"] is None:
        slope, (low, high) = series["slope_percent_per_hour"], series["slope_interval_percent_per_hour"]
    else:
        slope, (low, high) = series["slope_bytes_per_second"], series["slope_interval_bytes_per_second"]
    return (slope, (high - low) / 2) if slope > 0 else None


def _summary(outcome: str, change: float | None, old: Entry, new: Entry) -> str:
    if outcome == "fixed":
        return "memory no longer grows"
    if change is None:
        return f"it was stable, and is now {new['verdict']}" if outcome == "worse" else "neither run leaks"
    state = f"{'still' if new['verdict'] == old['verdict'] else 'now'} {new['verdict']}"
    if outcome == "unchanged":
        return f"the same rate, as far as can be told ({change:+.0%}), {state}"
    return f"{abs(change):.0%} {'slower' if change < 0 else 'faster'}, {state}"


def _cautions(old: Entry, new: Entry, before: Report, after: Report) -> list[str]:
    needed, had = old["first_leaking_seconds"], new.get("last_seconds")
    gaps = [(which, gap) for which, report in (("BEFORE", before), ("AFTER", after)) for gap in report.get("gaps", ())]
    notes = [f"{which}: {gap['message']}" for which, gap in gaps if gap["severity"] == "failing"]
    for which, series in ("BEFORE", old), ("AFTER", new):
        if series.get("former_leak") and series["verdict"] == "leaking":
            notes.append(f"{which} is taken as it was before its memory fell back")
    if new["verdict"] == "stable" and new["first_leaking_seconds"] is not None:
        notes.append("AFTER grew like a leak for part of its run. `memslope analyze` says when, and how far")
    if new["verdict"] == "stable" and needed and had and had < needed:
        lasted, took = format_duration(had), format_duration(needed)
        notes.append(f"AFTER lasted {lasted}, and the leak took {took} to show: run it longer")
    return notes


def comparison_lines(result: dict[str, Any]) -> list[str]:
    """The result of `compare_reports`, for the terminal."""

    def show(series: Entry, rate: float) -> str:
        slope = series["slope_bytes_per_second"]
        return f"{rate:+.3g}%/h" if series["bytes"] is None else format_rate(rate, like=slope)

    lines = [f"memslope: {result['outcome']}: {result['summary']}."]
    for which in "before", "after":
        series = result[which]
        text = f"  {which:6}  {series['name']}, {series['resource']} memory: {series['verdict']}"
        if series["verdict"] in RISING and (rate := _rate(series)):
            slope, error = rate
            text += f" at {show(series, slope)} ({show(series, slope - error)} to {show(series, slope + error)})"
        if series["seconds_to_limit"] is not None:
            text += f", limit in {format_duration(series['seconds_to_limit'])}"
        lines.append(text)
    return lines + [f"  Note: {note.rstrip('.')}." for note in result["notes"]]
