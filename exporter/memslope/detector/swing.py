"""The largest recent fall of a ring's floors, and of its peaks: the size of a series' ordinary ups and downs.

Both live in one array, since objects would take a fifth of a series' memory.
"""

from array import array
from math import inf

FLOOR, PEAK = 0, 6
"""Where each one's size is. Its working state follows."""
_TOP, _BOTTOM, _BEGAN, _FORGET_AT, _CYCLES = range(1, 6)

_SPANS_REMEMBERED, _CYCLES_REMEMBERED = 8, 3
"""A swing is remembered for this many times as long as the ring spans, or as its rise and fall took."""
_LONGEST_CLIMB_SPANS = 30
_LIKE_SIZE = 0.6


def new_swings() -> "array[float]":
    return array("d", (0.0, -inf, -inf, inf, 0.0, 0.0)) * 2


def recurs(swings: "array[float]", edge: int) -> bool:
    """Whether a fall of the remembered size has come more than once."""
    return swings[edge + _CYCLES] > 1


def note_level(
    swings: "array[float]", edge: int, time: float, value: float, since: float, then: float, settled: bool
) -> None:
    """The ring reaches back to the level `then`, at the time `since`.

    Before the series has `settled`, its start-up peaks count as no swing.
    """
    size, top, bottom, began, forget_at = swings[edge : edge + 5]
    if time > forget_at:
        size = swings[edge] = swings[edge + _CYCLES] = 0.0
    if value < bottom:
        swings[edge + _BOTTOM] = value
        if not settled:
            swings[edge + _TOP] = value
        elif top - value > _LIKE_SIZE * size:
            # A fall counts once, when it first gets large. A much larger one starts the count anew.
            if _LIKE_SIZE * (top - value) > size:
                swings[edge + _CYCLES] = 1
            elif top - bottom <= _LIKE_SIZE * size:
                swings[edge + _CYCLES] += 1
            swings[edge] = max(size, top - value)
            # Noise on a long ramp keeps ending small cycles, so the ramp's length is told from its pace.
            climb = (time - since) * (top - value) / (top - then) if top - then > 3 * size > 0 else 0.0
            cycle = max(time - began, min(climb, _LONGEST_CLIMB_SPANS * (time - since)))
            memory = max(_SPANS_REMEMBERED * (time - since), _CYCLES_REMEMBERED * cycle)
            swings[edge + _FORGET_AT] = max(forget_at, time + memory)
    elif 2 * value >= top + bottom:
        # Half of the fall is made up, so the next one is measured from here.
        if top - bottom >= _LIKE_SIZE * size > 0 or time < began:
            swings[edge + _BEGAN] = time
        swings[edge + _TOP] = swings[edge + _BOTTOM] = value
