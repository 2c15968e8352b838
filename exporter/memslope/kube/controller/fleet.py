"""Reads what the agents report on their pods from Prometheus. The number of queries does not grow with the cluster."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from memslope.kube.controller.annotations import LeakExplanation, LeakRecord, NamedSuspect, PodMemory, short_sentence
from memslope.kube.controller.objects import MAX_TIME, OomKill, Pod, PodKey
from memslope.kube.deaths.recent import EXPORT_SECONDS
from memslope.kube.deaths.reconcile import MAX_DEATHS
from memslope.model.deaths import DeathSummary
from memslope.model.findings import RISK_RANK, Risk
from memslope.model.issues import Source
from memslope.model.samples import Resource
from memslope.reports.death_summaries import from_labels
from memslope.text import KUBERNETES_NAME, short_text
from memslope.units import format_duration
from memslope.web.query_api import PrometheusUnavailableError, QueryRow, StrictPrometheus, any_of

_ONSET = "growth_onset_timestamp_seconds"
_FIGURES = f"slope_bytes_per_second|{_ONSET}|time_to_limit_seconds|limit_bytes"
_FDS_FIGURES = f"fds_slope_per_second|{_ONSET}|time_to_limit_seconds|max_fds"
_SUSPECT = "container_suspect_slope_bytes_per_second"
_FDS_SUSPECT = "container_fds_slope_per_second"
# For `_legacy_suspects`: the figures of the processes and groups that grow. A group speaks for its workers.
_LEGACY_SUSPECT_METRICS = [f"(process|group)_({names})" for names in ("leaking|slope_bytes_per_second", _ONSET)]
_LAST_SAMPLE = "last_sample_timestamp_seconds"
_DEATH_TIME, _DEATH_LIMIT = "container_death_timestamp_seconds", "container_death_limit_bytes"
_LOOK_BACK = "10m"
_NEAR_SECONDS = 600  # An OOM kill is put down to growth only if the forecast was shorter than this,
_MAX_SECONDS_BEFORE_KILL = 180  # in a scrape no longer than this before it.
_START_SLACK = 5.0  # A container's start is known to the second, and is noted after its first process has begun.
_LEGACY_TRUSTED_SHARE = 0.4  # Of how long a leak has lasted: how far ahead a forecast without a risk is trusted.
Rows = list[QueryRow]


class ObservedLeak(NamedTuple):
    """A leak as Prometheus shows it now, with what tells how far it can be trusted."""

    record: LeakRecord
    seconds_left: float | None  # To the limit, at the scrape.
    sampled: float  # When the agent took its last sample. By the node's clock, like the onset.
    age: float  # Of that sample, when Prometheus was queried.
    pod_uid: str | None  # None if memslope_pod_info is missing, as after a relabelling.
    source_up: bool
    other_suspects: Collection[NamedSuspect] = ()  # Annotations that name one of these need no rewrite.
    forecast_trusted: bool = False  # The agent's word.

    @property
    def is_trusted(self) -> bool:
        """Whether the evidence supports that the job will reach its limit."""
        if self.seconds_left is None:
            return False
        if self.record.risk is None:  # FALLBACK for sidecars of release 0.1.0.
            return self.seconds_left < _LEGACY_TRUSTED_SHARE * (self.sampled - self.record.since)
        return self.record.risk is Risk.CRITICAL or self.forecast_trusted

    def is_about(self, pod: Pod) -> bool:
        """Whether it is in this pod's running container. Pod names are reused, as are a restarted one's labels."""
        container = self.record.memory.container
        started = pod.running.get(container) if container else min(pod.running.values(), default=None)
        return self.pod_uid in (pod.uid, None) and started is not None and self.record.since >= started - _START_SLACK


class AgentReport(NamedTuple):
    """What one agent (the sidecar or the node agent) freshly reports on one pod."""

    pod_uid: str | None
    leaks: list[ObservedLeak]
    not_leaking: Collection[PodMemory] = ()  # Those that it can see, and that do not leak.
    in_use: Collection[PodMemory] = ()  # All that have a series, whatever their verdict.
    visible: Collection[Resource] = ()  # Those whose source is up, so that any use would have a series.


class FleetOverview(NamedTuple):
    """Which pods a pass must look at."""

    time: float  # By Prometheus's clock.
    jobs: int  # That have fresh metrics.
    leaking: set[PodKey]
    were_near: set[PodKey]  # Close to their limit a moment ago, whatever their verdict. They may have died of it.


class FleetReader:
    """The controller's queries. Scrapes older than `max_age` do not count. Methods raise PrometheusUnavailableError."""

    def __init__(self, prometheus: StrictPrometheus, max_age: float) -> None:
        self._prometheus, self._query, self._select = prometheus, prometheus.query, prometheus.select
        self._max_age = max_age

    def overview(self) -> FleetOverview:
        now, samples = self._prometheus.now(self._max_age), self._select(_LAST_SAMPLE, 'workload!=""')
        ages = f"min by (namespace, workload, workload_kind) (time() - timestamp({samples}))"
        rows = self._query(f'label_replace(count({ages} <= {self._max_age}), "of", "jobs", "", "") or min({ages})', now)
        figures = {row.labels.get("of", "age"): row.value for row in rows}
        if figures.get("age", 0) > self._max_age:
            raise PrometheusUnavailableError(f"the newest scrape of any agent is {format_duration(figures['age'])} old")
        leaking = self._query(f"group by (namespace, pod) ({self._select('container_leaking')} == 1)", now)
        left = self._select("container_time_to_limit_seconds", 'resource="host"')
        near = self._query(f"group by (namespace, pod) (min_over_time({left}[{_LOOK_BACK}]) < {_NEAR_SECONDS})", now)
        return FleetOverview(now, int(figures.get("jobs", 0)), _pods(leaking), _pods(near))

    def reports(self, pods: Collection[PodKey], now: float) -> dict[PodKey, list[AgentReport]]:
        if not pods:
            return {}
        named, reports = any_of("pod", (key.name for key in pods)), defaultdict(list)
        scrapes = _by_agent(self._query(f"timestamp({self._select('container_leaking', named)})", now))
        recent = f"last_over_time({self._select(f'{_SUSPECT}|{_FDS_SUSPECT}', named)}[5m])"
        legacy = " and ".join(self._select(names, named, 'role!="worker"') for names in _LEGACY_SUSPECT_METRICS)
        suspects = _by_agent(self._query(f"{recent} or on (__name__) ({legacy})", now))
        of_memory = f"leaking|verdict|risk|forecast_trusted|diagnosis_info|{_FIGURES}|{_FDS_FIGURES}"
        names = f"container_({of_memory})|{_SUSPECT}|pod_info|source_up|{_LAST_SAMPLE}"
        for (pod, agent), rows in _by_agent(self._query(self._select(names, named), now)).items():
            fresh = {_memory(row): row.value for row in scrapes[pod, agent] if now - row.value <= self._max_age}
            if report := _report(rows, fresh, suspects[pod, agent], now):
                reports[pod].append(report)
        return reports

    def growth_before(self, kills: Mapping[PodKey, OomKill], now: float) -> dict[PodKey, LeakRecord]:
        """The growth of each killed container that was heading for its limit until shortly before the kill."""
        if not kills:
            return {}
        figures = self._select(f"container_({_FIGURES})", any_of("pod", (key.name for key in kills)), 'resource="host"')
        agents = _by_agent(self._query(f"{figures}[{_LOOK_BACK}]", now)).items()
        return {pod: leak for (pod, _), rows in agents if pod in kills and (leak := _last_forecast(kills[pod], rows))}

    def deaths(self, now: float) -> dict[PodKey, list[DeathSummary]]:
        """The latest deaths that each exporter has lately told of, by pod. A sidecar may have done so only once."""
        series = self._select(f"{_DEATH_TIME}|{_DEATH_LIMIT}")
        found: dict[PodKey, list[DeathSummary]] = defaultdict(list)
        for (pod, _), rows in _by_agent(self._query(f"last_over_time({series}[{EXPORT_SECONDS:.0f}s])", now)).items():
            if all(map(KUBERNETES_NAME.fullmatch, pod)):
                found[pod] += _deaths(rows)
        return {pod: sorted(deaths, key=repr) for pod, deaths in found.items() if deaths}


