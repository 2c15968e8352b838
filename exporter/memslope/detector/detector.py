"""The streaming detector: samples of one series in, an assessment out. docs/detection.md explains the method."""

from typing import NamedTuple

from memslope.detector.assessment import Assessment, Verdict
from memslope.detector.doubts import in_doubt
from memslope.detector.episode import Episode
from memslope.detector.history import History
from memslope.detector.linear_fit import LinearFit, fit
from memslope.detector.rate import present_rate
from memslope.detector.shape import find_fall, find_onset, find_peaks, find_steps
from memslope.detector.survey import Survey
from memslope.detector.window import SEGMENTS, Growth

DEFAULT_SUSTAIN = 600.0
_EXPECTED_MARGIN = 1.02
_REST_EVERY = 3
_STEPS_REMEMBERED = 8
_LEAST_SAMPLES_PER_STEP = 2.5
"""Shorter steps are more likely the rhythm of the measurement."""


class Expectation(NamedTuple):
    """Growth that is not called leaking. It still gets its slope and forecast."""

    growth: float = 0.0
    """Bytes above the level at which sustained growth first began."""
    level: float = 0.0


NOTHING_EXPECTED = Expectation()


class Detector:
    __slots__ = ("_episode", "_expected", "_history", "_last_leak", "_survey", "_sustain", "assessment")

    def __init__(self, sustain: float, expected: Expectation = NOTHING_EXPECTED) -> None:
        self.assessment = Assessment()
        self._sustain, self._expected = sustain, expected
        self._history = History(sustain)
        self._survey = Survey(self._history, sustain)
        self._episode: Episode | None = None
        self._last_leak: Episode | None = None

    def add(self, time: float, value: float) -> Assessment:
        """Take the next sample. One that is not later than the last is ignored."""
        history, episode = self._history, self._episode
        step = time - history.last
        if step <= 0:
            return self.assessment
        if episode and step > 3 * history.step:
            episode.skip(step - history.step)
        closed = history.add(time, value)
        changed = False
        for position in closed:
            changed |= self._survey.examine(position, episode)
        if episode:
            changed |= self._follow(episode, closed, time)
        if changed:
            self.assessment = self._assess(time)
        elif not episode and (not self.assessment.trend or (len(closed) > 1 and self._rest_is_due(closed))):
            self.assessment = self._at_rest()
        return self.assessment

    def _follow(self, episode: Episode, closed: list[int], time: float) -> bool:
        """Say whether the episode has ended."""
        ring = episode.guide.window.ring
        if self._history.rings.index(ring) not in closed and not episode.is_over(time - ring.width):
            return False
        if episode.advances(time):
            if candidates := self._survey.sustained() if episode.leaking else self._survey.growths():
                episode.follow(candidates[0], time)
            return False
        if not episode.is_over(time):
            return False
        self._survey.note_stop(time, episode.lasted)
        self._episode, self._last_leak = None, episode if episode.leaking else self._last_leak
        return True

    def _assess(self, time: float) -> Assessment:
        growths, before, episode = self._survey.growths(), self.assessment, self._episode
        rings = self._history.rings
        if not growths:
            if episode and episode.leaking:
                return before
            self._episode = None
            return self._at_rest()
        if episode is None:
            episode = self._episode = Episode(growths[0], find_onset(growths[-1], rings), time)
        sustained = self._survey.sustained()
        within_expected_growth = self._judge(episode, sustained, time)
        rate = present_rate(growths, episode.guide, 2 * episode.longest_wait)
        steps = find_steps(rings, rate.line.slope, episode.onset) if sustained else None
        steps = steps if steps and steps.period > _LEAST_SAMPLES_PER_STEP * self._history.step else None
        if steps:
            episode.steps_until = time + _STEPS_REMEMBERED * steps.period
        fall = find_fall(self._history.whole_run(), rate.line.slope)
        return Assessment(
            verdict=Verdict.LEAKING if episode.leaking else Verdict.GROWING,
            trend=rate.line,
            onset=episode.onset,
            first_leaking=time if episode.leaking and before.first_leaking is None else before.first_leaking,
            peaks=find_peaks(rate, fall),
            fall=fall,
            steps=steps or (before.steps if time < episode.steps_until else None),
            within_expected_growth=within_expected_growth,
        )

    def _judge(self, episode: Episode, sustained: list[Growth], time: float) -> bool:
        """Call the leak, or take it back. True if only what was expected holds the call back."""
        history, survey = self._history, self._survey
        if survey.levelling and survey.levelling.explains((sustained or [episode.guide])[0].line.slope, time):
            episode.leaking = False
            return False
        if episode.leaking or not sustained or in_doubt(history, self._sustain, survey.growths(), sustained):
            return False
        # A window that reaches back before the onset has a bent line, which would put the onset too early.
        straightest = min((g for g in survey.growths() if g.steady), key=lambda g: g.line.noise / g.line.slope / g.span)
        onset = find_onset(straightest, history.rings)
        # Growth that speeds up leaves its line, but was seen from when it began.
        onset = onset if onset <= episode.began else min(episode.onset, episode.began)
        if time - onset < self._sustain:
            return False
        episode.onset = onset
        if self._expected.growth:
            level = straightest.line.at(onset) + _EXPECTED_MARGIN * self._expected.growth
            self._expected = Expectation(level=max(level, self._expected.level))
        episode.leaking = sustained[0].window.level() > self._expected.level
        if episode.leaking:
            episode.follow(sustained[0], time)
            if self._last_leak:
                episode.resume(self._last_leak, time)
            self._last_leak = survey.levelling = None
        return not episode.leaking

    def _rest_is_due(self, closed: list[int]) -> bool:
        """A slope at rest says little, so it is renewed only once in a few buckets."""
        position = self._history.resting_position() or 0
        return position in closed and self._history.rings[position].count % _REST_EVERY == 0

    def _at_rest(self) -> Assessment:
        """The slope of a series that is not growing is that of up to one sustain of it."""
        position = self._history.resting_position()
        if position is None:
            return Assessment()
        times, lows = self._history.rings[position].lows(2 * SEGMENTS)
        line = LinearFit(times[-1], lows[-1], 0.0) if min(lows) == max(lows) else fit(times, lows)
        return Assessment(Verdict.STABLE, line, None, self.assessment.first_leaking)
