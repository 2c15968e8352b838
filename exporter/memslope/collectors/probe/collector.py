"""The collector that connects to the job's probes and polls them. It also finds the runtime of a process that grows."""

from collections import Counter
from collections.abc import Iterable, Mapping

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.platform import Platform
from memslope.collectors.probe.error_events import ErrorEvents
from memslope.collectors.probe.pools import with_pools
from memslope.collectors.probe.progress import JobProgress
from memslope.collectors.probe.schedule import RecentRise, growth_by_process
from memslope.collectors.probe.session import NO_RESULT, ProbeSession
from memslope.collectors.process.process import Process
from memslope.model.findings import Findings
from memslope.model.heap import RefusalReason
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Resource, Role, Scope

PROBE_MISSING = "The probe was asked for, but no process has one."
_COUNTERS_ONLY = "The probe does not know this build of Python, so it gives counters only, and no holder or line."
_MAX_CONNECTIONS = _MAX_IDLE_CONNECTIONS = 64
_SILENT_SECONDS = 60.0
_MISSING_AFTER_SECONDS = 30.0
_USUAL_EXIT_SECONDS, _MAX_EXIT_SECONDS = 0.5, 60.0
_RUNTIME_CHECKS_PER_SAMPLE = 2
_MIN_RUNTIME_CHECK_SECONDS = 2.0


class ProbeCollector(Collector):
    """Adds the allocators' counters to the readings, and the job's progress, inspections and errors to the sample."""

    name, source = "probe", Source.PROBE

    def __init__(self, platform: Platform) -> None:
        self._procfs, self._advice = platform.procfs, platform.probe_advice
        self._sessions: dict[Process, ProbeSession] = {}
        self._unconnected_since: float | None = None
        self._ever_answered = False
        self._progress = JobProgress()
        self._error_events = ErrorEvents()

    @property
    def is_inspecting(self) -> bool:
        """Whether a probe may make a copy of its process before the next sample."""
        return any(session.is_inspecting for session in self._sessions.values())

    def collect(self, sample: SampleBuilder) -> None:
        now, sessions = sample.time, self._sessions
        sample.probed = bool(self._advice)
        ended = self._end_sessions()
        connected = [session for session in sessions.values() if session.connection]
        for process in sample.processes.values():
            session = sessions.get(process) or sessions.setdefault(process, self._new_session(process, now))
            if not session.connection and now >= session.connect_at and len(connected) < _MAX_CONNECTIONS:
                session.connect(now)
                connected += [session] if session.connection else []
        if connected:
            connected = self._poll(connected, sample)
        self._listen_to_workers(now)
        self._add_errors(sample, [*ended, *sessions.values()])
        pools = {s.process: s.pools for s in connected if s.pools and now - s.answered_at < _SILENT_SECONDS}
        self._error_events.note_sample(sample.readings, pools)
        if pools:
            sample.readings = with_pools(sample.readings, pools)
        _set_aside_slow_exits(sample, sessions)
        sample.progress = self._progress.update({s.process.pid: s.progress for s in connected if s.progress})
        errors = [session.error for session in sessions.values() if session.error]
        sample.probes = {p.key: session.result for p, session in sessions.items() if session.result is not NO_RESULT}
        sample.probed |= bool(connected or errors)
        if issue := self._find_issue(connected, errors, now):
            sample.issues.append(issue)

    def collect_last_events(self, sample: SampleBuilder) -> None:
        ended = self._end_sessions()
        for session in self._sessions.values():
            session.read_unread_errors()
        self._add_errors(sample, [*ended, *self._sessions.values()])

    def _end_sessions(self) -> list[ProbeSession]:
        """End and return those whose process has gone."""
        ended = [self._sessions.pop(process) for process in list(self._sessions) if not process.alive]
        for session in ended:
            session.disconnect()
            if self._ever_answered:
                self._error_events.note_ended(session.process)
        return ended

    def _listen_to_workers(self, now: float) -> None:
        places = _MAX_IDLE_CONNECTIONS - sum(bool(session.idle_connection) for session in self._sessions.values())
        for session in self._sessions.values():
            if places and not (session.connection or session.idle_connection) and now >= session.connect_at:
                session.connect_idly(now)
                places -= bool(session.idle_connection)

    def _add_errors(self, sample: SampleBuilder, sessions: Iterable[ProbeSession]) -> None:
        reports = []
        for session in sessions:
            reports += [(session.process, report) for report in session.allocation_errors]
            session.allocation_errors.clear()
        if reports:
            sample.errors += self._error_events.convert(reports, [*self._sessions])
            sample.ordinary_errors += [process.key for process, report in reports if report.error is None]

    def _new_session(self, process: Process, now: float) -> ProbeSession:
        return ProbeSession(process, now)

    def _poll(self, connected: list[ProbeSession], sample: SampleBuilder) -> list[ProbeSession]:
        """Take the answers and send the next requests. Returns the sessions that are still connected."""
        for session in connected:
            session.receive(sample.time)
            self._ever_answered |= session.result.has_probe
        chosen = _next_to_inspect(connected, sample.time)
        with_forks = {process.parent for process in sample.processes.values() if process.identity.traits.forked}
        for session in connected:
            if not session.is_needed:
                session.disconnect()
            session.send(sample.time, may_inspect=session is chosen, has_forks=session.process in with_forks)
        return [session for session in connected if session.connection]

    def plan_snapshots(self, findings: Findings, sustain: float) -> None:
        """Plan the inspections, and find the runtime, of the processes that grow."""
        trainers = [process.pid for process in self._sessions if process.identity.role in (Role.MAIN, Role.RANK)]
        growing = growth_by_process(findings.shown, trainers)
        checks_left, now = _RUNTIME_CHECKS_PER_SAMPLE, findings.time
        is_short_run = self._ever_answered and sustain < (findings.sustain or 0)
        for process, session in self._sessions.items():
            its_growth = growing.get(process.pid, [])
            rate = session.recent_rise.add(now, process.memory.held, sustain) if is_short_run else 0
            if its_growth or rate or session.schedule.still_grows:
                session.room = host_headroom(findings, process)
                session.schedule.plan(its_growth, now, sustain, rate)
                if session.released_schedule:
                    session.released_schedule.plan(its_growth, session.room, now, sustain)
            if session.schedule.note_work_began(findings.work_began, now):
                session.recent_rise = RecentRise()
            grows_itself = any(finding.subject.scope is Scope.PROCESS for finding in its_growth)
            if checks_left and (grows_itself or rate) and now >= session.check_runtime_at:
                checks_left -= 1
                # A program may load an interpreter later, or exec another.
                session.check_runtime_at = now + max(_MIN_RUNTIME_CHECK_SECONDS, now - session.first_seen)
                session.look_up_runtime(self._procfs)

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].disconnect()

    def _find_issue(self, connected: list[ProbeSession], errors: list[str], now: float) -> SourceIssue | None:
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
        if any(s.result.refusal and s.result.refusal.reason is RefusalReason.UNKNOWN_PYTHON for s in connected):
            fix = "Use CPython 3.9 to 3.14 with the GIL, or a newer memslope."
            return SourceIssue(self.source, Reason.UNSUPPORTED, Severity.LIMITED, _COUNTERS_ONLY, fix)
        if connected or not self._advice:
            return None
        since = self._unconnected_since
        if since is not None and now - since >= _MISSING_AFTER_SECONDS and not self._ever_answered:
            return SourceIssue(self.source, Reason.NOT_FOUND, Severity.ABSENT, f"{PROBE_MISSING} {self._advice}")
        return SourceIssue(self.source, Reason.WAITING, Severity.ABSENT, "No probe has answered yet.")


