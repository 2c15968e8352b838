"""Reads the highest host memory of each job's containers, with its limit and the peaks that came close to that."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future

from memslope.analysis.job_limits import own_limit
from memslope.analysis.limit_suggestion import CLOSE_SHARE
from memslope.importers.history.store import HOST, Labels, Store, container_of, in_parallel, in_pods, seconds
from memslope.importers.trace import MAX_SIZE
from memslope.model.history import Container, Job, Peak

_STARTING_SECONDS = 3600

_Values = dict[str, float]  # By `_key`.


def _key(labels: Labels) -> str:
    """What tells one series of a metric of host memory from another. A string is hashed once, and a tuple each time."""
    get = labels.get
    return f"{get('pod', '')}\0{get('instance')}\0{get('container')}\0{get('namespace')}\0{get('cluster')}"


def _in_pods(keys: Iterable[str]) -> list[str]:
    return in_pods(key.partition("\0")[0] for key in keys)


class PeakReader:
    """`scan` reads all samples, which is exact and for few pods only."""

    def __init__(self, store: Store, *, scan: bool) -> None:
        self._store, self._scan = store, scan
        self._containers: dict[str, Container] = {}
        self._highest: _Values = {}
        self._limits: _Values = {}
        self._sampled: set[str] = set()

    @property
    def watched(self) -> set[Container]:
        """After `read`, all containers."""
        return set(self._containers.values())

    @property
    def sampled(self) -> set[Container]:
        """After `read`, the containers whose agents export no peak, and so no death either."""
        return {self._containers[key] for key in self._sampled}

    def read(self, watched: Future[list[Labels]], node_sizes: frozenset[float]) -> list[Peak]:
        """`watched` lists the series of host memory."""
        store = self._store
        if not self._scan:
            self._look_at_intervals()
        self._containers = {_key(labels): container_of(labels) for labels in watched.result()}
        self._keep(self._over_span("max", "peak_bytes", self._containers.keys() - self._highest.keys()))
        self._sampled = self._containers.keys() - self._highest.keys()
        self._keep(self._over_span("max", "memory_bytes", self._sampled))
        self._limits |= self._over_span("last", "limit_bytes", self._highest.keys() - self._limits.keys())
        # A master and its workers, or a job before and after a change, have one name and different limits.
        members = defaultdict[tuple[Job, str, int | None], list[str]](list)
        for key, container in self._containers.items():
            if key in self._highest:
                members[container.job, container.name, own_limit(self._limits.get(key), node_sizes)].append(key)
        by_highest = {max(own, key=self._highest.__getitem__): own for own in members.values()}
        close = self._close_peaks(by_highest)
        starting = store.values(f"{store.select('start_time_seconds', HOST)} > {store.end - _STARTING_SECONDS}", _key)
        return [
            Peak(
                self._containers[key],
                round(self._highest[key]),
                sampled=key in self._sampled,
                limit=own_limit(self._limits.get(key), node_sizes),
                close_peaks=close.get(key, 0),
                starting=key in starting,
                pods=frozenset(self._containers[member].pod for member in own),
            )
            for key, own in by_highest.items()
        ]

    def _keep(self, values: _Values) -> None:
        for key, value in values.items():
            if self._highest.get(key, 0) < value < MAX_SIZE:
                self._highest[key] = value

    def _look_at_intervals(self) -> None:
        """A peak only rises, so between two looks just the series that ended or began anew need to be read."""
        store = self._store
        parts = store.parts()
        times = [store.start, *(end for _, end in parts)]
        looks = in_parallel(lambda at: [store.values(store.select("peak_bytes", HOST), _key, at)], times)
        tails = []
        for part, values, following in zip(parts, looks, looks[1:], strict=False):
            ended = {key: value for key, value in values.items() if following.get(key, 0) < value}
            self._keep(ended)
            tails += [(part, named) for named in _in_pods(ended)]
        self._keep(looks[-1])

        def read_tail(tail: tuple[tuple[float, float], str]) -> list[tuple[_Values, _Values]]:
            (start, end), named = tail
            peaks = f"max_over_time({store.select('peak_bytes', HOST, named)}[{seconds(end - start)}])"
            return [
                (store.values(peaks, _key, end), store.values(store.select("limit_bytes", HOST, named), _key, start))
            ]

        for peaks, limits in in_parallel(read_tail, tails):
            self._keep(peaks)
            self._limits |= limits
        self._limits |= store.values(store.select("limit_bytes", HOST), _key)

    def _over_span(self, function: str, name: str, keys: set[str]) -> _Values:
        store = self._store

        def ask(named: str) -> Iterable[tuple[str, float]]:
            return store.values(f"{function}_over_time({store.select(name, HOST, named)}[{store.span}])", _key).items()

        return {key: value for key, value in in_parallel(ask, _in_pods(keys)) if key in keys}

    def _close_peaks(self, by_highest: dict[str, list[str]]) -> dict[str, int]:
        """Their number in all of a Peak's pods, by the series with the highest peak."""
        near = {
            key: highest
            for highest, own in by_highest.items()
            for key in own
            if self._highest[key] >= CLOSE_SHARE * self._limits.get(highest, MAX_SIZE)
        }
        counts = defaultdict[str, int](int)
        for key, count in self._over_span("max", "close_peaks_total", set(near)).items():
            counts[near[key]] += max(0, round(count))
        return counts
