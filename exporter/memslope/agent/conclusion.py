"""The end of a job under `run` or `agent`: its analysis as a whole, its summary and its report."""

import logging

from memslope.agent.loop import SamplingLoop
from memslope.agent.monitor import JobMonitor
from memslope.console import Console
from memslope.logs import internal_errors
from memslope.model.findings import Findings
from memslope.model.issues import AGENT_ERROR
from memslope.reports.files import write_report
from memslope.reports.summary import print_summary

log = logging.getLogger(__name__)


def final_findings(monitor: JobMonitor, loop: SamplingLoop) -> Findings:
    """The findings for the run as a whole. Call it on the sampling thread, or once the loop has stopped."""
    # No bug may cost the job its exit status. The last live findings then stand in.
    findings = monitor.status.findings.with_issue(AGENT_ERROR)
    with internal_errors.caught(log, "The run could not be analyzed as a whole"):
        findings = monitor.analyzer.finish()
    return findings.with_issue(AGENT_ERROR) if loop.has_failed else findings


def write_results(console: Console, findings: Findings, outcome: str, report: str | None) -> bool:
    """Write the report, if there is a path for one, and the summary. Returns False if that report is missing."""
    saved = not report
    with internal_errors.caught(log, "The report or the summary could not be written"):
        saved = not report or write_report(report, [(None, findings)], console, outcome)
        print_summary(console, findings, outcome)
    return saved
