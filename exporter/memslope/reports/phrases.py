"""Puts a finding's owner, size, rate, forecast and history into words, for all views."""

from math import inf

from memslope.analysis.brief import fastest_hidden_rate
from memslope.detector.assessment import Verdict
from memslope.detector.replay_buffer import LeakInterval, fitted_sustain
from memslope.model.deaths import Pattern
from memslope.model.events import DeathKind
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import BYTES_PER_DESCRIPTOR, BYTES_PER_PERCENT, Basis, Resource, Role, Scope
from memslope.reports.tense import Tense, tense_of
from memslope.units import format_duration, format_rate, format_size

STABLE_BUT_BLIND = "stable as far as seen, but some measurements are missing or inexact"
LEAKING_AND = "leaking, and "  # It opens the verdict on a job that leaked and lost a process.
DESCRIPTOR_ADVICE = (
    "Close what the process opens: `ls -l /proc/PID/fd` shows what. A higher `ulimit -n` only buys time."
)
_LONGER_LOOK, _LONG_LOOK_SECONDS = "10m", 300.0
_MEMORY = {
    Resource.HOST: "host memory",
    Resource.GPU: "GPU memory",
    Resource.SHM: "/dev/shm",
    Resource.FDS: "open file descriptors",
}
_HEADLINES = {
    Verdict.UNKNOWN: "unknown, as there were fewer than six samples",
    Verdict.STABLE: "stable, no leak found",
    Verdict.GROWING: "growing, but too briefly, too unevenly or too much like a warm-up to call it a leak",
    Verdict.LEAKING: "leaking",
}
_BRIEF_HEADLINES = {
    Verdict.UNKNOWN: "unknown, as {length} was too short to tell",
    Verdict.STABLE: "stable for these {length}",
    Verdict.GROWING: "growing, but not clearly a leak in {length}",
    Verdict.LEAKING: "leaking",
}
_CAVEATS: dict[str | None, str] = {
    Basis.UPPER_BOUND: "an upper bound: pages that these processes share count once for each",
    Basis.MACHINE: "a shared /dev/shm, which other programs can fill too",
    Basis.PROBE: "the framework's own figure, without the CUDA context and other libraries' memory",
    Basis.PERCENT: "the file gives only a percentage, so sizes are unknown",
}


def headline(findings: Findings) -> str:
    """The job's verdict, with what qualifies it."""
    verdict = findings.verdict
    if findings.deaths:
        return _headline_after_death(findings)
    if unseen := _headline_of_unseen(findings):
        return unseen
    if findings.joined_late:
        return _BRIEF_HEADLINES[verdict].format(length=format_duration(round(findings.time)))
    if verdict is Verdict.STABLE and any((leak := former_leak(f)) and leak.released for f in findings.shown):
        return "stable at the end, after growth that was released"
    if verdict is Verdict.GROWING and any(f.assessment.within_expected_growth for f in findings.shown):
        return "growing, but not by more than was expected"
    if verdict is Verdict.UNKNOWN and findings.progress and findings.progress.step:
        return f"{_HEADLINES[verdict]} after the first step"
    return _HEADLINES[verdict]


def _headline_of_unseen(findings: Findings) -> str | None:
    """The verdict on a job of which memslope saw only a part."""
    verdict = findings.verdict
    for issue in findings.issues:
        if issue.reason is Reason.ELSEWHERE and verdict in (Verdict.STABLE, Verdict.UNKNOWN):
            return "unknown, as the job's tasks run where memslope cannot see them"
        if issue.reason is Reason.NOT_ANALYZED:
            opening = {Verdict.STABLE: "stable in what was analyzed, but", Verdict.UNKNOWN: "unknown, as"}
            return f"{opening.get(verdict, f'{verdict}, and')} {issue.message.rstrip('.')}"
    return STABLE_BUT_BLIND if verdict is Verdict.STABLE and findings.blind_spots else None


def _headline_after_death(findings: Findings) -> str:
    """A job that has lost a process to memory is not simply stable, and the rise that killed it may be no leak."""
    death = findings.deaths[-1]
    what = "ran out of file descriptors" if death.kind is DeathKind.TOO_MANY_FILES else "died of memory"
    text = f"a process {'' if death.certain else 'probably '}{what}"
    if death.pattern is Pattern.LEAK:
        return LEAKING_AND + text
    text += {
        Pattern.SPIKE: " in a spike",
        Pattern.TOO_SMALL: " while starting",
        Pattern.NEIGHBOUR: " that something else took",
        None: "",
    }[death.pattern]
    return LEAKING_AND + text if findings.verdict is Verdict.LEAKING and not rise_is_no_leak(findings) else text


def rise_is_no_leak(findings: Findings) -> bool:
    """Whether a run was so short that the start-up or the spike in which it died passes for a leak."""
    is_short = (findings.sustain or 0) >= fitted_sustain(inf, findings.time - (findings.work_began or 0))
    return is_short and any(death.pattern in (Pattern.SPIKE, Pattern.TOO_SMALL) for death in findings.deaths[-1:])


