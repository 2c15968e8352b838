"""The collector of events: which processes have ended and how, and whether the kernel has counted OOM kills."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter

from memslope.collectors.base import Collector, Container, JobCgroup, SampleBuilder, host_key
from memslope.collectors.kernel.cgroup import FULL_SHARE
from memslope.collectors.kernel.exit_watcher import exit_watcher
from memslope.collectors.kernel.oom_counters import OomCounter, OomCounts, machine_oom_kills
from memslope.collectors.kernel.procfs import age_of
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import MIN_UNSEEN_BYTES, Process
from memslope.model.events import KillScope, OomKills, ProcessExit
from memslope.model.issues import Source

_MAX_AWAITED = 128  # Of one job. The exits of further processes are seen at the next sample.


class EventCollector(Collector):
    """Adds the exits and the OOM kills since the last sample. It comes after the collectors of memory and probes."""

    name, source = "events", Source.PROCFS

    def __init__(self, platform: Platform) -> None:
        self._platform, self._procfs = platform, platform.procfs
        # A pidfd takes a PID of our own namespace, which another /proc does not show.
        self._can_await = self._procfs.root == "/proc" and self._procfs.own_pid() == os.getpid()
        self._known: dict[Process, int | None] = {}  # Each with the descriptor that waits for it.
        self._exits: dict[Process, ProcessExit] = {}  # As the watcher's thread saw them.
        self._containers: dict[str | None, _KillCounter] = {}
        self._machine_kills = machine_oom_kills(self._procfs)
        self._last_time: float | None = None
        self._has_had_copies = False
        self._highest_mark = self._file_bytes = 0  # Of any process so far, and the mapped files of the largest.
        self._lock = threading.Lock()

    def collect(self, sample: SampleBuilder) -> None:
        self._add_events(sample, [process for process in self._known if not process.alive], is_last=False)
        present = {container.id: container for container in sample.containers}
        with self._lock:
            for key in self._containers.keys() - present.keys():
                self._containers.pop(key).close()
            for key, container in present.items() if self._platform.measures_host else ():
                if key not in self._containers:
                    self._containers[key] = _KillCounter(host_key(key), from_zero=self._is_new(container, sample.time))
                self._containers[key].follow(sample.cgroups.get(key))
        if len(self._known) != len(sample.processes):
            for process in sample.processes.values():
                if process not in self._known:
                    self._known[process] = self._await(process)
        if largest := max(sample.processes.values(), key=attrgetter("mark"), default=None):
            self._highest_mark, self._file_bytes = max(self._highest_mark, largest.mark), largest.memory.file
        self._has_had_copies |= bool(sample.copied_pids) or any(each.inspections for each in sample.probes.values())
        self._last_time = sample.time

    def collect_last_events(self, sample: SampleBuilder) -> None:
        self._add_events(sample, [process for process in self._known if process.has_ended()], is_last=True)
        if (job_exit := sample.job_exit) and job_exit.peak:
            # A probe's copy of the job is one of its children, and larger than the job.
            is_news = job_exit.peak >= self._highest_mark + MIN_UNSEEN_BYTES and not self._has_had_copies
            sample.job_exit = job_exit._replace(peak=job_exit.peak - self._file_bytes if is_news else None)

    def close(self) -> None:
        self._forget(list(self._known))
        while self._containers:
            self._containers.popitem()[1].close()

    def _add_events(self, sample: SampleBuilder, ended: list[Process], *, is_last: bool) -> None:
        self._forget(ended)
        with self._lock:
            sample.exits += [self._exits.pop(p) if p in self._exits else self._read_exit(p) for p in ended]
            machine_before, self._machine_kills = self._machine_kills, machine_oom_kills(self._procfs)
            on_machine = (self._machine_kills or 0) - (machine_before or 0)
            for key, counter in self._containers.items():
                has_exits = any(process.container_id == key for process in ended)
                has_copies = sample.may_have_copies and any(process.container_id == key for process in self._known)
                sample.kills += counter.take_kills(
                    on_machine, has_exits=has_exits, has_copies=has_copies, is_last=is_last
                )
            if is_last and on_machine and not self._containers and not sample.kills and sample.job_exit:
                sample.kills.append(OomKills(host_key(None), on_machine, KillScope.MACHINE))

    def _is_new(self, container: Container, now: float) -> bool:
        """Whether it is a pod's container that has started since the last sample, so that all its kills are news."""
        if self._last_time is None or not self._platform.is_pod:
            return False
        return age_of(min(process.started for process in container.processes)) <= now - self._last_time

    def _await(self, process: Process) -> int | None:
        budget = self._procfs.descriptor_budget // 4
        if self._can_await and len(self._known) < _MAX_AWAITED and exit_watcher().count < budget:
            with suppress(OSError, AttributeError):  # Some builds of Python lack pidfd_open.
                return exit_watcher().watch(process.pid, partial(self._note_exit, process))
        return None

    def _forget(self, processes: Iterable[Process]) -> None:
        for process in processes:
            if (descriptor := self._known.pop(process)) is not None:
                exit_watcher().forget(descriptor)

    def _note_exit(self, process: Process) -> None:
        """Runs on the watcher's thread."""
        found = self._read_exit(process)
        with self._lock:
            counter = self._containers.get(process.container_id)
            self._exits[process] = found._replace(after_kill=bool(counter and counter.claim_kill()))

    def _read_exit(self, process: Process) -> ProcessExit:
        status = self._procfs.exit_status(process.pid, process.started)
        # The kernel shows 0 to anyone who may not read the process's environment either.
        is_hidden = status == 0 and process.identity.traits.variables is None
        return ProcessExit(process.key, None if is_hidden else status)


