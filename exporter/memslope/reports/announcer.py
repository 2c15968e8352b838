"""What is worth saying while a job runs: a changed verdict, a near limit, a source that fails."""

from collections import deque

from memslope.console import Console, Line
from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Severity, SourceIssue
from memslope.model.samples import Sample, Scope
from memslope.reports import phrases
from memslope.units import format_duration, format_rate

_LINES_PER_SAMPLE = 4
_NEAR_SECONDS = 600.0
_NEAR_SECONDS_IF_LEAKING = 3600.0
_FURTHEST_EXTRAPOLATION = 3.0
"""Growth that is not yet a leak is trusted to go on for this many times as long as it has lasted."""
_NEARER = 0.25
_MINOR_LINES_AT_FIRST = 4
_MINOR_LINE_SECONDS = 600.0
_PASSING_STATES = ("starting", "no-processes", "waiting")
_SAID_BY_THEIR_OWNER = ("unwritable",)
_SAID_EACH_TIME = ("blocked", "paused")


class Announcer:
    def __init__(self, console: Console, speaker: str = "memslope") -> None:
        self._console, self._speaker = console, speaker
        self._leaking: set[str] = set()
        self._verdict = Verdict.UNKNOWN
        self._warned: dict[str, tuple[float, float]] = {}
        """For each limit: when it was last warned of, and the forecast then."""
        self._said: set[tuple[str, str]] = set()
        self._failing: dict[tuple[str, str], SourceIssue] = {}
        self._verdict_lines = _Allowance()
        self._failure_lines = _Allowance()
        self._trouble_lines = _Allowance()
        self._cause_lines = _Allowance()
        self._explained: deque[tuple[str | None, str]] = deque(maxlen=16)

    def __call__(self, _: Sample, findings: Findings) -> None:
        own = [finding for finding in findings.shown if finding.reading.own]
        lines = [
            *self._issues(findings),
            *self._leaks(own),
            *self._job(findings, own),
            *self._limits(own, findings.time),
        ]
        lines += self._causes(own, findings)
        self._console.write([(f"{self._speaker}: {text}", colour) for text, colour in lines])

    def _issues(self, findings: Findings) -> list[Line]:
        lines: list[Line] = []
        present = {(issue.source, issue.reason): issue for issue in findings.issues}
        self._said = {key for key in self._said if key in present or key[1] not in _SAID_EACH_TIME}
        for key, issue in present.items():
            if issue.severity is Severity.FAILING:
                if key not in self._failing and self._failure_lines.take(findings.time):
                    self._failing[key] = issue
                    lines.append((f"{issue.message} {issue.fix}".strip(), "yellow"))
            elif key not in self._said and self._is_worth_saying(issue, findings.time):
                self._said.add(key)
                fix = "" if issue.severity is Severity.ABSENT else issue.fix
                lines.append((f"{issue.message} {fix}".strip(), None))
        blind = {issue.source for issue in findings.issues if issue.source_is_down}
        for source in {source for source, _ in self._failing} - blind:
            self._failing = {key: issue for key, issue in self._failing.items() if issue.source != source}
            lines.append((f"Reading {source} works again.", None))
        return lines

    def _is_worth_saying(self, issue: SourceIssue, time: float) -> bool:
        if issue.severity is Severity.NOTE or issue.reason in (*_PASSING_STATES, *_SAID_BY_THEIR_OWNER):
            return False
        return issue.reason not in _SAID_EACH_TIME or self._trouble_lines.take(time)

    def _leaks(self, findings: list[Finding]) -> list[Line]:
        leaking = {f.reading.key: f for f in findings if f.assessment.verdict is Verdict.LEAKING}
        if not leaking and not self._leaking:
            return []
        rising = {f.reading.key for f in findings if f.assessment.onset is not None}
        # A group speaks for its members.
        new = [f for key, f in leaking.items() if key not in self._leaking and f.reading.member_of not in rising]
        over = [f for f in findings if f.reading.key in self._leaking and f.reading.key not in leaking]
        self._leaking = (self._leaking & leaking.keys()) | {finding.reading.key for finding in new}
        started: list[Line] = [(f"leaking: {phrases.growth(f)}", "red") for f in phrases.worst_first(new)]
        stopped: list[Line] = [(f"no longer leaking: {phrases.growth(f)}", "green") for f in over]
        return _at_most_a_few(started) + _at_most_a_few(stopped)

    def _causes(self, own: list[Finding], findings: Findings) -> list[Line]:
        """Each is told once. With a probe, the likely ones wait for its census."""
        told = phrases.diagnosed(own) if any(finding.diagnosis for finding in own) else []
        awaits_census = bool(told) and findings.probed and not any(finding.probe.heap_diffs for finding in own)
        lines: list[Line] = []
        for finding, diagnosis in told:
            key = diagnosis.cause, diagnosis.gist
            is_due = diagnosis.cause or (finding.assessment.verdict is Verdict.LEAKING and not awaits_census)
            if is_due and key not in self._explained and self._cause_lines.take(findings.time):
                self._explained.append(key)
                whose = f"{phrases.who(finding.reading)}, {phrases.which_memory(finding.reading.subject)}"
                first, step = phrases.explanation(diagnosis, briefly=True)
                lines += [(f"{whose}. {first}", "yellow" if diagnosis.cause else None), (step, None)]
        return lines

    def _job(self, findings: Findings, own: list[Finding]) -> list[Line]:
        """Healthy jobs pass between stable and growing all the time, so these lines are rationed."""
        verdict = findings.verdict
        if verdict is self._verdict or verdict is Verdict.UNKNOWN or not own:
            return []
        if verdict is Verdict.LEAKING:
            self._verdict = verdict
            return []
        if self._verdict is not Verdict.LEAKING and not self._verdict_lines.take(findings.time):
            return []
        self._verdict = verdict
        if verdict is Verdict.STABLE:
            unseen = [issue for issue in phrases.blind_spots(findings) if issue.reason not in _PASSING_STATES]
            return [("stable as far as seen, but not all is seen" if unseen else "stable: no memory is growing", None)]
        sustain = format_duration(findings.sustain or 0)
        top = phrases.worst_first(own)[0]
        return [(f"growing (a leak if it keeps up for {sustain}): {phrases.growth(top)}", None)]

    def _limits(self, findings: list[Finding], time: float) -> list[Line]:
        lines: list[Line] = []
        self._warned = {key: last for key, last in self._warned.items() if time - last[0] < last[1] + _NEAR_SECONDS}
        for finding in findings:
            key, left = finding.reading.key, finding.seconds_to_limit
            # A GPU that is not the job's own is absent here. The job's share of it has the forecast.
            if left is None or finding.reading.subject.scope in (Scope.PROCESS, Scope.GROUP):
                continue
            last = self._warned.get(key)
            if left <= _near(finding, time) and (last is None or (left < _NEARER * last[1] and last[1] > 10)):
                self._warned[key] = (time, left)
                lines.append((f"limit near: {phrases.growth(finding)}{_fastest_part(finding, findings)}", "red"))
        return _at_most_a_few(lines)


