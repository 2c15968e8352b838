"""The verdicts of a brief look at a job that is already running, as `memslope attach` takes.

The detector asks for a rise that is a share of the series' size, and that stands out from its swings. In a minute, the
leak of a large job seldom makes one. So what the detector calls stable is judged here by lesser evidence.
"""

from itertools import accumulate, pairwise

from memslope.detector.assessment import Assessment, Verdict
from memslope.detector.linear_fit import LinearFit
from memslope.detector.replay_buffer import Cell
from memslope.detector.thresholds import DEFAULT_THRESHOLDS
from memslope.model.findings import NO_RISK, Finding, Findings
from memslope.model.samples import Resource, Scope

MIN_RISE = DEFAULT_THRESHOLDS.min_rise_bytes  # Over the whole look.
MIN_SECONDS = 5.0  # A shorter look gives no verdict.
_PARTS, _LATE_PARTS = 5, 3
_SKIPPED_SHARE = 0.1  # Of the look. The probe's arrival may still show in it.
_MIN_WORKER_SHARE = 0.8  # Of the look, that a worker must have lived through.
_MIN_PART_SHARE = 0.1  # Of the rise, that each part must add for it to be steady.
_MIN_ERROR_SHARE, _MAX_ERROR_SHARE = 0.05, 0.9  # Of the slope.
_HIDDEN_RISE_FACTOR = 3  # A rise can hide in lows that wander by a third as much.


