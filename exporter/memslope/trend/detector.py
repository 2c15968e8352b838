"""The streaming detector: samples of one series in, an assessment out. docs/detection.md explains the method."""

from itertools import pairwise
from typing import NamedTuple

from memslope.trend.assessment import Assessment, Verdict
from memslope.trend.episode import Episode
from memslope.trend.history import BASE, CAPACITY, History
from memslope.trend.levelling import FADE, FADE_TO_TAKE_BACK, Levelling
from memslope.trend.line import Line, fit
from memslope.trend.rate import RUNAWAY, present_rate
from memslope.trend.shape import find_fall, find_onset, find_peaks, find_steps
from memslope.trend.window import SEGMENTS, Growth, find_growth

_FINE_WINDOWS = (SEGMENTS, 2 * SEGMENTS)
_LONG_WINDOWS = (2 * SEGMENTS, 3 * SEGMENTS)
_START_UP_SUSTAINS = 1.4
"""Nearly every job grows at first, so no leak is called before this age."""
_EXPECTED_MARGIN = 1.02
_LIFE_IN_BUCKETS, _LOOK_EVERY = 96, 4
_SLOWING = 0.07
_STEPS_REMEMBERED = 8
_MAX_FOUND = 5
_NEVER = float("-inf")


class Expectation(NamedTuple):
    """Growth that is not called leaking. It still gets its slope and forecast."""

    growth: float = 0.0
    """Bytes above the level at which sustained growth first began."""
    level: float = 0.0


NOTHING_EXPECTED = Expectation()


