"""The windows that show growth now, kept up as the rings gain buckets."""

from memslope.detector.episode import Episode
from memslope.detector.history import BASE, CAPACITY, History
from memslope.detector.levelling import FADE, FADE_TO_TAKE_BACK, Levelling
from memslope.detector.rate import RUNAWAY
from memslope.detector.window import SEGMENTS, Growth, find_growth

_FINE_WINDOWS = (SEGMENTS, 2 * SEGMENTS)
_LONG_WINDOWS = (2 * SEGMENTS, 3 * SEGMENTS)
_LIFE_IN_BUCKETS, _LOOK_EVERY = 96, 4
_MAX_FOUND = 5


class Survey:
    __slots__ = ("_found", "_history", "_stopped_after", "_stopped_at", "_sustain", "levelling")

    def __init__(self, history: History, sustain: float) -> None:
        self._history, self._sustain = history, sustain
        self._found: dict[int, Growth] = {}
        """By window, in keys that sort from short to long."""
        self._stopped_at, self._stopped_after = float("-inf"), 0.0
        self.levelling: Levelling | None = None

    def growths(self) -> list[Growth]:
        """From short to long."""
        return [self._found[key] for key in sorted(self._found)]

    def sustained(self) -> list[Growth]:
        base = self._history.rings[BASE].width
        return [g for g in self.growths() if g.steady and (g.window.ring.width >= base or g.span >= self._sustain)]

    def examine(self, position: int, episode: Episode | None) -> bool:
        """Judge a ring's windows anew, and say whether any shows or showed growth."""
        ring, least_slope, changed = self._history.rings[position], 0.0, False
        leak_age = self._history.last - episode.onset if episode and episode.leaking else 0.0
        # A leak that has lasted changes slowly, and its end is watched apart, so short windows can wait.
        if position >= BASE and ring.count % _LOOK_EVERY and leak_age > _LIFE_IN_BUCKETS * ring.width:
            return False
        # Beneath the growth that is being followed, a short window matters only if it shows a runaway.
        if episode and position < BASE and ring.width < episode.guide.window.ring.width:
            least_slope = RUNAWAY * episode.guide.line.slope
        for count in _LONG_WINDOWS if position >= BASE else _FINE_WINDOWS:
            growth = find_growth(ring, count, self._sustain, least_slope, leak_age > 0) if ring.size >= count else None
            if not growth and not self._found:
                continue
            key = position * CAPACITY + count
            if growth and growth.fade < FADE and position >= BASE:
                self._note_fading(growth, leak_age)
            if not growth or self._has_stopped(growth):
                changed |= self._found.pop(key, None) is not None
                continue
            self._found[key], changed = growth, True
            # The next ring's shorter window does as well as this one's longer, for half the work.
            if growth.steady and leak_age and position >= BASE and ring.count >= 2 * count:
                self._found.pop(key + SEGMENTS, None)
                break
        while len(self._found) > _MAX_FOUND:
            del self._found[self._least_needed()]
        return changed

    def note_stop(self, time: float, lasted: float) -> None:
        """A brief burst must not erase the memory of a long growth that has just stopped."""
        if self._stopped_at + self._stopped_after < time or lasted > self._stopped_after:
            self._stopped_at, self._stopped_after = time, lasted
        self._found = {key: growth for key, growth in self._found.items() if not self._has_stopped(growth)}

    def _has_stopped(self, growth: Growth) -> bool:
        """A window goes on rising after growth has stopped. A burst that is short beside it says nothing about it."""
        return growth.grew_at <= self._stopped_at and growth.segment < self._stopped_after

    def _least_needed(self) -> int:
        """The shortest window is always needed, and of the rest the steady long ones most."""
        keys = sorted(self._found)[1:]
        fine = [key for key in keys if key < (BASE * CAPACITY + _LONG_WINDOWS[0])]
        return fine[0] if len(fine) > 1 else max(keys, key=lambda key: (not self._found[key].steady, key))

    def _note_fading(self, growth: Growth, leak_age: float) -> None:
        """A leak that has been called is taken back only if a clear slowing is seen over most of its life."""
        if leak_age and not (growth.fade < FADE_TO_TAKE_BACK and 0.5 <= growth.span / leak_age <= 1.2):
            return
        shortest = next(iter(self.sustained() or self.growths()), growth)
        seen = Levelling.of(growth, shortest, self._history.last)
        if self.levelling is None or seen.until > self.levelling.until:
            self.levelling = seen