class _Allowance:
    """A few lines at first, and then one every so often."""

    def __init__(self) -> None:
        self._paid_until = 0.0

    def take(self, time: float) -> bool:
        if self._paid_until - time > (_MINOR_LINES_AT_FIRST - 1) * _MINOR_LINE_SECONDS:
            return False
        self._paid_until = max(self._paid_until, time) + _MINOR_LINE_SECONDS
        return True


def _near(finding: Finding, time: float) -> float:
    if finding.assessment.verdict is Verdict.LEAKING:
        return _NEAR_SECONDS_IF_LEAKING
    return min(_NEAR_SECONDS, _FURTHEST_EXTRAPOLATION * (time - (finding.assessment.onset or 0)))


def _fastest_part(total: Finding, findings: list[Finding]) -> str:
    key = total.reading.part_of or total.reading.key
    parts = [f for f in findings if f.reading.part_of == key and f.reading.subject.pid and f.assessment.peaks]
    if not parts:
        return ""
    fastest = max(parts, key=lambda finding: finding.assessment.slope or 0)
    return f"; fastest is {phrases.who(fastest.reading)} at {format_rate(fastest.assessment.slope or 0)}"


def _at_most_a_few(lines: list[Line]) -> list[Line]:
    if len(lines) <= _LINES_PER_SAMPLE:
        return lines
    kept = _LINES_PER_SAMPLE - 1
    return [*lines[:kept], (f"and {len(lines) - kept} more like these", lines[0][1])]
