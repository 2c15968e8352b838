"""A threaded server with a cap on its connections, and TLS if it is given a certificate."""

import errno
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

TEXT = "text/plain; charset=utf-8"
_CLIENT_SECONDS = 10

Tls = Callable[[], ssl.SSLContext | None]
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


GET_ONLY = Limits()


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, where: Address | str, tls: Tls | None = None, limits: Limits = GET_ONLY) -> None:
        """Binds at once, so that a busy port is known before anything starts. A string is a Unix socket's name.

        Raises OSError.
        """
        self.limits, self._tls = limits, tls
        self.request_queue_size = 2 * limits.connections
        self._everywhere = isinstance(where, Address) and not where.host
        self.address_family, target = (socket.AF_UNIX, where) if isinstance(where, str) else _resolve(where)
        self._connections: dict[socket.socket, None] = {}
        self._lock = threading.Lock()
        super().__init__(target, _Handler)  # type: ignore[arg-type, unused-ignore]
        self.url = ""
        if isinstance(where, Address):
            self.url = f"{'https' if tls else 'http'}://{Address(where.host or 'localhost', self.server_address[1])}"

    def server_bind(self) -> None:
        if self._everywhere and self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def start(self, routes: Routes) -> None:
        self.routes = routes
        # It serves until the process ends, so it need never wake to look for a shutdown.
        threading.Thread(target=self.serve_forever, args=(None,), name="memslope-http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            # The oldest makes room, so that clients that never finish cannot lock a scraper out.
            if len(self._connections) >= self.limits.connections:
                oldest = next(iter(self._connections))
                del self._connections[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._connections[request] = None
        super().process_request(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, where a handshake that hangs holds up nobody else."""
        with suppress(OSError):
            if self._tls is None:
                super().finish_request(request, client_address)
            elif context := self._tls():
                request.settimeout(_CLIENT_SECONDS)
                # A copy is wrapped, so that the original can still be shut down to make room.
                with context.wrap_socket(request.dup(), server_side=True) as secure:
                    super().finish_request(secure, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        super().shutdown_request(request)


def _resolve(address: Address) -> tuple[int, Any]:
    host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    try:
        family, _, _, _, target = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)[0]
    except UnicodeError:
        raise OSError(errno.EINVAL, "not a host name") from None
    return family, target


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version, sys_version = "memslope", ""
    timeout = _CLIENT_SECONDS
    wbufsize = 65536

    def do_GET(self) -> None:
        self._send(self.server.routes(Request(self.command, self.path)))

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self) -> None:
        length, most = self.headers.get("Content-Length", ""), self.server.limits.body_bytes
        if not most:
            self._send(Response(HTTPStatus.METHOD_NOT_ALLOWED, b"only GET is served\n"))
        elif not (length.isascii() and length.isdigit() and len(length) < 19):
            self._send(Response(HTTPStatus.LENGTH_REQUIRED, b"a Content-Length is needed\n"))
        elif int(length) > most:
            self._send(Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the limit is {most} bytes\n".encode()))
        else:
            self._send(self.server.routes(Request(self.command, self.path, self.rfile.read(int(length)))))

    def log_message(self, *_: Any, **__: Any) -> None:
        """Standard error belongs to the job."""

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
