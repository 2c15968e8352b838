"""What the agents say of pods, from their own metrics. The number of queries does not grow with the cluster."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from memslope.kube.controller.growth import Growth, Memory, Suspect, Why, read_why
from memslope.kube.controller.objects import Kill, Pod, PodKey
from memslope.kube.controller.prometheus import BlindError, Prometheus, Row, any_of
from memslope.kube.controller.times import LATEST
from memslope.model.samples import Resource
from memslope.text import KUBERNETES_NAME, short_text
from memslope.units import format_duration

_FIGURES = "slope_bytes_per_second|growth_onset_timestamp_seconds|time_to_limit_seconds|limit_bytes"
_LOOK_BACK = "10m"
_NEAR_SECONDS = 600
_START_SLACK = 5.0
"""A container's start is known to the second, and is noted after its first process has begun."""
_LAST_WORD_SECONDS = 180

_Agent = tuple[PodKey, str]
"""A pod's sidecar, or the node agent in speaking of that pod."""


class Leak(NamedTuple):
    growth: Growth
    suspects: tuple[Suspect, ...]
    """All that grow in that memory, the fastest first."""
    seconds_left: float | None
    sampled: float
    """By the node's clock, like the onset."""
    age: float
    """Of the sample, when Prometheus was asked."""
    pod_uid: str | None
    """None where its series was dropped on the way, as by a relabelling."""
    source_up: bool

    def is_about(self, pod: Pod) -> bool:
        """Operators reuse pods' names, and a restarted container's series have the labels of the last one's."""
        container = self.growth.memory.container
        started = pod.running.get(container) if container else min(pod.running.values(), default=None)
        return self.pod_uid in (pod.uid, None) and started is not None and self.growth.since >= started - _START_SLACK


class Report(NamedTuple):
    """One agent's fresh word on one pod."""

    pod_uid: str | None
    leaks: list[Leak]
    calm: frozenset[Memory] = frozenset()
    """Those that it sees, and that do not leak."""
    present: frozenset[Memory] = frozenset()
    """All that are in use, whatever their verdict."""
    seen: frozenset[Resource] = frozenset()
    """Those of which it would know any use."""


class Overview(NamedTuple):
    time: float
    jobs: int
    """That are watched."""
    leaking: set[PodKey]
    were_near: set[PodKey]
    """Pods that were close to their limit a moment ago, whatever their verdict. They may have died of it."""


class Findings:
    """Every method raises BlindError."""

    def __init__(self, prometheus: Prometheus, max_age: float) -> None:
        self._prometheus, self._max_age = prometheus, max_age

    def overview(self) -> Overview:
        ask, select = self._prometheus.query, self._prometheus.select
        now = self._prometheus.now(self._max_age)
        beat = select("last_sample_timestamp_seconds", 'workload!=""')
        ages = f"min by (namespace, workload, workload_kind) (time() - timestamp({beat}))"
        counts = ask(f'label_replace(count({ages} <= {self._max_age}), "of", "jobs", "", "") or min({ages})', now)
        figures = {row.labels.get("of", "age"): row.value for row in counts}
        if figures.get("age", 0) > self._max_age:
            raise BlindError(f"the newest scrape of any agent is {format_duration(figures['age'])} old")
        leaking = ask(f"group by (namespace, pod) ({select('container_leaking')} == 1)", now)
        left = select("container_time_to_limit_seconds", 'resource="host"')
        near = ask(f"group by (namespace, pod) (min_over_time({left}[{_LOOK_BACK}]) < {_NEAR_SECONDS})", now)
        return Overview(now, int(figures.get("jobs", 0)), _pods(leaking), _pods(near))

    def reports(self, pods: Collection[PodKey], now: float) -> dict[PodKey, list[Report]]:
        if not pods:
            return {}
        ask, select, named = self._prometheus.query, self._prometheus.select, any_of("pod", (key[1] for key in pods))
        of_pod = (
            f"container_(leaking|verdict|diagnosis_info|{_FIGURES})|pod_info|source_up|last_sample_timestamp_seconds"
        )
        # A group speaks for its workers.
        parts, onsets = (
            select(f"(process|group)_({names})", named, 'role!="worker"')
            for names in ("leaking|slope_bytes_per_second", "growth_onset_timestamp_seconds")
        )
        scrapes = _by_agent(ask(f"timestamp({select('container_leaking', named)})", now))
        rising = _by_agent(ask(f"{parts} and {onsets}", now))
        reports = defaultdict(list)
        for agent, rows in _by_agent(ask(select(of_pod, named), now)).items():
            scraped = {memory: row.value for row in scrapes[agent] if (memory := _memory(row))}
            fresh = {memory: time for memory, time in scraped.items() if now - time <= self._max_age}
            if report := _report(rows, fresh, rising[agent], now):
                reports[agent[0]].append(report)
        return reports

    def last_growth(self, killed: Mapping[PodKey, Kill], now: float) -> dict[PodKey, Growth]:
        """For those of these containers that grew towards their limit until shortly before their end."""
        if not killed:
            return {}
        matchers = any_of("pod", (key[1] for key in killed)), 'resource="host"'
        rows = self._prometheus.query(
            f"{self._prometheus.select(f'container_({_FIGURES})', *matchers)}[{_LOOK_BACK}]", now
        )
        found = {}
        for (key, _), own in _by_agent(rows).items():
            if (kill := killed.get(key)) and (growth := _before(kill, own)):
                found[key] = growth
        return found


