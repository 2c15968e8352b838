"""Finds OOM kills that no exporter described: in the cgroup's counter, a recorded series and kube-state-metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from memslope.analysis.death_reports import DeathReport
from memslope.importers.history.store import HOST, STEP, Labels, Store, selector
from memslope.model.deaths import DeathSummary
from memslope.model.events import DeathKind
from memslope.model.history import Container, PastDeath
from memslope.web.query_api import QueryRow

_RECORDED = "container:memslope_oom_killed:timestamp"
_STATUS = "kube_pod_container_status_"
_OOM_KILLED = 'reason="OOMKilled"'
_SCRAPE_LAG = 3 * STEP
_BACK_OFF_LAG = 300 + _SCRAPE_LAG  # The kubelet waits for up to 5 min before it restarts a container.

_Place = tuple[str, str, str, str]


def _place(labels: Labels) -> _Place:
    return labels.get("cluster", ""), labels.get("namespace", ""), labels.get("pod", ""), labels.get("container", "")


def _place_of(container: Container) -> _Place:
    return container.job.cluster, container.job.namespace, container.pod, container.name


class KillFinder:
    """Looks among the `watched` containers only, as kube-state-metrics has all of a cluster's."""

    def __init__(self, store: Store, watched: Iterable[Container], known: Iterable[PastDeath]) -> None:
        self._store = store
        self._watched = defaultdict[_Place, set[Container]](set)
        for container in watched:
            self._watched[_place_of(container)].add(container)
        self._known = {_place_of(death.container) for death in known if death.summary.kind is DeathKind.OOM_KILL}
        self._of_kubernetes = store.selection._replace(workload=None).matchers()

    def find(self, without_deaths: Collection[Container]) -> list[DeathReport]:
        """The most exact source first. `without_deaths` are the containers whose agents export none."""
        return [*self._from_statuses(), *self._from_counters(without_deaths), *self._from_rules()]

    def _reports(self, source: str, labels: Labels, times: Iterable[float], lag: float) -> Iterator[DeathReport]:
        """One for each job that has had a pod of that name. Only one of them can have been running."""
        store = self._store
        for time in (time for time in times if store.start <= time <= store.end + STEP):
            for container in self._watched.get(_place(labels), ()):
                summary = DeathSummary(min(time, store.end), DeathKind.OOM_KILL, container=container.name or None)
                yield DeathReport(PastDeath(container, summary, approximate=lag > 0), source, lag, inferred=True)

    def _rises(self, row: QueryRow, *, from_zero: bool) -> Iterator[float]:
        """When a counter rose. `from_zero` counts its first value too, unless that is from before the span."""
        before = 0.0 if from_zero and row.points[0][0] > self._store.start + STEP else row.points[0][1]
        for time, value in row.points:
            if value > before or 0 < value < before:
                yield time
            before = value

    def _from_counters(self, containers: Collection[Container]) -> Iterator[DeathReport]:
        store = self._store

        def counter(named: str) -> str:
            return store.select("oom_kills_total", HOST, named)

        pods = (container.pod for container in containers)
        hit = store.of_pods(pods, lambda named: f"max_over_time({counter(named)}[{store.span}]) > 0")
        for row in store.changes(_pods(hit), counter):
            yield from self._reports("counter", row.labels, self._rises(row, from_zero=True), _SCRAPE_LAG)

    def _from_rules(self) -> Iterator[DeathReport]:
        """The rule records the present time for some minutes after a kill."""
        store, matchers = self._store, self._store.selection.matchers()
        unknown = [
            labels for labels in store.series(selector(_RECORDED, *matchers)) if _place(labels) not in self._known
        ]

        def beginnings(named: str) -> str:
            recorded = selector(_RECORDED, *matchers, named)
            now, before = f"min_over_time({recorded}[{STEP}s])", f"count_over_time({recorded}[5m] offset {STEP}s)"
            return f"({now} unless {before})[{store.span}:{STEP}s]"

        for row in store.of_pods((labels.get("pod", "") for labels in unknown), beginnings):
            yield from self._reports("rule", row.labels, (time for _, time in row.points), _BACK_OFF_LAG)

    def _status(self, name: str, *matchers: str) -> str:
        return selector(_STATUS + name, *self._of_kubernetes, *matchers)

    def _ever_killed(self, name: str) -> list[QueryRow]:
        store = self._store
        rows = store.query(f"max_over_time({self._status(name, _OOM_KILLED)}[{store.span}]) == 1")
        return [row for row in rows if _place(row.labels) in self._watched]

    def _from_statuses(self) -> Iterator[DeathReport]:
        store = self._store
        restarted = self._ever_killed("last_terminated_reason")
        timed = set()
        for row in self._while_last_killed(restarted, "last_terminated_timestamp"):
            timed.add(_place(row.labels))
            yield from self._reports("last state", row.labels, (time for _, time in row.points), 0)
        # Older releases of kube-state-metrics have no such time.
        untimed = [row for row in restarted if _place(row.labels) not in timed]
        for row in self._while_last_killed(untimed, "restarts_total"):
            times = [time for time, count in row.points if count]
            yield from self._reports("restart", row.labels, times, _BACK_OFF_LAG)
        # Without a restart there is one kill for each pod, which is known if an exporter told of any.
        settled = self._known - {_place(row.labels) for row in restarted}
        ended = (row for row in self._ever_killed("terminated_reason") if _place(row.labels) not in settled)
        for row in store.changes(_pods(ended), lambda named: self._status("terminated_reason", _OOM_KILLED, named)):
            times = [time for time, value in row.points if value and time > store.start + STEP]
            yield from self._reports("state", row.labels, times, _SCRAPE_LAG)

    def _while_last_killed(self, containers: Sequence[QueryRow], name: str) -> list[QueryRow]:
        """The new values of a figure, at the times when a container's last end was an OOM kill."""
        store = self._store

        def new_values(named: str) -> str:
            now, before = (f"{self._status(name, named)}{ago}" for ago in ("", f" offset {STEP}s"))
            killed = f"{self._status('last_terminated_reason', _OOM_KILLED, named)} == 1"
            # A count that is seen for the first time may be of any age. A time tells its own.
            changed = f"{now} > {before}" if name.endswith("_total") else f"{now} unless {now} == {before}"
            return f"(({changed}) and on (cluster, namespace, pod, container) {killed})[{store.span}:{STEP}s]"

        return store.of_pods(_pods(containers), new_values)


def _pods(rows: Iterable[QueryRow]) -> Iterator[str]:
    return (row.labels.get("pod", "") for row in rows)
