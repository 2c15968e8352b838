"""Decides the risk of each series: whether the evidence supports a death soon. docs/risk.md gives the reasons."""

from math import inf
from typing import NamedTuple

from memslope.analysis.outlook import Outlook
from memslope.detector.assessment import Assessment, Forecast, Verdict
from memslope.detector.detector import Detector
from memslope.model.findings import NO_RISK, Doubt, Risk, RiskAssessment

# These four are the defaults of the chart's prometheusRule: nearLimit, imminentLimit, startUp and for.
NEAR_SECONDS, IMMINENT_SECONDS, START_UP_SECONDS, HOLD_SECONDS = 4 * 3600.0, 600.0, 600.0, 60.0

_MIN_USE = 0.73  # Share of the limit. Loads and caches that end lower are common, and look just like leaks.
_LEAK_REACH, _GROWTH_REACH = 0.6, 1 / 3  # A forecast is trusted for this share of the time that growth has lasted.
_NEW_PEAK_SHARE = 0.25  # Of the room above an earlier peak. Growth that has used less may only be repeating it.
_HYSTERESIS = 1.5  # A forecast stays trusted, and a risk critical, until it is this many times as far.
_MAX_PAUSE_SECONDS = 1800.0  # A run that was to finish may take no step for this long, as it evaluates or saves,
_SPARE_SHARE = 0.5  # while it keeps this share of the room that it was to have to spare.


class _Finish(NamedTuple):
    """That a run was expected to finish before its limit."""

    step: int
    spare: float  # By how many seconds, when it came to that step. Growth without steps then uses them up.
    seen_at: float


