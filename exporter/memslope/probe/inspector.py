"""Runs an inspection on a thread of its own: quick snapshots, whole ones if need be, and then the line watch."""

from __future__ import annotations

import sys
from _thread import allocate_lock
from contextlib import suppress
from time import monotonic

from .child import can_clone
from .frames import job_frames
from .frameworks import CompilationLog
from .headroom import Headroom, has_address_space
from .job_code import JobCode
from .native import is_known_python
from .result import InspectionResult, set_aside_emptied
from .rounds import DeclinedError, SnapshotTaker
from .threads import Thread, blocking, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Report = dict[str, Any]

_MIN_SPACING, _MAX_SPACING = 0.25, 3600.0
_MIN_WATCH_SECONDS, _MAX_WATCH_SECONDS = 4.0, 30.0
_STACK_SAMPLES, _STACK_SAMPLE_SECONDS, _MAX_IMPORT_SECONDS = 5, 0.13, 30.0
_MIN_REST_SECONDS, _REST_PER_PAUSE = 1.0, 20.0
_MAX_THREADS = 256
_FEW_MODULES, _MAX_QUICK_ROUNDS = 20, 2
_EXIT_SECONDS = 3.0


class _EndedError(Exception):
    """The agent has gone, or the job is exiting."""


class Inspector:
    """Its methods are called by the server's thread."""

    def __init__(self, fork_handlers: list[Any] | None) -> None:
        self.report: Report | None = None
        """The latest. It is replaced, and never changed."""
        self.room: float | None = None  # What the agent last saw of the room under the memory limit.
        self._taker = SnapshotTaker(fork_handlers) if can_clone() and fork_handlers is not None else None
        self._compilations = CompilationLog()
        self._thread: Thread | None = None
        self._must_end, self._rested = False, 0.0
        self._sampled = allocate_lock()

    def is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_running()

    def note_sample(self) -> None:
        """Call at each request. A child starts just after one, so that it is there for all of a sample or none."""
        self._compilations.update()
        if self._sampled.locked():
            self._sampled.release()

    def begin(self, request: dict[str, float]) -> None:
        """Start an inspection, unless one runs or the last was too recent."""
        if self.is_busy() or monotonic() < self._rested:
            return
        if not has_address_space():
            self.report = {"refusal": {"reason": "headroom"}}
            return
        self._must_end = False
        try:
            self._thread = Thread(lambda: self._run(request))
        except RuntimeError:
            self.report = {"refusal": {"reason": "refused"}}

    def end(self, *, wait: bool = False) -> None:
        self._must_end = True
        if self._thread and wait:
            self._thread.join(_EXIT_SECONDS)

    def _run(self, request: dict[str, float]) -> None:
        taker = self._taker if is_known_python() else None
        if not taker:
            self.report = {"refusal": {"reason": "unsupported" if is_known_python() else "unknown-python"}}
            return
        paused = taker.paused
        try:
            self._inspect(request, taker)
        except DeclinedError as error:
            if not self._must_end:
                self.report = {"refusal": error.refusal}
        except _EndedError:
            pass
        except Exception as error:
            self.report = {"refusal": {"reason": "failed", "error": type(error).__name__}}
        finally:
            self._rested = monotonic() + max(_MIN_REST_SECONDS, _REST_PER_PAUSE * (taker.paused - paused))

    def _inspect(self, request: dict[str, float], taker: SnapshotTaker) -> None:
        spacing = min(max(request.get("spacing", 0), _MIN_SPACING), _MAX_SPACING)
        # Compilations count from half way through the growth, as those of its start are no leak.
        recent = monotonic() - request.get("age", 0) / 2
        watch_seconds = min(max(2 * spacing, _MIN_WATCH_SECONDS), _MAX_WATCH_SECONDS)
        long_running, job = self._long_running_code(), JobCode()
        whole, quick_rounds = False, 0
        while True:
            modules = len(sys.modules)
            results = taker.take_round(
                job, long_running, lambda last: self._wait_until(last + spacing), self._is_ending, whole=whole
            )
            set_aside_emptied(results, request)
            found = InspectionResult(results, _rates(request, results), self._compilations.since(recent))
            is_last = whole or found.is_enough()
            self.report = found.report()
            # The holder stands without its line, as where an allocator keeps no record of stacks.
            with suppress(Exception):
                found.find_lines(job, watch_seconds, self._is_ending, is_last=is_last)
            self.report = found.report()
            if is_last:
                return
            # Whole snapshots take long. A job that has just gone on to other work first gets quick ones again.
            before, long_running, quick_rounds = long_running, self._long_running_code(), quick_rounds + 1
            has_moved_on = not long_running <= before or len(sys.modules) > modules + _FEW_MODULES
            whole = not has_moved_on or quick_rounds >= _MAX_QUICK_ROUNDS

    def _is_ending(self) -> bool:
        return self._must_end

    def _wait_until(self, moment: float) -> Headroom:
        """Wait for that time, and then for the agent's next sample."""
        self._sampled.acquire(blocking=False)
        while not self._must_end:
            if blocking(self._sampled.acquire, True, 0.1) and monotonic() >= moment:
                return Headroom(self.room)
        raise _EndedError

    def _long_running_code(self) -> set[int]:
        """The addresses of the code that stays on the stacks. It first waits for the end of any imports."""
        give_up = monotonic() + _MAX_IMPORT_SECONDS
        samples: list[set[int]] = []
        while len(samples) < _STACK_SAMPLES and not self._must_end:
            running = [frame.f_code for frame in job_frames(_MAX_THREADS)]
            is_importing = any(code.co_name == "_find_and_load" for code in running)
            samples = [] if is_importing and monotonic() < give_up else [*samples, set(map(id, running))]
            sleep(_STACK_SAMPLE_SECONDS)
        return set.intersection(*samples) if samples else set()


def _rates(request: dict[str, float], results: list[dict[str, Any]]) -> dict[str, float]:
    """The bytes per second that are to be explained. An agent of release 0.1.0 states none."""
    if request.get("quick"):
        return {}
    rates: dict[str, float] = {memory: request[memory] for memory in ("host", "gpu", "shm") if memory in request}
    measured = (results[-1]["resident"] - results[0]["resident"]) / (results[-1]["time"] - results[0]["time"])
    # The agent's rate may still be that of the start-up. Snapshots cannot explain more than grew between them.
    return {**rates, "host": min(rates.get("host", measured), measured)}
