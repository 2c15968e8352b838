"""Every later change to a verdict, a forecast or a risk. A function that takes a list changes it in place."""

from memslope.detector.assessment import Verdict
from memslope.detector.linear_fit import LinearFit
from memslope.detector.replay_buffer import LeakInterval
from memslope.model.findings import ALLOCATED, Finding, Findings, Risk, RiskAssessment
from memslope.model.issues import SourceIssue
from memslope.model.samples import Resource, Scope
from memslope.units import MIB

POOLED_FRAMEWORKS = ("jax", "tensorflow")  # They reserve most of the GPU at their start.
AT_LIMIT_SHARE = 0.9  # An imported series that got this near to its limit is taken to have hit it.
_MIN_CELLS, _HOLDER_RATE_FACTOR, _MIN_LATE_RISE = 24, 4, 3 * MIB


def withhold_stable(findings: list[Finding]) -> None:
    """Call nothing stable in a job of which only the launcher is seen."""
    for position, finding in enumerate(findings):
        if finding.assessment.verdict is Verdict.STABLE:
            assessment = finding.assessment._replace(verdict=Verdict.UNKNOWN, blocked_by=None)
            findings[position] = finding._replace(assessment=assessment)


def only_launched(run: Findings, issue: SourceIssue) -> Findings:
    """A finished run that did nothing but use a launcher, however briefly: nothing is stable, and no limit follows."""
    shown, folded = list(run.shown), list(run.folded)
    withhold_stable(shown)
    withhold_stable(folded)
    seconds = {key: value for key, value in run.issue_seconds.items() if key != issue.key}
    return run.with_issue(issue)._replace(shown=shown, folded=folded, issue_seconds=seconds, suggested_limit=None)


def restore_working_totals(findings: list[Finding]) -> None:
    """Give a finished job's total the size that it had with its main process, if only an epilogue came after that."""
    for position, total in enumerate(findings):
        if total.grows or not total.run_summary or not total.subject.matches(Scope.CONTAINER, Resource.HOST):
            continue
        parts = (part for part in findings if part.is_within(total) and not part.reading.member_of)
        main = max(parts, key=lambda part: part.reading.bytes, default=None)
        if not main or not main.run_summary or main.reading.bytes < 2 * total.reading.bytes:
            continue
        began, ended = main.run_summary.downsampled.cells()[0].time, main.run_summary.assessed_at
        if ended - began > total.run_summary.assessed_at - ended:
            cell = min(total.run_summary.downsampled.cells(), key=lambda cell: abs(cell.time - ended))
            size = max(round(cell.high), main.reading.bytes)
            findings[position] = total._replace(reading=total.reading._replace(bytes=size))


def adopt_pool_leak(process: Finding) -> Finding:
    """Give a process the growth of a framework's live tensors, if a reserved pool hides that from the driver."""
    live_tensors = {framework: counter for (framework, name), counter in process.counters.items() if name == ALLOCATED}
    for framework, live in live_tensors.items():
        if framework in POOLED_FRAMEWORKS:
            hidden = live.grows and live.is_worse_than(process)
        else:
            # PyTorch's live tensors swing within each step, and its reserve soon follows them, so only a leak counts.
            hidden = live.leaks and not process.leaks
        if hidden:
            reading = process.reading._replace(bytes=live.reading.bytes) if live.run_summary else process.reading
            live = live._replace(reading=reading, probe=process.probe, counters=process.counters, peak=process.peak)
            return live._replace(inside_pool=True)
    return process


def adopt_holder_growth(process: Finding, work_began: float | None) -> Finding:
    """Call a finished run `growing` if a holder kept gaining, and its memory rose about as much in uneven steps.

    An allocator's free blocks take in what is kept for a while, so a short run may show too few steps for a verdict.
    """
    summary, inspections = process.run_summary, [each for each in process.probe.inspections if each.has_line]
    if not summary or process.assessment.verdict is not Verdict.STABLE or not inspections:
        return process
    end, last = summary.assessed_at, inspections[-1].diffs[-1]
    start = max(work_began or 0, end / 3)
    gain = next((gain for gain in last.gains[:1] if gain.location and not gain.bounded), None)
    cells = [cell for cell in summary.downsampled.cells() if start <= cell.time <= end]
    if not gain or inspections[-1].time < (start + end) / 2 or len(cells) < _MIN_CELLS:
        return process
    sixth = len(cells) // 6
    first, later, final = (min(cell.low for cell in cells[i * sixth :][:sixth]) for i in (0, 3, 5))
    slope = (final - first) / (cells[5 * sixth].time - cells[0].time)
    is_alike = slope / _HOLDER_RATE_FACTOR < gain.host / last.seconds < slope * _HOLDER_RATE_FACTOR
    if not is_alike or final - later < _MIN_LATE_RISE:
        return process
    trend = LinearFit(end, process.reading.bytes, slope, error=slope / 2)
    assessment = process.assessment._replace(verdict=Verdict.GROWING, trend=trend, onset=start)
    return process._replace(assessment=assessment, breakdown=None)


def lift_pool_leaks(findings: list[Finding]) -> None:
    """Give a total that looks flat the growth inside a pool that it holds, as alerts read only totals."""
    for pool in [finding for finding in findings if finding.inside_pool]:
        for position, total in enumerate(findings):
            is_own_total = total.reading.subject.pid is None and total.reading.own
            if is_own_total and pool.is_within(total) and pool.is_worse_than(total):
                findings[position] = total._replace(
                    assessment=pool.assessment,
                    forecast=pool.forecast,
                    limit=pool.limit,
                    risk=pool.risk,
                    progress=pool.progress,
                    inside_pool=True,
                )


def share_forecasts(findings: list[Finding]) -> None:
    """Give a part its total's forecast and risk if that is sooner: eight ranks fill a limit eight times as fast."""
    totals = {finding.reading.key: finding for finding in findings if finding.forecast}
    for position, part in enumerate(findings):
        total = totals.get(part.reading.part_of or "")
        # What others take of the device does not come out of a pool that is reserved.
        if part.forecast and not part.inside_pool and total and total.forecast:
            if total.forecast.likely < part.forecast.likely:
                part = part._replace(forecast=total.forecast)
            findings[position] = part._replace(risk=_risk_within(part, total))


def _risk_within(part: Finding, total: Finding) -> RiskAssessment:
    """A growing part dies with its total, and it is the total that pages."""
    if not total.reading.own:
        return part.risk
    own_level = Risk.WARNING if part.leaks else Risk.NONE
    return total.risk if total.risk.level is Risk.CRITICAL else total.risk._replace(level=own_level)


def mark_stand_ins(findings: list[Finding]) -> None:
    """Let the job's own GPU stand in where no container has a series for it, as alerts read the containers' series."""
    totals = {position: f.reading for position, f in enumerate(findings) if f.reading.subject.pid is None}
    attributed = {total.subject.gpu for total in totals.values() if total.subject.scope is Scope.CONTAINER}
    for position, total in totals.items():
        if total.subject.scope is Scope.DEVICE and total.own and total.subject.gpu not in attributed:
            findings[position] = findings[position]._replace(stands_in_for_container=True)


def fatal_leak(imported: Finding) -> LeakInterval | None:
    """A leak that hit its limit and was released. That killed the job, so the series is taken to end there."""
    summary, limit = imported.run_summary, imported.limit
    if not summary or not limit or imported.grows or not (leak := summary.longest_leak):
        return None
    return leak if leak.released and leak.last.value > AT_LIMIT_SHARE * limit else None
