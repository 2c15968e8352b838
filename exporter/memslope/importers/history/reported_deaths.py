"""Reads the deaths that sidecars, node agents and the controller exported."""

from collections.abc import Callable, Iterator

from memslope.analysis.death_reports import DeathReport
from memslope.importers.history.store import Labels, Store, container_of, selector
from memslope.importers.trace import MAX_SIZE
from memslope.model.deaths import DeathSummary
from memslope.model.history import PastDeath
from memslope.web.query_api import QueryRow

ParseDeath = Callable[[Labels, float, float | None], DeathSummary | None]  # From labels, a time and a limit.
_TIME, _LIMIT = (f"memslope_container_death_{name}" for name in ("timestamp_seconds", "limit_bytes"))
_RENAMED = "exported_"
_SIDECAR = "memslope-sidecar"


def read_reported_deaths(store: Store, parse: ParseDeath) -> list[DeathReport]:
    """Each exporter's own account, so one death may be there three times."""
    selection = store.selection
    reports = list(_read(store, parse, [*selection.matchers()]))
    if selection.namespace or selection.pod:
        reports += _read(store, parse, selection.matchers(_RENAMED))
    return [
        report
        for report in reports
        if selection.namespace in (None, report.death.container.job.namespace)
        and selection.pod in (None, report.death.container.pod)
        and store.start <= report.death.summary.time <= store.end
    ]


def _own_labels(labels: Labels) -> Labels:
    """Undo the renaming by a scrape without honor_labels. A sidecar cannot speak for another pod."""
    if labels.get("job") == _SIDECAR:
        return labels
    return {
        **labels,
        **{name.removeprefix(_RENAMED): text for name, text in labels.items() if name.startswith(_RENAMED)},
    }


def _exporter(labels: Labels) -> str:
    return f"{labels.get('job')} {labels.get('instance')}"


def _read(store: Store, parse: ParseDeath, matchers: list[str]) -> Iterator[DeathReport]:
    times = f"{selector(_TIME, *matchers)}[{store.span}]"
    figures = {"first": f"min_over_time({times})", "last": f"max_over_time({times})"}
    figures |= {
        "more": f"changes({times}) > 1",
        "limit": f"last_over_time({selector(_LIMIT, *matchers)}[{store.span}])",
    }
    rows: dict[str, list[QueryRow]] = {figure: [] for figure in figures}
    tagged = (f'label_replace({text}, "figure", "{figure}", "", "")' for figure, text in figures.items())
    for row in store.query(" or ".join(tagged)):
        rows[row.labels["figure"]].append(row)
    # A container that dies again in the same way gives the same series a new value.
    repeated = (row.labels.get("pod", "") for row in rows["more"])
    between = store.changes(repeated, lambda named: selector(_TIME, *matchers, named))

    def place(labels: Labels) -> object:
        return _exporter(labels), container_of(_own_labels(labels)), labels.get("kind")

    limits = {place(row.labels): row.value for row in rows["limit"] if 0 < row.value < MAX_SIZE}
    for row in (*rows["first"], *rows["last"], *between):
        labels = _own_labels(row.labels)
        for _, time in row.points:
            if summary := parse(labels, time, limits.get(place(row.labels))):
                yield DeathReport(PastDeath(container_of(labels), summary), _exporter(row.labels))
