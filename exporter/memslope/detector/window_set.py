"""The windows of one series that show growth now, and the rate of growth that they give together."""

from math import copysign, inf
from typing import NamedTuple

from memslope.detector.assessment import BlockedBy
from memslope.detector.episode import Episode, Slowdown
from memslope.detector.history import BASE, History
from memslope.detector.linear_fit import LinearFit, theil_sen
from memslope.detector.ramp import Ramp
from memslope.detector.thresholds import Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth, find_growth

_FINE_WINDOWS, _LONG_WINDOWS = (SEGMENTS, 2 * SEGMENTS), (2 * SEGMENTS, 3 * SEGMENTS)  # Their lengths in buckets
_MAX_WINDOWS = 5  # Kept at one time, which bounds the memory


class WindowSet:
    """The growing windows, and what they have shown of growth that slowed or stopped."""

    __slots__ = ("_flat_after", "_flat_at", "_found", "_history", "_stopped_after", "_stopped_at", "slowdown")

    def __init__(self, history: History) -> None:
        self._history = history
        self._found: dict[tuple[int, int], WindowGrowth] = {}  # By the ring's position and the length in buckets
        self._stopped_at, self._stopped_after = -inf, 0.0  # When growth last stopped, and after how many seconds
        self._flat_at, self._flat_after = -inf, 0.0  # The same, for the last clear ramp that went flat
        self.slowdown: Slowdown | None = None

    def growths(self) -> list[WindowGrowth]:
        """All of them, from short to long."""
        return [self._found[key] for key in sorted(self._found)]

    def is_long(self, growth: WindowGrowth) -> bool:
        """Whether a window covers about a sustain or more."""
        return growth.ring.width >= self._history.rings[BASE].width or growth.span >= self._history.sustain

    def sustained(self) -> list[WindowGrowth]:
        """Those that are steady and long enough for a leak, from short to long."""
        return [growth for growth in self.growths() if not growth.unsteady and self.is_long(growth)]

    def examine(self, position: int, episode: Episode | None) -> bool:
        """Test the windows of a ring that has gained a bucket, and say whether any shows or showed growth."""
        history, found = self._history, self._found
        ring, th, min_slope, changed = history.rings[position], history.thresholds, 0.0, False
        # A quiet series takes this short cut for nearly every sample.
        if position < BASE and not found and ring.max_fine_reach() < th.screen_bytes_share * th.min_rise_bytes:
            return False
        leak_age = history.last - episode.onset if episode and episode.leaking else 0.0
        # A leak that has lasted changes slowly, and its episode watches for its end, so short windows can wait.
        if position >= BASE and leak_age > th.old_leak_buckets * ring.width and ring.count % th.old_leak_stride:
            return False
        # Beneath the growth that is being followed, a short window matters only if it shows a runaway.
        if episode and position < BASE and ring.width < episode.followed.ring.width:
            min_slope = th.runaway_ratio * episode.followed.line.slope
        for count in _LONG_WINDOWS if position >= BASE else _FINE_WINDOWS:
            if ring.size < count:
                changed |= found.pop((position, count), None) is not None  # The ring may have been emptied.
                continue
            growth = find_growth(history, ring, count, min_slope, leak_age > 0.0)
            if position >= BASE and not isinstance(growth, BlockedBy) and growth.rate_ratio < th.slowdown_ratio:
                self._note_slowdown(growth, leak_age)
            if isinstance(growth, BlockedBy) or self._has_stopped(growth):
                if found and found.pop((position, count), None) is not None:
                    changed = True
                continue
            found[position, count], changed = growth, True
            # The next ring's shorter window does as well as this one's longer, for half the work.
            if not growth.unsteady and leak_age and position >= BASE and ring.count >= 2 * count:
                found.pop((position, count + SEGMENTS), None)
                break
        while changed and len(found) > _MAX_WINDOWS:
            del found[self._least_needed()]
        return changed

    def why_not_growing(self) -> BlockedBy:
        """The test that is failed by the window which has risen most, as that is the rise a reader will ask about."""
        rings, count = self._history.rings, 2 * SEGMENTS
        ring = max([r for r in rings if r.size >= count], key=lambda r: r.reach(count, 1)[1], default=rings[0])
        count = count if ring.size >= count else SEGMENTS
        result = find_growth(self._history, ring, count, min_slope=0.0, leaking=False)
        return result if isinstance(result, BlockedBy) else BlockedBy.STOPPED

    def note_stop(self, time: float, lasted: float) -> None:
        """Drop the windows of growth that has ended. A brief burst must not erase the memory of a long growth."""
        if self._stopped_at + self._stopped_after < time or lasted > self._stopped_after:
            self._stopped_at, self._stopped_after = time, lasted
        self._drop_stopped()

    def note_flat(self, ramp: Ramp) -> None:
        """Drop the windows of a ramp that has gone flat. A later step or spike must not bring them back."""
        time, lasted = ramp.grew_at, ramp.grew_at - ramp.since
        # A longer ramp is remembered for as long as a window can hold it.
        if self._flat_at + SEGMENTS * self._flat_after < time or lasted > self._flat_after:
            self._flat_at, self._flat_after = time, lasted
        self._drop_stopped()

    def note_resumption(self) -> None:
        """Forget that the growth had ended."""
        self._stopped_at = self._flat_at = -inf

    def _drop_stopped(self) -> None:
        self._found = {key: growth for key, growth in self._found.items() if not self._has_stopped(growth)}

    def _has_stopped(self, growth: WindowGrowth) -> bool:
        """Whether a window shows only growth that has ended. The end of a burst shorter than a segment says nothing."""
        start = growth.line.time - self._history.thresholds.after_flat_share * growth.span
        if start < self._flat_at and growth.segment < self._flat_after:
            return True
        return growth.grew_at <= self._stopped_at and growth.segment < self._stopped_after

    def _least_needed(self) -> tuple[int, int]:
        """The window to drop. The shortest is always needed, and of the rest the steady long ones most."""
        keys = sorted(self._found)[1:]
        fine = [(position, count) for position, count in keys if position < BASE]
        return fine[0] if len(fine) > 1 else max(keys, key=lambda key: (bool(self._found[key].unsteady), key))

    def _note_slowdown(self, growth: WindowGrowth, leak_age: float) -> None:
        """Remember a slowing window. To take a leak back, it must slow clearly and over most of the leak's life."""
        th, time, span = self._history.thresholds, self._history.last, growth.span
        clear = growth.rate_ratio < th.take_back_ratio
        if leak_age and not (clear and th.take_back_min_share <= span / leak_age <= th.take_back_max_share):
            return
        until = time + th.slowdown_hold_spans * span
        if self.slowdown is None or until > self.slowdown.until:
            shortest = next(iter(self.sustained() or self.growths()), growth)
            self.slowdown = Slowdown(time, until, span, slope=growth.line.slope, latest_slope=shortest.line.slope)


