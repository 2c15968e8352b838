"""Loads the probe into one running process, on a thread of its own."""

import errno
import logging
import socket
import threading
from contextlib import closing
from functools import cache
from pathlib import Path

from memslope.attach.entry.target import PythonProcess
from memslope.attach.refusal import AttachRefusedError, Obstacle, unsupported
from memslope.attach.rendezvous import MAX_MESSAGE_BYTES, Rendezvous
from memslope.collectors.kernel.procfs import Procfs, age_of
from memslope.logs import internal_errors
from memslope.text import printable

_PROBE = Path(__file__).parents[1] / "probe"
_LOADER = _PROBE / "remote" / "loader.py"
_ONLY_AT_START = ("boot", "remote", "alias.py", "lifecycle.py", "__init__.py")
_POLL_SECONDS = 0.1
_MIN_AGE_SECONDS = 0.3  # Before that, a process may not have loaded its interpreter.

log = logging.getLogger(__name__)


class Delivery(threading.Thread):
    """One try, which begins at `start`. When the thread has ended, it has left a connection or a refusal.

    It leaves neither if the process has ended, or the try was cancelled.
    """

    def __init__(self, pid: int) -> None:
        super().__init__(name=f"memslope-attach-{pid}", daemon=True)
        self._pid = pid
        self.cancelled = threading.Event()
        self.connection: socket.socket | None = None  # To the probe, which leaves when this is closed.
        self.refusal: AttachRefusedError | None = None

    def run(self) -> None:
        try:
            self._deliver()
        except AttachRefusedError as refusal:
            self.refusal = refusal
        except (ProcessLookupError, FileNotFoundError, ChildProcessError, ConnectionError):
            pass
        except OSError as error:
            self.refusal = unsupported(f"loading the probe failed: {error.strerror or error}")
        except Exception as error:
            internal_errors.report(log, "The probe could not be loaded", error)
            self.refusal = unsupported("loading the probe failed, by an error in memslope")

    def _deliver(self) -> None:
        if self.cancelled.wait(_MIN_AGE_SECONDS - age_of(Procfs().stat(self._pid).started)):
            return
        with closing(PythonProcess(self._pid)) as process, closing(Rendezvous(self._pid)) as meeting:
            process.run_in_new_thread(
                meeting.call_back_source, meeting.write_script, meeting.has_answered, self.cancelled
            )
        if link := meeting.connection:
            try:
                self._send_probe(link)
            except BaseException:
                link.close()
                raise
            self.connection = link

    def _send_probe(self, link: socket.socket) -> None:
        """Send the loader and the modules, and wait for the loader's word. probe/remote/loader.py is the other end."""
        link.settimeout(_POLL_SECONDS)
        unsent = list(_messages())
        while not self.cancelled.is_set():
            try:
                while unsent:
                    link.send(unsent[0], socket.MSG_NOSIGNAL)
                    del unsent[0]
                word, _, detail = link.recv(MAX_MESSAGE_BYTES).decode(errors="replace").partition(" ")
            except TimeoutError:
                continue
            if word != "ready":
                raise _loader_refusal(word, printable(detail[:200]))
            return
        raise ConnectionAbortedError(errno.ECONNABORTED, "it was cancelled")


@cache
def _messages() -> tuple[bytes, ...]:
    """The loader, then each module as its path, a line break and its source, and last a line break alone."""
    paths = (path.relative_to(_PROBE) for path in sorted(_PROBE.rglob("*.py")))
    modules = (path for path in paths if path.parts[0] not in _ONLY_AT_START)
    return _LOADER.read_bytes(), *(bytes(path) + b"\n" + (_PROBE / path).read_bytes() for path in modules), b"\n"


def _loader_refusal(word: str, detail: str) -> Exception:
    match word:
        case "":
            return ConnectionResetError(errno.ECONNRESET, "the process has ended")
        case "busy":
            return AttachRefusedError(Obstacle.STATE, "another memslope attach is looking at it", "Wait for its end.")
        case "shadowed":
            return unsupported(f"its own module `{detail}` hides the standard library's, which the probe needs")
        case "patched":
            return unsupported("a library such as gevent has replaced its threads")
    return unsupported(f"the probe could not start in it ({detail})")
