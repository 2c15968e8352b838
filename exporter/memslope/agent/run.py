"""`memslope run`: starts a command, watches it until it ends, and sums up the run."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.recorder import RecordingWriter
from memslope.agent.routes import AgentRoutes, serve_on
from memslope.agent.settings import Settings
from memslope.agent.supervisor import Supervisor
from memslope.collectors.kernel.cgroup import count_oom_kills
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import PROBE_MISSING
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler
from memslope.console import Console
from memslope.detector.assessment import Verdict
from memslope.logs import internal_errors
from memslope.model.findings import Findings
from memslope.model.issues import AGENT_ERROR
from memslope.model.samples import Basis
from memslope.reports.files import write_report
from memslope.reports.summary import print_summary
from memslope.units import format_duration
from memslope.web.server import Server

_SIGNAL_STATUS_BASE = 128  # A shell reports a death by signal N as 128 + N.
_FIRST_GPU_READ_SECONDS = 2.0
_PROBE_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "probe", "boot")
_PROBE_ADVICE = "It needs CPython 3.9 or later, started without -I, -E or -S, and with the PYTHONPATH it was given."

log = logging.getLogger(__name__)


class FinishedRun(NamedTuple):
    """How a command ended, and what its memory did."""

    exit_status: int  # As a shell would give it.
    outcome: str  # Such as `the job exited with status 0 after 3 h`.
    findings: Findings


class WatchedCommand:
    """One run of a command. Create it on the main thread: it takes over this process's signals."""

    def __init__(self, settings: Settings, console: Console, recording: RecordingWriter | None, *, probe: bool) -> None:
        self._supervisor, self._probe = Supervisor(_PROBE_PATH if probe else None), probe
        self._loop, self._procfs = SamplingLoop(settings.sampling.interval), Procfs()
        platform = Platform(self._procfs, _PROBE_ADVICE if probe else None)
        gpus = platform.gpu_backend.open_reader(self._loop.sample_soon, None)
        sampler = Sampler(platform, Target(self._procfs.own_pid(), with_root=False), gpus, settings.sampling)
        sampler.helper_pids = self._supervisor.helper_pids
        sampler.note_gpus_in_use(_FIRST_GPU_READ_SECONDS)
        self._monitor = JobMonitor(sampler, settings._replace(will_finish=True))
        self._monitor.listeners += [recording] if recording else []
        self._monitor.show_notices = lambda notices: console.write([(f"memslope: {n.text}", n.colour) for n in notices])

    def run(self, command: Sequence[str], server: Server | None) -> FinishedRun:
        """Run the command to its end, and serve its metrics meanwhile if there is a server. Raises CannotRunError."""
        kills_before, started = count_oom_kills(self._procfs), time.monotonic()
        self._supervisor.start(command)
        try:
            self._loop.start(self._monitor)
            if server:
                serve_on(server, AgentRoutes(self._loop.status))
        finally:
            status = self._supervisor.wait()
        length = format_duration(time.monotonic() - started)
        self._loop.stop()
        # No bug may cost the job its exit status. The last live findings then stand in.
        findings = self._monitor.status.findings.with_issue(AGENT_ERROR)
        with internal_errors.caught(log, "The run could not be analyzed as a whole"):
            findings = self._monitor.analyzer.finish()
        if self._loop.has_failed:
            findings = findings.with_issue(AGENT_ERROR)
        oom_killed = (count_oom_kills(self._procfs) or 0) > (kills_before or 0)
        # The kill may be a neighbour's in the same cgroup. It counts for a job that failed, or has its own cgroup.
        oom_killed &= bool(status) or any(finding.reading.basis == Basis.CGROUP for finding in findings.shown)
        outcome = _describe_end(status, length, oom_killed=oom_killed)
        if self._supervisor.has_survivors():
            outcome += ", leaving processes behind"
        return FinishedRun(_SIGNAL_STATUS_BASE - status if status < 0 else status, outcome, findings)

    def conclude(self, run: FinishedRun, report: str | None) -> bool:
        """Write the report and the summary, and return whether that worked. If Ctrl-C killed the job, die of it too."""
        console, findings, saved = Console(shared=True), run.findings, not report
        with internal_errors.caught(log, "The report or the summary could not be written"):
            saved = not report or write_report(report, [(None, findings)], console, run.outcome)
            print_summary(console, findings, run.outcome)
        has_probe = any(finding.probe.has_probe for finding in findings.shown)
        if self._probe and findings.verdict is not Verdict.UNKNOWN and not has_probe:
            console.print_line(f"{PROBE_MISSING} {_PROBE_ADVICE}", "yellow")
        self._supervisor.die_if_interrupted()
        return saved


def _describe_end(status: int, length: str, *, oom_killed: bool) -> str:
    if status in (-signal.SIGKILL, _SIGNAL_STATUS_BASE + signal.SIGKILL) and oom_killed:
        return f"the job was OOM-killed after {length}"
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"the job was killed by {name} after {length}"
    meanwhile = ", and the kernel OOM-killed a process meanwhile" if oom_killed else ""
    return f"the job exited with status {status} after {length}{meanwhile}"
