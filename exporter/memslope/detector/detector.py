"""The streaming detector: the samples of one series in, an assessment out."""

from math import inf
from typing import NamedTuple

from memslope.detector.assessment import Assessment, BlockedBy, Surge, Verdict
from memslope.detector.episode import Episode, failed_guard
from memslope.detector.history import BASE, History
from memslope.detector.large_steps import Step, assess_steps, track_steps
from memslope.detector.linear_fit import LinearFit, theil_sen
from memslope.detector.ramp import Pause, Ramp
from memslope.detector.shape import find_fall, find_onset, find_peaks, find_steps
from memslope.detector.thresholds import DEFAULT_THRESHOLDS, Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth
from memslope.detector.window_set import Rate, WindowSet, present_rates

DEFAULT_SUSTAIN = 600.0


class Expectation(NamedTuple):
    """Growth that is not called leaking. It still gets its slope and forecast."""

    growth: float = 0.0  # Bytes above the level at which sustained growth first began
    level: float = 0.0  # Bytes in all


NOTHING_EXPECTED = Expectation()


class GrowthStart(NamedTuple):
    """Where a series began to grow. It outlasts the samples of that time, which a bounded history drops."""

    time: float  # When sustained growth first began
    size: float  # The level then, from which expected growth counts
    onset: float | None  # Of the growth that was going on at `as_of`
    as_of: float


class _Paused(NamedTuple):
    """An episode that has ended but may resume, and its last assessment."""

    episode: Episode
    assessment: Assessment
    pause: Pause


