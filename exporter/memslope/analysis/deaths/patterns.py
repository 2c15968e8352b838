"""Tells from a series' history which pattern led to its limit. docs/deaths.md gives the rules in words."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple

from memslope.analysis.usage_history import GrowthSeen
from memslope.detector.assessment import BlockedBy, Verdict
from memslope.detector.detector import Detector
from memslope.detector.replay_buffer import Cell, fitted_sustain
from memslope.model.deaths import Course, Growth, Pattern, Spikes

END_SECONDS = 10.0  # The samples of this long before a death may be of the failure itself, or of its teardown.
_MIN_LEAK_SECONDS = 6.0  # A shorter rise is a start-up or a spike, however even it is.
_MIN_COUNT_SECONDS = 1.0  # The same for descriptors.
_MIN_LEAK_SHARE = 1 / 3  # Of the history. So is a rise that is briefer than this, unless it has lasted for the sustain.
_MAX_STALL_SECONDS, _MAX_STALL_SHARE = 30.0, 0.25  # A leak may stand at its limit for the longer of these.
_MIN_GAIN_SHARE = 0.3  # Of what its slope would give.
_NOT_LEAKS = (BlockedBy.LEVELLING_OFF, BlockedBy.START_UP, BlockedBy.BENDS_DOWN, BlockedBy.EXPECTED_GROWTH)
START_UP_SECONDS = 600.0  # An older job is taken to have started, unless it has risen all along.
_YOUNG_SECONDS = 30.0  # A younger one is taken to be starting, if there are too few samples to tell.
_LEVEL_SECONDS = 3600.0  # The usual size is that of at most this long.
_MIN_LEVEL_SECONDS, _MIN_LEVEL_CELLS = 3.0, 3
_LEVEL_BAND, _LIMIT_BAND = 0.1, 0.03  # Sizes this near, as shares of themselves or of the limit, are level.
_MIN_CALM_SHARE = 0.35  # Of a short history. A job that was level for this long had started.
_IDLE_SHARE = 0.05  # A young job that is level below this share of its limit has not begun to load.
_SPIKE_SHARE, _MIN_SPIKE_SHARE = 0.25, 0.02  # A spike takes this much of the room above the level, and of the limit.
_DRIFT_SHARE = 0.05  # Of the limit. After a smaller rise over the run, a leak is ruled out.
_REGULAR_SHARE = 0.25
_BLAME_SHARE = 0.5  # Whoever took this share of the room that was usually free is to blame.


class Circumstances(NamedTuple):
    """All that is known of one kind of memory when it ran out."""

    time: float
    age: float  # Of the job.
    sustain: float
    cells: list[Cell]
    limit: int | None
    usual_others: float = 0  # What others usually held under the same limit,
    last_others: float = 0  # and at the end.
    growths: tuple[GrowthSeen, ...] = ()  # What the live detectors have seen.
    is_starting: bool | None = None  # By its steps or its declared warm-up. None if it tells neither.
    reached: int | None = None  # A size that it is known to have reached after its last sample.
    is_at_fault: bool | None = None  # Whether the kernel's figures show that the job filled the limit itself.
    is_count: bool = False  # Of descriptors, which have no noise, and which a start-up opens at once.
    earlier_deaths: tuple[float, ...] = ()  # Their times. Their peaks are no spikes that the job came back from.


def explain(facts: Circumstances) -> tuple[Pattern | None, Course]:
    """The pattern, or None if the history does not tell, and the figures that go with it."""
    cells, limit = facts.cells, facts.limit
    if not cells or not limit:
        is_young = facts.is_starting or (facts.is_starting is None and facts.age < _YOUNG_SECONDS)
        return Pattern.TOO_SMALL if is_young else None, Course(limit, peak=facts.reached, age=facts.age)
    ceiling, settled = limit - facts.usual_others, _settled_cells(_without_final_rise(cells, limit))
    level = median(cell.last for cell in settled)
    recent = [cell.high for cell in cells if cell.time >= min(cells[-1].time, facts.time - END_SECONDS)]
    peak = max(*recent, facts.reached or 0)
    course = Course(limit, round(level), round(peak), age=facts.age, others=round(facts.last_others) or None)

    growth, is_fatal = _find_growth(facts, ceiling)
    if growth and is_fatal and not facts.is_starting:
        may_be_load = facts.is_starting is None and facts.age < min(START_UP_SECONDS, 2 * growth.seconds)
        may_be_load &= all(seen.assessment.verdict is not Verdict.LEAKING for seen in facts.growths)
        last_tenth = [cell.last for cell in cells if cell.time >= facts.time - growth.seconds / 10] or [cells[-1].last]
        growth = growth._replace(may_be_load=may_be_load and not facts.is_count)
        return Pattern.LEAK, course._replace(level=round(median(last_tenth)), growth=growth)
    high = level + max(_SPIKE_SHARE * (ceiling - level), _MIN_SPIKE_SHARE * limit)
    lived = [c for c in cells if not any(0 <= death - c.time <= END_SECONDS for death in facts.earlier_deaths)]
    spikes = _find_spikes(lived or cells, level, high, facts.time)
    has_settled = _has_settled(facts, settled, level, limit, has_spikes=spikes is not None)
    if facts.is_at_fault is not True:
        own_rise, room = peak - level, ceiling - level
        if has_settled:
            is_crowded_out = facts.last_others - facts.usual_others > max(own_rise, _BLAME_SHARE * room)
        else:
            is_crowded_out = facts.last_others > max(peak, _BLAME_SHARE * limit)
        if is_crowded_out or (facts.is_at_fault is False and own_rise < _BLAME_SHARE * room):
            # What ran out may be a parent's limit, under which the samples do not show the others.
            course = course if is_crowded_out else course._replace(others=None)
            return Pattern.NEIGHBOUR, course if has_settled else course._replace(level=None)
    if not has_settled:
        return Pattern.TOO_SMALL, course._replace(level=None)
    last_calm = next((cell.time for cell in reversed(cells) if cell.high <= high), cells[0].time)
    last_calm = min(last_calm, _before_last_rise(cells, level, high))
    course = course._replace(rise_seconds=facts.time - last_calm, growth=growth, spikes=spikes)
    start_up_share = 1 / 4 if facts.age >= START_UP_SECONDS else 2 / 3
    drift = _gain(cells, cells[0].time + start_up_share * (last_calm - cells[0].time), last_calm)
    return Pattern.SPIKE, course._replace(drift=round(drift) if drift > _DRIFT_SHARE * limit else None)


def _without_final_rise(cells: list[Cell], limit: int) -> list[Cell]:
    """A short history up to the rise that it ends in, if it was level for long before. A spike may take its time."""
    start, length = cells[0].time, cells[-1].time - cells[0].time
    early = [cell.last for cell in cells if length / 5 <= cell.time - start <= _MIN_CALM_SHARE * length]
    if not early or length >= START_UP_SECONDS:
        return cells
    level = median(early)
    band = _level_band(level, limit)
    calm = max(position for position, cell in enumerate(cells) if cell.last <= level + band) + 1
    rise, calm_seconds = [cell.last for cell in cells[calm:]], cells[calm - 1].time - start
    is_long = calm_seconds >= max(_MIN_LEVEL_SECONDS, _MIN_CALM_SHARE * length) and max(early) - min(early) <= band
    # A second level is a stage of a start-up.
    return cells[:calm] if is_long and rise and max(rise) - median(rise) > band else cells


def _level_band(level: float, limit: int) -> float:
    return max(_LEVEL_BAND * level, _LIMIT_BAND * limit)


def _settled_cells(cells: list[Cell]) -> list[Cell]:
    """The later part of a history, which leaves out a start-up. It is evenly spaced, so that a median is of time."""
    end = cells[-1].time
    start = max(end - _LEVEL_SECONDS, cells[0].time + (end - cells[0].time) / 4)
    later = [cell for cell in cells if cell.time >= start]
    spacing = median(b.time - a.time for a, b in pairwise(later[:4])) if len(later) > 1 else 0.0
    even = later[:1]
    for cell in later[1:]:
        if cell.time - even[-1].time >= spacing / 2:
            even.append(cell)
    return even


def _has_settled(facts: Circumstances, cells: list[Cell], level: float, limit: int, *, has_spikes: bool) -> bool:
    """Whether the job had finished starting."""
    if facts.is_starting is not None:
        return not facts.is_starting
    band = _level_band(level, limit)
    if facts.age >= START_UP_SECONDS:
        was_seen_from_start = facts.time - facts.cells[0].time > facts.age / 2
        thirds = [cells[n * len(cells) // 3 :][: max(1, len(cells) // 3)] for n in range(3)]
        steps = [b - a for a, b in pairwise(median(cell.last for cell in third) for third in thirds)]
        return not (was_seen_from_start and facts.age < _LEVEL_SECONDS and min(steps) > band)
    if facts.age < (_YOUNG_SECONDS if len(facts.cells) < _MIN_LEVEL_CELLS else _MIN_LEVEL_SECONDS):
        return False
    is_level = 2 * sum(abs(cell.last - level) <= band for cell in cells) > len(cells)
    return has_spikes or (is_level and level >= _IDLE_SHARE * limit)


def _find_growth(facts: Circumstances, ceiling: float) -> tuple[Growth | None, bool]:
    """Lasting growth that went on to the end, and whether it took more of the room than it left."""
    length = facts.cells[-1].time - facts.cells[0].time
    # Once a job is at work, growth for much of that time is no start-up, whatever its verdict so far.
    sustain = min(facts.sustain, _MIN_LEAK_SHARE * length) if facts.is_starting is False else facts.sustain
    candidates = [seen for seen in facts.growths if _is_lasting(seen, sustain)]
    for seen in _replay(facts.cells, fitted_sustain(facts.sustain, length)):
        is_long = _length(seen) >= max(_MIN_LEAK_SECONDS, _MIN_LEAK_SHARE * length)
        candidates += [seen] * (is_long and seen.assessment.verdict is Verdict.LEAKING)
    found: list[tuple[Growth, bool]] = []
    for seen in candidates:
        peaks, seconds = seen.assessment.peaks, _length(seen)
        slope = seen.assessment.slope or 0.0
        if not peaks or facts.time - seen.time > max(_MAX_STALL_SECONDS, _MAX_STALL_SHARE * seconds):
            continue
        # The detector may be following one tooth of a saw, whose slope is not that of the whole.
        if _gain(facts.cells, seen.time - seconds, seen.time) >= _MIN_GAIN_SHARE * slope * seconds:
            found.append((Growth(slope, seconds), slope * seconds >= ceiling - peaks.at(facts.time)))
    if facts.is_count and (counted := _even_rise(facts.cells)):
        found.append((counted, 2 * counted.slope * counted.seconds >= ceiling - facts.cells[0].last))
    return max(found, key=lambda pair: pair[1], default=(None, False))


def _gain(cells: list[Cell], start: float, end: float) -> float:
    """The rise from the first fifth of that time to the last."""
    inside = [cell for cell in cells if start <= cell.time <= end] or cells
    fifth = (inside[-1].time - inside[0].time) / 5
    first = median(cell.high for cell in inside if cell.time <= inside[0].time + fifth)
    return median(cell.high for cell in inside if cell.time >= inside[-1].time - fifth) - first


def _length(seen: GrowthSeen) -> float:
    return seen.time - (seen.assessment.onset or 0.0)


def _is_lasting(seen: GrowthSeen, sustain: float) -> bool:
    assessment, seconds = seen.assessment, _length(seen)
    if assessment.verdict is Verdict.LEAKING:
        return seconds >= min(_MIN_LEAK_SECONDS, 2 * sustain)
    return seconds >= max(sustain, _MIN_LEAK_SECONDS) and assessment.blocked_by not in _NOT_LEAKS


def _replay(cells: list[Cell], sustain: float) -> list[GrowthSeen]:
    """The assessments at the first and the last of the final samples that are near the top, by this sustain."""
    final = [cell for cell in cells if cell.time >= cells[-1].time - END_SECONDS]
    top = max(cell.last for cell in final)
    at_top = [cell for cell in final if cell.last >= (1 - _LIMIT_BAND) * top]
    detector, seen = Detector(max(sustain, 1.0)), []
    for cell in cells:
        assessment = detector.add(cell.time, cell.last)
        if cell in (at_top[0], at_top[-1]):
            seen.append(GrowthSeen(cell.time, cell.last, assessment))
    return seen


def _even_rise(cells: list[Cell]) -> Growth | None:
    """The rise to a series' top, if nearly every sample on the way was higher than the one before."""
    top = max(cells, key=lambda cell: cell.last)
    rising = [cell for cell in cells if cell.time <= top.time]
    steps, seconds = [b.last - a.last for a, b in pairwise(rising)], top.time - cells[0].time
    if len(steps) < _MIN_LEVEL_CELLS or seconds < _MIN_COUNT_SECONDS or 4 * sum(s > 0 for s in steps) < 3 * len(steps):
        return None
    is_final = cells[-1].time - top.time <= END_SECONDS
    return Growth((top.last - cells[0].last) / seconds, seconds) if is_final else None