def brief_look_caveat(findings: Findings) -> str:
    """What a brief look at a running job cannot have told, as one of its notes."""
    length = format_duration(round(findings.time))
    if findings.verdict is Verdict.LEAKING:
        return f"that is the growth of {length}. A cache that is still filling, or one epoch's data, looks the same"
    longer = f"For that, watch longer: --duration {_LONGER_LOOK if findings.time < _LONG_LOOK_SECONDS else '2h'}"
    if findings.verdict is Verdict.STABLE:
        slowest = format_rate(fastest_hidden_rate(findings)).lstrip("+")
        return f"{length} is too short to tell of a leak under {slowest}, or one that comes once an epoch. {longer}"
    return f"{length} is too short to tell a leak, which goes on, from a start-up or a cache. {longer}"


def run_span(findings: Findings, length: float) -> str:
    """As `span`, for a whole run."""
    return span(findings.shown[0], length) if findings.shown else format_duration(length)


def issue_message(issue: SourceIssue, findings: Findings) -> str:
    """An issue's message and, for a failure in a finished run, how long it lasted."""
    seconds = findings.issue_seconds.get(issue.key) if issue.severity is Severity.FAILING else None
    return f"{issue.message} This lasted {format_duration(seconds)}." if seconds else issue.message


def former_leak(finding: Finding) -> LeakInterval | None:
    """The longest leak in a finished run, for a series of the job's own that did not leak at the end."""
    summary = finding.run_summary
    return summary.longest_leak if summary and finding.reading.own and not finding.leaks else None


def history(finding: Finding) -> str | None:
    """What became of a leak that is over."""
    if leak := former_leak(finding):
        then = finding._replace(assessment=leak.last.assessment)
        ending = "fell back, as at a restart or the end of an epoch" if leak.released else "levelled off"
        growth = f"{rate(then)} for {span(finding, leak.length)} to {amount(finding, leak.last.value)}"
        return (
            f"grew like a leak, at {growth}, and {ending} {span(finding, leak.last.time)} into the {_period(finding)}"
        )
    if (when := finding.assessment.first_leaking) is None or finding.leaks:
        return None
    ending = tense_of(finding).render("[no longer is/not at the last sample]")
    return f"was called leaking {span(finding, when)} into the {_period(finding)}, but {ending}"


def owner(finding: Finding) -> str:
    """Whose memory it is, such as `train.py rank 3 (pid 7)`, `train.py workers (of pid 7)` or `whole job`."""
    subject = finding.subject
    name = subject.name if subject.rank is None else f"{subject.name} rank {subject.rank}"
    if finding.is_imported:
        return name + ("" if subject.pid is None else f" (pid {subject.pid})")
    if finding.reading.basis == Basis.MACHINE:
        return "any program on this machine"
    if subject.scope is Scope.DEVICE:
        return "whole device"
    if subject.scope is Scope.CONTAINER:
        return f"container {subject.container}" if subject.container else "whole job"
    if subject.group:
        return f"{name} {subject.group} (of pid {subject.pid})"
    return f"{name}{' worker' if subject.role is Role.WORKER else ''} (pid {subject.pid})"


def memory(finding: Finding) -> str:
    return name_memory(finding.subject.resource, finding.subject.gpu)


def name_memory(resource: Resource, gpu: str | None) -> str:
    return f"GPU {gpu} memory" if gpu else _MEMORY[resource]


def amount(finding: Finding, size: float) -> str:
    """Any size in the series' unit, which may be percent or a number of descriptors."""
    if finding.counts_descriptors:
        return _count(size / BYTES_PER_DESCRIPTOR)
    return f"{size / BYTES_PER_PERCENT:.3g}%" if finding.reading.basis == Basis.PERCENT else format_size(size)


def size(finding: Finding) -> str:
    return ("at most " if finding.reading.basis == Basis.UPPER_BOUND else "") + amount(finding, finding.reading.bytes)


def rate(finding: Finding, offset: float = 0.0) -> str:
    """The slope or, with `offset`, one end of its interval in the same unit."""
    if finding.timeless:
        return f"{'-' if finding.slope + offset < 0 else '+'}{amount(finding, abs(finding.slope + offset))} a step"
    if finding.counts_descriptors:
        unit, seconds = ("s", 1) if finding.slope >= BYTES_PER_DESCRIPTOR else ("h", 3600)
        return f"+{amount(finding, max(0, finding.slope + offset) * seconds)}/{unit}"
    if finding.reading.basis == Basis.PERCENT:
        return f"{(finding.slope + offset) / BYTES_PER_PERCENT * 3600:+.3g}%/h"
    return format_rate(finding.slope + offset, like=finding.slope)


def span(finding: Finding, length: float) -> str:
    """A length of the series' time, which may be steps."""
    return f"{length:,.0f} steps" if finding.timeless else format_duration(length)


