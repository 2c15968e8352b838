"""Keeps the job's threads and its collector still, so that the probe frees nothing and holds nothing back.

Were the job to run during a census, what it let go would live on in the probe's hands, and be finalized there.
"""

from __future__ import annotations

import gc
import sys
from functools import partial
from operator import methodcaller
from time import monotonic, sleep

from .native import symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

LONGEST_PAUSE = 0.75
_SHORT_INTERVAL, _LONG_INTERVAL = 0.0002, 2 * LONGEST_PAUSE
_TRIES = 100
_OWN_ALLOCATIONS = 300

_GLANCE, _PROOF = 1500, 40_000
"""Microseconds."""

_usleep = symbol("usleep")
_shorten, _lengthen = (partial(sys.setswitchinterval, seconds) for seconds in (_SHORT_INTERVAL, _LONG_INTERVAL))


class Stillness:
    def __init__(self) -> None:
        self._interval: float | None = None
        self._collector_was_on = False

    def collector_is_on(self) -> bool:
        """As the job has it."""
        return (self._collector_was_on or gc.isenabled()) and gc.get_threshold()[0] > 0

    def without_collections(self, *, allocates_much: bool = False) -> Stillness:
        """Unless one may be near, the switch is not touched, as the job might throw it meanwhile."""
        if allocates_much or gc.get_count()[0] + _OWN_ALLOCATIONS > gc.get_threshold()[0]:
            self._stop_collector()
        return self

    def hold(self) -> float | None:
        """Keep the GIL until `release`. Returns when the job must have it back, or None if it cannot be kept.

        A thread that waits for the GIL demands it after the switch interval, as that was when it began to wait. So the
        long interval must be set in the instant between our taking the GIL and the last holder's asking for it again.
        """
        self._stop_collector()
        self._interval = sys.getswitchinterval()
        _shorten()
        for _ in range(_TRIES):
            # On a busy machine, a thread that is due to demand it may not have had its turn during a short wait.
            if _keeps_gil(partial(sleep, _SHORT_INTERVAL), _linger(_GLANCE)) and _keeps_gil(_lengthen, _linger(_PROOF)):
                _lengthen()
                return monotonic() + LONGEST_PAUSE
        return None

    def release(self) -> None:
        if self._interval is not None:
            # The interpreter cuts it down to whole microseconds.
            sys.setswitchinterval(self._interval + 1e-7)
        if self._collector_was_on:
            gc.enable()
        self._interval, self._collector_was_on = None, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()

    def _stop_collector(self) -> None:
        if gc.isenabled():
            self._collector_was_on = True
            gc.disable()


def _linger(microseconds: int) -> Callable[[], object]:
    """Waits without giving up the GIL."""
    return partial(_usleep, microseconds) if _usleep else partial(sum, range(100 * microseconds))


def _keeps_gil(first: Callable[[], object], linger: Callable[[], object]) -> bool:
    """No bytecode runs between the steps. A demand is met after the last, and then we soon have the GIL back."""
    return _is_recent(list(map(methodcaller("__call__"), (first, _lengthen, linger, _shorten, monotonic)))[-1])


def _is_recent(moment: float) -> bool:
    """A call of a Python function is a point at which the GIL changes hands."""
    return monotonic() - moment < _SHORT_INTERVAL