class RiskTracker:
    """The risk of one series, from sample to sample."""

    __slots__ = ("_detector", "_finish", "_paging_since", "_timeless", "_updated_at", "current", "outlook")

    def __init__(self, detector: Detector, outlook: Outlook, *, timeless: bool = False) -> None:
        """`timeless` is for a series by steps, of which it is unknown how soon its limit is."""
        self._detector, self.outlook, self._timeless = detector, outlook, timeless
        self._paging_since, self._updated_at = inf, -inf
        self._finish: _Finish | None = None
        self.current = NO_RISK

    def restarted(self, detector: Detector) -> "RiskTracker":
        """A tracker for a new detector of the series. A page that has gone out stays on record."""
        tracker = RiskTracker(detector, self.outlook, timeless=self._timeless)
        tracker.current = RiskAssessment(first_critical=self.current.first_critical)
        return tracker

    def update(self, time: float, size: float, ceiling: float | None, limit: int | None) -> None:
        """Call after the detector has taken a sample, while it finds growth and once after that."""
        assessment = self._detector.assessment
        self.current = now = self.assess(assessment, time, size, ceiling, limit)
        if now.first_critical is not None or self._timeless:
            return
        if self.outlook.is_thinned and time - self._updated_at > HOLD_SECONDS:
            self._paging_since = inf  # Two brief spikes are no risk that has held from one to the other.
        self._updated_at = time
        # The alerts only warn of growth in a container's first minutes, unless it is a leak.
        starting = time - self.outlook.schedule.started < START_UP_SECONDS and assessment.verdict != Verdict.LEAKING
        self._paging_since = min(self._paging_since, time) if now.level is Risk.CRITICAL and not starting else inf
        if time - self._paging_since >= HOLD_SECONDS:
            self.current = now._replace(first_critical=time)

    def assess(
        self, assessment: Assessment, time: float, size: float, ceiling: float | None, limit: int | None
    ) -> RiskAssessment:
        """The risk of any assessment of the series. `ceiling` is the size at which it fills `limit`."""
        risk = self._assess_trend(assessment._replace(surge=None), time, size, ceiling, limit)
        runaway = assessment if ceiling is None else assessment.given_limit(ceiling, size)
        if runaway is assessment or risk.level is Risk.CRITICAL:
            return risk
        # The forecast is now the runaway's, which gets no credit for the age of the leak under it.
        own = self._assess_trend(runaway._replace(verdict=Verdict.GROWING), time, size, ceiling, limit)
        return own if own.level is Risk.CRITICAL else own._replace(level=risk.level)

    def _assess_trend(
        self, assessment: Assessment, time: float, size: float, ceiling: float | None, limit: int | None
    ) -> RiskAssessment:
        before, leaks = self.current, assessment.verdict is Verdict.LEAKING
        level = Risk.WARNING if leaks else Risk.NONE
        forecast = assessment.forecast(ceiling, time, size) if ceiling is not None else None
        if forecast is None or ceiling is None or not limit:
            return RiskAssessment(level, first_critical=before.first_critical)
        doubt = self._ends_first(forecast, time)
        doubt = doubt or self._weak_evidence(assessment, forecast, time, size, ceiling, limit)
        horizon = NEAR_SECONDS if leaks else IMMINENT_SECONDS
        horizon *= _HYSTERESIS if before.level is Risk.CRITICAL else 1
        if doubt is None and (leaks if self._timeless else forecast.likely < horizon):
            level = Risk.CRITICAL
        return RiskAssessment(level, trusted=doubt is None, doubt=doubt, first_critical=before.first_critical)

    def _ends_first(self, forecast: Forecast, time: float) -> Doubt | None:
        # A job that was to die must be clearly safe before it is let off, or a close race would flap.
        left = forecast.soonest if self.current.trusted else forecast.likely
        progress, to_deadline = self.outlook.progress(time), self.outlook.seconds_to_deadline(time)
        if progress and progress.seconds_left is not None:
            spare, before = left - progress.seconds_left, self._finish
            at_step = before.spare if before and before.step == progress.step else spare
            self._finish = _Finish(progress.step, at_step, time) if spare > 0 else None
        finish = self._finish
        if finish and time - finish.seen_at <= _MAX_PAUSE_SECONDS and left > _SPARE_SHARE * finish.spare:
            return Doubt.FINISHES_FIRST
        return Doubt.DEADLINE_FIRST if to_deadline is not None and to_deadline < left else None

    def _weak_evidence(
        self, assessment: Assessment, forecast: Forecast, time: float, size: float, ceiling: float, limit: int
    ) -> Doubt | None:
        """Why the growth so far is no reason to expect that it goes on to the limit."""
        assert assessment.peaks
        assert assessment.onset is not None
        detector, schedule, leaks = self._detector, self.outlook.schedule, assessment.verdict is Verdict.LEAKING
        slope, warm_at = assessment.peaks.slope, schedule.started + schedule.warmup
        headroom, slack = forecast.likely * slope, _HYSTERESIS if self.current.trusted else 1
        level = ceiling - headroom
        if time < warm_at:
            return Doubt.WARM_UP
        expected = detector.expectation
        if not leaks and (assessment.within_expected_growth or level <= expected.level):
            return Doubt.EXPECTED_GROWTH
        if not leaks and expected.growth and level - detector.floor_at(assessment.onset) <= expected.growth:
            return Doubt.EXPECTED_GROWTH
        # After a fall the line may run on above every sample, so the series must really have been that high too.
        ample = (1 - _MIN_USE) * limit * slack
        if headroom > ample or (ceiling - size > ample and ceiling - detector.peak_before(inf) > ample):
            return Doubt.AMPLE_HEADROOM
        # A burst on top of slow growth has not lasted as long as that has, so the time is also told from the gain.
        since = max(assessment.onset, warm_at)
        lasted = min(time - since, (level - detector.floor_at(since)) / slope)
        if forecast.likely > lasted * (_LEAK_REACH if leaks else _GROWTH_REACH) * slack:
            return Doubt.TOO_BRIEF
        if not leaks and not self.current.trusted:
            earlier_peak = detector.peak_before(assessment.onset)
            if level < earlier_peak + _NEW_PEAK_SHARE * (ceiling - earlier_peak):
                return Doubt.SURVIVED_BEFORE
        return None
