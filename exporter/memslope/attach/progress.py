"""Shows how far a watch has come: one line that is redrawn on a terminal, and else a line now and then."""

from memslope.console import Console
from memslope.detector.assessment import VERDICT_RANK
from memslope.model.findings import Findings
from memslope.model.samples import Scope
from memslope.reports import phrases
from memslope.units import format_duration

_BAR_WIDTH = 10
_LINES_PER_WATCH, _MIN_LINE_SECONDS = 6, 5.0


class ProgressDisplay:
    """It writes to standard error."""

    def __init__(self, duration: float) -> None:
        self._duration, self._console = duration, Console()
        self._line_seconds = self._next_line = max(_MIN_LINE_SECONDS, duration / _LINES_PER_WATCH)

    def say(self, message: str, colour: str | None = None) -> None:
        self.clear()
        self._console.print_line(message, colour)

    def update(self, findings: Findings, inspected: int | None) -> None:
        """`inspected` is the process whose heap is being looked at."""
        seconds = min(findings.time, self._duration)
        activity = f", inspecting pid {inspected}" if inspected else ""
        text = f"{format_duration(round(seconds))} of {format_duration(self._duration)}{activity}: {_growth(findings)}"
        if self._console.is_terminal:
            done = round(_BAR_WIDTH * seconds / self._duration)
            self._console.redraw(f"[{'#' * done:.<{_BAR_WIDTH}}] {text}")
        elif self._next_line <= seconds < self._duration:
            self._next_line += self._line_seconds
            self._console.print_line(text)

    def clear(self) -> None:
        if self._console.is_terminal:
            self._console.redraw("")


def _growth(findings: Findings) -> str:
    growing = [f for f in findings.shown if f.grows and f.reading.own and f.subject.scope is not Scope.CONTAINER]
    if not growing:
        return "no clear growth so far"
    worst = max(growing, key=lambda finding: (VERDICT_RANK[finding.assessment.verdict], finding.slope))
    return f"{phrases.rate(worst)} of {phrases.memory(worst)} in {phrases.owner(worst)}"