class _KillCounter:
    """Follows the OOM kills of one container."""

    def __init__(self, key: str, *, from_zero: bool) -> None:
        """With `from_zero`, the kills that the cgroup has counted already are reported too."""
        self._key, self._from_zero = key, from_zero
        self._counter: OomCounter | None = None
        self._cgroup: JobCgroup | None = None  # As it was before any kill that is not yet reported.
        self._reported = self._latest = OomCounts(0, 0, None)
        self._claimed = 0  # The kills that some exit has been put down to.
        self._is_settled = False  # The counter has covered the whole of the last interval, and all of the job.
        self._waits = self._may_be_copy = False

    def follow(self, cgroup: JobCgroup | None) -> None:
        """Take the cgroup as this sample has found it. The job may have moved to another."""
        if cgroup is None or self._waits:
            return
        with suppress(OSError):
            self._is_settled = bool(self._counter and self._counter.counts(cgroup.cgroup))
            if not self._is_settled:
                counter = OomCounter(cgroup.cgroup)
                self.close()
                self._counter, self._latest = counter, counter.read() or OomCounts(0, 0, None)
                self._reported = OomCounts(0, 0, None) if self._from_zero else self._latest
                self._claimed, self._from_zero = self._latest.kills, False
            self._cgroup = cgroup

    def claim_kill(self) -> bool:
        """Read the counters, and return whether there is a kill that no earlier exit has claimed."""
        self._read()
        claimed, self._claimed = self._claimed, self._latest.kills
        return self._claimed > claimed

    def take_kills(self, on_machine: int, *, has_exits: bool, has_copies: bool, is_last: bool) -> list[OomKills]:
        """The kills since the last call. With `has_copies`, the container lives on and may have had a probe's copy."""
        is_readable = self._read()
        before, now, cgroup = self._reported, self._latest, self._cgroup
        if now.kills <= before.kills or cgroup is None:
            self._reported = now
            is_in_doubt = not (is_readable and self._is_settled)
            return [OomKills(self._key, on_machine, KillScope.MACHINE)] * (on_machine > 0 and has_exits and is_in_doubt)
        # The kill is counted before its victim has gone.
        self._may_be_copy = has_copies or (self._waits and self._may_be_copy and not has_exits)
        self._waits = not (has_exits or is_last or self._waits)
        if self._waits:
            return []
        self._reported, self._claimed, victims = now, now.kills, now.kills - before.kills
        if cgroup.overhead is None:
            return [OomKills(self._key, victims, KillScope.SHARED)]
        has_risen = now.mark is not None and now.mark > (before.mark or 0)
        peak = max(0, (now.mark or 0) - cgroup.overhead) if has_risen else None
        # A probe's copy of the job is the first to be killed, and is no loss.
        scope = KillScope.SHARED if self._may_be_copy and victims == 1 else KillScope.OWN
        return [OomKills(self._key, victims, scope, _met_limit(cgroup, before, now), peak)]

    def close(self) -> None:
        if self._counter:
            self._counter.close()
        self._counter = None

    def _read(self) -> bool:
        counts = self._counter and self._counter.read()
        self._latest = counts or self._latest
        return counts is not None


def _met_limit(cgroup: JobCgroup, before: OomCounts, now: OomCounts) -> bool | None:
    """Whether a cgroup has met its own limit between two readings. None if that is unknown, or it has none."""
    limit = cgroup.cgroup_limit
    if limit is None or now.limit_hits is None:
        return None
    is_full = now.mark is None or now.mark >= FULL_SHARE * limit
    has_just_filled = cgroup.cgroup.version == 1 and (now.mark or 0) > (before.mark or 0)
    return is_full and (now.limit_hits > (before.limit_hits or 0) or has_just_filled)
