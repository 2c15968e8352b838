"""Notices when the processes that `agent` watches have ended, and then prints the summary and writes the report."""

import logging
import threading
from functools import cached_property

from memslope import logs
from memslope.agent.conclusion import final_findings, write_results
from memslope.agent.listener import Listener
from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.analysis.needs import suggest_for_run
from memslope.console import BackgroundConsole, Console, Line
from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Source
from memslope.model.samples import Sample
from memslope.units import format_duration

_CLOSE_SECONDS = 10.0  # How long a stopping agent waits for a report that is being written.
_NO_PROCESSES = Source.PROCFS, Reason.NO_PROCESSES

log = logging.getLogger(__name__)


class JobEnd(Listener):
    """Sums up a job when its last process ends, or else when the agent stops. The monitor needs `will_finish`.

    The agent stays up: in a pod, its exit would count as a restart. Without `pid`, processes that come later are
    another job.
    """

    def __init__(self, monitor: JobMonitor, loop: SamplingLoop, pid: int | None, report: str | None) -> None:
        self.report_failed = False
        self._monitor, self._loop, self._pid, self._report = monitor, loop, pid, report
        self._running = pid is not None  # It was there when the options were checked.
        self._began = 0.0
        self._ended: float | None = None  # When the last job that was summed up had ended.
        self._reported = False, -1.0  # Whether the job in the report leaked or died, and how long it was watched.
        self._lock = threading.Lock()

    def __call__(self, sample: Sample, findings: Findings) -> None:
        # Processes that cannot be read may still be running.
        if sample.is_incomplete or any(i.source == Source.PROCFS and i.source_is_down for i in sample.issues):
            return
        has_processes = all(issue.key != _NO_PROCESSES for issue in sample.issues)
        with self._lock:
            if has_processes and not self._running:
                self._running, self._began = True, sample.time
            elif self._running and not has_processes:
                if self._pid:
                    log.info("process %d and its descendants have ended. There is nothing left to watch.", self._pid)
                self._conclude(f"the job of process {self._pid} ended" if self._pid else "all processes ended")

    def close(self) -> None:
        if not self._lock.acquire(timeout=_CLOSE_SECONDS):
            log.error("the summary and the report are not finished, and the agent stops without them")
            self.report_failed = bool(self._report)
            return
        try:
            if self._running or self._ended is None:
                self._conclude("the agent was stopped")
        finally:
            self._lock.release()

    def _conclude(self, event: str) -> None:
        findings = final_findings(self._monitor, self._loop)
        if self._running:
            findings = findings._replace(issues=tuple(i for i in findings.issues if i.key != _NO_PROCESSES))
        if self._ended is not None:
            findings = _seen_after(findings, self._ended)
        self._running, self._ended = False, findings.time
        length = findings.time - self._began
        # A visit with a shell must not replace the report on the trainer.
        weight = findings.verdict is Verdict.LEAKING or bool(findings.deaths), length
        report = self._report if weight > self._reported else None
        if self._report and not report:
            log.info("%s keeps an earlier job, which leaked, died or ran for longer", self._report)
        # The summary has a queue of its own, and must come after what was logged before it.
        for handler in logging.getLogger().handlers:
            handler.flush()
        saved = write_results(self._console, findings, f"{event} after {format_duration(length)} of watching", report)
        self._console.flush()
        if report:
            self.report_failed, self._reported = not saved, weight if saved else self._reported

    @cached_property
    def _console(self) -> Console:
        return _LogConsole() if logs.is_json() else BackgroundConsole()


def _seen_after(findings: Findings, time: float) -> Findings:
    """Leave out the series whose verdict is of `time` or before, and so of an earlier job."""

    def is_later(finding: Finding) -> bool:
        return not finding.run_summary or finding.run_summary.assessed_at > time

    shown, folded = (list(filter(is_later, part)) for part in (findings.shown, findings.folded))
    findings = findings._replace(shown=shown, folded=folded, deaths=tuple(d for d in findings.deaths if d.time > time))
    return findings._replace(suggested_limit=suggest_for_run(findings))


class _LogConsole(Console):
    """Makes a log record of each line. Lines that are written together, with a red one among them, are warnings."""

    @property
    def width(self) -> int:
        return 0

    def write(self, lines: list[Line]) -> None:
        level = logging.WARNING if any(colour == "red" for _, colour in lines) else logging.INFO
        for text, _ in lines:
            log.log(level, "%s", text.removeprefix("memslope: "))
