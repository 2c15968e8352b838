"""The time axis of samples."""

import time


class Clock:
    """Seconds since the first sample."""

    def __init__(self) -> None:
        self._start: float | None = None

    def resume(self, seconds: float) -> None:
        """The first sample was an earlier agent's, this long ago."""
        self._start = time.monotonic() - seconds

    def read(self) -> float:
        now = time.monotonic()
        self._start = now if self._start is None else self._start
        return round(now - self._start, 4)
