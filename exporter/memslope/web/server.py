"""The HTTP/1.1 server of every daemon: http.server, with limits on connections, headers, bodies and time."""

import errno
import io
import logging
import math
import re
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from memslope.logs import internal_errors
from memslope.units import MIB
from memslope.web.clients import ClientLimiter, ClientSocket

TEXT = "text/plain; charset=utf-8"
CROWDED = "Slow clients hold all of the port's connections, so the oldest are closed."
REQUEST_TIMEOUT, RESPONSE_TIMEOUT = 10.0, 30.0
IDLE_TIMEOUT = 330.0  # Above the five minutes for which Prometheus keeps an unused connection.
MAX_HEADER_BYTES = 32768  # With the request line. http.server alone would hold 6 MiB for each client.
_SMALL_BODY_BYTES = 65536  # This much of a body is always kept.
_MAX_DISCARDED_BYTES = 64 * MIB
_CROWDED_SECONDS, _CROWDED_LOG_SECONDS = 60.0, 3600.0

log = logging.getLogger(__name__)


class Address(NamedTuple):
    """A TCP address to listen on."""

    host: str  # Empty for every interface.
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Request(NamedTuple):
    """What a route is told of an HTTP request."""

    method: str
    target: str  # The path and the query.
    body: bytes = b""
    truncated: bool = False  # `body` is only the start: the whole was over the limit, or no memory was free for it.
    crowded: bool = False  # The server has evicted slow clients in the last minute.
    accept: str = ""  # The Accept header.

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


class Response(NamedTuple):
    """A route's answer."""

    status: int
    body: bytes
    content_type: str = TEXT


class Limits(NamedTuple):
    """What one server grants its clients."""

    connections: int = 32
    body_bytes: int = 0  # The largest body that a route gets whole. With 0, POST is refused.
    grace_seconds: float = 0.25  # A client that keeps the server waiting for longer may be evicted for another.


GET_ONLY = Limits()
Routes = Callable[[Request], Response]
Tls = Callable[[], ssl.SSLContext | None]  # Gives the current certificate, or None while there is none.


class Server(ThreadingTCPServer):
    """Serves each connection on a thread. Its base is not HTTPServer, which only adds a reverse DNS lookup."""

    allow_reuse_address = daemon_threads = True
    routes: Routes

    def __init__(self, where: Address | str, tls: Tls | None = None, limits: Limits = GET_ONLY) -> None:
        """Binds at once, so that a busy port raises OSError before anything starts. A string names a Unix socket."""
        self.limits, self.tls, self._where = limits, tls, where
        self.evicted_at = self._warned_at = -math.inf
        self.connections = ClientLimiter(limits.connections, self._note_eviction)
        # Parsed JSON can take thirty times its length, so few large bodies are held at a time.
        self.large_bodies = ClientLimiter(limits.body_bytes * 3 // 2, self._note_eviction)
        self.request_queue_size = max(256, 2 * limits.connections)
        self.address_family, target = _resolve(where)
        super().__init__(target, _Handler)
        self.url = ""
        if isinstance(where, Address):
            self.url = f"{'https' if tls else 'http'}://{Address(where.host or 'localhost', self.server_address[1])}"

    def start(self, routes: Routes) -> None:
        """Serve in the background until the process ends."""
        self.routes = routes
        # With no poll interval, an idle server never wakes up.
        threading.Thread(target=self.serve_forever, args=(None,), name="memslope-http", daemon=True).start()

    def server_bind(self) -> None:
        if isinstance(self._where, Address):
            # Connections inherit this. Without it, a response's last packet can wait 40 ms for a delayed ACK.
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self.address_family == socket.AF_INET6 and not self._where.host:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def get_request(self) -> tuple[Any, Any]:
        try:
            accepted, peer = self.socket.accept()
        except OSError:
            # Descriptors have run out, which may pass. socketserver would try again at once, and spin.
            time.sleep(0.1)
            raise
        client = ClientSocket(accepted, self.limits.grace_seconds)
        self.connections.acquire(client)
        return client, peer

    def shutdown_request(self, request: Any) -> None:
        # In this order: an eviction after the close could hit another connection with the same descriptor.
        self.connections.release(request)
        request.socket.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        internal_errors.report(log, "A connection could not be served, and is closed", sys.exception())

    def _note_eviction(self) -> None:
        now = self.evicted_at = time.monotonic()
        if now - self._warned_at > _CROWDED_LOG_SECONDS:
            self._warned_at = now
            log.warning(CROWDED)


class _RefusedError(Exception):
    """A request that no route gets. Its arguments are the status and the reason."""


class _BoundedReader(io.BufferedReader):
    """A client's input, with a cap on the bytes that http.server reads as lines: the request line and the headers."""

    header_bytes_left = MAX_HEADER_BYTES

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(self.header_bytes_left + 1)
        self.header_bytes_left -= len(line)
        if self.header_bytes_left < 0:
            raise _RefusedError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, f"the limit is {MAX_HEADER_BYTES} bytes")
        return line


