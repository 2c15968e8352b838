"""Queries about some jobs over one span of time.

A query costs Prometheus about as much as the samples in its range, even if it uses only the last, and a week of one
metric is 200 million samples at 5,000 pods. So the readers here list series from the index first, and name in their
queries the few pods whose samples they need.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, pairwise
from math import ceil, isfinite
from threading import Semaphore
from typing import Any, NamedTuple, TypeVar

from memslope.importers.prometheus_server import PrometheusServer
from memslope.importers.trace import TraceError
from memslope.model.history import Container, Job
from memslope.units import DAY
from memslope.web.query_api import QueryRow, any_of, parse_row

HOST = 'resource="host"'
STEP = 60  # Seconds between the looks of a subquery.
MAX_SPAN = 400 * DAY  # A subquery takes its steps even where there are no samples.
_CONCURRENT_QUERIES = 4  # Prometheus runs 20 at once by default, and its rules need some.
_PODS_PER_QUERY, _LOOKUPS_PER_QUERY = 500, 10
_MAX_PARTS = 120
_PART_SECONDS = 7 * 3600  # Shorter parts cost about as much in queries as they save in samples.

Labels = Mapping[str, str]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Selection(NamedTuple):
    """Which jobs. None selects all."""

    namespace: str | None = None
    workload: str | None = None
    pod: str | None = None

    def matchers(self, prefix: str = "") -> list[str]:
        """`prefix` is that of the two labels which a scrape sets too, and so may have renamed."""
        named = (f"{prefix}namespace", self.namespace), ("workload", self.workload), (f"{prefix}pod", self.pod)
        return [any_of(label, [name]) for label, name in named if name]


class Lookup(NamedTuple):
    """A selector's series at a Unix time, or with a `window`, their last values in so many seconds before it."""

    time: float
    selected: str
    window: float = 0


def container_of(labels: Labels) -> Container:
    """Series from outside Kubernetes have no workload, and are told apart by their target."""
    get = labels.get
    name = get("workload") or get("pod") or get("instance", "")
    job = Job(get("cluster", ""), get("namespace", ""), name, get("workload_kind", ""))
    return Container(job, get("pod", ""), get("container", ""))


def selector(metric: str, *matchers: str) -> str:
    return f"{metric}{{{','.join(matchers)}}}"


def in_pods(pods: Iterable[str]) -> list[str]:
    """Matchers that together select these pods, each few enough that one query for them does not time out."""
    return [any_of("pod", part) for part in batches(sorted(set(pods)), _PODS_PER_QUERY)]


def batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def seconds(length: float) -> str:
    """A duration in PromQL."""
    return f"{max(1, ceil(length))}s"


