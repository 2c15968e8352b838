"""The process's latest allocation error, until the agent is told of it."""

from __future__ import annotations

import sys
from contextlib import suppress
from time import monotonic

from ..classes import read_field
from ..counters import describe_torch_device
from ..job_code import JobCode
from .chains import find_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Error = dict[str, Any]

_CAUGHT_SECONDS = 60.0  # An agent that comes later would take an old error for a new one.
_ORDINARY = {"kind": "other", "fatal": True, "stack": ()}  # It tells the agent not to suspect memory.
_PROGRAM_STARTS = ("<module>", "_run_module_as_main")


class ErrorLog:
    """The job's threads note errors, and the server's thread reads them."""

    def __init__(self, *, asks_frameworks: bool) -> None:
        self._asks_frameworks = asks_frameworks
        self._caught: tuple[float, Error] | None = None
        self._times_caught = 0
        self._ending: Error | None = None  # The exception that has ended the program.
        self._source: Error | None = None
        self._message: Error = {}

    def note_caught(self, exception: BaseException) -> None:
        # torch.compile makes instances that it never raises.
        if read_field(BaseException, exception, "__traceback__") and (error := find_error(exception)):
            self._times_caught += 1
            self._caught = monotonic(), {**error, "fatal": False, "times": self._times_caught}

    def note_fatal(self, exception: BaseException | None) -> bool:
        """Note the exception that ends a worker. Returns whether an allocation error is behind it."""
        self._ending = None if exception is None else find_error(exception)
        return bool(self._ending)

    def read(self) -> Error | None:
        """The protocol's `error`. It is the same object for as long as there is no newer one. It never raises."""
        with suppress(Exception):
            # The program's threads may keep the process alive for long after its end.
            if self._ending is None and (exception := _uncaught_exception()) is not None:
                self._ending = find_error(exception) or _ORDINARY
            caught = self._caught
            error = self._ending or (caught[1] if caught and monotonic() - caught[0] < _CAUGHT_SECONDS else None)
            if error and error is not self._source:
                self._source, self._message = error, self._to_message(error)
            return self._message if error else None
        return None

    def _to_message(self, error: Error) -> Error:
        message = dict(error)
        stack = message.pop("stack")
        job = JobCode([file for file, _, _ in stack])
        for file, line, function in stack:
            if job.owns(file) and (line or 0) > 0:
                message["location"] = {"file": file, "line": line, "function": function}
        if self._asks_frameworks and error.get("framework") == "pytorch" and "gpu" in error and "pid" not in error:
            message["uuid"] = describe_torch_device(error["gpu"]).get("uuid")
        return message


def _uncaught_exception() -> BaseException | None:
    """The exception that has ended the program. The interpreter stores it before it calls any `sys.excepthook`.

    A prompt, a notebook and pytest store theirs in the same place, and go on.
    """
    state = vars(sys)
    exception, top = state.get("last_value"), state.get("last_traceback")
    if top is None or "ps1" in state or sys.flags.inspect:
        return None
    return exception if top.tb_frame.f_back is None and top.tb_frame.f_code.co_name in _PROGRAM_STARTS else None