class _Curve:
    """A series without the start of the look, in parts of equal length."""

    def __init__(self, cells: list[Cell]) -> None:
        self.cells, count = cells, len(cells)
        parts = [cells[count * number // _PARTS : count * (number + 1) // _PARTS] for number in range(_PARTS)]
        self.lows = [min(cell.low for cell in part) for part in parts]
        self.highs = [max(cell.high for cell in part) for part in parts]
        self.part_seconds = (cells[-1].time - cells[0].time) / _PARTS
        self.swing = max(self.highs) - min(self.lows)

    @classmethod
    def of(cls, finding: Finding) -> "_Curve | None":
        """None if it has too few samples."""
        if not (summary := finding.run_summary):
            return None
        end = summary.assessed_at
        cells = [cell for cell in summary.downsampled.cells() if _SKIPPED_SHARE * end <= cell.time <= end]
        return cls(cells) if len(cells) >= 2 * _PARTS else None

    def steady_rates(self) -> list[float]:
        """The rates from each part's low to the next, if each is clearly above the last. Else none."""
        gains = [later - earlier for earlier, later in pairwise(self.lows)]
        is_steady = sum(gains) >= MIN_RISE and min(gains) >= _MIN_PART_SHARE * sum(gains)
        return [gain / self.part_seconds for gain in gains] if is_steady else []

    def ends_higher(self) -> bool:
        """Whether its later lows are above its earlier ones, or it ends a whole step above its start."""
        step = self.lows[-1] - self.highs[0]
        return min(self.lows[-2:]) - max(self.lows[:2]) >= MIN_RISE or step >= 2 * MIN_RISE

    def allows(self, rate: float) -> bool:
        """Whether its later parts bear out growth at this rate, or swing by so much that they cannot tell."""
        rise = max(self.lows[-1] - self.lows[-2], max(self.highs[-2:]) - max(self.highs[:-2]))
        late_swing = max(self.highs[-_LATE_PARTS:]) - min(self.lows[-_LATE_PARTS:])
        return (rise >= MIN_RISE and self.ends_higher()) or late_swing > rate * _LATE_PARTS * self.part_seconds

    def falls_back(self) -> bool:
        """Whether it gives back much of its swing, as at the end of an epoch."""
        peaks = accumulate((cell.high for cell in self.cells), max)
        fall = max(peak - cell.low for peak, cell in zip(peaks, self.cells, strict=True))
        return fall >= max(MIN_RISE, self.swing / 2)


def judge_briefly(finding: Finding, length: float, footprint: float) -> Finding:
    """A stable series becomes `growing` if it rose steadily or a holder kept gaining, and `unknown` if it just rose.

    `footprint` is what the probes that were loaded during the look may have added to the job's host memory.
    """
    finding = _judge(finding, length)
    is_host_sum = finding.subject.scope is not Scope.PROCESS and finding.subject.resource is Resource.HOST
    if is_host_sum and finding.grows and finding.slope * length < footprint:
        return _without_growth(finding, Verdict.UNKNOWN)._replace(may_grow=True)
    return finding


def _judge(finding: Finding, length: float) -> Finding:
    finding, verdict = finding._replace(joined_late=True), finding.assessment.verdict
    if length < MIN_SECONDS:
        return _without_growth(finding, Verdict.UNKNOWN)
    if _is_passing_worker(finding, length) and not finding.leaks:
        return _without_growth(finding, Verdict.STABLE) if finding.grows else finding
    if verdict is not Verdict.STABLE or not (curve := _Curve.of(finding)):
        return finding
    if rates := curve.steady_rates():
        return _as_growing(finding, rates)
    ends_higher = curve.ends_higher()
    rates = _holder_rates(finding, length, inspections=1 if ends_higher else 2)
    if rates and curve.allows(min(rates)):
        return _as_growing(finding, rates)
    # Where it does not fall back, memory that was freed earlier may be taking in what the holder gains.
    if ends_higher or (rates and not curve.falls_back()):
        return _without_growth(finding, Verdict.UNKNOWN)._replace(may_grow=True)
    return finding


def fastest_hidden_rate(findings: Findings) -> float:
    """The bytes per second up to which a leak could have gone unseen in a look that found none."""
    curves = (_Curve.of(finding) for finding in findings.shown if finding.reading.own and not finding.reading.member_of)
    wandering = max((max(curve.lows) - min(curve.lows) for curve in curves if curve), default=0.0)
    return max(MIN_RISE, _HIDDEN_RISE_FACTOR * wandering) / findings.time


def _is_passing_worker(finding: Finding, length: float) -> bool:
    """Workers that are replaced each epoch all grow from their start. Their group tells whether that adds up."""
    cells = finding.run_summary.downsampled.cells() if finding.run_summary and finding.reading.member_of else []
    return bool(cells) and cells[-1].time - cells[0].time < _MIN_WORKER_SHARE * length


def _without_growth(finding: Finding, verdict: Verdict) -> Finding:
    return finding._replace(assessment=Assessment(verdict), forecast=None, risk=NO_RISK)


def _as_growing(finding: Finding, rates: list[float]) -> Finding:
    """`rates` are several measurements of its slope."""
    assert finding.run_summary
    slope = sum(rates) / len(rates)
    error = min(max((max(rates) - min(rates)) / 2, _MIN_ERROR_SHARE * slope), _MAX_ERROR_SHARE * slope)
    trend = LinearFit(finding.run_summary.assessed_at, finding.reading.bytes, slope, error=error)
    assessment = finding.assessment._replace(verdict=Verdict.GROWING, trend=trend, onset=0.0)
    return finding._replace(assessment=assessment, breakdown=None)


def _holder_rates(finding: Finding, length: float, *, inspections: int) -> list[float]:
    """The rates of the fastest unbounded holder of host memory that gained all through the last so many inspections.

    Empty if there is none that would gain MIN_RISE in the look's length, or if those are all of its first half.
    """
    latest = [each for each in finding.probe.inspections[-inspections:] if each.has_paths]
    if not finding.subject.matches(Scope.PROCESS, Resource.HOST) or len(latest) < inspections:
        return []
    if latest[-1].time < length / 2:
        return []
    diffs = [diff for inspection in latest for diff in inspection.diffs]
    by_diff = [{gain.holder: gain.host / diff.seconds for gain in diff.gains if not gain.bounded} for diff in diffs]
    lasting = (holder for holder in by_diff[0] if all(holder in rates for rates in by_diff))
    fastest = max(([rates[holder] for rates in by_diff] for holder in lasting), key=sum, default=[0.0])
    return fastest if sum(fastest) / len(fastest) * length >= MIN_RISE else []
