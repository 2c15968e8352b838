"""The probe's server thread. It sleeps until an agent asks, and so costs nothing where there is none.

A request is a line of words, and its answer one JSON object. docs/probe.md has both.
"""

from __future__ import annotations

import _socket
import os
from contextlib import suppress
from json import dumps
from select import POLLIN, poll
from time import monotonic

from .counters import Counters
from .inspector import Inspector
from .native import is_known_python
from .threads import Thread, blocking, sleep
from .training.tracker import ProgressTracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
_MAX_AGENTS = 4
_MAX_REQUEST_BYTES = 256
_IMAGE_USER = 65532
"""A sidecar that may not be root runs as this."""
_EXIT_SECONDS = 3.0
_LAST_WORD = dumps({"version": VERSION, "pools": [], "inspecting": False, "exiting": True}).encode()
_OLD_REQUESTS = (b"first", b"next", b"last")
_OLD_SPACING = 2.0


class _Socket:
    """A job may close all descriptors, and get this one's number for a file of its own."""

    def __init__(self, raw: _socket.socket) -> None:
        raw.setblocking(False)
        self.raw, self.number, self._inode = raw, raw.fileno(), os.fstat(raw.fileno()).st_ino
        self.last_report: object = None  # That its agent was sent.
        self.has_begun_inspection = False  # For an agent of release 0.1.0, whose round it is to answer.

    def is_ours(self) -> bool:
        try:
            return os.fstat(self.number).st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self.is_ours():
            self.raw.close()
        else:
            self.raw.detach()


class Server:
    def __init__(self, fork_handlers: list[Any] | None, *, is_fork: bool) -> None:
        """Starts it. Raises OSError, as it does if the process has a probe already."""
        self._listener, self._poll = _listen(), poll()
        self._agents: dict[int, _Socket] = {}
        # What a fork has of its parent's frameworks is not its own, and may not be asked.
        self._counters = None if is_fork else Counters()
        self._progress = None if is_fork else ProgressTracker(reads_stacks=is_known_python())
        self._inspector = Inspector(fork_handlers)
        self._inspecting_for: _Socket | None = None
        self._is_stopping = self._is_exiting = False
        self._poll.register(self._listener.number, POLLIN)
        self._thread = Thread(self._run)

    def stop(self, *, is_exiting: bool) -> None:
        """End the probe's threads. One that is in a framework's C++ when the interpreter ends aborts the process."""
        self._is_stopping, self._is_exiting = True, is_exiting
        if self._listener.is_ours():
            self._listener.raw.shutdown(_socket.SHUT_RDWR)
            self._thread.join(_EXIT_SECONDS)
        self._inspector.end(wait=True)

    def close(self) -> None:
        for open_socket in (self._listener, *self._agents.values()):
            open_socket.close()

    def _run(self) -> None:
        try:
            while True:
                for number, _ in blocking(self._poll.poll):
                    if self._is_stopping or not self._listener.is_ours():
                        return
                    if number == self._listener.number:
                        self._accept()
                    else:
                        self._serve(self._agents[number])
        finally:
            self._inspector.end()
            for agent in self._agents.values() if self._is_exiting else ():
                with suppress(OSError):
                    if agent.is_ours():
                        agent.raw.send(_LAST_WORD, _socket.MSG_NOSIGNAL)
            self.close()

    def _accept(self) -> None:
        try:
            number = self._listener.raw._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            # If the job has used up its descriptors, the agent must not keep this thread spinning.
            sleep(0.1)
            return
        agent = _Socket(_socket.socket(fileno=number))
        pid, user, _ = memoryview(agent.raw.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
        # A peer outside this PID namespace has the PID 0.
        if pid and user in (0, os.geteuid(), _IMAGE_USER) and len(self._agents) < _MAX_AGENTS:
            self._agents[number] = agent
            self._poll.register(number, POLLIN)
        else:
            agent.close()

    def _serve(self, agent: _Socket) -> None:
        try:
            request = agent.raw.recv(_MAX_REQUEST_BYTES) if agent.is_ours() else b""
            if request:
                agent.raw.send(dumps(self._answer(agent, request)).encode(), _socket.MSG_NOSIGNAL)
                self._inspector.note_sample()
                return
        except Exception:
            pass  # The agent connects again.
        self._poll.unregister(agent.number)
        del self._agents[agent.number]
        agent.close()
        if self._inspecting_for is agent:
            self._inspector.end()

    def _answer(self, agent: _Socket, request: bytes) -> dict[str, object]:
        answer: dict[str, object] = {"version": VERSION, "progress": self._progress and self._progress.read()}
        answer["pools"] = self._counters.read() if self._counters else []
        word, *rest = request.split() or [b""]
        inspector, figures = self._inspector, _parse_figures(rest)
        if word in _OLD_REQUESTS:
            return {**answer, "census": self._old_answer(agent, word)}
        if word == b"inspect" and not inspector.is_busy():
            self._inspecting_for = agent
            inspector.begin(figures)
        if self._inspecting_for is agent:
            inspector.room = figures.get("room")
            if word == b"stop":
                inspector.end()
        # In this order, so that an inspection's last report never comes after the news of its end.
        answer["inspecting"], report = inspector.is_busy(), inspector.report
        if report is not None and report is not agent.last_report:
            agent.last_report = report
            answer.update(
                {"inspection": {**report, "age": monotonic() - report["taken"]}} if "taken" in report else report
            )
        if not is_known_python():
            answer["counters_only"] = True
        return answer

    def _old_answer(self, agent: _Socket, word: bytes) -> object:
        """An agent of release 0.1.0 asks for three snapshots in turn. It is refused until an inspection has them."""
        inspector, report = self._inspector, self._inspector.report
        if inspector.is_busy():
            return None
        if not agent.has_begun_inspection or report is None or report is agent.last_report or "diffs" not in report:
            self._inspecting_for, agent.has_begun_inspection, agent.last_report = agent, True, report
            inspector.begin({"spacing": _OLD_SPACING})
            return None
        agent.has_begun_inspection = word != b"last"
        return {b"next": report["diffs"][-2], b"last": report["diffs"][-1]}.get(word, {})


def _listen() -> _Socket:
    listener = _Socket(_socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET))
    try:
        # Pods on the host's network share these names, and their PIDs are alike.
        listener.raw.bind(f"\0memslope-probe/{os.readlink('/proc/self/ns/pid')}/{os.getpid()}")
        listener.raw.listen(_MAX_AGENTS)
    except OSError:
        listener.close()
        raise
    return listener


def _parse_figures(words: list[bytes]) -> dict[str, float]:
    """Those of the form `name=number`."""
    figures = {}
    for word in words:
        name, _, number = word.decode(errors="replace").partition("=")
        if number.replace(".", "", 1).isdecimal():
            figures[name] = float(number)
    return figures
