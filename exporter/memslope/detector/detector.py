"""The streaming detector: the samples of one series in, an assessment out."""

from typing import NamedTuple

from memslope.detector.assessment import Assessment, BlockedBy, Verdict
from memslope.detector.episode import Episode, failed_guard
from memslope.detector.history import BASE, History
from memslope.detector.linear_fit import LinearFit, theil_sen
from memslope.detector.shape import find_fall, find_onset, find_peaks, find_steps
from memslope.detector.thresholds import DEFAULT_THRESHOLDS, Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth
from memslope.detector.window_set import WindowSet, present_rate

DEFAULT_SUSTAIN = 600.0


class Expectation(NamedTuple):
    """Growth that is not called leaking. It still gets its slope and forecast."""

    growth: float = 0.0  # Bytes above the level at which sustained growth first began
    level: float = 0.0  # Bytes in all


NOTHING_EXPECTED = Expectation()


class Detector:
    """Judges one series in fixed memory. Growth is a leak once it has lasted `sustain` seconds."""

    __slots__ = ("_episode", "_expected", "_history", "_last_leak", "_windows", "assessment")

    def __init__(
        self, sustain: float, expected: Expectation = NOTHING_EXPECTED, thresholds: Thresholds = DEFAULT_THRESHOLDS
    ) -> None:
        self.assessment, self._expected = Assessment(), expected
        self._history = History(sustain, thresholds)
        self._windows = WindowSet(self._history)
        self._episode: Episode | None = None
        self._last_leak: Episode | None = None

    def add(self, time: float, value: float) -> Assessment:
        """Take the next sample. One that is not later than the last is ignored."""
        history, episode = self._history, self._episode
        interval = time - history.last
        if interval <= 0.0:
            return self.assessment
        if episode and interval > history.thresholds.gap_intervals * history.interval:
            episode.grew_at += interval - history.interval  # Time without samples is no pause.
        closed, changed = history.add(time, value), False
        for position in closed:
            changed |= self._windows.examine(position, episode)
        if (episode and self._follow(episode, closed, time)) or changed:
            self.assessment = self._assess(time)
        elif not episode and (len(closed) > 1 or not self.assessment.trend):
            self.assessment = self._assess_stable(closed if self.assessment.trend else None)
        return self.assessment

    @property
    def expectation(self) -> Expectation:
        """What is still expected. Expected growth turns into a level once sustained growth has begun."""
        return self._expected

    def floor_at(self, time: float) -> float:
        """About how low the series was at a time in its past."""
        return self._history.floor_at(time)

    def peak_before(self, time: float) -> float:
        """About the highest that the series was before a time, or 0 if it had not begun."""
        return self._history.peak_before(time)

    def _follow(self, episode: Episode, closed: list[int], time: float) -> bool:
        """Bring the episode up to date, and say whether it has ended."""
        ring = episode.followed.ring
        if self._history.rings.index(ring) not in closed and not episode.is_over(time - ring.width):
            return False
        if episode.advances(time):
            if candidates := self._windows.sustained() if episode.leaking else self._windows.growths():
                episode.follow(candidates[0], time)
            return False
        if not episode.is_over(time):
            return False
        self._windows.note_stop(time, lasted=episode.grew_at - episode.onset)
        self._episode, self._last_leak = None, episode if episode.leaking else self._last_leak
        return True

    def _assess(self, time: float) -> Assessment:
        """The assessment after a change in the windows that show growth."""
        history, before, episode = self._history, self.assessment, self._episode
        growths, sustained, th = self._windows.growths(), self._windows.sustained(), history.thresholds
        if not growths:
            if episode and episode.leaking:
                return before
            self._episode = None
            return self._assess_stable()
        if episode is None:
            episode = self._episode = Episode(th, growths[0], find_onset(growths[-1], history.rings, th), time)
            episode.follow(growths[0], time)
        blocked_by = self._judge(episode, growths, sustained)
        line, longest = present_rate(growths, episode, th)
        steps = find_steps(history.rings, line.slope, episode.onset, th) if sustained else None
        if steps and steps.period > th.min_step_intervals * history.interval:
            episode.steps_until = time + th.steps_memory_periods * steps.period
        else:
            steps = before.steps if time < episode.steps_until else None
        fall = find_fall(history.whole_run(), line.slope, th)
        return Assessment(
            verdict=Verdict.LEAKING if episode.leaking else Verdict.GROWING,
            trend=line,
            onset=episode.onset,
            first_leaking=time if episode.leaking and before.first_leaking is None else before.first_leaking,
            peaks=find_peaks(line, longest, fall),
            fall=fall,
            steps=steps,
            within_expected_growth=blocked_by is BlockedBy.EXPECTED_GROWTH,
            blocked_by=blocked_by,
            scatter=th.forecast_noises * line.noise,
        )

    def _judge(self, episode: Episode, growths: list[WindowGrowth], sustained: list[WindowGrowth]) -> BlockedBy | None:
        """Call the episode a leak, or take that back. If it is no leak, return the test that it fails."""
        history, windows, th, time = self._history, self._windows, self._history.thresholds, self._history.last
        if windows.slowdown and windows.slowdown.explains((sustained or [episode.followed])[0].line.slope, time, th):
            episode.leaking = False
            return BlockedBy.LEVELLING_OFF
        if episode.leaking:
            return None
        if not sustained:
            return next((growth.unsteady for growth in growths if windows.is_long(growth)), BlockedBy.TOO_BRIEF)
        if failed := failed_guard(history, growths, sustained):
            return failed
        # A window that reaches back before the onset has a bent line, which would put the onset too early.
        straightest = min((g for g in growths if not g.unsteady), key=lambda g: g.line.noise / g.line.slope / g.span)
        onset = find_onset(straightest, history.rings, th)
        # Growth that speeds up leaves its line, but was seen from when it began.
        onset = onset if onset <= episode.detected_at else min(episode.onset, episode.detected_at)
        if time - onset < history.sustain:
            return BlockedBy.RECENT_ONSET
        episode.onset = onset
        if self._expected.growth:
            level = straightest.line.at(onset) + th.expected_growth_margin * self._expected.growth
            self._expected = Expectation(level=max(level, self._expected.level))
        if sustained[0].level() <= self._expected.level:
            return BlockedBy.EXPECTED_GROWTH
        episode.leaking = True
        episode.follow(sustained[0], time)
        if self._last_leak:
            episode.resume(self._last_leak, time)
        self._last_leak = windows.slowdown = None
        return None

    def _assess_stable(self, closed: list[int] | None = None) -> Assessment:
        """The assessment of a series that is not growing. After `closed` buckets it is renewed only now and then."""
        rings, th, before = self._history.rings, self._history.thresholds, self.assessment
        position = BASE  # The slope is that of up to one sustain, in the coarsest ring that has enough buckets.
        while position and rings[position].size < SEGMENTS:
            position -= 1
        ring = rings[position]
        if ring.size < SEGMENTS or (closed and (position not in closed or ring.count % th.stable_stride)):
            return before
        times, lows = ring.edge(2 * SEGMENTS, peaks=False)
        line = LinearFit(times[-1], lows[-1], 0.0) if min(lows) == max(lows) else theil_sen(times, lows, th)
        blocked_by = before.blocked_by if closed and ring.count % (2 * SEGMENTS) else self._windows.why_not_growing()
        return Assessment(Verdict.STABLE, line, first_leaking=before.first_leaking, blocked_by=blocked_by)
