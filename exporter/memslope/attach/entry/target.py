"""A process that has passed every check, and the choice of the way into it."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from memslope.attach.entry import pending_call, remote_exec, rights
from memslope.attach.entry.interpreter import find_interpreter
from memslope.attach.entry.memory import ProcessMemory, read_mappings
from memslope.attach.entry.pending_call import PendingCall
from memslope.attach.entry.remote_exec import RemoteExec
from memslope.attach.refusal import unsupported
from memslope.collectors.kernel.procfs import read_status

_TIMER_SIGNALS = sum(1 << number - 1 for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF))
_POLL_SECONDS = 0.1
_LATE_SCRIPT_SECONDS = 3.0
_START_THREAD = """try:
    __import__("_thread").start_new_thread(exec, ({source!r}, {{}}))
except RuntimeError:
    pass
"""
# PyRun_SimpleString uses the globals of the job's script, and would print an error.
_RUN_QUIETLY = """try:
    exec({source!r}, {{}})
except:
    pass
"""


class PythonProcess:
    """A CPython process that can be entered. Everything here raises AttachRefusedError and OSError."""

    def __init__(self, pid: int) -> None:
        """Check the rights, the process's state, its interpreter and its architecture. That only reads."""
        with rights.explaining_denial(pid):
            self._pid, self._memory = pid, ProcessMemory(pid)
        try:
            self._mappings = read_mappings(pid)
            self._interpreter = find_interpreter(pid, self._memory, self._mappings)
            rights.check_state(pid)
            has_protocol = self._interpreter.version == remote_exec.VERSION
            self._remote_exec = RemoteExec(self._memory, self._interpreter) if has_protocol else None
            self._no_pending_call = pending_call.why_impossible(pid, self._interpreter)
            if self._no_pending_call and not has_protocol:
                raise unsupported(self._no_pending_call)
        except BaseException:
            self.close()
            raise

    def run_in_new_thread(
        self,
        source: str,
        write_script: Callable[[str], str],
        has_answered: Callable[[float], bool],
        cancelled: threading.Event,
    ) -> None:
        """Have the process run `source`, and return once that has answered or the wait is cancelled.

        `source` must raise nothing, and be harmless if it runs twice or much later. `write_script` saves a text where
        the process can read it, and returns the path. `has_answered` waits for at most the seconds that it is given.
        """
        call = None
        if not self._no_pending_call:
            quiet = _RUN_QUIETLY.format(source=source)
            call = PendingCall(self._pid, self._memory, self._mappings, self._interpreter, quiet)
        # A script runs on the main thread, and what a signal handler raises in it is lost. Timers make that likely.
        script = None if call and self._handles_timer() else self._remote_exec
        try:
            if script:
                script.request(write_script(_START_THREAD.format(source=source)))
            elif call:
                call.queue(cancelled)
            has_started = False
            while not has_answered(_POLL_SECONDS) and not cancelled.is_set():
                has_started = has_started or bool(call and call.start_if_asleep(has_answered))
        finally:
            with suppress(OSError):
                if call:
                    call.disarm()
                if script and not script.withdraw():
                    has_answered(_LATE_SCRIPT_SECONDS)

    def close(self) -> None:
        self._memory.close()

    def _handles_timer(self) -> bool:
        return bool(int(read_status(self._pid)["SigCgt"], 16) & _TIMER_SIGNALS)
