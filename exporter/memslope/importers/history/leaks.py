"""Reads each job's latest leaks: first when its containers last leaked, and then their figures at that moment."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memslope.analysis.stored_diagnoses import best_diagnosis
from memslope.importers.history.store import (
    HOST,
    STEP,
    Labels,
    Lookup,
    Store,
    container_of,
    in_parallel,
    in_pods,
    seconds,
    selector,
)
from memslope.importers.prometheus_diagnoses import diagnosis_of
from memslope.model.findings import Diagnosis
from memslope.model.history import Container, Job, LeakOutcome, PastLeak
from memslope.model.samples import Resource
from memslope.text import short_text
from memslope.web.query_api import QueryRow, any_of

_LEVEL_SECONDS = 600  # A container that runs on for this long after a leak did not end with it.
_SLOPE, _FDS_SLOPE = "container_slope_bytes_per_second", "container_fds_slope_per_second"
_ONSET, _SIZE = "container_growth_onset_timestamp_seconds", "container_memory_bytes"
_DIAGNOSIS, _JOB_END = "container_diagnosis_info", "job_end_timestamp_seconds"
_FIGURES = any_of(
    "__name__", (f"memslope_{name}" for name in (_SLOPE, _FDS_SLOPE, _ONSET, _SIZE, _DIAGNOSIS, _JOB_END))
)
_RESOURCES = {resource.value: resource for resource in Resource}


class _Memory(NamedTuple):
    container: Container
    resource: str
    gpu: str

    @classmethod
    def of(cls, labels: Labels) -> "_Memory":
        return cls(container_of(labels), labels.get("resource", ""), labels.get("gpu", ""))

    @property
    def in_job(self) -> tuple[Job, str, str]:
        return self.container.job, self.container.name, self.resource


class LeakReader:
    """`scan` reads the verdicts of all pods, and not only of those that had a diagnosis, as every leak does."""

    def __init__(self, store: Store, *, scan: bool) -> None:
        self._store, self._scan = store, scan
        self._last_seen: dict[_Memory, float] = {}
        self._diagnosed: dict[_Memory, tuple[float, list[Labels]]] = {}  # The last part of the span, by its end.

    def read(self) -> list[PastLeak]:
        """One for each job, container name and resource."""
        self._find_last_moments()
        members = defaultdict[object, list[_Memory]](list)
        for memory in self._last_seen:
            members[memory.in_job].append(memory)
        latest = []
        for own in members.values():
            last = max(map(self._last_seen.__getitem__, own))
            latest += [memory for memory in own if self._last_seen[memory] == last]
        figures, ran_on = self._figures(latest), self._ran_on(latest)
        leaks = defaultdict[object, list[PastLeak]](list)
        for memory in latest:
            pods = len({each.container.pod for each in members[memory.in_job]})
            leaks[memory.in_job].append(self._leak(memory, pods, figures[memory], ran_on=memory in ran_on))
        return [max(own, key=lambda leak: leak.slope or 0) for own in leaks.values()]

    def _find_last_moments(self) -> None:
        store = self._store
        parts = store.parts()
        for end, found in in_parallel(
            lambda part: [(part[1], store.series(store.select("diagnosis_info"), part))], parts
        ):
            for labels in found:
                memory = _Memory.of(labels)
                if self._diagnosed.get(memory, (None,))[0] != end:
                    self._diagnosed[memory] = end, []
                self._diagnosed[memory][1].append(labels)
        self._keep(store.query(f"{store.end} * ({store.select('leaking')} == 1)"))
        if self._scan:
            self._keep(self._last_leaking((store.start, store.end), ()))
            return
        # Most leaks last as long as their diagnosis. Only for the others are all samples read.
        by_end = defaultdict[float, list[_Memory]](list)
        for memory in self._diagnosed.keys() - self._last_seen.keys():
            by_end[self._diagnosed[memory][0]].append(memory)
        tails = [(part, matchers) for part in parts for matchers in _matchers(by_end[part[1]])]
        self._keep(in_parallel(lambda tail: self._last_leaking(*tail), tails))
        rest = _matchers(self._diagnosed.keys() - self._last_seen.keys())
        self._keep(in_parallel(lambda matchers: self._last_leaking((store.start, store.end), matchers), rest))

    def _last_leaking(self, part: tuple[float, float], matchers: Sequence[str]) -> list[QueryRow]:
        (start, end), leaking = part, self._store.select("leaking", *matchers)
        return self._store.query(f"max_over_time((time() * ({leaking} == 1))[{seconds(end - start)}:{STEP}s])", end)

    def _keep(self, rows: Iterable[QueryRow]) -> None:
        for row in rows:
            if (memory := _Memory.of(row.labels)).resource in _RESOURCES:
                self._last_seen[memory] = max(row.value, self._last_seen.get(memory, 0))

    def _at_moments(self, memories: Iterable[_Memory], later: float, *matchers: str) -> dict[_Memory, list[QueryRow]]:
        """The series of each one's pod, some seconds after it last leaked."""
        pods = defaultdict[float, set[str]](set)
        for memory in memories:
            pods[self._last_seen[memory]].add(memory.container.pod)
        asked = [(moment, named) for moment, own in pods.items() for named in in_pods(own)]
        matchers += tuple(self._store.selection.matchers())
        lookups = [Lookup(moment + later, selector("", named, *matchers)) for moment, named in asked]
        rows = defaultdict[object, list[QueryRow]](list)
        for (moment, _), found in zip(asked, self._store.look_up(lookups), strict=True):
            for row in found:
                rows[moment, *container_of(row.labels)[:2]].append(row)
        return {memory: rows[self._last_seen[memory], *memory.container[:2]] for memory in memories}

    def _figures(self, memories: Sequence[_Memory]) -> dict[_Memory, list[QueryRow]]:
        return {
            memory: [row for row in rows if row.name == _JOB_END or _Memory.of(row.labels) == memory]
            for memory, rows in self._at_moments(memories, 0, _FIGURES).items()
        }

    def _ran_on(self, memories: Sequence[_Memory]) -> set[_Memory]:
        """Those whose container outlived the leak, without a restart."""
        end = self._store.end
        past = [memory for memory in memories if self._last_seen[memory] < end]
        starts = '__name__="memslope_container_start_time_seconds"', HOST
        return {
            memory
            for memory, rows in self._at_moments(past, _LEVEL_SECONDS, *starts).items()
            for row in rows
            if memory.container.name in (row.labels.get("container"), "") and row.value <= self._last_seen[memory]
        }

    def _leak(self, memory: _Memory, pods: int, rows: list[QueryRow], *, ran_on: bool) -> PastLeak:
        last_seen, figures = self._last_seen[memory], {row.name: row.value for row in rows}
        outcome = LeakOutcome.LEVELLED_OFF if ran_on else LeakOutcome.CONTAINER_ENDED
        onset = figures.get(_ONSET, 0)
        return PastLeak(
            memory.container,
            _RESOURCES[memory.resource],
            short_text(memory.gpu) or None,
            pods,
            last_seen,
            LeakOutcome.ONGOING if last_seen >= self._store.end else outcome,
            slope=figures.get(_FDS_SLOPE if memory.resource == Resource.FDS else _SLOPE),
            onset=onset if 0 < onset <= last_seen else None,
            size=figures.get(_SIZE),
            job_end=figures.get(_JOB_END),
            diagnosis=self._diagnosis(memory, [row.labels for row in rows if row.name == _DIAGNOSIS]),
        )

    def _diagnosis(self, memory: _Memory, present: list[Labels]) -> Diagnosis | None:
        """Near its limit, a job has no room for a heap snapshot. So an earlier diagnosis that agrees may say more."""
        last = [found for labels in present if (found := diagnosis_of(labels, [1]))]
        causes = {found.diagnosis.cause for found in last}
        earlier = (diagnosis_of(labels, [0]) for labels in self._diagnosed.get(memory, (0, []))[1])
        return best_diagnosis([*last, *(found for found in earlier if found and found.diagnosis.cause in causes)])


def _matchers(memories: Iterable[_Memory]) -> list[tuple[str, str]]:
    pods = defaultdict[str, list[str]](list)
    for memory in memories:
        pods[memory.resource].append(memory.container.pod)
    return [(any_of("resource", [resource]), named) for resource, own in pods.items() for named in in_pods(own)]
