"""Makes one progress for the job of what its probes report."""

from collections.abc import Mapping

from memslope.collectors.probe.protocol import PROGRESS_SOURCES, ProgressReport
from memslope.model.samples import Progress


class JobProgress:
    """Follows the reports from sample to sample."""

    def __init__(self) -> None:
        self._latest: Progress | None = None
        self._steps: dict[int, int] = {}  # Each process's at the last sample.

    def update(self, reports: Mapping[int, ProgressReport]) -> Progress | None:
        """`reports` are by PID. The result is None until a process has counted steps, and never after."""
        running = {pid: report for pid, report in reports.items() if report.running}
        if running or (reports and self._latest is None):
            self._follow(_best(running or reports))
        return self._latest

    def _follow(self, reports: Mapping[int, ProgressReport]) -> None:
        # The job ends with its slowest process. Different totals are different runs.
        pid = min(reports, key=lambda pid: reports[pid].step)
        step, totals = reports[pid].step, {report.total for report in reports.values()}
        last = self._latest
        # A rank that is heard a little later than another, or outlives it, does not begin a new run.
        if last and last.step / 2 < step < last.step and step >= self._steps.get(pid, 0):
            step = last.step
        self._steps = {pid: report.step for pid, report in reports.items()}
        self._latest = Progress(step, totals.pop() if len(totals) == 1 else None)


def _best(reports: Mapping[int, ProgressReport]) -> dict[int, ProgressReport]:
    """Those of the surest source, and of them those with a total, if any has one. Often only rank 0 has a bar."""

    def rank(report: ProgressReport) -> tuple[int, bool]:
        return PROGRESS_SOURCES.index(report.source), report.total is None

    best = min(map(rank, reports.values()))
    return {pid: report for pid, report in reports.items() if rank(report) == best}
