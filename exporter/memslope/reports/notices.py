"""The notices of a running job: a changed verdict, a cause, a near limit, a source that fails.

`memslope run` prints them in colour, and the daemons log them at their level.
"""

from collections import deque
from logging import INFO, WARNING
from typing import NamedTuple

from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.reports import ordering, phrases
from memslope.reports.diagnosis import explanation, stable_evidence
from memslope.units import format_duration, format_rate

_MAX_ALIKE = 4  # Notices of one kind in one sample.
_NEAR_SECONDS, _NEAR_SECONDS_IF_LEAKING = 600.0, 3600.0
_MAX_EXTRAPOLATION = 3.0  # Growth that is not yet a leak is trusted for this many times as long as it has lasted.
_WARN_AGAIN_SHARE = 0.25  # A limit is warned of again when this share of the time in the last warning is left.
_BURST, _REFILL_SECONDS = 4, 600.0  # Of each rate limit.
_TRANSIENT = (Reason.STARTING, Reason.NO_PROCESSES, Reason.WAITING)
_UNANNOUNCED = (*_TRANSIENT, Reason.UNWRITABLE)  # The source of an unwritable file logs that itself.
_RECURRING = (Reason.BLOCKED, Reason.PAUSED)  # Announced each time that they come back, not just once.


class Notice(NamedTuple):
    """One line for the person who watches a job."""

    level: int  # A level of `logging`.
    text: str
    colour: str | None = None