def _deaths(rows: Rows) -> list[DeathSummary]:
    """The latest deaths in one exporter's series of one pod."""

    def memory(row: QueryRow) -> tuple[str | None, ...]:
        return row.labels.get("kind"), row.labels.get("container")

    limits = {memory(row): row.value for row in rows if row.name == _DEATH_LIMIT}
    latest = sorted((row for row in rows if row.name == _DEATH_TIME), key=lambda row: row.value)[-MAX_DEATHS:]
    return list(filter(None, (from_labels(row.labels, row.value, limits.get(memory(row))) for row in latest)))


def _legacy_suspects(rows: Iterable[QueryRow]) -> list[NamedSuspect | None]:
    """FALLBACK for sidecars that lack the suspect metric: the leaking processes, then the growing, fastest first."""
    figures: dict[NamedSuspect | None, dict[bool, float]] = defaultdict(dict)
    for row in rows:
        figures[_suspect(row)][row.name.endswith("_leaking")] = row.value
    return sorted(figures, key=lambda one: (figures[one].get(True, 0), figures[one].get(False, 0)), reverse=True)


def _report(rows: Rows, scraped: Mapping[PodMemory | None, float], suspects: Rows, now: float) -> AgentReport | None:
    """One agent's report on one pod. `scraped` has the time of each memory's scrape, if that is fresh."""
    by_name: dict[str, Rows] = defaultdict(list)
    for row in rows:
        by_name[row.name].append(row)
    uids = {row.labels.get("uid") for row in by_name["pod_info"]}
    # A restarted Prometheus shows an earlier pod's series beside those of its successor for a while.
    if len(uids) > 1 or not by_name[_LAST_SAMPLE]:
        return None
    uid, sampled = next(iter(uids), None), max(row.value for row in by_name[_LAST_SAMPLE])
    up = {row.labels.get("source") for row in by_name["source_up"] if row.value == 1}
    visible = {Resource.HOST, Resource.SHM, Resource.FDS} if Source.PROCFS in up else set()
    if up - {*Source, None}:  # Each GPU backend is a source under a name of its own.
        visible.add(Resource.GPU)
    verdicts = {key: row.value for row in by_name["container_leaking"] if (key := _memory(row)) and key in scraped}
    leaks = []
    for memory in (memory for memory, leaking in verdicts.items() if leaking == 1):
        own, at = {row.name: row for row in rows if _memory(row) == memory}, scraped[memory]
        figures = {name: row.value for name, row in own.items()}
        if record := _record(memory, figures, at):
            candidates = [row for row in suspects if _memory(row) == memory]
            if naming := own.get(_FDS_SUSPECT if memory.is_descriptors else _SUSPECT):
                blamed = [_suspect(row) for row in (naming, *candidates) if row.name == naming.name]
            else:
                blamed = _legacy_suspects(row for row in candidates if row.name != _SUSPECT)
            labels = own["container_diagnosis_info"].labels if "container_diagnosis_info" in own else {}
            why = LeakExplanation(*(short_sentence(labels.get(name, "")) or None for name in LeakExplanation._fields))
            leak = ObservedLeak(
                record._replace(suspect=next(iter(blamed), None), explanation=why, risk=_risk(figures)),
                seconds_left=None if record.expected_oom is None else record.expected_oom - at,
                sampled=sampled,
                age=now - min(sampled, at),
                pod_uid=uid,
                source_up=memory.resource in visible,
                other_suspects=set(filter(None, blamed)),
                forecast_trusted=figures.get("container_forecast_trusted") == 1,
            )
            leaks.append(leak)
    not_leaking = {memory for memory, leaking in verdicts.items() if leaking == 0 and memory.resource in visible}
    in_use = set(filter(None, map(_memory, by_name["container_verdict"])))
    return AgentReport(uid, leaks, not_leaking, in_use, visible if verdicts else ())


