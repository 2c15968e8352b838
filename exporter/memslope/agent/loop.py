"""The thread that takes the samples, and its pace."""

import threading
import time
from collections.abc import Callable

from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.units import format_duration

_STALLED_INTERVALS = 5
_LEAST_STALL_SECONDS = 30.0
_STOP_SECONDS = 3.0
_SHOWN_SECONDS = 60.0
"""How long a trouble that is over stays a gap, so that a scrape sees it."""

OnError = Callable[[Exception], None]


class RecentTrouble:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._latest: tuple[SourceIssue | None, float] = (None, 0.0)

    @property
    def issue(self) -> SourceIssue | None:
        issue, until = self._latest
        return issue if time.monotonic() < until else None

    def note(self, issue: SourceIssue) -> None:
        self._latest = (issue, time.monotonic() + self._seconds)


class Loop:
    def __init__(self, interval: float) -> None:
        self.stopping = False
        self.pause = RecentTrouble(_SHOWN_SECONDS + 2 * interval)
        self._interval = interval
        self._wake = threading.Event()
        self._stepped = time.monotonic()
        self._thread: threading.Thread | None = None

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._stepped > max(_LEAST_STALL_SECONDS, _STALLED_INTERVALS * self._interval)

    def start(self, step: Callable[[], None], finish: Callable[[], None], on_error: OnError) -> None:
        self._thread = threading.Thread(target=self._run, args=(step, finish, on_error), name="memslope", daemon=True)
        self._thread.start()

    def note_sample(self) -> None:
        if self.stalled:
            length = format_duration(time.monotonic() - self._stepped)
            message = f"No sample was taken for {length}, as memslope was frozen or a read was blocked."
            self.pause.note(SourceIssue(Source.AGENT, Reason.PAUSED, Severity.LIMITED, message))
        self._stepped = time.monotonic()

    def wake_if_slow(self) -> None:
        if self._interval > 1:
            self._wake.set()

    def stop(self, interrupt: Callable[[], None]) -> None:
        """`interrupt` ends what the thread may be waiting for."""
        self.stopping = True
        self._wake.set()
        interrupt()
        if self._thread:
            self._thread.join(_STOP_SECONDS)

    def _run(self, step: Callable[[], None], finish: Callable[[], None], on_error: OnError) -> None:
        due = time.monotonic()
        while not self.stopping:
            try:
                step()
            except Exception as error:
                on_error(error)
            now = time.monotonic()
            if now >= due:
                # Late samples are not made up for, and a slow one is always followed by a rest.
                due = max(due + self._interval, now + self._interval / 4)
            self._wake.wait(due - now)
            self._wake.clear()
        finish()
