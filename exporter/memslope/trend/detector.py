"""The streaming detector: samples of one series in, an assessment out. docs/detection.md explains the method."""

from memslope.trend.assessment import Assessment, Verdict
from memslope.trend.episode import Episode, find_onset
from memslope.trend.history import Ring
from memslope.trend.line import fit
from memslope.trend.window import SEGMENTS, Growth, find_growth

_BUCKETS_PER_SUSTAIN = 12
_FINE_WIDTHS = (1 / 8, 1 / 2)
"""In base buckets. These rings, and that of the raw samples, give a slope long before one sustain has passed."""
_BASE = 1 + len(_FINE_WIDTHS)
_MAX_RINGS = _BASE + 11
"""The coarsest then spans 1,536 sustains."""
_FINE_WINDOWS = (SEGMENTS, 2 * SEGMENTS)
_LONG_WINDOWS = (_BUCKETS_PER_SUSTAIN, 3 * SEGMENTS)
_SAME_SLOPE = 0.25


class Trend:
    """Up to `expected` bytes, growth is never called leaking. It still gets its slope and forecast."""

    __slots__ = (
        "_episode", "_expected", "_fading_until", "_found", "_last", "_rings", "_start", "_step", "_stopped_at",
        "_sustain", "assessment",
    )  # fmt: skip

    def __init__(self, sustain: float, expected: float = 0.0) -> None:
        self.assessment = Assessment()
        self._sustain, self._expected = sustain, expected
        base = sustain / _BUCKETS_PER_SUSTAIN
        self._rings = [Ring(0.0), *(Ring(base * share) for share in _FINE_WIDTHS), Ring(base)]
        self._found: dict[tuple[int, int], Growth] = {}
        self._episode: Episode | None = None
        self._start = self._last = self._stopped_at = self._fading_until = float("-inf")
        self._step = float("inf")

    def add(self, time: float, value: float) -> Assessment:
        """Take the next sample. One that is not later than the last is ignored."""
        if time <= self._last:
            return self.assessment
        self._note_gap(time)
        closed = self._store(time, value)
        changed = [self._examine(position) for position in closed]
        if self._episode and not self._episode.goes_on(time, value, self._rings):
            self._episode, self._stopped_at = None, time
            changed.append(True)
        if any(changed):
            self._follow_growth(time, value)
        if any(changed) or self._slope_is_due(closed):
            self.assessment = self._assess(time)
        return self.assessment

    def _note_gap(self, time: float) -> None:
        if not len(self._rings[0]):
            self._start = time
        else:
            step = time - self._last
            if self._episode and step > 3 * self._step:
                self._episode.skip(step - self._step)
            self._step = step
        self._last = time

    def _store(self, time: float, value: float) -> list[int]:
        """Feed the rings and return those that gained a bucket. Each long ring is fed by the one before."""
        rings, age = self._rings, time - self._start
        settled = age > self._sustain
        rings[0].append(time, value, value, value, settled=settled)
        closed = [0] + [i for i in range(1, _BASE + 1) if rings[i].add(time, age, value, settled=settled)]
        while closed[-1] >= _BASE and closed[-1] + 1 < _MAX_RINGS:
            finer = rings[closed[-1]]
            if finer is rings[-1]:
                rings.append(Ring(2 * finer.width))
            if not rings[closed[-1] + 1].merge(finer, settled_from=self._start + self._sustain):
                break
            closed.append(closed[-1] + 1)
        return closed

    def _examine(self, position: int) -> bool:
        """Judge a ring's windows anew, and say whether any shows or showed growth."""
        ring, changed = self._rings[position], False
        for count in _LONG_WINDOWS if position >= _BASE else _FINE_WINDOWS:
            growth = find_growth(ring, count, self._sustain) if len(ring) >= count else None
            changed |= self._found.pop((position, count), None) is not None
            if growth:
                self._found[position, count] = growth
                changed = True
                if growth.fading and position >= _BASE:
                    self._fading_until = max(self._fading_until, growth.line.time + growth.span / 2)
        return changed

    def _follow_growth(self, time: float, value: float) -> None:
        # A long window goes on rising after growth has stopped. Only what grew since then counts.
        current = [(key[0], growth) for key, growth in sorted(self._found.items()) if growth.grew_at > self._stopped_at]
        if not current:
            return
        growths = [growth for _, growth in current]
        sustained = [growth for position, growth in current if position >= _BASE and growth.steady]
        episode = self._episode
        if episode and episode.leaking and not sustained:
            chosen = _overtaking(growths, episode.growth)
        else:
            chosen = _overtaking(growths, _longest_agreeing(sustained or growths))
        if episode is None:
            episode = self._episode = Episode(chosen, find_onset(chosen, self._rings), time, value, self._sustain)
        elif chosen is not episode.growth and chosen.span > 1.2 * episode.growth.span:
            onset = find_onset(chosen, self._rings)
            episode.onset = min(onset, episode.onset) if episode.leaking else onset
        episode.growth = chosen
        if time < self._fading_until:
            episode.leaking = False
        elif sustained and value > self._expected and not episode.leaking:
            onset = min(find_onset(sustained[-1], self._rings), time)
            if time - onset >= self._sustain:
                episode.leaking, episode.onset = True, onset
                episode.expect_pauses(sustained[0], time)

    def _slope_is_due(self, closed: list[int]) -> bool:
        return self._episode is None and self._resting_ring() in closed

    def _resting_ring(self) -> int | None:
        """The ring that gives the slope of a series that is not growing: up to one sustain of it."""
        return next((i for i in range(_BASE, -1, -1) if len(self._rings[i]) >= SEGMENTS), None)

    def _assess(self, time: float) -> Assessment:
        first_leaking, episode = self.assessment.first_leaking, self._episode
        if episode:
            line = episode.growth.line
            if episode.leaking and first_leaking is None:
                first_leaking = time
            verdict = Verdict.LEAKING if episode.leaking else Verdict.GROWING
            peaks = line._replace(value=line.value + episode.growth.peak)
            return Assessment(verdict, line.slope, episode.onset, first_leaking, peaks)
        position = self._resting_ring()
        if position is None:
            return Assessment()
        times, _, means, _ = self._rings[position].latest(_BUCKETS_PER_SUSTAIN)
        slope = 0.0 if min(means) == max(means) else fit(times, means).slope
        return Assessment(Verdict.STABLE, slope, None, first_leaking)


def _longest_agreeing(growths: list[Growth]) -> Growth:
    """The longest window is the most precise, as long as it tells the same story as the shortest."""
    shortest = growths[0]
    slack = _SAME_SLOPE * shortest.line.slope + 4 * shortest.noise / shortest.span
    return max((g for g in growths if abs(g.line.slope - shortest.line.slope) <= slack), key=lambda g: g.span)


def _overtaking(growths: list[Growth], chosen: Growth) -> Growth:
    """A runaway on top of slow growth sets the forecast, once it is more than a step of that growth."""
    step = chosen.line.slope * chosen.segment
    faster = [g for g in growths if g.line.slope > 3 * chosen.line.slope and g.line.slope * g.span > 2 * step]
    return _longest_agreeing(faster) if faster else chosen
