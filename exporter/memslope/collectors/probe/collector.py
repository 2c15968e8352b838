"""The collector that connects to the job's probes and polls them. It also finds the runtime of a process that grows."""

from collections import defaultdict
from contextlib import suppress

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.platform import Platform
from memslope.collectors.probe.pools import with_pools
from memslope.collectors.probe.progress import JobProgress
from memslope.collectors.probe.protocol import MessageError, Pool, ProbeConnection, ProgressReport
from memslope.collectors.probe.runtime import find_runtime
from memslope.collectors.probe.schedule import COUNTERS, SnapshotSchedule
from memslope.collectors.process.identity import is_data_worker
from memslope.collectors.process.process import Process
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import ProbeResult, Resource, Role, Scope

PROBE_MISSING = "The probe was asked for, but no process has one."
_MAX_CONNECTIONS = 64
_MAX_RETRY_SECONDS = 30.0
_SILENT_SECONDS = 60.0
_MISSING_AFTER_SECONDS = 30.0
_RUNTIME_CHECKS_PER_SAMPLE = 2
_MIN_RUNTIME_CHECK_SECONDS = 2.0
_NO_RESULT = ProbeResult()


class _ProbeSession:
    """The connection to one process's probe, if it has one, and what has been learnt of that process."""

    def __init__(self, process: Process, now: float) -> None:
        self.process, self.result, self.schedule = process, _NO_RESULT, SnapshotSchedule()
        self.first_seen = self.connect_at = self.check_runtime_at = self.answered_at = now
        self.connection: ProbeConnection | None = None
        self.pools: tuple[Pool, ...] = ()
        self.progress: ProgressReport | None = None
        self.error: str | None = None  # Why its last answer was refused.
        self._size_at_snapshot = 0

    def connect(self, now: float) -> None:
        """Try to connect, less often as the process ages. Workers are skipped: a snapshot would copy shared pages."""
        self.connect_at = now + min((now - self.first_seen) / 2, _MAX_RETRY_SECONDS)
        identity = self.process.identity
        if not (identity.traits.forked or is_data_worker(identity.traits) or identity.role is Role.LAUNCHER):
            with suppress(OSError):
                self.connection = ProbeConnection(self.process.pid)
                self.answered_at, self.schedule = now, SnapshotSchedule()

    def poll(self, connection: ProbeConnection, now: float, *, has_forks: bool) -> None:
        """Take the answer to the last request, if it has come, and send the next."""
        try:
            request = (connection.waiting_for or "").partition(" ")[0]
            if request and (answer := connection.receive()):
                self.pools, self.answered_at, self.error = answer.pools, now, None
                self.progress = answer.progress
                self.result, size = self.result._replace(has_probe=True), self.process.memory.held
                if diffs := self.schedule.note_answer(request, answer, now):
                    growth = max(0, size - self._size_at_snapshot)
                    self.result = self.result._replace(heap_diffs=diffs, snapshot_time=now, host_growth=growth)
                if answer.took_snapshot:
                    self._size_at_snapshot = size
            if not connection.waiting_for:
                request = self.schedule.next_request(now)
                connection.send(f"{request} shared" if has_forks and request != COUNTERS else request)
        except MessageError as error:
            self.error, self.connect_at = str(error), now + _MAX_RETRY_SECONDS
            self.disconnect()
        except OSError:
            self.disconnect()

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection, self.pools, self.progress = None, (), None


