"""One watch of a running job, from the first check to its findings."""

import signal
import time
from typing import NamedTuple

from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.settings import Settings
from memslope.attach.probes import AttachProbes, describe
from memslope.attach.progress import ProgressDisplay
from memslope.attach.refusal import AttachRefusedError
from memslope.collectors.gpu.backend import GpuReader
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.process.process import Process
from memslope.collectors.sampler import Sampler, SamplerSettings
from memslope.detector.detector import DEFAULT_SUSTAIN
from memslope.detector.replay_buffer import fitted_sustain
from memslope.model.evidence import Advice
from memslope.model.findings import Findings
from memslope.model.issues import AGENT_ERROR, Reason
from memslope.model.samples import Resource, Scope
from memslope.reports.phrases import brief_look_caveat
from memslope.units import MIB, format_duration

_SAMPLES, _MIN_INTERVAL, _MAX_INTERVAL = 240, 0.1, 1.0
_ENTRY_SECONDS = 5.0  # The first sample waits this long for the probes, whose own memory is no growth.
_OVERTIME_SHARE, _MAX_OVERTIME_SECONDS = 0.25, 15.0  # For an inspection that is under way at the end.
_MIN_POD_ROOM = 96 * MIB
_POLL_SECONDS = 0.1
# Ctrl-Z too, as the job's main thread must not be left standing while memslope is.
_ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP}


class CannotAttachError(Exception):
    """None of the job's Python processes can be entered, for a reason that the user can remove."""

    def __init__(self, process: Process, refusal: AttachRefusedError) -> None:
        message = describe(process, refusal)
        self.refusal, self.problem = refusal, message[0].lower() + message[1:]
        super().__init__(f"{self.problem} {refusal.fix}")


class Watched(NamedTuple):
    """What came of a watch."""

    findings: Findings
    outcome: str  # Such as `watched pid 41 for 60 s`.
    ended_by: int | None  # The signal that cut it short.


def interval_for(duration: float) -> float:
    return min(max(duration / _SAMPLES, _MIN_INTERVAL), _MAX_INTERVAL)


def take_over_signals() -> None:
    """Call before any thread starts. These signals then end the watch in order, and never a step of it."""
    heeded = {number for number in _ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, heeded | {signal.SIGTTOU})  # That would stop it for writing its progress.


class Watch:
    """Watches a target for `duration` seconds. `name` is what the user knows it by."""

    def __init__(
        self,
        name: str,
        platform: Platform,
        target: Target,
        gpus: GpuReader,
        sampling: SamplerSettings,
        duration: float,
        *,
        may_enter: bool = True,
    ) -> None:
        self._name, self._duration, self._in_pod = name, duration, platform.is_pod
        self._probes = AttachProbes(platform, duration, may_enter=may_enter)
        self._sampler = Sampler(platform, target, gpus, sampling, self._probes)
        self._settings = Settings(sampling, fitted_sustain(DEFAULT_SUSTAIN, duration), will_finish=True)
        self._loop, self._display = SamplingLoop(sampling.interval), ProgressDisplay(duration)
        self._may_enter = may_enter
        self._signal: int | None = None

    def run(self) -> Watched:
        """Raises CannotAttachError."""
        try:
            self._enter()
            monitor = self._new_monitor()
            self._loop.start(monitor)
            try:
                ending = self._wait(monitor)
            finally:
                self._loop.stop()
            issues = self._probes.final_issues()
        finally:
            self._display.clear()
            self._sampler.interrupt()
            self._sampler.close()
        advice = None if self._may_enter else Advice.USE_PROBE
        findings = monitor.analyzer.finish_brief_look(advice, self._probes.footprint())
        findings = findings._replace(issues=(*findings.issues, *issues))
        if self._loop.has_failed:
            findings = findings.with_issue(AGENT_ERROR)
        findings = findings._replace(notes=(brief_look_caveat(findings),))
        outcome = f"watched {self._name} for {format_duration(round(findings.time, 1))}{ending}"
        return Watched(findings, outcome, self._signal)

    def _new_monitor(self) -> JobMonitor:
        self._sampler.clock.restart()
        monitor = JobMonitor(self._sampler, self._settings)
        monitor.show_notices = lambda notices: None
        return monitor

    def _enter(self) -> None:
        """Get a probe into the trainers, by samples that do not count."""
        give_up = time.monotonic() + _ENTRY_SECONDS
        # The first sample starts the deliveries. The second finds out whether a job's own probe has turned us away.
        for _ in range(2):
            self._new_monitor().step()
            self._pause()
            while self._probes.deliveries() and not self._pause() and time.monotonic() < give_up:
                self._probes.start_deliveries()
        refusals = self._probes.refusals()
        fixable = [(process, refusal) for process, refusal in refusals if refusal.can_be_lifted]
        if fixable and not self._probes.has_any_probe() and not self._probes.deliveries():
            raise CannotAttachError(*fixable[0])
        self._display.say(f"watching {self._name} for {format_duration(self._duration)}.")
        for process, refusal in refusals[:1]:
            self._display.say(f"{describe(process, refusal)} It is watched from outside.", "yellow")

    def _wait(self, monitor: JobMonitor) -> str:
        """Show the progress until the watch ends. Returns what to say of an early end."""
        overtime = min(_OVERTIME_SHARE * self._duration, _MAX_OVERTIME_SECONDS)
        give_up = time.monotonic() + self._duration + overtime
        while not self._pause():
            findings, inspected = monitor.status.findings, self._probes.inspected()
            if any(issue.reason is Reason.NO_PROCESSES for issue in findings.issues):
                return ", until it ended"
            if self._probes.is_job_stopped():
                return ", until it was stopped"
            if self._in_pod and _room(findings) < _MIN_POD_ROOM:
                return ", and left as it neared its memory limit, under which memslope counts too"
            if (findings.time >= self._duration and not inspected) or time.monotonic() >= give_up:
                return ""
            self._display.update(findings, inspected.pid if inspected else None)
        return ", until interrupted"

    def _pause(self) -> bool:
        """Wait a moment. Returns whether a signal has ended the watch."""
        if not self._signal:
            time.sleep(_POLL_SECONDS)
            received = signal.sigtimedwait(_ENDING_SIGNALS, 0)
            self._signal = received.si_signo if received else None
        return bool(self._signal)


def _room(findings: Findings) -> float:
    totals = (f.reading for f in findings.shown if f.subject.matches(Scope.CONTAINER, Resource.HOST))
    return min((total.limit - (total.occupied or 0) for total in totals if total.limit), default=float("inf"))
