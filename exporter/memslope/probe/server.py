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
from .errors.log import ErrorLog
from .inspector import Inspector
from .native import is_known_python
from .threads import Thread, blocking, sleep
from .training.tracker import ProgressTracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VERSION = 1
_MAX_AGENTS = 4
_MAX_REQUEST_BYTES = 256
_IMAGE_USER = 65532
"""A sidecar that may not be root runs as this."""
_EXIT_SECONDS = 3.0
_LAST_WORD = {"version": VERSION, "pools": [], "inspecting": False, "exiting": True}
_OLD_REQUESTS = (b"first", b"next", b"last")
_OLD_SPACING = 2.0


class _Socket:
    """A job may close all descriptors, and get this one's number for a file of its own."""

    def __init__(self, raw: _socket.socket) -> None:
        raw.setblocking(False)
        self.raw, self.number, self._inode = raw, raw.fileno(), os.fstat(raw.fileno()).st_ino
        self.last_report: object = None  # That its agent was sent.
        self.last_error: object = None  # Likewise.
        self.has_begun_inspection = False  # For an agent of release 0.1.0, whose round it is to answer.

    def is_ours(self) -> bool:
        try:
            return os.fstat(self.number).st_ino == self._inode
        except OSError:
            return False

    def news_of(self, error: object) -> dict[str, object]:
        """The field that tells its agent of an error, unless it has been told."""
        is_new, self.last_error = error is not self.last_error, error
        return {"error": error} if error and is_new else {}

    def close(self) -> None:
        if self.is_ours():
            self.raw.close()
        else:
            self.raw.detach()


class Server:
    def __init__(
        self,
        fork_handlers: list[Any] | None,
        *,
        is_fork: bool,
        connection: _socket.socket | None = None,
        on_end: Callable[[], None] = lambda: None,
        on_contact: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts it. Raises OSError, as it does if the process has a probe already.

        With a `connection` it does not listen, but serves that one agent, and ends with it. `on_contact` is called
        when an agent connects, and before each answer.
        """
        self._main = _Socket(connection) if connection else _listen()
        self._poll, self._on_end, self._on_contact, self._listens = poll(), on_end, on_contact, not connection
        # It makes way for the first agent, which could else not hear that the job has used up its descriptors.
        self._spare = None if connection else _spare_socket()
        self.errors = ErrorLog(asks_frameworks=not is_fork)
        self._agents: dict[int, _Socket] = {self._main.number: self._main} if connection else {}
        # What a fork has of its parent's frameworks is not its own, and may not be asked.
        self._counters = None if is_fork else Counters()
        self._progress = None if is_fork else ProgressTracker(reads_stacks=is_known_python())
        self._inspector = Inspector(fork_handlers)
        self._inspecting_for: _Socket | None = None
        self._is_stopping = self._is_exiting = False
        self._poll.register(self._main.number, POLLIN)
        self._thread = Thread(self._run)

    def stop(self, *, is_exiting: bool) -> None:
        """End the probe's threads. One that is in a framework's C++ when the interpreter ends aborts the process."""
        self._is_stopping, self._is_exiting = True, is_exiting
        with suppress(OSError):  # The server's thread may be closing it.
            if self._main.is_ours():
                self._main.raw.shutdown(_socket.SHUT_RDWR if self._listens else _socket.SHUT_RD)
                self._thread.join(_EXIT_SECONDS)
        self._inspector.end(wait=True)

    def close(self) -> None:
        for open_socket in {self._main, self._spare, *self._agents.values()}:
            if open_socket:
                open_socket.close()

    def _run(self) -> None:
        try:
            while self._listens or self._agents:
                for number, _ in blocking(self._poll.poll):
                    if self._is_stopping or not self._main.is_ours():
                        return
                    if number in self._agents:
                        self._serve(self._agents[number])
                    elif self._accept():
                        self._on_contact()
                    else:
                        # If the job has used up its descriptors, the agent must not keep this thread spinning.
                        sleep(0.1)
        finally:
            self._inspector.end()
            if self._is_exiting:
                self._say_last_word()
            self.close()
            self._inspector.end(wait=not self._listens)
            self._on_end()

    def _say_last_word(self) -> None:
        """It stays in each agent's socket after the process has gone."""
        error = self.errors.read()
        if error and self._listens and self._main.is_ours():
            for _ in range(_MAX_AGENTS):  # Those that have only just connected.
                self._accept()
        for agent in self._agents.values():
            with suppress(OSError):
                if agent.is_ours():
                    agent.raw.send(dumps({**_LAST_WORD, **agent.news_of(error)}).encode(), _socket.MSG_NOSIGNAL)

    def _accept(self) -> bool:
        """Returns whether a connection could be taken, if only to be turned away."""
        spare, self._spare = self._spare, None
        if spare:
            spare.close()
        try:
            number = self._main.raw._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            return False
        agent = _Socket(_socket.socket(fileno=number))
        pid, user, _ = memoryview(agent.raw.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")
        # A peer outside this PID namespace has the PID 0.
        if pid and user in (0, os.geteuid(), _IMAGE_USER) and len(self._agents) < _MAX_AGENTS:
            self._agents[number] = agent
            self._poll.register(number, POLLIN)
        else:
            agent.close()
        return True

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
        self._on_contact()
        answer: dict[str, object] = {"version": VERSION, "progress": self._progress and self._progress.read()}
        answer["pools"] = self._counters.read() if self._counters else []
        answer.update(agent.news_of(self.errors.read()))
        word, *rest = request.split() or [b""]
        inspector, figures = self._inspector, _parse_figures(rest)
        if word in _OLD_REQUESTS:
            return {**answer, "census": self._old_answer(agent, word)}
        if word == b"inspect" and figures.get("urgent") and self._inspecting_for is not agent:
            # A person is waiting, and a sidecar's inspection can take many minutes.
            inspector.end(wait=True)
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


def _spare_socket() -> _Socket | None:
    try:
        return _Socket(_socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET))
    except OSError:
        return None


def _parse_figures(words: list[bytes]) -> dict[str, float]:
    """Those of the form `name=number`."""
    figures = {}
    for word in words:
        name, _, number = word.decode(errors="replace").partition("=")
        if number.replace(".", "", 1).isdecimal():
            figures[name] = float(number)
    return figures
