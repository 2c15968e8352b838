"""The notices of a running job: a changed verdict, a cause, a critical risk, a source that fails.

`memslope run` prints them in colour, and the daemons log them at their level.
"""

from collections import deque
from logging import INFO, WARNING
from typing import NamedTuple

from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings, Risk
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.reports import ordering, phrases, risk_phrases
from memslope.reports.death_phrases import summarize
from memslope.reports.death_summaries import sentences
from memslope.reports.diagnosis import explanation, stable_evidence
from memslope.units import format_duration, format_rate

_MAX_ALIKE = 4  # Notices of one kind in one sample.
# Each of these four waits is cut to half the sustain, if that is shorter.
_START_UP_SECONDS = 120.0  # Unless the job tells when its work began, no all-clear is given before this.
_GROWTH_SECONDS = 120.0  # Growth is mentioned once it has lasted this long, which imports seldom do,
_GROWTH_SECONDS_AT_WORK = 10.0  # or this long if the job's work has begun, or an all-clear stands.
_CALM_SECONDS = 30.0  # An all-clear needs the verdict to have been stable for this long.
_AFTER_DEATH_SECONDS = 60.0
_WARN_AGAIN_SHARE = 0.25  # A limit is warned of again when this share of the time in the last warning is left.
_BURST, _REFILL_SECONDS = 4, 600.0  # Of each rate limit.
_TRANSIENT = (Reason.STARTING, Reason.NO_PROCESSES, Reason.WAITING)
_UNANNOUNCED = (*_TRANSIENT, Reason.UNWRITABLE)  # The source of an unwritable file logs that itself.
_RECURRING = (Reason.BLOCKED, Reason.PAUSED)  # Announced each time that they come back, not just once.
_WORKS_HERE = "The job no longer just waits for a launcher: memslope sees what it runs now."


class Notice(NamedTuple):
    """One line for the person who watches a job."""

    level: int  # A level of `logging`.
    text: str
    colour: str | None = None


