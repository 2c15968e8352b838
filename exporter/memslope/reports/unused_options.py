"""Refuses an option of `analyze` or `compare` that applies to none of the runs, so that none is silently ignored."""

from collections.abc import Collection, Sequence

from memslope.importers.trace import TraceError
from memslope.model.findings import Findings

# What an input is like if an option does not apply to it.
_REASONS = {
    "unit": "it states its units",
    "column": "its format has no columns to pick",
    "time_column": "its format says where its times are",
    "series_column": "its format says which series a row is of",
    "series_count": "its format says which series a row is of",
    "time_unit": "its times are not bare numbers",
    "interval": "it has times of its own, which are not that far apart",
    "date_order": "it has no dates that could be read in two ways",
    "decimal": "its format says what its decimal mark is",
    "limit": "it has only percentages",
    "expect_growth": "it has only percentages",
}
_IS_A_REPORT = "it is a report, whose samples are gone"


def check_options(runs: Sequence[tuple[str, Findings | None]], typed: Collection[str]) -> list[str]:
    """Notes on the options that apply to only some runs. Raises TraceError for one that applies to none.

    None stands for a saved report. `typed` has the names of the options on the command line: a variable in the
    environment may be meant for another command, and is not refused.
    """
    notes = []
    for name in dict.fromkeys([*typed, *(name for _, run in runs if run for name in sorted(run.unused_options))]):
        flag = "--" + name.replace("_", "-")
        ignoring = [
            f"{flag} does not apply to {source}, as {_REASONS[name] if run else _IS_A_REPORT}"
            for source, run in runs
            if (name in run.unused_options if run else name in typed)
        ]
        if name in typed and len(ignoring) == len(runs):
            raise TraceError(f"{ignoring[0]}. Leave it out")
        notes += ignoring
    return notes
