"""Keeps the job's threads and its collector still, so that the probe frees nothing and holds nothing back.

Were the job to run during a census, what it let go would live on in the probe's hands, and be finalized there.
"""

from __future__ import annotations

import gc
import sys
from time import monotonic, sleep

LONGEST_PAUSE = 0.75
_SETTLE_SECONDS = 0.007
_OWN_ALLOCATIONS = 300


class Stillness:
    def __init__(self) -> None:
        self._interval: float | None = None
        self._collector_was_on = False

    def collector_is_on(self) -> bool:
        """As the job has it."""
        return (self._collector_was_on or gc.isenabled()) and gc.get_threshold()[0] > 0

    def without_collections(self) -> Stillness:
        """Unless one is near, the switch is not touched, as the job might throw it meanwhile."""
        if gc.get_count()[0] + _OWN_ALLOCATIONS > gc.get_threshold()[0]:
            self._stop_collector()
        return self

    def hold(self) -> float:
        """Keep the GIL until `release`. Returns when the job must have it back."""
        self._stop_collector()
        usual = sys.getswitchinterval()
        # Set at once on waking, the interval is in force before the thread that gave way begins to wait.
        sleep(0.0002)
        sys.setswitchinterval(1.25 * LONGEST_PAUSE)
        self._interval = usual
        # Any thread that was waiting already takes its turn here, while nothing is held.
        settled = monotonic() + _SETTLE_SECONDS
        while monotonic() < settled:
            pass
        return monotonic() + LONGEST_PAUSE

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