class Announcer:
    """Remembers what has been announced of one job, so that each sample yields only what is new."""

    def __init__(self) -> None:
        self._leaking: set[str] = set()
        self._last_death = -1.0
        self._said = Verdict.UNKNOWN  # What a reader of the notices so far takes the job's verdict to be.
        self._verdict, self._verdict_since = Verdict.UNKNOWN, 0.0
        self._critical: dict[str, float] = {}  # For each limit, the seconds that were left at its last warning.
        self._announced_issues: set[tuple[str, Reason]] = set()
        self._failing: set[tuple[str, Reason]] = set()
        self._announced_causes: deque[tuple[str | None, str]] = deque(maxlen=16)
        self._verdict_limit, self._cause_limit = _RateLimit(), _RateLimit()
        self._failure_limit, self._recurrence_limit = _RateLimit(), _RateLimit()

    def notices(self, findings: Findings) -> list[Notice]:
        """What has changed since the last call. Call it once for each sample."""
        own = [finding for finding in findings.shown if finding.reading.own]
        notices = self._issues(findings) + self._deaths(findings) + self._leaks(own) + self._limits(own)
        if findings.deaths and findings.time - self._last_death < _AFTER_DEATH_SECONDS:
            # Growth that ends because its process has died is no good news.
            notices = [notice for notice in notices if notice.colour != "green"]
        else:
            notices += self._job_verdict(own, findings)
        return notices + self._causes(own, findings)

    def _deaths(self, findings: Findings) -> list[Notice]:
        """The deaths that are new."""
        new = [death for death in findings.deaths if death.time > self._last_death]
        self._last_death = max((death.time for death in new), default=self._last_death)
        return _abridge([Notice(WARNING, sentences(summarize(death)), "red") for death in new])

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
        recovered = {source: reason for source, reason in self._failing if source not in down}
        self._failing = {(source, reason) for source, reason in self._failing if source in down}
        return notices + [
            Notice(INFO, _WORKS_HERE if reason is Reason.ELSEWHERE else f"Reading {source} works again.")
            for source, reason in recovered.items()
        ]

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
        new = ordering.suspects_first(new)
        started = [Notice(WARNING, f"leaking: {risk_phrases.growth_and_outlook(f)}", "red") for f in new]
        stopped = [Notice(INFO, f"no longer leaking: {phrases.growth(f)}", "green") for f in over]
        return _abridge(started) + _abridge(stopped)

    def _causes(self, own: list[Finding], findings: Findings) -> list[Notice]:
        """Each diagnosis once. With a probe, the likely causes wait for its heap snapshots, which may decide."""
        diagnosed = ordering.diagnosed(own) if any(finding.diagnosis for finding in own) else []
        awaits_snapshots = bool(diagnosed) and findings.probed and not any(map(_has_had_snapshots, own))
        notices = []
        for finding, diagnosis in diagnosed:
            key = diagnosis.cause, stable_evidence(diagnosis) or str(diagnosis.location)
            is_due = diagnosis.cause or (finding.leaks and not awaits_snapshots)
            if is_due and key not in self._announced_causes and self._cause_limit.allows(findings.time):
                self._announced_causes.append(key)
                whose = f"{phrases.owner(finding)}, {phrases.memory(finding)}"
                cause, step = explanation(diagnosis, briefly=True)
                colour = "yellow" if diagnosis.cause else None
                notices += [Notice(WARNING, f"{whose}. {cause}", colour), Notice(WARNING, step)]
        return notices

    def _job_verdict(self, own: list[Finding], findings: Findings) -> list[Notice]:
        """A change to stable or growing. Only the all-clear is rate-limited, so one never stands when it is untrue."""
        verdict, time = findings.verdict, findings.time
        if verdict is not self._verdict:
            self._verdict, self._verdict_since = verdict, time
        if verdict is Verdict.LEAKING:
            self._said = verdict
        elif self._critical:
            self._said = Verdict.GROWING
        if verdict is self._said or verdict is Verdict.UNKNOWN or not own:
            return []
        if verdict is Verdict.GROWING:
            growing = [finding for finding in ordering.suspects_first(own) if finding.grows]
            if not (worst := next((f for f in growing if self._is_worth_mention(f, findings)), None)):
                return []
            self._said, sustain = verdict, format_duration(findings.sustain or 0)
            is_expected = worst.assessment.within_expected_growth
            remark = "by no more than expected" if is_expected else f"a leak if it keeps up for {sustain}"
            return [Notice(INFO, f"growing ({remark}): {risk_phrases.growth_and_outlook(worst)}")]
        if self._said is not Verdict.LEAKING and not (self._is_calm(findings) and self._verdict_limit.allows(time)):
            return []
        self._said = verdict
        return [Notice(INFO, phrases.STABLE_BUT_BLIND if findings.blind_spots else "stable: no memory is growing")]

    def _is_worth_mention(self, growing: Finding, findings: Findings) -> bool:
        """Whether growth that is not a leak is more than a start-up or a moment's rise."""
        time, began, longest = findings.time, findings.work_began, (findings.sustain or 0) / 2
        lasted, left = time - (growing.assessment.onset or 0), growing.seconds_to_limit
        if self._said is not Verdict.UNKNOWN or (began is not None and began <= time):
            wait = 0 if self._said is Verdict.LEAKING else min(_GROWTH_SECONDS_AT_WORK, longest)
            return time - self._verdict_since >= wait
        # Growth that has taken half of its room may kill before it has lasted long.
        return began is None and (lasted >= min(_GROWTH_SECONDS, longest) or (left is not None and left <= lasted))

    def _is_calm(self, findings: Findings) -> bool:
        """Whether a stable job is past its start-up, and has been stable for a while."""
        time, began, longest = findings.time, findings.work_began, (findings.sustain or 0) / 2
        start_up_ends = min(_START_UP_SECONDS, longest) if began is None else began
        past_start_up = time >= start_up_ends or self._said is not Verdict.UNKNOWN
        return past_start_up and time - self._verdict_since >= min(_CALM_SECONDS, longest)

    def _limits(self, own: list[Finding]) -> list[Notice]:
        """A warning for each limit whose risk is critical, repeated as it gets much nearer, and one at its end."""
        before, self._critical, notices = self._critical, {}, []
        for total in own:
            key, left = total.reading.key, total.seconds_to_limit
            if total.risk.level is Risk.CRITICAL and left is not None:
                if total.subject.pid is not None and not total.counts_descriptors:
                    continue
                self._critical[key] = left_before = before.get(key, left)
                if key not in before or (left < _WARN_AGAIN_SHARE * left_before and left_before > 10):
                    self._critical[key] = left
                    text = f"limit near: {risk_phrases.growth_and_outlook(total)}"
                    if suspect := total.suspect:
                        text += f"; fastest is {phrases.owner(suspect)} at {format_rate(suspect.slope)}"
                    notices.append(Notice(WARNING, text, "red"))
            elif key in before:
                notices.append(Notice(INFO, f"no longer critical: {risk_phrases.growth_and_outlook(total)}", "green"))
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


def _has_had_snapshots(finding: Finding) -> bool:
    """Whether the probe has declined, or has looked further than the job's own variables."""
    probe = finding.probe
    is_partial = (
        len(probe.inspections) == 1 and probe.inspections[0].has_paths and not probe.inspections[0].diffs[-1].whole
    )
    return bool(probe.refusal or (probe.inspections and not is_partial))


def _abridge(notices: list[Notice]) -> list[Notice]:
    if len(notices) <= _MAX_ALIKE:
        return notices
    kept = _MAX_ALIKE - 1
    return [*notices[:kept], notices[0]._replace(text=f"and {len(notices) - kept} more like these")]
