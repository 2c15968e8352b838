"""Picks the two series that `memslope compare` compares: the worst of one report, and its like in the other."""

from typing import Any

from memslope.importers.table.titles import split_words
from memslope.importers.trace import TraceError, quote_names
from memslope.model.issues import UNSEEN_REASONS

Report = dict[str, Any]
Entry = dict[str, Any]  # One series of a report.

RISING = ("leaking", "growing")
_MIN_SHARE_OF_RUN = 0.25
_TRAITS = ("scope", "name", "rank", "gpu", "container")  # To pair series by, the most important first.
_COUNTERS = frozenset({"swap", "reserved", "allocated", "heap", "virtual", "vms", "vsz"})  # In another tool's names.
_RESOURCES = {"gpu": "GPU", "shm": "/dev/shm"}


def pair_series(before: Report, after: Report) -> tuple[Entry, Entry, list[str]]:
    """A series of each report, and cautions for the reader. Raises TraceError if there is no like pair."""
    olds, news = _worst_first(before, "BEFORE"), _worst_first(after, "AFTER")
    worst = news[0]
    if olds[0]["verdict"] in RISING:
        old, new = olds[0], _counterpart(olds[0], _not_taken(olds[0], olds, news), "AFTER")
        # A leak that has only moved must not pass for a fix.
        if worst["verdict"] == "leaking" != new["verdict"]:
            old, new = old if _are_alike(old, worst) else _counterpart(worst, olds, "BEFORE"), worst
    else:
        in_both = (series for series in news if series["verdict"] in RISING or _find_like(series, olds))
        new = next(in_both, worst)
        old = _counterpart(new, olds, "BEFORE")
    if new["verdict"] == "stable":
        _check_nothing_is_hidden(olds, news, after)
    return old, new, _cautions(old, new, news)


def _worst_first(report: Report, which: str) -> list[Entry]:
    series = [_as_it_leaked(entry) for entry in report["series"]]
    if all(entry["verdict"] == "unknown" for entry in series):
        raise TraceError(f"{which} has too few samples for a verdict")
    return sorted(series, key=lambda entry: (entry["verdict"] != "leaking", entry["verdict"] == "unknown"))


def _as_it_leaked(series: Entry) -> Entry:
    """A series as it was before a restart ended its leak, if that leak lasted a fair part of the run."""
    former = series.get("former_leak")
    if not former or not former["released"]:
        return series
    if former["last_seconds"] - former["onset_seconds"] < _MIN_SHARE_OF_RUN * series["last_seconds"]:
        return series
    figures = {name: value for name, value in former.items() if name != "released"}
    return series | figures | {"verdict": "leaking", "seconds_to_limit": None, "seconds_to_limit_interval": None}


def _are_alike(one: Entry, other: Entry) -> bool:
    """Whether they measure the same memory in the same way."""
    same = one["resource"] == other["resource"] and (one["bytes"] is None) == (other["bytes"] is None)
    counters = _counters(one), _counters(other)
    # On a GPU, a name that does not tell its counter may be of any.
    return same and (counters[0] == counters[1] or (one["resource"] == "gpu" and not all(counters)))


def _is_imported(series: Entry) -> bool:
    return series.get("basis") in ("file", "percent")


def _counters(series: Entry) -> frozenset[str]:
    is_titled = _is_imported(series) and series.get("pid") is None
    return _COUNTERS.intersection(split_words(series["name"])) if is_titled else frozenset()


def _not_taken(old: Entry, olds: list[Entry], news: list[Entry]) -> list[Entry]:
    """The series after, less those that are plainly the counterpart of another. A job's total covers all its parts."""
    taken = set(map(_traits, olds)) - {_traits(old)}
    return [new for new in news if _traits(new) not in taken or (new["scope"] == "container" and not _is_imported(new))]


def _traits(series: Entry) -> tuple[object, ...]:
    return (series["resource"], *map(series.get, _TRAITS))


def _find_like(series: Entry, candidates: list[Entry]) -> Entry | None:
    """The most similar. Of equals it is the first, which is the worst."""
    alike = [candidate for candidate in candidates if _are_alike(series, candidate)]
    return max(alike, key=lambda other: [other.get(name) == series.get(name) for name in _TRAITS], default=None)


def _counterpart(series: Entry, candidates: list[Entry], which: str) -> Entry:
    found = _find_like(series, candidates)
    if found is None:
        others = ", ".join(list(dict.fromkeys(map(_describe, candidates)))[:3])
        raise TraceError(f"{which} has nothing like {_describe(series)}" + (f", only {others}" if others else ""))
    if found["verdict"] == "unknown":
        raise TraceError(f"{which} has too few samples of {_describe(found)} for a verdict")
    return found


def _describe(series: Entry) -> str:
    memory = _RESOURCES.get(series["resource"], str(series["resource"]))
    memory += f" {series['gpu']}" if series.get("gpu") else ""
    return f"{quote_names([series['name']])} ({memory} memory{' in percent' if series['bytes'] is None else ''})"


def _check_nothing_is_hidden(olds: list[Entry], news: list[Entry], after: Report) -> None:
    """Raise TraceError unless the second run could have shown each leak of the first."""
    for gap in after.get("gaps", ()):
        if gap["reason"] in UNSEEN_REASONS and gap["severity"] == "failing":
            raise TraceError(f"AFTER has no verdict. {gap['message']} {gap['fix']}")
    for old in olds:
        if old["verdict"] == "leaking" and not _find_like(old, free := _not_taken(old, olds, news)):
            _counterpart(old, free, "AFTER")


def _cautions(old: Entry, new: Entry, news: list[Entry]) -> list[str]:
    cautions = []
    if (old["name"], old.get("gpu")) != (new["name"], new.get("gpu")) and (_is_imported(old) or _is_imported(new)):
        cautions.append(f"the names differ, so check that {_describe(new)} is the counterpart of {_describe(old)}")
    if new["verdict"] == "stable" and news[0]["verdict"] in RISING:
        cautions.append(f"in AFTER, {_describe(news[0])} is {news[0]['verdict']}")
    return cautions