def about(step: int, now: int) -> str:
    """A step that is forecast, as exact as two digits of its distance from the present one."""
    return f"{round(step, min(0, 2 - len(str(step - now)))):,}"


def _count(number: float) -> str:
    return f"{number:,.0f}" if number >= 9.95 else f"{number:.2g}"


def since(finding: Finding) -> str:
    """When the growth began, such as `since 5 min into the run`."""
    preposition = tense_of(finding).render("[since/from]")
    if grew_from_start(finding):
        return "throughout" if finding.joined_late else f"{preposition} the start"
    return f"{preposition} {span(finding, finding.assessment.onset or 0)} into the {_period(finding)}"


def grew_from_start(finding: Finding) -> bool:
    onset, trend = finding.assessment.onset, finding.assessment.trend
    return not onset or not trend or onset < 0.05 * trend.time


def _period(finding: Finding) -> str:
    return "watch" if finding.joined_late else "run"


def forecast(finding: Finding) -> str | None:
    """Such as `limit of 16 GiB in 6 h`, or `was 6 h short of the limit of 16 GiB` after the run."""
    if finding.forecast is None or finding.limit is None:
        return None
    limit, is_over = f"limit of {amount(finding, finding.limit)}", tense_of(finding) is Tense.PAST
    limit = f"pool's {limit}" if finding.inside_pool else limit
    if is_at_limit(finding):
        return f"{'was at' if is_over else 'at'} its {limit}"
    if finding.timeless and finding.progress and finding.step_at_limit:
        step = about(finding.step_at_limit, finding.progress.step)
        return f"would have met the {limit} near step {step}" if is_over else f"{limit} near step {step}"
    left = span(finding, finding.forecast.likely)
    return f"was {left} short of the {limit}" if is_over else f"{limit} in {left}"


def is_at_limit(finding: Finding) -> bool:
    return finding.forecast is not None and finding.forecast.likely < 0.5


def growth(finding: Finding) -> str:
    """Such as `train.py (pid 41): host memory 8.5 GiB, +1.2 GiB/h since the start, limit of 16 GiB in 6 h`."""
    reached = "reached " if finding.grows and tense_of(finding) is Tense.PAST else ""
    parts = [f"{owner(finding)}: {memory(finding)} {reached}{size(finding)}"]
    if finding.grows:
        parts.append(f"{'live tensors ' if finding.inside_pool else ''}{rate(finding)} {since(finding)}")
    if prediction := forecast(finding):
        parts.append(f"and {prediction}" if reached else prediction)
    return ", ".join(parts)


def details(finding: Finding) -> list[str]:
    """The intervals of the rate and the forecast, and the shape of the growth."""
    fit, steps, predicted = finding.assessment.trend, finding.assessment.steps, finding.forecast
    lines, render = [], tense_of(finding).render
    if fit and finding.grows:
        low, high = rate(finding, -fit.error), rate(finding, fit.error)
        lines.append(f"rate good to {fit.error / fit.slope:.1%}" if low == high else f"rate between {low} and {high}")
    if predicted and not is_at_limit(finding):
        latest = "never" if predicted.latest is None else span(finding, predicted.latest)
        if (soonest := span(finding, predicted.soonest)) != latest:
            lines.append(render(f"time left [between/was between] {soonest} and {latest}"))
    if steps:
        lines.append(f"steps of {amount(finding, steps.size)} about every {span(finding, steps.period)}")
    if finding.inside_pool:
        hidden = "where the driver cannot see them"
        lines.append(render(f"live tensors [grow/grew] inside a pool that [is/was] already reserved, {hidden}"))
    if finding.assessment.within_expected_growth:
        lines.append(render("not called a leak, as it [is/was] within the growth that was expected"))
    return lines


def measurements(finding: Finding) -> list[str]:
    """What was measured of a series, with its caveats."""
    reading, what = finding.reading, "live tensors" if finding.inside_pool else memory(finding)
    lines = [f"{what} {rate(finding)} {since(finding)}"] if finding.grows else []
    lines += filter(None, [forecast(finding), *details(finding), history(finding), _CAVEATS.get(reading.basis)])
    if reading.subject.scope is Scope.DEVICE and not finding.is_imported:
        shared = tense_of(finding).render("may [hold/have held] other jobs' memory")
        lines.append("all of this GPU's memory counts as the job's" if reading.own else shared)
    return lines


def size_remarks(finding: Finding) -> list[str]:
    """Why the size of workers may not add up with the others in a table."""
    reading, summary = finding.reading, finding.run_summary
    if reading.member_of:
        return ["its size counts any pages that it shares with its parent, which its group's does not"]
    if summary and reading.subject.group and summary.downsampled.cells()[-1].last < reading.bytes / 2:
        when = f"{span(finding, summary.assessed_at)} into the {_period(finding)}"
        return [f"its size is from {when}, before its processes ended"]
    return []