class ProbeCollector(Collector):
    """Adds the allocators' counters to the readings, and the job's progress and heap snapshots to the sample."""

    name, source = "probe", Source.PROBE

    def __init__(self, platform: Platform) -> None:
        self._procfs, self._advice = platform.procfs, platform.probe_advice
        self._sessions: dict[Process, _ProbeSession] = {}
        self._unconnected_since: float | None = None
        self._ever_answered = False
        self._progress = JobProgress()

    def collect(self, sample: SampleBuilder) -> None:
        now, sessions = sample.time, self._sessions
        sample.probed = bool(self._advice)
        for process in [process for process in sessions if not process.alive]:
            sessions.pop(process).disconnect()
        connected = [session for session in sessions.values() if session.connection]
        for process in sample.processes.values():
            session = sessions.get(process) or sessions.setdefault(process, _ProbeSession(process, now))
            if not session.connection and now >= session.connect_at and len(connected) < _MAX_CONNECTIONS:
                session.connect(now)
                connected += [session] if session.connection else []
        if connected:
            with_forks = {process.parent for process in sample.processes.values() if process.identity.traits.forked}
            for session in connected:
                assert session.connection
                session.poll(session.connection, now, has_forks=session.process in with_forks)
                self._ever_answered |= session.result.has_probe
            connected = [session for session in connected if session.connection]
        if pools := {s.process: s.pools for s in connected if s.pools and now - s.answered_at < _SILENT_SECONDS}:
            sample.readings = with_pools(sample.readings, pools)
        sample.progress = self._progress.update({s.process.pid: s.progress for s in connected if s.progress})
        errors = [session.error for session in sessions.values() if session.error]
        sample.probes = {p.key: session.result for p, session in sessions.items() if session.result is not _NO_RESULT}
        sample.probed |= bool(connected or errors)
        if issue := self._find_issue(connected, errors, now):
            sample.issues.append(issue)

    def plan_snapshots(self, findings: Findings, sustain: float) -> None:
        """Plan heap snapshots, and find the runtime, of the processes that grow."""
        growing: dict[int | None, list[Finding]] = defaultdict(list)
        for finding in findings.shown:
            if finding.assessment.onset is not None and finding.reading.subject.scope is Scope.PROCESS:
                growing[finding.reading.subject.pid].append(finding)
        checks_left, now = _RUNTIME_CHECKS_PER_SAMPLE, findings.time
        for process, session in self._sessions.items():
            if session.connection:
                session.schedule.plan(growing.get(process.pid, ()), _host_headroom(findings, process), now, sustain)
            if checks_left and process.pid in growing and now >= session.check_runtime_at:
                checks_left -= 1
                # A program may load an interpreter later, or exec another.
                session.check_runtime_at = now + max(_MIN_RUNTIME_CHECK_SECONDS, now - session.first_seen)
                with suppress(OSError):
                    runtime = find_runtime(self._procfs, process.pid) or session.result.runtime
                    session.result = session.result._replace(runtime=runtime)

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].disconnect()

    def _find_issue(self, connected: list[_ProbeSession], errors: list[str], now: float) -> SourceIssue | None:
        if connected or not self._sessions:
            self._unconnected_since = None
        elif self._unconnected_since is None:
            self._unconnected_since = now
        if errors:
            severity = Severity.LIMITED if any(not session.error for session in connected) else Severity.FAILING
            message, fix = f"A probe's answer is refused, as {errors[0]}.", "Use the probe of this release of memslope."
            return SourceIssue(self.source, Reason.ERROR, severity, message, fix)
        if any(now - session.answered_at >= _SILENT_SECONDS for session in connected):
            fix = "Its process may be stopped, or stuck in native code."
            return SourceIssue(
                self.source, Reason.SILENT, Severity.LIMITED, "A probe has been silent for a minute.", fix
            )
        if connected or not self._advice:
            return None
        since = self._unconnected_since
        if since is not None and now - since >= _MISSING_AFTER_SECONDS and not self._ever_answered:
            return SourceIssue(self.source, Reason.NOT_FOUND, Severity.ABSENT, f"{PROBE_MISSING} {self._advice}")
        return SourceIssue(self.source, Reason.WAITING, Severity.ABSENT, "No probe has answered yet.")


def _host_headroom(findings: Findings, process: Process) -> float | None:
    """The bytes that are left under the host memory limit of a process's container, if that is known."""
    for finding in findings.shown:
        reading = finding.reading
        if reading.subject.matches(Scope.CONTAINER, Resource.HOST) and reading.subject.container == process.container:
            return reading.limit and reading.limit - (reading.occupied or 0)
    return None
