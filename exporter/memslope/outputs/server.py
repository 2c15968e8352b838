"""/metrics, /healthz and /report. A request reads the latest snapshot and never causes a sample."""

import errno
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from memslope.outputs.exposition import CONTENT_TYPE
from memslope.outputs.metrics import MetricsPage
from memslope.outputs.report import build_report, render_report
from memslope.watch.watcher import Snapshot

_MAX_CONNECTIONS = 32
_TEXT = "text/plain; charset=utf-8"


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: Address) -> None:
        """Binds at once, so that a busy port is known before anything starts. Raises OSError."""
        self._everywhere = not address.host
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        try:
            family, _, _, _, target = socket.getaddrinfo(host, address.port, type=socket.SOCK_STREAM)[0]
        except UnicodeError:
            raise OSError(errno.EINVAL, "not a host name") from None
        self.address_family = family
        self._connections: dict[Any, None] = {}
        self.metrics = MetricsPage()
        self._lock = threading.Lock()
        super().__init__(target, _Handler)  # type: ignore[arg-type]
        self.address = Address(address.host, self.server_address[1])

    def server_bind(self) -> None:
        if self._everywhere and self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def start(self, snapshot: Callable[[], Snapshot]) -> None:
        self.snapshot = snapshot
        # It serves until the process ends, so it need never wake to look for a shutdown.
        threading.Thread(target=self.serve_forever, args=(None,), name="memslope-http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            # The oldest makes room, so that clients that never finish cannot lock a scraper out.
            if len(self._connections) >= _MAX_CONNECTIONS:
                oldest = next(iter(self._connections))
                del self._connections[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            self._connections[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version, sys_version = "memslope", ""
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        status, content_type, body = _answer(self.path.partition("?")[0], self.server.snapshot(), self.server.metrics)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_: Any, **__: Any) -> None:
        """Standard error belongs to the job."""


def _answer(path: str, snapshot: Snapshot, metrics: MetricsPage) -> tuple[HTTPStatus, str, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, CONTENT_TYPE, metrics.render(snapshot)
    if path not in ("/healthz", "/report"):
        return HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND, _TEXT, b"memslope: /metrics /healthz /report\n"
    if snapshot.stalled:
        return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, b"sampling has stalled\n"
    if path == "/report":
        return HTTPStatus.OK, "application/json", render_report(build_report([(None, snapshot.findings)])).encode()
    return HTTPStatus.OK, _TEXT, b"ok\n"
