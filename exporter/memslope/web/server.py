"""A threaded server with a cap on its threads and memory, and TLS if it is given a certificate."""

import errno
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple

from memslope.web.connection import Connection
from memslope.web.room import Room
from memslope.web.wire import Head, RefusalError, read_body, read_head, write_head

if TYPE_CHECKING:
    from ssl import SSLContext

TEXT = "text/plain; charset=utf-8"
CROWDED = "Slow clients fill the port, so the oldest are cut off."
_CROWDED_SECONDS = 60.0
_SAY_EVERY_SECONDS = 3600.0
_LEAST_BACKLOG = 256
_SMALL_BODY_BYTES = 65536
_LARGEST_HEARD_OUT = 64 * 2**20
_REST_SECONDS = 0.1

Tls = Callable[[], "SSLContext | None"]
"""Gives the present certificate, or None while there is none."""


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query."""
    body: bytes = b""
    cut: bool = False
    """The body was over the limit or found no room, and this is only its start."""
    crowded: bool = False
    """Slow clients were cut off lately."""
    accept: str = ""
    """The Accept header."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = TEXT


Routes = Callable[[Request], Response]


class Limits(NamedTuple):
    connections: int = 32
    body_bytes: int = 0
    patience: float = 0.25
    """A client that takes longer may have to make room."""


GET_ONLY = Limits()


class Server:
    routes: Routes

    def __init__(self, where: Address | str, tls: Tls | None = None, limits: Limits = GET_ONLY) -> None:
        """Binds at once, so that a busy port is known before anything starts. A string is a Unix socket's name.

        Raises OSError.
        """
        self.limits, self._tls = limits, tls
        self._say: Callable[[str], None] | None = None
        self._has_failed = False
        self._evicted_at = self._said_at = float("-inf")
        self._threads = Room(limits.connections, self._note_eviction)
        # Parsed JSON can take thirty times its length.
        self._large_bodies = Room(limits.body_bytes * 3 // 2, self._note_eviction)
        self._socket = _listen(where, max(_LEAST_BACKLOG, 2 * limits.connections))
        self.server_address = self._socket.getsockname()
        self.url = ""
        if isinstance(where, Address):
            self.url = f"{'https' if tls else 'http'}://{Address(where.host or 'localhost', self.server_address[1])}"

    def start(self, routes: Routes, say: Callable[[str], None] | None = None) -> None:
        """It serves until the process ends."""
        self.routes, self._say = routes, say
        threading.Thread(target=self._accept, name="memslope-http", daemon=True).start()

    def _accept(self) -> None:
        while True:
            connection = None
            try:
                connection = Connection(self._socket.accept()[0], self.limits.patience, self._look_again)
                self._threads.enter(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError, MemoryError):
                # Descriptors or threads have run out, which the job may have caused and may mend.
                if connection:
                    self._release(connection)
                time.sleep(_REST_SECONDS)

    def _note_eviction(self) -> None:
        now = self._evicted_at = time.monotonic()
        if self._say and now - self._said_at > _SAY_EVERY_SECONDS:
            self._said_at = now
            self._say(CROWDED)

    def _look_again(self) -> None:
        self._threads.look_again()
        self._large_bodies.look_again()

    def _release(self, connection: Connection) -> None:
        # No eviction may come after the close, when the descriptor could be another's.
        self._large_bodies.leave(connection)
        self._threads.leave(connection)
        connection.close()

    def _serve(self, connection: Connection) -> None:
        """On the connection's own thread, where a handshake that hangs holds up nobody else."""
        try:
            with suppress(OSError):
                connection.begin_phase()
                if self._tls is None:
                    self._converse(connection)
                elif context := self._tls():
                    connection.secure(context)
                    self._converse(connection)
        finally:
            self._release(connection)

    def _converse(self, connection: Connection) -> None:
        try:
            request = self._read(connection, read_head(connection))
        except RefusalError as refusal:
            _send(connection, Response(refusal.status, f"{refusal}\n".encode()))
            connection.hear_out()
            return
        connection.begin_phase()
        try:
            response = self.routes(request)
        except Exception as error:
            if self._say and not self._has_failed:
                self._say(f"internal error in answering {request.path[:100]}, serving goes on: {error!r}")
            self._has_failed = True
            response = Response(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}\n".encode())
        _send(connection, response, with_body=request.method != "HEAD")

    def _read(self, connection: Connection, head: Head) -> Request:
        most = self.limits.body_bytes
        if head.method in ("GET", "HEAD"):
            return Request(head.method, head.target, crowded=time.monotonic() - self._evicted_at < _CROWDED_SECONDS)
        if head.method != "POST":
            raise RefusalError(HTTPStatus.NOT_IMPLEMENTED, "that method is not served")
        if not most:
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "only GET is served")
        if head.length is None:
            raise RefusalError(HTTPStatus.LENGTH_REQUIRED, "a Content-Length is needed")
        if head.length > max(most, _LARGEST_HEARD_OUT):
            raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {most} bytes")
        keep = head.length if head.length <= most else min(most, _SMALL_BODY_BYTES)
        if keep > _SMALL_BODY_BYTES:
            connection.begin_phase()
            # Those who wait here hold a thread, which small requests need too.
            if not self._large_bodies.enter(connection, keep, 2 * self.limits.patience):
                keep = _SMALL_BODY_BYTES
            connection.begin_phase()
        return Request(head.method, head.target, read_body(connection, head, keep), cut=keep < head.length)


def _send(connection: Connection, response: Response, *, with_body: bool = True) -> None:
    connection.begin_phase()
    head = write_head(response.status, response.content_type, len(response.body))
    connection.send(head + response.body if with_body else head)


def _listen(where: Address | str, backlog: int) -> socket.socket:
    family, target = (socket.AF_UNIX, where) if isinstance(where, str) else _resolve(where)
    listener = socket.socket(family)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if isinstance(where, Address) and not where.host and family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind(target)
        listener.listen(backlog)
    except OSError:
        listener.close()
        raise
    return listener


def _resolve(address: Address) -> tuple[int, Any]:
    host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    try:
        family, _, _, _, target = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)[0]
    except UnicodeError:
        raise OSError(errno.EINVAL, "not a host name") from None
    return family, target
