"""Who would be paged for a generated series."""

from memslope.analysis.imported import ImportedSeries, ImportSettings, analyze_imported
from memslope.model.samples import Resource, Schedule, Subject
from tests.support.shapes import SUSTAIN

HOUR = 3600


def analyzed(rows, limit, expected_growth=0, **schedule):
    """The finding for (time, bytes) rows, as `memslope analyze` gives it with the default sustain."""
    series = ImportedSeries(Subject.of_container(Resource.HOST, None), *zip(*rows, strict=True), False, round(limit))
    [finding] = analyze_imported([series], ImportSettings(SUSTAIN, None, expected_growth, Schedule(**schedule))).shown
    return finding


def first_page(rows, limit, **settings):
    return analyzed(rows, limit, **settings).risk.first_critical


def is_paged_in_time(rows):
    """Give a leak a limit that it meets at its end. The page is due an eighth of its life, or two hours, before."""
    limit = max(size for time, size in rows if time <= 0.97 * rows[-1][0])
    death = next(time for time, size in rows if size >= limit)
    paged = first_page([row for row in rows if row[0] <= death], limit)
    return paged is not None and death - paged >= min(2 * HOUR, death / 8)


def is_paged_at(rows, use):
    """Whether a run pages whose peak is this share of its limit."""
    return first_page(rows, max(size for _, size in rows) / use) is not None