class Trend:
    __slots__ = (
        "_episode", "_expected", "_found", "_history", "_last_leak", "_levelling", "_stopped", "_sustain", "assessment",
    )  # fmt: skip

    def __init__(self, sustain: float, expected: Expectation = NOTHING_EXPECTED) -> None:
        self.assessment = Assessment()
        self._sustain, self._expected = sustain, expected
        self._history = History(sustain)
        self._found: dict[int, Growth] = {}
        """By window, in keys that sort from short to long."""
        self._episode: Episode | None = None
        self._last_leak: Episode | None = None
        self._stopped = (_NEVER, 0.0)
        """When growth last stopped, and how long it had lasted."""
        self._levelling: Levelling | None = None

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
            changed |= self._examine(position)
        if episode:
            changed |= self._follow(episode, closed, time)
        if changed:
            self.assessment = self._assess(time)
        elif not episode and (not self.assessment.trend or (len(closed) > 1 and history.resting_position() in closed)):
            self.assessment = self._at_rest()
        return self.assessment

    def _examine(self, position: int) -> bool:
        """Judge a ring's windows anew, and say whether any shows or showed growth."""
        rings, episode, changed = self._history.rings, self._episode, False
        ring, least_slope, leaking = rings[position], 0.0, bool(episode and episode.leaking)
        # A leak that has lasted changes slowly, and its end is watched apart, so short windows can wait.
        if leaking and position >= BASE and ring.count % _LOOK_EVERY and self._age() > _LIFE_IN_BUCKETS * ring.width:
            return False
        # Beneath the growth that is being followed, a short window matters only if it shows a runaway.
        if episode and position < BASE and ring.width < episode.guide.window.ring.width:
            least_slope = RUNAWAY * episode.guide.line.slope
        for count in _LONG_WINDOWS if position >= BASE else _FINE_WINDOWS:
            growth = find_growth(ring, count, self._sustain, least_slope, leaking) if ring.size >= count else None
            key = position * CAPACITY + count
            if growth and growth.fade < FADE and position >= BASE:
                self._note_fading(growth)
            if not growth or self._has_stopped(growth):
                changed |= self._found.pop(key, None) is not None
                continue
            self._found[key], changed = growth, True
            # The next ring's shorter window does as well as this one's longer, for half the work.
            if growth.steady and leaking and position >= BASE and ring.count >= 2 * count:
                self._found.pop(key + SEGMENTS, None)
                break
        while len(self._found) > _MAX_FOUND:
            del self._found[self._least_needed()]
        return changed

    def _least_needed(self) -> int:
        """The shortest window is always needed, and of the rest the steady long ones most."""
        keys = sorted(self._found)[1:]
        fine = [key for key in keys if key < (BASE * CAPACITY + _LONG_WINDOWS[0])]
        return fine[0] if len(fine) > 1 else max(keys, key=lambda key: (not self._found[key].steady, key))

    def _age(self) -> float:
        return self._history.last - self._episode.onset if self._episode else 0.0

    def _note_fading(self, growth: Growth) -> None:
        """A leak that has been called is taken back only if a clear slowing is seen over most of its life."""
        called = self._episode and self._episode.leaking
        if called and not (growth.fade < FADE_TO_TAKE_BACK and 0.5 <= growth.span / self._age() <= 1.2):
            return
        shortest = next(iter(self._sustained() or self._growths()), growth)
        seen = Levelling.of(growth, shortest, self._history.last)
        if self._levelling is None or seen.until > self._levelling.until:
            self._levelling = seen

    def _has_stopped(self, growth: Growth) -> bool:
        """A window goes on rising after growth has stopped. A burst that is short beside it says nothing about it."""
        stopped_at, lasted = self._stopped
        return growth.grew_at <= stopped_at and growth.segment < lasted

    def _follow(self, episode: Episode, closed: list[int], time: float) -> bool:
        """Say whether the episode has ended."""
        ring = episode.guide.window.ring
        if self._history.rings.index(ring) not in closed and not episode.is_over(time - ring.width):
            return False
        if episode.advances(time):
            if candidates := self._sustained() if episode.leaking else self._growths():
                episode.follow(candidates[0], time)
            return False
        if not episode.is_over(time):
            return False
        if sum(self._stopped) < time or episode.lasted > self._stopped[1]:
            self._stopped = (time, episode.lasted)
        self._found = {key: growth for key, growth in self._found.items() if not self._has_stopped(growth)}
        self._episode, self._last_leak = None, episode if episode.leaking else self._last_leak
        return True

    def _growths(self) -> list[Growth]:
        return [self._found[key] for key in sorted(self._found)]

    def _sustained(self) -> list[Growth]:
        base = self._history.rings[BASE].width
        return [g for g in self._growths() if g.steady and (g.window.ring.width >= base or g.span >= self._sustain)]

    def _assess(self, time: float) -> Assessment:
        growths, before, episode = self._growths(), self.assessment, self._episode
        rings = self._history.rings
        if not growths:
            if episode and episode.leaking:
                return before
            self._episode = None
            return self._at_rest()
        if episode is None:
            episode = self._episode = Episode(growths[0], find_onset(growths[-1], rings), time)
        sustained = self._sustained()
        held_back = self._judge(episode, sustained, time)
        rate = present_rate(growths, episode.guide, 2 * episode.longest_wait)
        steps = find_steps(rings, rate.line.slope, episode.onset) if sustained else None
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
            held_back=held_back,
        )

    def _judge(self, episode: Episode, sustained: list[Growth], time: float) -> bool:
        """Call the leak, or take it back. True if only what was expected holds the call back."""
        history = self._history
        if self._levelling and self._levelling.explains((sustained or [episode.guide])[0].line.slope, time):
            episode.leaking = False
            return False
        young = time - history.start < _START_UP_SUSTAINS * self._sustain - history.step / 2
        if episode.leaking or not sustained or young or self._has_just_fallen(sustained[0]) or self._slows(time):
            return False
        if self._could_be_aliasing(sustained[-1]):
            return False
        # A window that reaches back before the onset has a bent line, which would put the onset too early.
        straightest = min((g for g in self._growths() if g.steady), key=lambda g: g.line.noise / g.line.slope / g.span)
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
            self._last_leak = self._levelling = None
        return not episode.leaking

    def _slows(self, time: float) -> bool:
        """Whether any long window, clear of the start-up, bends down by more than its error."""
        age = time - self._history.start
        return any(
            growth.bend < -max(_SLOWING, growth.line.error / growth.line.slope)
            for growth in self._found.values()
            if 0.7 * self._sustain < growth.span < 0.8 * age
        )

    def _could_be_aliasing(self, growth: Growth) -> bool:
        """As samples drift along a sawtooth, its floor and peaks seem to creep by up to one sample's rise."""
        gains = sorted(later - earlier for earlier, later in pairwise(self._history.rings[0].lows().values))
        return growth.line.slope * growth.span < 1.5 * gains[len(gains) * 2 // 3]

    def _has_just_fallen(self, growth: Growth) -> bool:
        floor = growth.window._replace(by_peaks=False).level()
        return self._history.rings[0].lows(1).values[0] < floor - growth.line.slope * growth.span / 4

    def _at_rest(self) -> Assessment:
        """The slope of a series that is not growing is that of up to one sustain of it."""
        position = self._history.resting_position()
        if position is None:
            return Assessment()
        times, lows = self._history.rings[position].lows(2 * SEGMENTS)
        line = Line(times[-1], lows[-1], 0.0) if min(lows) == max(lows) else fit(times, lows)
        return Assessment(Verdict.STABLE, line, None, self.assessment.first_leaking)
