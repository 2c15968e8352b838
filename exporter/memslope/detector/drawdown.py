"""A ring's drawdowns: the largest recent fall of its floors, and of its peaks. They measure ordinary ups and downs.

Both records live in one array, at the offsets FLOOR and PEAK. As objects they would take a series past 16 KiB.
"""

from array import array
from math import inf

from memslope.detector.thresholds import Thresholds

FLOOR, PEAK = 0, 6
# A record starts with the drawdown in bytes. These follow: the two ends of the fall that is being measured, the time
# at which its cycle began, the time at which the drawdown expires, and how many falls of about its size there were.
_TOP, _BOTTOM, _BEGAN, _EXPIRES, _REPEATS = range(1, 6)


def new_drawdowns() -> "array[float]":
    return array("d", (0.0, -inf, -inf, 0.0, 0.0, 0.0)) * 2


def floor_fall_recurs(state: "array[float]") -> bool:
    """Whether the floors have fallen by about their drawdown more than once."""
    return state[FLOOR + _REPEATS] > 1


def update_drawdown(
    state: "array[float]", at: int, time: float, value: float, span: float, first: float, settled: bool, th: Thresholds
) -> None:
    """Take the next level of a ring that reaches back `span` seconds, to `first`. Falls count only once `settled`."""
    top, bottom = state[at + _TOP], state[at + _BOTTOM]
    if state[at] and time > state[at + _EXPIRES]:
        state[at] = state[at + _REPEATS] = 0.0
    if value < bottom:
        state[at + _BOTTOM] = value
        size, fall, similar = state[at], top - value, th.similar_fall_share
        if not settled:
            state[at + _TOP] = value
        elif fall > similar * size:
            # A fall counts once, when it first gets large. A much larger one starts the count anew.
            if similar * fall > size:
                state[at + _REPEATS] = 1
            elif top - bottom <= similar * size:
                state[at + _REPEATS] += 1
            state[at] = max(size, fall)
            # Noise on a long ramp keeps ending small cycles, so the ramp's length is told from its pace.
            ramp = span * fall / (top - first) if top - first > th.ramp_drawdowns * size > 0 else 0.0
            cycle = max(time - state[at + _BEGAN], min(ramp, th.max_ramp_spans * span))
            memory = max(th.drawdown_memory_spans * span, th.drawdown_memory_cycles * cycle)
            state[at + _EXPIRES] = max(state[at + _EXPIRES], time + memory)
    elif value != bottom and 2 * value >= top + bottom:
        # Half of the fall is made up, so the next one is measured from here.
        if top == -inf or top - bottom >= th.similar_fall_share * state[at] > 0:
            state[at + _BEGAN] = time
        state[at + _TOP] = state[at + _BOTTOM] = value