class _Handler(BaseHTTPRequestHandler):
    """Serves the requests of one connection, on that connection's thread."""

    protocol_version = "HTTP/1.1"
    default_request_version = request_version = "HTTP/1.0"  # Under HTTP/0.9, a refusal would have no status line.
    server_version, sys_version = "memslope", ""
    command = requestline = ""  # For a refusal that comes before they are parsed.
    server: Server
    request: ClientSocket
    rfile: _BoundedReader
    wfile: io.BytesIO

    def setup(self) -> None:
        self.rfile, self.wfile = _BoundedReader(self.request), io.BytesIO()

    def handle(self) -> None:
        try:
            self.request.start_timer(REQUEST_TIMEOUT)
            if self.server.tls:
                if not (context := self.server.tls()):
                    return
                self.request.start_tls(context)
            super().handle()
        except _RefusedError as refusal:
            status, reason = refusal.args
            with suppress(OSError):
                self._respond(Response(status, f"{reason}\n".encode()), has_unread_input=True)
        except OSError as error:
            self.log_message("connection closed: %s", error)

    def handle_one_request(self) -> None:
        self.rfile.header_bytes_left = MAX_HEADER_BYTES
        try:
            super().handle_one_request()
        finally:
            self.server.large_bodies.release(self.request)
        if not self.close_connection:
            self.request.start_timer(IDLE_TIMEOUT, idle=True)
            self.rfile.peek(1)
            self.request.start_timer(REQUEST_TIMEOUT)

    def do_GET(self) -> None:
        self._respond(self._route(), has_unread_input=self._body_length() != 0)

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self) -> None:
        limits, length = self.server.limits, self._body_length()
        if not limits.body_bytes:
            raise _RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, "only GET is served")
        if length is None or "Content-Length" not in self.headers:
            raise _RefusedError(HTTPStatus.LENGTH_REQUIRED, "a Content-Length is needed")
        if length > max(limits.body_bytes, _MAX_DISCARDED_BYTES):
            raise _RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {limits.body_bytes} bytes")
        kept = min(length, limits.body_bytes, _SMALL_BODY_BYTES)
        if kept < length <= limits.body_bytes:
            # The wait is short, because it holds a connection that a small request may need.
            self.request.start_timer(REQUEST_TIMEOUT)
            if self.server.large_bodies.acquire(self.request, length, timeout=2 * limits.grace_seconds):
                kept = length
            self.request.start_timer(REQUEST_TIMEOUT)
        self._flush()  # A "100 Continue", if the client has asked for one.
        body = self.rfile.read(kept)
        for position in range(kept, length, _SMALL_BODY_BYTES):
            self.rfile.read(min(_SMALL_BODY_BYTES, length - position))
        self._respond(self._route(body, truncated=kept < length))

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        raise _RefusedError(code, HTTPStatus(code).phrase)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%s: " + format, self.client_address, *args)

    def _body_length(self) -> int | None:
        """The Content-Length, 0 without one, or None if the headers leave doubt about where the request ends."""
        stated = ",".join(self.headers.get_all("Content-Length", ["0"])).strip()
        is_clear = re.fullmatch("[0-9]{1,18}", stated) and "Transfer-Encoding" not in self.headers
        return int(stated) if is_clear and not self.headers.defects else None

    def _route(self, body: bytes = b"", *, truncated: bool = False) -> Response:
        self.request.start_timer(RESPONSE_TIMEOUT)  # Not evictable while a route runs.
        crowded = time.monotonic() - self.server.evicted_at < _CROWDED_SECONDS
        accept = self.headers.get("Accept", "")
        request = Request(self.command, self.path, body, truncated=truncated, crowded=crowded, accept=accept)
        try:
            return self.server.routes(request)
        except Exception as error:
            internal_errors.report(log, f"A request for {request.path[:100]} is answered with status 500", error)
            return Response(HTTPStatus.INTERNAL_SERVER_ERROR, f"{type(error).__name__}\n".encode())

    def _respond(self, response: Response, *, has_unread_input: bool = False) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        # Unread input must not pass for the next request, and busy clients must not keep a new one waiting.
        if has_unread_input or self.close_connection or self.server.connections.is_contended:
            self.send_header("Connection", "close")
        elif self.request_version == "HTTP/1.0":
            self.send_header("Connection", "keep-alive")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
        self.request.start_timer(RESPONSE_TIMEOUT)
        self._flush()
        if has_unread_input:
            self.request.start_timer(REQUEST_TIMEOUT)
            self.request.drain()

    def _flush(self) -> None:
        self.request.send(self.wfile.getvalue())
        self.wfile = io.BytesIO()


def _resolve(address: Address | str) -> tuple[int, Any]:
    """The address family and the socket address to bind."""
    if isinstance(address, str):
        return socket.AF_UNIX, address
    host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    try:
        family, _, _, _, target = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)[0]
    except UnicodeError:
        raise OSError(errno.EINVAL, "not a host name") from None
    return family, target