class Announcer:
    """Remembers what has been announced of one job, so that each sample yields only what is new."""

    def __init__(self) -> None:
        self._leaking: set[str] = set()
        self._verdict = Verdict.UNKNOWN
        self._warnings: dict[str, tuple[float, float]] = {}  # For each limit: when, and the seconds then left.
        self._announced_issues: set[tuple[str, Reason]] = set()
        self._failing: set[tuple[str, Reason]] = set()
        self._announced_causes: deque[tuple[str | None, str]] = deque(maxlen=16)
        self._verdict_limit, self._cause_limit = _RateLimit(), _RateLimit()
        self._failure_limit, self._recurrence_limit = _RateLimit(), _RateLimit()

    def notices(self, findings: Findings) -> list[Notice]:
        """What has changed since the last call. Call it once for each sample."""
        own = [finding for finding in findings.shown if finding.reading.own]
        notices = self._issues(findings) + self._leaks(own) + self._job_verdict(own, findings)
        return notices + self._limits(own, findings.time) + self._causes(own, findings)

    def _issues(self, findings: Findings) -> list[Notice]:
        notices = []
        present = {issue.key: issue for issue in findings.issues}
        self._announced_issues -= {key for key in self._announced_issues - present.keys() if key[1] in _RECURRING}
        for key, issue in present.items():
            if issue.severity is Severity.FAILING:
                if key not in self._failing and self._failure_limit.allows(findings.time):
                    self._failing.add(key)
                    notices.append(Notice(WARNING, f"{issue.message} {issue.fix}".strip(), "yellow"))
            elif key not in self._announced_issues and self._is_worth_a_notice(issue, findings.time):
                self._announced_issues.add(key)
                fix = "" if issue.severity is Severity.ABSENT else issue.fix
                notices.append(Notice(WARNING if issue.is_blind_spot else INFO, f"{issue.message} {fix}".strip()))
        down = {issue.source for issue in findings.issues if issue.source_is_down}
        recovered = {source for source, _ in self._failing} - down
        self._failing = {(source, reason) for source, reason in self._failing if source in down}
        return notices + [Notice(INFO, f"Reading {source} works again.") for source in recovered]

    def _is_worth_a_notice(self, issue: SourceIssue, time: float) -> bool:
        if issue.severity is Severity.NOTE or issue.reason in _UNANNOUNCED:
            return False
        return issue.reason not in _RECURRING or self._recurrence_limit.allows(time)

    def _leaks(self, own: list[Finding]) -> list[Notice]:
        leaking = {f.reading.key: f for f in own if f.assessment.verdict is Verdict.LEAKING}
        if not leaking and not self._leaking:
            return []
        growing = {f.reading.key for f in own if f.grows}
        # A growing group is announced in place of its members.
        new = [f for key, f in leaking.items() if key not in self._leaking and f.reading.member_of not in growing]
        over = [f for f in own if f.reading.key in self._leaking and f.reading.key not in leaking]
        self._leaking = (self._leaking & leaking.keys()) | {finding.reading.key for finding in new}
        started = [Notice(WARNING, f"leaking: {phrases.growth(f)}", "red") for f in ordering.suspects_first(new)]
        stopped = [Notice(INFO, f"no longer leaking: {phrases.growth(f)}", "green") for f in over]
        return _abridge(started) + _abridge(stopped)

    def _causes(self, own: list[Finding], findings: Findings) -> list[Notice]:
        """Each diagnosis once. With a probe, the likely causes wait for its heap snapshots, which may decide."""
        diagnosed = ordering.diagnosed(own) if any(finding.diagnosis for finding in own) else []
        awaits_snapshots = bool(diagnosed) and findings.probed and not any(f.probe.heap_diffs for f in own)
        notices = []
        for finding, diagnosis in diagnosed:
            key = diagnosis.cause, stable_evidence(diagnosis)
            is_due = diagnosis.cause or (finding.leaks and not awaits_snapshots)
            if is_due and key not in self._announced_causes and self._cause_limit.allows(findings.time):
                self._announced_causes.append(key)
                whose = f"{phrases.owner(finding)}, {phrases.memory(finding)}"
                cause, step = explanation(diagnosis, briefly=True)
                colour = "yellow" if diagnosis.cause else None
                notices += [Notice(WARNING, f"{whose}. {cause}", colour), Notice(WARNING, step)]
        return notices

    def _job_verdict(self, own: list[Finding], findings: Findings) -> list[Notice]:
        """A change to stable or growing. Healthy jobs pass between those all the time, so this is rate-limited."""
        verdict = findings.verdict
        if verdict is self._verdict or verdict is Verdict.UNKNOWN or not own:
            return []
        if Verdict.LEAKING not in (verdict, self._verdict) and not self._verdict_limit.allows(findings.time):
            return []
        self._verdict = verdict
        if verdict is Verdict.LEAKING:
            return []
        if verdict is Verdict.GROWING:
            sustain, worst = format_duration(findings.sustain or 0), ordering.suspects_first(own)[0]
            return [Notice(INFO, f"growing (a leak if it keeps up for {sustain}): {phrases.growth(worst)}")]
        return [Notice(INFO, phrases.STABLE_BUT_BLIND if findings.blind_spots else "stable: no memory is growing")]

    def _limits(self, own: list[Finding], time: float) -> list[Notice]:
        """A warning for each total that nears its limit, repeated as the limit gets much nearer."""
        notices = []
        self._warnings = {key: (at, s) for key, (at, s) in self._warnings.items() if time - at < s + _NEAR_SECONDS}
        for total in own:
            key, left = total.reading.key, total.seconds_to_limit
            if left is None or total.subject.pid is not None or left > _near_seconds(total, time):
                continue
            _, left_before = self._warnings.get(key, (None, None))
            if left_before is None or (left < _WARN_AGAIN_SHARE * left_before and left_before > 10):
                self._warnings[key] = (time, left)
                text = f"limit near: {phrases.growth(total)}"
                if suspect := total.suspect:
                    text += f"; fastest is {phrases.owner(suspect)} at {format_rate(suspect.slope)}"
                notices.append(Notice(WARNING, text, "red"))
        return _abridge(notices)


class _RateLimit:
    """A token bucket: a few notices at first, and then one every so often."""

    def __init__(self) -> None:
        self._full_at = 0.0

    def allows(self, time: float) -> bool:
        """Take a token, if there is one."""
        if self._full_at - time > (_BURST - 1) * _REFILL_SECONDS:
            return False
        self._full_at = max(self._full_at, time) + _REFILL_SECONDS
        return True


def _near_seconds(finding: Finding, time: float) -> float:
    """The time to the limit below which a warning is due."""
    if finding.leaks:
        return _NEAR_SECONDS_IF_LEAKING
    return min(_NEAR_SECONDS, _MAX_EXTRAPOLATION * (time - (finding.assessment.onset or 0)))


def _abridge(notices: list[Notice]) -> list[Notice]:
    if len(notices) <= _MAX_ALIKE:
        return notices
    kept = _MAX_ALIKE - 1
    return [*notices[:kept], notices[0]._replace(text=f"and {len(notices) - kept} more like these")]
