"""Finds the probes of the watched processes and keeps asking them. Of one that grows, it also finds the runtime."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.probe.connection import Link
from memslope.collectors.probe.messages import MessageError, Pool
from memslope.collectors.probe.runtime import find_runtime
from memslope.collectors.probe.schedule import COUNTERS, Schedule
from memslope.collectors.process.process import Process
from memslope.collectors.process.roles import is_data_worker
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import ProbeResult, Resource, Role, Scope

_MOST_LINKS = 64
_LONGEST_KNOCK_SECONDS = 30.0
_SILENT_SECONDS = 60.0
_PATIENCE_SECONDS = 30.0
_RUNTIMES_PER_SAMPLE = 2
_LEAST_RUNTIME_SECONDS = 2.0
_WAITING = SourceIssue(Source.PROBE, Reason.WAITING, Severity.ABSENT, "No probe has answered yet.")
_SILENT = SourceIssue(
    Source.PROBE,
    Reason.SILENT,
    Severity.LIMITED,
    "A probe has not answered for a minute.",
    "Its process may be stopped, or stuck in native code.",
)
_NO_CLUE = ProbeResult()
MISSING = "The probe was asked for, but no process has one."


class _Visit:
    """What is known of one process beyond /proc."""

    def __init__(self, now: float) -> None:
        self.first_seen = self.knock_at = self.runtime_at = self.heard = now
        self.link: Link | None = None
        self.pools: tuple[Pool, ...] = ()
        self.schedule, self.probe = Schedule(), _NO_CLUE
        self.counted_size = 0
        self.fault: str | None = None

    def hang_up(self) -> None:
        if self.link:
            self.link.close()
        self.link, self.pools = None, ()


class Prober:
    def __init__(self, procfs: Procfs, advice: str | None) -> None:
        """With `advice`, a probe is expected, and that is what to do if none comes."""
        self._procfs, self._advice = procfs, advice
        self._visits: dict[Process, _Visit] = {}
        self._alone_since: float | None = None
        self._ever_answered = False

    @property
    def in_use(self) -> bool:
        return bool(self._advice) or any(visit.link or visit.fault for visit in self._visits.values())

    def probes(self) -> dict[str, ProbeResult]:
        return {process.key: visit.probe for process, visit in self._visits.items() if visit.probe is not _NO_CLUE}

    def read(
        self, processes: Mapping[int, Process], now: float
    ) -> tuple[dict[Process, tuple[Pool, ...]], list[SourceIssue]]:
        for process in [process for process in self._visits if not process.alive]:
            self._visits.pop(process).hang_up()
        forked = {process.parent for process in processes.values() if process.identity.traits.forked}
        links = sum(bool(visit.link) for visit in self._visits.values())
        for process in processes.values():
            visit = self._visits.get(process) or self._visits.setdefault(process, _Visit(now))
            if not visit.link and now >= visit.knock_at and links < _MOST_LINKS:
                self._knock(process, visit, now)
                links += bool(visit.link)
            if visit.link:
                self._converse(visit, visit.link, process.memory.held, now, shared=process in forked)
        fresh = {p: v.pools for p, v in self._visits.items() if v.pools and now - v.heard < _SILENT_SECONDS}
        return fresh, self._issues(now)

    def follow(self, findings: Findings, sustain: float) -> None:
        own: dict[int | None, list[Finding]] = defaultdict(list)
        for finding in findings.shown:
            if finding.assessment.onset is not None and finding.reading.subject.scope is Scope.PROCESS:
                own[finding.reading.subject.pid].append(finding)
        looks = _RUNTIMES_PER_SAMPLE
        for process, visit in self._visits.items():
            if visit.link:
                visit.schedule.consider(own.get(process.pid, ()), _headroom(findings, process), findings.time, sustain)
            if looks and process.pid in own and findings.time >= visit.runtime_at:
                looks -= 1
                # A program may load an interpreter later, or become another.
                visit.runtime_at = findings.time + max(_LEAST_RUNTIME_SECONDS, findings.time - visit.first_seen)
                with suppress(OSError):
                    visit.probe = visit.probe._replace(
                        runtime=find_runtime(self._procfs, process.pid) or visit.probe.runtime
                    )

    def close(self) -> None:
        while self._visits:
            self._visits.popitem()[1].hang_up()

    def _knock(self, process: Process, visit: _Visit, now: float) -> None:
        """Workers are left alone. A fork has no probe, and a census would copy what it shares."""
        visit.knock_at = now + min((now - visit.first_seen) / 2, _LONGEST_KNOCK_SECONDS)
        identity = process.identity
        if identity.traits.forked or is_data_worker(identity.traits) or identity.role is Role.LAUNCHER:
            return
        with suppress(OSError):
            visit.link, visit.heard, visit.schedule = Link(process.pid), now, Schedule()

    def _converse(self, visit: _Visit, link: Link, size: int, now: float, *, shared: bool) -> None:
        try:
            asked = (link.waiting_for or "").partition(" ")[0]
            if asked and (answer := link.receive()):
                visit.pools, visit.heard, visit.fault, self._ever_answered = answer.pools, now, None, True
                visit.probe = visit.probe if visit.probe.has_probe else visit.probe._replace(has_probe=True)
                if censuses := visit.schedule.note(asked, answer, now):
                    visit.probe = visit.probe._replace(
                        heap_diffs=censuses, snapshot_time=now, host_growth=max(0, size - visit.counted_size)
                    )
                visit.counted_size = size if answer.counted else visit.counted_size
            if not link.waiting_for:
                request = visit.schedule.request(now)
                link.ask(f"{request} shared" if shared and request != COUNTERS else request)
        except MessageError as error:
            visit.fault, visit.knock_at = str(error), now + _LONGEST_KNOCK_SECONDS
            visit.hang_up()
        except OSError:
            visit.hang_up()

    def _issues(self, now: float) -> list[SourceIssue]:
        visits = self._visits.values()
        linked = [visit for visit in visits if visit.link]
        self._alone_since = None if linked or not visits else now if self._alone_since is None else self._alone_since
        if fault := next((visit.fault for visit in visits if visit.fault), None):
            severity = Severity.LIMITED if any(not visit.fault for visit in linked) else Severity.FAILING
            message = f"A probe's answer is refused, as {fault}."
            return [
                SourceIssue(Source.PROBE, Reason.ERROR, severity, message, "Use the probe of this release of memslope.")
            ]
        if linked or not self._advice:
            return [_SILENT] if any(now - visit.heard >= _SILENT_SECONDS for visit in linked) else []
        if self._alone_since is not None and now - self._alone_since >= _PATIENCE_SECONDS and not self._ever_answered:
            return [SourceIssue(Source.PROBE, Reason.NOT_FOUND, Severity.ABSENT, f"{MISSING} {self._advice}")]
        return [_WAITING]


def _headroom(findings: Findings, process: Process) -> float | None:
    for finding in findings.shown:
        reading = finding.reading
        if reading.subject.matches(Scope.CONTAINER, Resource.HOST) and reading.subject.container == process.container:
            return reading.limit and reading.limit - (reading.occupied or 0)
    return None
