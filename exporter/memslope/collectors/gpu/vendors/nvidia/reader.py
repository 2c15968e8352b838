"""Reads NVML through a helper process, and replaces the helper when it hangs, crashes or fails."""

import json
import logging
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from memslope.collectors.gpu.backend import GpuReader, GpuState, Grant
from memslope.collectors.gpu.vendors.nvidia.answers import SOURCE, failed, parse_answer
from memslope.model.issues import Reason, Severity, SourceIssue

HANG_SECONDS = 8.0
_RETRY_SECONDS = 8.0  # From the start of one helper to that of the next.
_NO_DRIVER_RETRY_SECONDS = 300.0
_MAX_UNKILLABLE = 2
_STARTING = GpuState(issues=(SourceIssue(SOURCE, Reason.STARTING, Severity.ABSENT, "NVML has not answered yet."),))

log = logging.getLogger(__name__)


class NvmlReader(GpuReader):
    """Queries the helper on a thread of its own, so that a slow driver never holds up a sample for long."""

    def __init__(self, on_change: Callable[[], None] = lambda: None, grant: Grant | None = None) -> None:
        """`on_change` is called, on another thread, when NVML starts or stops working."""
        self._on_change, self._grant = on_change, grant
        self._indexes: list[str] = []  # Of the granted GPUs, once a first helper has looked at them all.
        self._granted = False
        super().__init__(_STARTING)
        self._wanted, self._answered, self._closed = threading.Event(), threading.Event(), threading.Event()
        self._helper: _HelperProcess | None = None
        self._dying: list[_HelperProcess] = []
        self._busy = self._had_devices = False
        self._retry_at = 0.0
        self._spawning = threading.Lock()
        threading.Thread(target=self._serve, name="memslope-nvml", daemon=True).start()

    def read(self, timeout: float) -> GpuState:
        if not self._busy and time.monotonic() >= self._retry_at:
            self._answered.clear()
            self._wanted.set()
            self._answered.wait(timeout)
        return self.state

    def pids(self) -> set[int]:
        return {helper.process.pid for helper in (self._helper, *self._dying) if helper}

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        with self._spawning:
            if self._helper:
                self._helper.process.kill()

    def _serve(self) -> None:
        while self._wait_for_request():
            self._busy = True
            self._wanted.clear()
            before, self.state = self.state, self._query()
            self._busy = False
            self._answered.set()
            if before.issues != self.state.issues and not self._closed.is_set():
                self._on_change()
        self._stop_helper()

    def _wait_for_request(self) -> bool:
        # After a failure the retry keeps its own pace, however long the sampling interval is.
        retrying = self._retry_at and self._helper is None
        self._wanted.wait(max(0.0, self._retry_at - time.monotonic()) if retrying else None)
        return not self._closed.is_set()

    def _query(self) -> GpuState:
        try:
            helper = self._helper or self._spawn()
            state = self._narrow(parse_answer(helper.query()))
        except TimeoutError:
            state = failed(Reason.HANG, f"NVML has not answered for {HANG_SECONDS:.0f} s.")
        except (EOFError, BrokenPipeError, ValueError, LookupError, TypeError) as error:
            log.debug("The NVML helper gave no valid answer: %r", error)
            state = failed(Reason.CRASH, "The process that reads NVML crashed.")
        except OSError as error:
            fix = f"Check that this user may run {sys.executable}, and may start another process."
            state = failed(Reason.ERROR, f"The process that reads NVML cannot start: {error.strerror}.", fix)
        self._had_devices |= bool(state.devices)
        if self._had_devices and any(issue.severity is Severity.ABSENT for issue in state.issues):
            state = failed(Reason.ERROR, "The GPUs have gone from the NVIDIA driver, or the driver has.")
        if state.issues:
            self._plan_retry(state)
        return state

    def _narrow(self, state: GpuState) -> GpuState:
        """Keep the granted GPUs. Once their indexes are known, switch to a helper that attaches only to them."""
        if not self._grant or not self._grant.names_gpus or not state.devices:
            return state._replace(granted=self._grant is not None and self._grant.all_visible)
        state = self._grant.narrow(state, SOURCE)
        if self._indexes:
            return state._replace(granted=self._granted)
        if not state.issues:
            # The next read starts the helper that stays. Until then there is no failure to retry.
            self._retry_at = 0.0
            self._indexes = sorted({device.label.partition("/")[0] for device in state.devices})
            self._granted = state.granted
            self._stop_helper()
        return state

    def _plan_retry(self, state: GpuState) -> None:
        now = time.monotonic()
        due = (self._helper.started if self._helper else now) + _RETRY_SECONDS
        if not state.devices:
            lasting = any(i.severity is Severity.ABSENT or i.reason is Reason.NO_ACCESS for i in state.issues)
            self._retry_at = now + _NO_DRIVER_RETRY_SECONDS if lasting else due
            self._indexes = []
            self._stop_helper()
        elif now >= due:
            # Some devices still answer. One that was reset comes back only to a new client.
            self._stop_helper()
            self._retry_at = 0.0

    def _spawn(self) -> "_HelperProcess":
        self._dying = [helper for helper in self._dying if helper.process.poll() is None]
        if len(self._dying) >= _MAX_UNKILLABLE:
            raise TimeoutError
        with self._spawning:
            if self._closed.is_set():
                raise EOFError
            self._helper = _HelperProcess(self._indexes)
            return self._helper

    def _stop_helper(self) -> None:
        if helper := self._helper:
            self._dying = [*self._dying, helper]
            self._helper = None
            if helper.stop():
                self._dying = self._dying[:-1]


class _HelperProcess:
    def __init__(self, indexes: Sequence[str]) -> None:
        self.started = time.monotonic()
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        try:
            # -P keeps the job's directory off the import path. Its own session keeps the job's signals away.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "memslope.collectors.gpu.vendors.nvidia.helper", *indexes],
                stdin=requests,
                stdout=answers,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            self._close_pipes()
            raise
        finally:
            os.close(requests)
            os.close(answers)
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)

    def query(self) -> Any:
        os.write(self._requests, b"\n")
        answer = b""
        while not answer.endswith(b"\n"):
            if not self._poll.poll(HANG_SECONDS * 1000):
                raise TimeoutError
            chunk = os.read(self._answers, 65536)
            if not chunk:
                raise EOFError
            answer = (answer + chunk).lstrip(b"\n")
        return json.loads(answer)

    def stop(self) -> bool:
        """Kill the helper. Returns False if it is stuck in the kernel, where not even SIGKILL ends it."""
        # The agent may have become another user since it killed this helper.
        with suppress(PermissionError):
            self.process.kill()
        self._close_pipes()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.2)
        return self.process.returncode is not None

    def _close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._answers)