def _record(memory: PodMemory, figures: Mapping[str, float], at: float) -> LeakRecord | None:
    """The growth in one scrape's figures. A job can export anything, so absurd values are dropped."""
    names = _FDS_FIGURES if memory.is_descriptors else _FIGURES
    rate, since, left, limit = (figures.get(f"container_{name}") for name in names.split("|"))
    if rate is None or since is None or not (0 < rate < 2**62 and 0 < since < MAX_TIME):
        return None
    expected = at + left if left is not None and 0 <= left < MAX_TIME - at else None
    return LeakRecord(memory, rate, since, limit=limit if limit and 0 < limit < 2**62 else None, expected_oom=expected)


def _risk(figures: Mapping[str, float]) -> Risk | None:
    """The risk of a leak, which is never less than a warning. None if the agent does not export one."""
    if (rank := figures.get("container_risk")) is None:
        return None
    return Risk.CRITICAL if rank == RISK_RANK[Risk.CRITICAL] else Risk.WARNING


def _last_forecast(kill: OomKill, rows: Rows) -> LeakRecord | None:
    """The last scrape with a forecast, if that explains the kill. After it, the dying job may have freed its memory."""
    scrapes: dict[float, dict[str, float]] = defaultdict(dict)
    for row in rows:
        for time, value in row.points if row.labels.get("container") == kill.container else ():
            scrapes[time][row.name] = value
    for time in sorted(scrapes, reverse=True):
        leak = _record(PodMemory(Resource.HOST, kill.container), scrapes[time], time)
        if leak and leak.expected_oom and kill.time - _MAX_SECONDS_BEFORE_KILL <= time <= kill.time + _START_SLACK:
            explains = leak.since >= kill.started - _START_SLACK and leak.expected_oom - time < _NEAR_SECONDS
            return leak if explains else None
    return None


def _suspect(row: QueryRow) -> NamedSuspect | None:
    process, pid, rank, group = (short_text(row.labels.get(name, "")) for name in NamedSuspect._fields)
    pid_number, rank_number = (int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None for text in (pid, rank))
    return NamedSuspect(process, pid_number, rank_number, group or None) if process else None


def _memory(row: QueryRow) -> PodMemory | None:
    resource, container, gpu = (short_text(row.labels.get(name, "")) for name in PodMemory._fields)
    return PodMemory(Resource(resource), container or None, gpu or None) if resource in tuple(Resource) else None


def _pods(rows: Iterable[QueryRow]) -> set[PodKey]:
    """The pods of these rows, without those whose names would be unsafe in a query or a URL."""
    return {pod for pod, _ in _by_agent(rows) if all(map(KUBERNETES_NAME.fullmatch, pod))}


def _by_agent(rows: Iterable[QueryRow]) -> dict[tuple[PodKey, str], Rows]:
    """Rows by their pod and by the agent that exports them."""
    grouped = defaultdict(list)
    for row in rows:
        pod = PodKey(row.labels.get("namespace", ""), row.labels.get("pod", ""))
        grouped[pod, row.labels.get("instance", "")].append(row)
    return grouped
