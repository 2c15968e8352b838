"""The one sampling loop. It paces a monitor on a thread of its own, for `run`, the sidecar and the node agent alike."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from memslope.agent.monitor import MonitorStatus
from memslope.logs import internal_errors
from memslope.model.issues import AGENT_ERROR, Reason, Severity, Source, SourceIssue
from memslope.units import format_duration

_STALL_INTERVALS, _MIN_STALL_SECONDS = 5, 30.0
_STOP_SECONDS = 3.0
_POLL_SECONDS, _SHORT_REST_SECONDS = 10.0, 0.5
_PAUSE_SHOWN_SECONDS = 60.0  # A pause that is over stays an issue for this long, so that a scrape sees it.

log = logging.getLogger(__name__)


class Monitor(Protocol):
    """What the loop drives: the monitor of one job, or that of all the pods on a node."""

    status: MonitorStatus

    def step(self, agent_issues: Sequence[SourceIssue] = ()) -> None:
        """Take and analyze one sample, and update `status`."""

    def interrupt(self) -> None:
        """Stop waiting for anything. It is called from another thread, when the agent stops."""

    def close(self) -> None:
        """Write the last output. A step that is stuck may still be running."""


class SamplingLoop:
    """Calls a monitor's `step` at each interval, survives its errors, and notices when sampling has stalled."""

    def __init__(self, interval: float) -> None:
        self.stopping = False
        self.has_failed = self._failing = False  # Whether any sample, and whether the last one, has raised.
        self._interval, self._wake = interval, threading.Event()
        self._sampled_at = time.monotonic()
        self._pause: SourceIssue | None = None
        self._pause_shown_until = 0.0
        # Is called on the sampling thread after each step, and now and then in a long interval. True cuts that short.
        self.between_steps: Callable[[], bool] = lambda: False

    def start(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._thread = threading.Thread(target=self._run, name="memslope", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            self.has_failed = self._failing = True
            raise

    def status(self) -> MonitorStatus:
        """The monitor's latest status. It may be called from any thread, and never waits for a sample."""
        status = self._monitor.status._replace(stalled=self._is_stalled())
        return status._replace(findings=status.findings.with_issue(AGENT_ERROR)) if self._failing else status

    def sample_soon(self) -> None:
        """Cut a long interval short, because a source has started or stopped working."""
        if self._interval > 1:
            self._wake.set()

    def set_interval(self, interval: float) -> None:
        """Call it on the sampling thread."""
        if interval < self._interval and not self._is_stalled():
            self._sampled_at = time.monotonic()  # The longer wait so far is no stall.
        self._interval = interval

    def stop(self) -> None:
        """Stop sampling and close the monitor, even if the thread is stuck in a read or a write."""
        self.stopping = True
        self._wake.set()
        with internal_errors.caught(log, "The last sample could not be interrupted"):
            self._monitor.interrupt()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)
        self._monitor.close()

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._sampled_at > max(_MIN_STALL_SECONDS, _STALL_INTERVALS * self._interval)

    def _run(self) -> None:
        due = time.monotonic()
        while not self.stopping:
            try:
                self._monitor.step([self._pause] if self._pause and time.monotonic() < self._pause_shown_until else [])
                self._note_sample()
            except Exception as error:
                self.has_failed = self._failing = True
                internal_errors.report(log, "A sample failed, and the next one will be tried", error)
            now = time.monotonic()
            if now >= due:
                # Late samples are not made up for, and a slow one is always followed by a rest.
                due = max(due + self._interval, now + self._interval / 4)
            # The interval may have been shortened.
            due = min(due, now + self._interval)
            self._rest(due)
            self._wake.clear()

    def _rest(self, until: float) -> None:
        while True:
            is_wanted = False
            with internal_errors.caught(log, "Changed settings may not take effect"):
                is_wanted = self.between_steps()
            left = until - time.monotonic()
            seconds = min(left, _SHORT_REST_SECONDS if is_wanted else _POLL_SECONDS)
            if self._wake.wait(seconds) or is_wanted or seconds == left:
                return

    def _note_sample(self) -> None:
        now = time.monotonic()
        if self._is_stalled():
            length = format_duration(now - self._sampled_at)
            message = f"No sample was taken for {length}, as memslope was frozen or a read was blocked."
            self._pause = SourceIssue(Source.AGENT, Reason.PAUSED, Severity.LIMITED, message)
            self._pause_shown_until = now + _PAUSE_SHOWN_SECONDS + 2 * self._interval
        self._sampled_at, self._failing = now, False