class Rate(NamedTuple):
    """A trend, and the longest window that agrees with it."""

    line: LinearFit
    longest: WindowGrowth


def present_rates(growths: list[WindowGrowth], episode: Episode, th: Thresholds) -> tuple[Rate, Rate | None]:
    """The rate of the followed growth, and that of any steep rise on top of it. `growths` run from short to long."""
    # A window that is shorter than the followed one, or than a few pauses, sees only a step.
    long = [g for g in growths if g.span >= th.rate_min_span_share * episode.followed.span] or [episode.followed]
    min_span = th.rate_min_pause_timeouts * episode.pause_timeout()
    rest = [growth for growth in long if growth.span >= min_span] or long[-1:]
    if any(_has_slowed(long[0], longer, episode.ramp, th) for longer in rest):
        # The steeper windows hold the past, and are neither the rate nor a surge.
        growths = [g for g in growths if g.span <= long[0].span]
    else:
        long = rest
    line, chosen = _blend(long, th)
    # A steep rise counts once it is more than a few steps of that growth.
    min_slope, min_rise = th.runaway_ratio * line.slope, th.runaway_min_segments * line.slope * chosen.segment
    faster = [g for g in growths if g.line.slope > min_slope and g.line.slope * g.span > min_rise]
    longer = next((growth for growth in long if growth.span > th.longer_window_ratio * chosen.span), None)
    rate = Rate(_tangent(line, chosen, longer, th) if longer else line, chosen)
    return rate, _blend(faster, th) if faster else None


def _has_slowed(recent: WindowGrowth, longer: WindowGrowth, ramp: Ramp, th: Thresholds) -> bool:
    """Whether a clear ramp goes on at a much lower rate, as a leak does after a load. Its bend passed for a pause."""
    is_slower = not recent.unsteady and recent.line.slope < longer.line.slope / th.resume_rate_ratio
    return is_slower and ramp.timeout() <= ramp.max_timeout() and ramp.longest_wait <= th.max_wait_share * recent.span


def _blend(growths: list[WindowGrowth], th: Thresholds) -> Rate:
    """The mean slope, weighted by inverse error, of the shortest windows that agree; and the longest of those."""
    lines: list[LinearFit] = []
    for growth in growths:
        if any(abs(growth.line.slope - shorter.slope) > shorter.error for shorter in lines):
            break
        lines.append(growth.line)
    longest, last = growths[len(lines) - 1], lines[-1]
    # In a noisy series, floors and peaks are two separate estimates of one rate.
    if last.error > th.noisy_error_share * last.slope:
        other = theil_sen(*longest.ring.edge(longest.buckets, peaks=not longest.by_peaks), th)
        if other.slope > 0 and abs(other.slope - last.slope) <= last.error:
            lines.append(other)
    slope = sum([line.slope / line.error for line in lines]) / sum([1 / line.error for line in lines])
    error = last.error + abs(slope - last.slope)
    return Rate(LinearFit(last.time, last.value, slope, last.noise, error), longest)


def _tangent(line: LinearFit, chosen: WindowGrowth, longer: WindowGrowth, th: Thresholds) -> LinearFit:
    """The tangent at the window's end, not its middle, if the curve bends the same way inside it and before it."""
    bend_before = (1 - longer.line.slope / line.slope) * chosen.span / (longer.span - chosen.span)
    if bend_before * chosen.bend <= 0:
        return line
    change = copysign(min(abs(bend_before), abs(chosen.bend), th.max_bend_correction), bend_before) * line.slope
    value = line.value + change * chosen.span / 6  # A parabola ends this far from its regression line.
    return line._replace(value=value, slope=line.slope + change, error=line.error + abs(change))
