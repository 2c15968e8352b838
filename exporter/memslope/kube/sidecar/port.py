"""The sidecar's port. A busy one must not end the agent, and on the host's network all sidecars of a node share one.

There, whoever has the port passes a request with `?pod=UID` on to that pod's sidecar, over an abstract Unix socket.
When that pod ends, another sidecar takes the port.
"""

import re
import socket
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qs

from memslope.units import MIB
from memslope.web.server import TEXT, Address, Request, Response, Routes, Server, Tls

_RETRY_SECONDS = 0.5
_RELAY_SECONDS = 8.0
_LARGEST_ANSWER = 4 * MIB
_UID = re.compile(r"[0-9a-zA-Z-]{1,64}")
_NO_SUCH_POD = Response(HTTPStatus.NOT_FOUND, b"that pod's agent is not here\n")


class PodPort:
    def __init__(self, uid: str, routes: Routes, say: Callable[[str], None], *, shared: bool) -> None:
        self._uid, self._routes, self._say, self._shared = uid, routes, say, shared

    def open(self, address: Address, tls: Tls | None) -> None:
        if self._shared:
            self._serve_when_free(_socket_name(self._uid), None, self._routes)
        self._serve_when_free(address, tls, self._answer)

    def _serve_when_free(self, where: Address | str, tls: Tls | None, routes: Routes) -> None:
        def serve() -> None:
            said = False
            while True:
                try:
                    server = Server(where, tls)
                except OSError as error:
                    if not said:
                        neighbour = " Another pod's sidecar may be serving it for both." if self._shared else ""
                        self._say(f"cannot listen on {where} yet: {error.strerror}.{neighbour}")
                    said = True
                    time.sleep(_RETRY_SECONDS)
                else:
                    server.start(routes, self._say)
                    if server.url:
                        self._say(f"serving {server.url}/metrics")
                    return

        threading.Thread(target=serve, name="memslope-bind", daemon=True).start()

    def _answer(self, request: Request) -> Response:
        """An address can pass to a new pod while Prometheus still takes it for the old one's."""
        uid = parse_qs(request.target.partition("?")[2]).get("pod", [self._uid])[0]
        if uid == self._uid:
            return self._routes(request)
        return _relay(uid, request.path) if self._shared and _UID.fullmatch(uid) else _NO_SUCH_POD


def _socket_name(uid: str) -> str:
    return f"\0memslope/{uid}"


def _relay(uid: str, path: str) -> Response:
    # Only a pod on the host's network spends the memory for this.
    import http.client

    connection = http.client.HTTPConnection("sidecar")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(_RELAY_SECONDS)
        connection.sock.connect(_socket_name(uid))
        connection.request("GET", path)
        with connection.getresponse() as answer:
            body = answer.read(_LARGEST_ANSWER)
            # Half a page would pass for a whole one.
            if answer.length:
                return _NO_SUCH_POD._replace(status=HTTPStatus.BAD_GATEWAY)
            return Response(answer.status, body, answer.getheader("Content-Type", TEXT))
    except (OSError, ValueError, http.client.HTTPException):
        return _NO_SUCH_POD
    finally:
        connection.close()