def _report(rows: list[Row], scraped: Mapping[Memory, float], rising: list[Row], now: float) -> Report | None:
    named: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        named[_name(row)].append(row)
    uids = {row.labels.get("uid") for row in named["pod_info"]}
    # A restarted Prometheus shows an earlier pod's series beside those of its successor for a while.
    if len(uids) > 1 or not named["last_sample_timestamp_seconds"]:
        return None
    uid, sampled = next(iter(uids), None), max(row.value for row in named["last_sample_timestamp_seconds"])
    sources = {row.labels.get("source") for row in named["source_up"] if row.value == 1}
    seen = {resource for resource in Resource if ("nvml" if resource is Resource.GPU else "procfs") in sources}
    verdicts = {
        memory: row.value for row in named["container_leaking"] if (memory := _memory(row)) in scraped and memory
    }
    leaks = []
    for memory in (memory for memory, leaking in verdicts.items() if leaking == 1):
        own = [row for row in rows if _memory(row) == memory]
        figures = {_name(row): row.value for row in own}
        told = [row.labels for row in own if _name(row) == "container_diagnosis_info"]
        suspects = _suspects([row for row in rising if _memory(row) == memory])
        if growth := _growth(memory, figures, scraped[memory]):
            growth = growth._replace(suspect=next(iter(suspects), None), why=read_why(told[0]) if told else Why())
            left = None if growth.expected_oom is None else growth.expected_oom - scraped[memory]
            age = now - min(sampled, scraped[memory])
            leaks.append(Leak(growth, suspects, left, sampled, age, uid, memory.resource in seen))
    calm = frozenset(memory for memory, leaking in verdicts.items() if leaking == 0 and memory.resource in seen)
    present = frozenset(filter(None, map(_memory, named["container_verdict"])))
    return Report(uid, leaks, calm, present, frozenset(seen if verdicts else ()))


def _growth(memory: Memory, figures: Mapping[str, float], at: float) -> Growth | None:
    rate, since, left, limit = (figures.get(f"container_{name}") for name in _FIGURES.split("|"))
    if rate is None or since is None or not (0 < rate < 2**62 and 0 < since < LATEST):
        return None
    expected = at + left if left is not None and 0 <= left < LATEST - at else None
    return Growth(memory, rate, since, limit if limit and 0 < limit < 2**62 else None, expected)


def _before(kill: Kill, rows: list[Row]) -> Growth | None:
    """The last scrape with a forecast. After it, the dying job may have freed its memory."""
    moments: dict[float, dict[str, float]] = defaultdict(dict)
    for row in rows:
        for time, value in row.points if row.labels.get("container") == kill.container else ():
            moments[time][_name(row)] = value
    for time in sorted(moments, reverse=True):
        growth = _growth(Memory(Resource.HOST, kill.container), moments[time], time)
        if growth and growth.expected_oom and kill.time - _LAST_WORD_SECONDS <= time <= kill.time + _START_SLACK:
            explains = growth.since >= kill.started - _START_SLACK and growth.expected_oom - time < _NEAR_SECONDS
            return growth if explains else None
    return None


def _suspects(rows: Iterable[Row]) -> tuple[Suspect, ...]:
    """One that leaks comes before one that only grows, however fast."""
    weights: dict[Suspect, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row in rows:
        labels = row.labels
        pid, rank = (
            int(text) if re.fullmatch(r"[0-9]{1,9}", text := labels.get(name, "")) else None for name in ("pid", "rank")
        )
        if process := short_text(labels.get("process", "")):
            suspect = Suspect(process, pid, rank, short_text(labels.get("group", "")) or None)
            weights[suspect][0 if _name(row).endswith("_leaking") else 1] = row.value
    return tuple(sorted(weights, key=weights.__getitem__, reverse=True))


def _name(row: Row) -> str:
    return row.labels.get("__name__", "").removeprefix("memslope_")


def _memory(row: Row) -> Memory | None:
    resource, container, gpu = (short_text(row.labels.get(name, "")) or None for name in Memory._fields)
    return Memory(Resource(resource), container, gpu) if resource and resource in tuple(Resource) else None


def _key(row: Row) -> PodKey:
    return row.labels.get("namespace", ""), row.labels.get("pod", "")


def _pods(rows: Iterable[Row]) -> set[PodKey]:
    return {key for key in map(_key, rows) if all(map(KUBERNETES_NAME.fullmatch, key))}


def _by_agent(rows: Iterable[Row]) -> dict[_Agent, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[_key(row), row.labels.get("instance", "")].append(row)
    return grouped