def _find_spikes(cells: list[Cell], level: float, high: float, end: float) -> Spikes | None:
    """The times that a series went above `high` and came back, once it had reached its level."""
    times: list[float] = []
    heights: list[float] = []
    calm, current, has_arrived = (level + high) / 2, None, False
    for cell in cells:
        if cell.high > high and has_arrived and (current is None or cell.high > current.high):
            current = cell
        if current and cell.last <= calm:
            times.append(current.time)
            heights.append(current.high)
            current = None
        has_arrived |= (1 - _LEVEL_BAND) * level <= cell.last <= calm
    # A fall in the last moments is the teardown of the spike that was fatal.
    if times and current is None and cells[-1].last < (1 - _LEVEL_BAND) * level and end - times[-1] <= END_SECONDS:
        del times[-1], heights[-1]
    if not times:
        return None
    gaps = [later - earlier for earlier, later in pairwise([*times, end])]
    period = median(gaps)
    is_regular = len(gaps) > 1 and 4 * sum(abs(gap - period) <= _REGULAR_SHARE * period for gap in gaps) > 3 * len(gaps)
    return Spikes(len(times), round(heights[-1]), period if is_regular else None)


def _before_last_rise(cells: list[Cell], level: float, high: float) -> float:
    """When the series was last at its level, before the rise that it ends in."""
    position, near = len(cells) - 1, level + _LEVEL_BAND * (high - level)
    while position and cells[position].last > near and cells[position - 1].last < cells[position].last:
        position -= 1
    return cells[position].time
