"""The probe collector of `attach`. It asks the probe that a process has, and else loads one where that is worth it."""

from contextlib import suppress

from memslope.attach.delivery import Delivery
from memslope.attach.refusal import AttachRefusedError, Obstacle, unsupported
from memslope.attach.session import AttachSession
from memslope.collectors.base import SampleBuilder
from memslope.collectors.kernel.procfs import age_of, read_status
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import ProbeCollector, host_headroom
from memslope.collectors.probe.schedule import growth_by_process
from memslope.collectors.process.process import Process
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Role
from memslope.units import MIB

_MAX_ENTERED = 24  # Processes, in one watch.
_MAX_AT_ONCE = 4  # Each is stopped for longer while memslope is busy with others.
_RISE_WINDOW_SHARE = 0.9  # Of the watch so far.
_BYTES_PER_PROBE = 16 * MIB  # With the pages that it makes a forked worker copy.
_MUCH_FASTER = 3
_CANCEL_SECONDS = 5.0
_SILENT = "its main thread ran no Python code in that time, as in a long call of native code or a blocked write"


class AttachProbes(ProbeCollector):
    """Trainers and other processes on a GPU get a probe at once, for their counters. The rest get one if they grow."""

    _sessions: dict[Process, AttachSession]  # type: ignore[assignment]

    def __init__(self, platform: Platform, duration: float, *, may_enter: bool) -> None:
        """Without `may_enter`, only probes that the job has already are asked."""
        super().__init__(platform)
        self._duration, self._may_enter = duration, may_enter
        self._entered: list[AttachSession] = []  # Those that have ended too.
        self._entered_late: list[AttachSession] = []
        self._now = 0.0
        self._gpu_files = platform.gpu_backend.compute_nodes

    def _new_session(self, process: Process, now: float) -> AttachSession:
        session = AttachSession(process, now, self._duration)
        if not session.is_worker and not session.is_trainer and process.identity.role is not Role.LAUNCHER:
            with suppress(OSError):
                session.needs_probe = self._procfs.holds_open(process.pid, self._gpu_files)
        return session

    def collect(self, sample: SampleBuilder) -> None:
        self._now = sample.time
        super().collect(sample)
        sample.probed = any(session.result.has_probe for session in self._sessions.values())

    def plan_snapshots(self, findings: Findings, sustain: float) -> None:
        """Plan the inspections, and start to load the probes that they need."""
        sessions, now = list(self._sessions.values()), findings.time
        growing = growth_by_process(findings.shown, [s.process.pid for s in sessions if s.is_trainer])
        rates = {}
        for session in sessions:
            its_growth = growing.get(session.process.pid, [])
            rise = session.recent_rise.add(now, session.process.memory.held, _RISE_WINDOW_SHARE * now)
            session.room = host_headroom(findings, session.process)
            session.needs_probe |= session.is_trainer  # A shell may just have become one.
            if (its_growth or rise) and now >= session.schedule.first_at:
                session.needs_probe, rates[session] = True, max(rise, sum(finding.slope for finding in its_growth))
                session.schedule.plan_for_growth(its_growth, rise, now)
                self._note_runtime(session)
            else:
                is_chosen = session.needs_probe and not session.is_worker
                age, swing = age_of(session.process.started), session.recent_rise.swing()
                session.schedule.plan_without_growth(age, swing, now, is_chosen=is_chosen)
            if session.released_schedule:
                session.released_schedule.plan(its_growth, session.room, now, sustain / 2)
        self._put_fastest_first(rates)
        self.start_deliveries()

    def _put_fastest_first(self, rates: dict[AttachSession, float]) -> None:
        """There is time for few inspections, so a process gives way to one that grows much faster and awaits one."""
        waiting = (s for s in rates if s.schedule.wanted and not s.schedule.done and self._may_get_probe(s))
        fastest = max((rates[session] for session in waiting), default=0.0)
        for session in self._sessions.values():
            if _MUCH_FASTER * rates.get(session, 0.0) < fastest:
                session.schedule.give_way()

    def _may_get_probe(self, session: AttachSession) -> bool:
        """Whether it has one, or may still be given one. Two of a parent's workers will do, as all are alike."""
        if session.connection or session.was_entered:
            return bool(session.connection or session.delivery)
        siblings = [
            s for s in self._entered if s.is_worker and s.process.alive and s.process.parent is session.process.parent
        ]
        return self._may_enter and len(self._entered) < _MAX_ENTERED and not (session.is_worker and len(siblings) >= 2)

    def start_deliveries(self) -> None:
        """Begin to enter the processes that need a probe and have none of their own."""
        for session in [s for s in self._sessions.values() if s.needs_probe and not s.was_entered and not s.connection]:
            if len(self.deliveries()) >= _MAX_AT_ONCE or not self._may_get_probe(session):
                continue
            session.connect(self._now)
            if not session.connection:
                if session not in self._entered:
                    self._entered.append(session)
                if self._now:
                    self._entered_late.append(session)
                session.enter()

    def deliveries(self) -> list[Delivery]:
        """Those that are under way."""
        return [session.delivery for session in self._entered if session.delivery and session.delivery.is_alive()]

    def refusals(self) -> list[tuple[Process, AttachRefusedError]]:
        """Of the processes that should have had a probe."""
        found = ((s, s.refusal or (s.delivery and s.delivery.refusal)) for s in self._entered if not _has_ended_well(s))
        return [(s.process, refusal) for s, refusal in found if refusal and _concerns_python(s.process, refusal)]

    def footprint(self) -> int:
        """The memory that the probes which were loaded after the first sample may have taken."""
        return _BYTES_PER_PROBE * sum(session.result.has_probe for session in self._entered_late)

    def has_any_probe(self) -> bool:
        return any(s.connection or (s.delivery and s.delivery.connection) for s in self._sessions.values())

    def is_job_stopped(self) -> bool:
        """Whether all its trainers are, as after Ctrl-Z. To go on would take that for a leak's end."""
        states = []
        for session in list(self._sessions.values()):
            with suppress(OSError):
                states += [read_status(session.process.pid)["State"]] if session.is_trainer else []
        return bool(states) and all(state.startswith("T") for state in states)

    def inspected(self) -> Process | None:
        return next((session.process for session in list(self._sessions.values()) if session.is_inspecting), None)

    def final_issues(self) -> tuple[SourceIssue, ...]:
        """One for each way in which processes went without a probe. Call it before `close`."""
        silent = unsupported(_SILENT, "Try a longer --duration.")
        unanswered = [(s.process, silent) for s in self._entered if s.delivery in self.deliveries() and s.process.alive]
        first_by_reason: dict[str, SourceIssue] = {}
        for process, refusal in self.refusals() + unanswered:
            message = describe(process, refusal)
            issue = SourceIssue(Source.PROBE, Reason.NOT_ATTACHED, Severity.LIMITED, message, refusal.fix)
            first_by_reason.setdefault(refusal.reason, issue)
        return tuple(first_by_reason.values())

    def close(self) -> None:
        deliveries = [session.delivery for session in self._entered if session.delivery]
        for delivery in deliveries:
            delivery.cancelled.set()
        super().close()
        for delivery in deliveries:
            delivery.join(_CANCEL_SECONDS)
            if delivery.connection:
                delivery.connection.close()

    def _note_runtime(self, session: AttachSession) -> None:
        if not session.knows_runtime:
            session.knows_runtime = True
            session.look_up_runtime(self._procfs)


def describe(process: Process, refusal: AttachRefusedError) -> str:
    return f"Cannot look inside {process.identity.name} (pid {process.pid}): {refusal.reason}."


def _has_ended_well(session: AttachSession) -> bool:
    """A process that has had its probe may have been tried again as it died."""
    return session.result.has_probe and not session.process.alive


def _concerns_python(process: Process, refusal: AttachRefusedError) -> bool:
    """Without the rights to read a process, only its name tells whether it is Python."""
    if refusal.obstacle in (Obstacle.USER, Obstacle.RIGHTS):
        traits = process.identity.traits
        return traits.program.startswith(("python", "ray::")) or traits.comm.startswith((b"python", b"pt_"))
    return refusal.obstacle is not Obstacle.NOT_CPYTHON
