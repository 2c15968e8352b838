"""Puts into words whether a run will finish: its growth per step, where it meets its limit, and its risk."""

from memslope.model.findings import Doubt, Finding, Risk
from memslope.reports import phrases
from memslope.reports.diagnosis import evidence_lines
from memslope.reports.tense import tense_of
from memslope.units import format_duration

_DOUBTS = {
    Doubt.FINISHES_FIRST: "the run [finishes/was due to finish] first",
    Doubt.DEADLINE_FIRST: "the job's deadline [comes/came] first",
    Doubt.WARM_UP: "it [is/was] in its declared warm-up",
    Doubt.EXPECTED_GROWTH: "it [is/was] within the growth that was expected",
    Doubt.AMPLE_HEADROOM: "much of the limit [is/was] still free, and it [may level/might have levelled] off",
    Doubt.TOO_BRIEF: "the growth [has/had] not lasted long enough to trust a forecast that far ahead",
    Doubt.SURVIVED_BEFORE: "it [has/had] been about this high before, and came down again",
}


def by_steps(finding: Finding) -> str | None:
    """Such as `+1.2 MiB a step; meets its limit near step 41,000 of 50,000`, if the run's pace is known."""
    per_step, progress = finding.bytes_per_step, finding.progress
    if per_step is None or progress is None or finding.timeless:
        return None
    text, step = f"+{phrases.amount(finding, per_step)} a step", finding.step_at_limit
    if step is None or finding.forecast is None or phrases.is_at_limit(finding):
        return text
    render = tense_of(finding).render
    if finding.risk.doubt is Doubt.FINISHES_FIRST and progress.seconds_left is not None:
        spare = finding.slope * max(0.0, finding.forecast.likely - progress.seconds_left)
        return f"{text}; {render('[finishes/had room to finish]')} with {phrases.amount(finding, spare)} to spare"
    of_total = f" of {progress.total:,}" if progress.total and step <= progress.total else ""
    return (
        f"{text}; {render('[meets/would have met]')} its limit near step {phrases.about(step, progress.step)}{of_total}"
    )


def growth_and_outlook(finding: Finding) -> str:
    """`phrases.growth`, and what follows from the job's progress and deadline."""
    deadline = None
    if finding.risk.doubt is Doubt.DEADLINE_FIRST:
        deadline = tense_of(finding).render("its deadline [comes/came] first")
    return "; ".join(filter(None, [phrases.growth(finding), by_steps(finding), deadline]))


def risk(finding: Finding) -> str | None:
    """The risk of a series that leaks or is critical, with its reason. It starts in lower case."""
    level, doubt, paged = finding.risk.level, finding.risk.doubt, finding.risk.first_critical
    if level is Risk.NONE and paged is None:
        return None
    text = f"risk: {level}"
    if level is Risk.CRITICAL:
        text += ", as [the evidence says that it kills the job if that goes on/that growth was set to kill the job]"
    elif doubt:
        text += f". It [is/was] not critical, as {_DOUBTS[doubt]}"
    elif level is Risk.WARNING:
        text += ", as the limit [is/was] still hours away" if finding.forecast else ", as no limit [is/was] known"
    text = tense_of(finding).render(text)
    if paged is None or not finding.run_summary:
        return text
    return f"{text}; the alerts would have paged {format_duration(paged)} into the run"


def evidence(finding: Finding) -> list[str]:
    """Everything that a report says about a series, apart from its advice."""
    of_cause = evidence_lines(finding.diagnosis, tense_of(finding)) if finding.diagnosis else []
    return [*phrases.measurements(finding), *filter(None, [by_steps(finding), risk(finding)]), *of_cause]