def _set_aside_slow_exits(sample: SampleBuilder, sessions: Mapping[Process, ProbeSession]) -> None:
    """Mark readings as stale while an interpreter shuts down. That can take seconds, and is no levelling off."""
    times = ((process.pid, session.exiting_since) for process, session in sessions.items())
    exiting = {pid for pid, since in times if since and _USUAL_EXIT_SECONDS <= sample.time - since < _MAX_EXIT_SECONDS}
    if not exiting:
        return
    trainers = {process.pid for process in sessions if process.identity.role in (Role.MAIN, Role.RANK)}
    job_is_ending = bool(trainers) and trainers <= exiting
    sample.readings = [
        reading._replace(stale=True) if job_is_ending or reading.subject.pid in exiting else reading
        for reading in sample.readings
    ]


def _next_to_inspect(sessions: list[ProbeSession], now: float) -> ProbeSession | None:
    """One process at a time, as each inspection takes of the same memory. The fastest of the least inspected is next.

    The workers of one parent count together, since they run the same code.
    """
    if any(session.is_inspecting and now - session.answered_at < _SILENT_SECONDS for session in sessions):
        return None
    done: Counter[object] = Counter()
    for session in sessions:
        done[_alike(session)] += session.schedule.done

    def turn(session: ProbeSession) -> tuple[int, float]:
        wanted = session.schedule.wanted
        return done[_alike(session)], -(wanted.host + wanted.gpu if wanted else 0)

    # One rank's pause stalls them all, so those that have their answer share one rest.
    rested = now >= max((s.schedule.rested_at for s in sessions if s.schedule.is_answered), default=0)
    wanted = (s for s in sessions if s.schedule.wanted and (rested or not s.schedule.is_answered))
    ready = (s for s in wanted if s.result.has_probe and not s.released_schedule)
    return min((s for s in ready if s.connection and not s.connection.waiting_for), key=turn, default=None)


def _alike(session: ProbeSession) -> object:
    return ("workers", session.process.parent) if session.is_worker else session.process


def host_headroom(findings: Findings, process: Process) -> float | None:
    """The bytes that are left under the host memory limit of a process's container, if that is known."""
    for finding in findings.shown:
        reading = finding.reading
        if reading.subject.matches(Scope.CONTAINER, Resource.HOST) and reading.subject.container == process.container:
            return reading.limit and reading.limit - (reading.occupied or 0)
    return None
