"""`memslope run`: starts a command, watches it until it ends, and sums up the run."""

import logging
import os
import signal
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from memslope.agent.conclusion import final_findings, write_results
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.agent.recorder import RecordingWriter
from memslope.agent.routes import AgentRoutes, serve_on
from memslope.agent.settings import Settings
from memslope.agent.supervisor import Supervisor
from memslope.analysis.deaths.exhaustion import ending_signal
from memslope.analysis.overrides import only_launched
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.launchers.command import launcher_of
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import PROBE_MISSING
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler
from memslope.collectors.shm.mount import size_if_full
from memslope.console import Console
from memslope.detector.assessment import Verdict
from memslope.logs import internal_errors
from memslope.model.events import DeathKind, JobExit
from memslope.model.findings import Findings
from memslope.signals import SIGNAL_STATUS_BASE
from memslope.units import format_duration
from memslope.web.server import Server

_FIRST_GPU_READ_SECONDS = 2.0
_LAST_KILL_SECONDS = 2.0
_PROBE_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "probe", "boot")
_PROBE_ADVICE = "It needs CPython 3.9 or later, started without -I, -E or -S, and with the PYTHONPATH it was given."
_OUTPUT_CLOSED = "The job has closed this pipe, so memslope does too. It prints no summary, but --report still works."

log = logging.getLogger(__name__)


class FinishedRun(NamedTuple):
    """How a command ended, and what its memory did."""

    exit_status: int  # As a shell would give it.
    outcome: str  # Such as `the job exited with status 0 after 3 h`.
    findings: Findings


class WatchedCommand:
    """One run of a command. Create it on the main thread: it takes over this process's signals."""

    def __init__(
        self,
        command: Sequence[str],
        settings: Settings,
        console: Console,
        recording: RecordingWriter | None,
        *,
        probe: bool,
        kept_descriptors: Collection[int] = (),
    ) -> None:
        """`kept_descriptors` are the inherited ones that the report or the recording goes to."""
        self._command, self._console, self._probe = command, console, probe
        self._supervisor = Supervisor(_PROBE_PATH if probe else None, kept_descriptors)
        self._supervisor.before_closing_stderr = self._say_last_line
        self._loop, self._procfs = SamplingLoop(settings.sampling.interval), Procfs()
        platform = Platform(self._procfs, _PROBE_ADVICE if probe else None)
        gpus = platform.gpu_backend.open_reader(self._loop.sample_soon, None)
        target = Target(self._procfs.own_pid(), with_root=False, launcher=launcher_of(command))
        sampler = Sampler(platform, target, gpus, settings.sampling)
        sampler.helper_pids = self._supervisor.helper_pids
        sampler.note_gpus_in_use(_FIRST_GPU_READ_SECONDS)
        self._monitor = JobMonitor(sampler, settings._replace(will_finish=True))
        self._monitor.listeners += [recording] if recording else []
        self._monitor.show_notices = lambda notices: console.write([(f"memslope: {n.text}", n.colour) for n in notices])

    def run(self, server: Server | None) -> FinishedRun:
        """Run the command to its end, and serve its metrics meanwhile if there is a server. Raises CannotRunError."""
        started = time.monotonic()
        self._supervisor.start(self._command)
        self._start_watching(server)
        status = self._supervisor.wait()
        length = format_duration(time.monotonic() - started)
        job = self._supervisor
        self._monitor.job_exit = JobExit(status, job.pid, job.peak, size_if_full(), job.children_touched)
        self._loop.stop()
        findings = final_findings(self._monitor, self._loop)
        if launcher := self._monitor.sampler.launchers.sole_launcher:
            findings = only_launched(findings, launcher.issue)
        outcome = _describe_end(status, length, findings)
        if self._supervisor.has_survivors():
            outcome += ", leaving processes behind"
        return FinishedRun(SIGNAL_STATUS_BASE - status if status < 0 else status, outcome, findings)

    def conclude(self, run: FinishedRun, report: str | None) -> bool:
        """Write the report and the summary, and return whether that worked. If Ctrl-C killed the job, die of it too."""
        console, findings = Console(shared=True), run.findings
        self._supervisor.exit_if_told_to(run.exit_status)
        saved = write_results(console, findings, run.outcome, report)
        has_probe = any(finding.probe.has_probe for finding in findings.shown)
        if self._probe and findings.verdict is not Verdict.UNKNOWN and not has_probe:
            console.print_line(f"{PROBE_MISSING} {_PROBE_ADVICE}", "yellow")
        self._supervisor.die_if_interrupted()
        return saved

    def _start_watching(self, server: Server | None) -> None:
        """No failure here may abandon the job. Under a tight `ulimit`, not even a thread can be started."""
        with internal_errors.caught(log, "Sampling could not be started, so the job runs unwatched"):
            self._loop.start(self._monitor)
        if server:
            with internal_errors.caught(log, "The server could not be started, so no metrics are served"):
                serve_on(server, AgentRoutes(self._loop.status))

    def _say_last_line(self) -> None:
        self._console.print_line(_OUTPUT_CLOSED, "yellow")
        self._console.flush()


def _describe_end(status: int, length: str, findings: Findings) -> str:
    kills = [death for death in findings.deaths if death.kind is DeathKind.OOM_KILL and death.certain]
    # A worker's kill an hour ago does not explain a SIGKILL now.
    if ending_signal(status) == signal.SIGKILL and kills and findings.time - kills[-1].time <= _LAST_KILL_SECONDS:
        return f"the job was OOM-killed after {length}"
    if status < 0:
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        return f"the job was killed by {name} after {length}"
    meanwhile = ", and the kernel OOM-killed a process meanwhile" if kills else ""
    return f"the job exited with status {status} after {length}{meanwhile}"