def in_parallel(work: Callable[[Item], Iterable[Result]], items: Iterable[Item]) -> list[Result]:
    """The results for all items, in their order."""
    pool = ThreadPoolExecutor(_CONCURRENT_QUERIES)
    try:
        return list(chain.from_iterable(pool.map(lambda item: list(work(item)), items)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Store:
    """The selected jobs' series between two Unix times. Methods may be called from any thread, and raise TraceError."""

    def __init__(self, server: PrometheusServer, selection: Selection, start: float, end: float) -> None:
        self.server, self.selection, self.start, self.end = server, selection, start, end
        self.span = seconds(end - start)
        self._slots, self._cancelled = Semaphore(_CONCURRENT_QUERIES), False

    def cancel(self) -> None:
        """Fail all further queries, so that other threads end soon after an error or Ctrl-C."""
        self._cancelled = True

    def select(self, name: str, *matchers: str) -> str:
        """The selector of `memslope_container_<name>`."""
        return selector(f"memslope_container_{name}", *self.selection.matchers(), *matchers)

    def parts(self) -> list[tuple[float, float]]:
        """The span, cut into equal parts."""
        count = min(_MAX_PARTS, ceil((self.end - self.start) / _PART_SECONDS))
        cuts = [self.start + number * (self.end - self.start) / count for number in range(count)]
        return list(pairwise([*cuts, self.end]))

    def series(self, selected: str, part: tuple[float, float] | None = None) -> list[Labels]:
        """The labels of the series that have samples in the span, or in a part of it. No sample is read."""
        start, end = part or (self.start, self.end)
        with _expecting_api():
            found = self._ask("series", {"match[]": selected, "start": start, "end": end})
            return [labels for labels in found if labels["__name__"]]

    def query(self, expression: str, at: float | None = None) -> list[QueryRow]:
        """By default at the span's end."""
        return self._rows("query", {"query": expression, "time": self.end if at is None else at})

    def values(self, expression: str, key: Callable[[Labels], str], at: float | None = None) -> dict[str, float]:
        """As `query`, without making a row of each of many series.

        Of several with one key, as a pod has whose target labels changed, the highest value is kept.
        """
        found: dict[str, float] = {}
        with _expecting_api():
            for entry in self._ask("query", {"query": expression, "time": self.end if at is None else at})["result"]:
                if isfinite(value := float(entry["value"][1])):
                    name = key(entry["metric"])
                    found[name] = max(value, found.get(name, value))
        return found

    def query_range(self, expression: str, start: float, end: float, step: float) -> list[QueryRow]:
        return self._rows("query_range", {"query": expression, "start": start, "end": end, "step": step})

    def of_pods(self, pods: Iterable[str], expression: Callable[[str], str]) -> list[QueryRow]:
        """The answer at the span's end to an expression, which is made from a matcher of pods."""
        return in_parallel(lambda named: self.query(expression(named)), in_pods(pods))

    def look_up(self, lookups: Sequence[Lookup]) -> list[list[QueryRow]]:
        """The rows for each. Those that are close in time, and so in the same blocks, share a query."""
        found: list[list[QueryRow]] = [[] for _ in lookups]

        def ask(batch: Sequence[int]) -> list[QueryRow]:
            at, expressions = lookups[batch[-1]].time, []
            for number in batch:
                time, selected, window = lookups[number]
                ago = f" offset {round(1000 * (at - time))}ms" if at - time >= 0.001 else ""
                moved = f"last_over_time({selected}[{seconds(window)}]{ago})" if window else selected + ago
                # `or` would drop a series that differs from another only in its name.
                expressions.append(f'label_replace({moved}, "lookup", "{number} $1", "__name__", "(.*)")')
            return self.query(" or ".join(expressions), at)

        in_order = sorted(range(len(lookups)), key=lambda number: lookups[number].time)
        with _expecting_api():
            for row in in_parallel(ask, batches(in_order, _LOOKUPS_PER_QUERY)):
                found[int(row.labels["lookup"].partition(" ")[0])].append(row)
        return found

    def changes(self, pods: Iterable[str], selected: Callable[[str], str]) -> list[QueryRow]:
        """The points, to a STEP, at which these pods' series appear or take a new value."""

        def ask(named: str) -> list[QueryRow]:
            now, before = (f"max_over_time({selected(named)}[{STEP}s]{ago})" for ago in ("", f" offset {STEP}s"))
            # A subquery looks at multiples of its step, and the last of those must not be before the span's end.
            span = seconds(self.end - self.start + STEP)
            return self.query(f"({now} unless {now} == {before})[{span}:{STEP}s]", self.end + STEP)

        return in_parallel(ask, in_pods(pods))

    def _rows(self, endpoint: str, parameters: dict[str, str | float]) -> list[QueryRow]:
        with _expecting_api():
            return [row for entry in self._ask(endpoint, parameters)["result"] if (row := parse_row(entry)).points]

    def _ask(self, endpoint: str, parameters: dict[str, str | float]) -> Any:
        with self._slots:
            if self._cancelled:
                raise TraceError("the queries were cancelled")
            return self.server.ask(endpoint, parameters)


@contextmanager
def _expecting_api() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise TraceError("its answer is not that of the query API") from None