class Detector:
    """Judges one series in fixed memory. Growth is a leak once it has lasted `sustain` seconds."""

    __slots__ = (
        "_episode",
        "_expected",
        "_history",
        "_last_leak",
        "_paused",
        "_start",
        "_steps",
        "_windows",
        "assessment",
    )

    def __init__(
        self, sustain: float, expected: Expectation = NOTHING_EXPECTED, thresholds: Thresholds = DEFAULT_THRESHOLDS
    ) -> None:
        self.assessment, self._expected = Assessment(), expected
        self._history = History(sustain, thresholds)
        self._windows = WindowSet(self._history)
        self._episode: Episode | None = None
        self._last_leak: Episode | None = None
        self._paused: _Paused | None = None
        self._steps: tuple[Step, ...] = ()
        self._start: GrowthStart | None = None

    def add(self, time: float, value: float) -> Assessment:
        """Take the next sample. One that is not later than the last is ignored."""
        history, episode = self._history, self._episode
        interval = time - history.last
        if interval <= 0.0:
            return self.assessment
        if episode and interval > history.thresholds.gap_intervals * history.interval:
            # Time without samples is no pause.
            episode.grew_at += interval - history.interval
            episode.ramp.grew_at += interval - history.interval
        closed, changed = history.add(time, value), False
        for position in closed:
            changed |= self._windows.examine(position, episode)
        if closed[-1] > BASE:
            steps, self._steps = self._steps, track_steps(history, self._steps)
            changed |= steps is not self._steps and not episode and any(s.repeats for s in (*steps, *self._steps))
        if episode:
            changed |= self._follow(episode, closed, time, value)
        if self._paused:
            changed |= self._resumes(self._paused, time, value)
        if changed:
            self.assessment = self._assess(time, value)
        elif not episode and (len(closed) > 1 or not self.assessment.trend):
            self.assessment = self._assess_stable(closed if self.assessment.trend else None)
        return self.assessment

    @property
    def expectation(self) -> Expectation:
        """What is still expected. Expected growth turns into a level once sustained growth has begun."""
        return self._expected

    @property
    def growth_start(self) -> GrowthStart | None:
        """None until growth has been sustained."""
        return self._start and self._start._replace(onset=self.assessment.onset, as_of=self._history.last)

    def inherit(self, start: GrowthStart, first_time: float) -> None:
        """Before the first sample, take what another detector found in earlier ones."""
        if start.time < first_time <= start.as_of:
            is_earlier = start.onset is not None and start.onset < first_time
            self._start = start if is_earlier else start._replace(onset=None)
            self.expect(self._expected)

    def expect(self, expected: Expectation) -> None:
        """Go on with another expectation. A leak that lies within it is taken back."""
        if self._start and expected.growth:
            level = self._start.size + self._history.thresholds.expected_growth_margin * expected.growth
            expected = Expectation(level=max(level, expected.level))
        self._expected = expected
        if self._paused and self._paused.episode.leaking and self._paused.episode.high <= expected.level:
            self._paused = None
        if self._episode and self._episode.leaking and self._episode.high <= expected.level:
            self._episode.leaking = False
            self.assessment = self.assessment._replace(
                verdict=Verdict.GROWING, within_expected_growth=True, blocked_by=BlockedBy.EXPECTED_GROWTH
            )

    def floor_at(self, time: float) -> float:
        """About how low the series was at a time in its past."""
        return self._history.floor_at(time)

    def peak_before(self, time: float) -> float:
        """About the highest that the series was before a time, or 0 if it had not begun."""
        return self._history.peak_before(time)

    def _follow(self, episode: Episode, closed: list[int], time: float, value: float) -> bool:
        """Bring the episode up to date, and say whether it has ended."""
        episode.ramp.add(time, value)
        if episode.ramp.is_flat(time):
            self._end(episode, time)
            return True
        ring = episode.followed.ring
        if self._history.rings.index(ring) not in closed and not episode.is_over(time - ring.width):
            return False
        if episode.advances(time):
            if candidates := self._candidates(episode):
                self._watch(episode, candidates[0], time)
            return False
        if not episode.is_over(time):
            return False
        self._end(episode, time)
        return True

    def _candidates(self, episode: Episode) -> list[WindowGrowth]:
        """The windows that an episode may follow next. One that has lasted does not take a spike for its own."""
        windows, followed = self._windows, episode.followed
        if episode.leaking:
            return windows.sustained()
        max_slope = self._history.thresholds.runaway_ratio * followed.line.slope if windows.is_long(followed) else inf
        return [growth for growth in windows.growths() if growth.line.slope < max_slope or windows.is_long(growth)]

    def _watch(self, episode: Episode, growth: WindowGrowth, time: float) -> None:
        """Follow a window. One that is longer than the ramp has been watched may hold longer pauses."""
        ramp = episode.ramp
        if time - ramp.since < self._history.thresholds.ramp_segments * growth.segment:
            episode.ramp = Ramp(self._history, growth)
            episode.ramp.longest_wait = max(episode.ramp.longest_wait, episode.resumed_after)
        episode.follow(growth, time)

    def _end(self, episode: Episode, time: float) -> None:
        """End an episode, and drop the windows that still show it."""
        self._windows.note_stop(time, lasted=episode.grew_at - episode.onset)
        self._last_leak = episode if episode.leaking else self._last_leak
        self._set_aside(episode, time)

    def _set_aside(self, episode: Episode, time: float) -> None:
        """Keep an episode in case it resumes, unless a longer one is kept: a spike must not displace a leak."""
        ramp, paused, self._episode = episode.ramp, self._paused, None
        if ramp.is_flat(time):
            self._windows.note_flat(ramp)
        if not paused or ramp.grew_at - episode.onset > paused.pause.began - paused.episode.onset:
            self._paused = _Paused(episode, self.assessment, Pause(self._history, ramp, episode.onset))

    def _resumes(self, paused: _Paused, time: float, value: float) -> bool:
        """Bring back the episode that was set aside if its ramp goes on, and say whether it did."""
        (episode, assessment, pause), history, present = paused, self._history, self._episode
        # A steep ramp's episode ends with its short window, before the ramp has been flat for long enough to be sure.
        if not present and not episode.ramp.is_flat(time - history.interval):
            episode.ramp.add(time, value)
            if episode.ramp.is_flat(time):
                self._windows.note_flat(episode.ramp)
        # Growth that only dropped out of the windows for a moment is left to them.
        resumes = pause.is_over(time, value) and (episode.leaking or pause.length > episode.ramp.min_timeout())
        th = history.thresholds
        max_pause = min(th.max_pause_sustains * history.sustain, th.max_pause_share * (pause.began - episode.onset))
        if pause.length > max_pause or (present and present.leaking) or assessment.onset is None:
            self._paused = None
            return False
        if resumes:
            episode.resume(pause.length, time)
            episode.ramp.add(time, value)
            self._windows.note_resumption()
            self._last_leak = None if episode.leaking else self._last_leak
            self._episode, self._paused, self.assessment = episode, None, assessment
        return resumes

    def _assess(self, time: float, value: float) -> Assessment:
        """The assessment after a change in the windows that show growth."""
        history, before, episode = self._history, self.assessment, self._episode
        growths, sustained, th = self._windows.growths(), self._windows.sustained(), history.thresholds
        if not growths:
            # After a pause, the windows need time to show the growth again.
            if episode and (episode.leaking or time < episode.resumed_at + history.sustain):
                episode.note_surge(None)
                return before._replace(surge=None) if before.surge else before
            if episode:
                self._set_aside(episode, time)
            return self._assess_stable()
        if episode is None:
            onset = find_onset(growths[-1], history.rings, th)
            episode = self._episode = Episode(th, growths[0], onset, time, Ramp(history, growths[0]))
            episode.follow(growths[0], time)
            if episode.ramp.is_flat(time):
                self._end(episode, time)
                return self._assess_stable()
        blocked_by = self._judge(episode, growths, sustained)
        (line, longest), surge = self._rate(episode, growths, value)
        steps = find_steps(history.rings, line.slope, episode.onset, th) if sustained else None
        if steps and steps.period > th.min_step_intervals * history.interval:
            episode.steps_until = time + th.steps_memory_periods * steps.period
        else:
            steps = before.steps if time < episode.steps_until else None
        fall = find_fall(history.whole_run(), line.slope, th)
        return Assessment(
            verdict=Verdict.LEAKING if episode.leaking else Verdict.GROWING,
            trend=line,
            onset=self._onset(episode),
            first_leaking=time if episode.leaking and before.first_leaking is None else before.first_leaking,
            peaks=find_peaks(line, longest, fall),
            fall=fall,
            steps=steps,
            within_expected_growth=blocked_by is BlockedBy.EXPECTED_GROWTH,
            blocked_by=blocked_by,
            scatter=th.forecast_noises * line.noise,
            surge=surge,
        )

    def _onset(self, episode: Episode) -> float:
        """The episode's onset, or the inherited one if this is the growth that was going on then."""
        start = self._start
        return start.onset if start and start.onset is not None and episode.onset <= start.as_of else episode.onset

    def _rate(self, episode: Episode, growths: list[WindowGrowth], value: float) -> tuple[Rate, Surge | None]:
        """The episode's rate. A steep rise on top of it is set apart as a surge, until it outlasts any spike."""
        history, th, surge = self._history, self._history.thresholds, None
        rate, steep = present_rates(growths, episode, th)
        if steep:
            onset = find_onset(steep.longest, history.rings, th)
            if history.last - onset >= th.runaway_sustains * history.sustain:
                rate = steep
            else:
                spike_top = steep.line.at(onset) + th.runaway_spikes * episode.spike
                surge = Surge(steep.line, onset, spike_top, th.runaway_headroom_share)
        episode.note_surge(value - surge.line.at(surge.onset) if surge else None)
        return rate, surge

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
        if episode.ramp.is_stalled(time):
            return BlockedBy.STALLED
        # A window that reaches back before the onset has a bent line, which would put the onset too early.
        straightest = min((g for g in growths if not g.unsteady), key=lambda g: g.line.noise / g.line.slope / g.span)
        onset = find_onset(straightest, history.rings, th)
        # Growth that speeds up leaves its line, but was seen from when it began.
        onset = onset if onset <= episode.detected_at else min(episode.onset, episode.detected_at)
        onset = min(onset, episode.onset) if episode.resumed_after else onset
        if time - onset < history.sustain:
            return BlockedBy.RECENT_ONSET
        episode.onset = onset
        if not self._start:
            self._start = GrowthStart(onset, straightest.line.at(onset), None, time)
            self.expect(self._expected)
        if sustained[0].level() <= self._expected.level:
            return BlockedBy.EXPECTED_GROWTH
        episode.leaking = True
        self._watch(episode, sustained[0], time)
        if self._last_leak:
            episode.succeed(self._last_leak, time)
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
        keeps_reason = closed and ring.count % (2 * SEGMENTS) and before.onset is None
        blocked_by = before.blocked_by if keeps_reason else self._windows.why_not_growing()
        stable = Assessment(Verdict.STABLE, line, first_leaking=before.first_leaking, blocked_by=blocked_by)
        return assess_steps(self._history, self._steps, stable) if self._steps else stable
