"""The sidecar's metrics port. A busy port must not end the agent, so the sidecar waits for it.

On the host's network, all sidecars of a node share one port. The one that holds it relays a request with `?pod=UID`
to that pod's sidecar, over an abstract Unix socket. When its pod ends, another sidecar takes the port.
"""

import http.client
import itertools
import logging
import re
import socket
import threading
import time
from contextlib import closing
from http import HTTPStatus
from urllib.parse import parse_qs

from memslope.units import MIB
from memslope.web.server import TEXT, Address, Request, Response, Routes, Server, Tls

_SOCKET_PREFIX = "\0memslope/"  # Sidecars of different versions find each other by this name.
_RELAY_TIMEOUT = 8.0
_MAX_RELAYED_BYTES = 4 * MIB
_UID = re.compile(r"[0-9a-zA-Z-]{1,64}")
_NO_SUCH_POD = Response(HTTPStatus.NOT_FOUND, b"that pod's agent is not here\n")

log = logging.getLogger(__name__)


class PodPort:
    """Serves one pod's routes. `shared` means that the pod is on the host's network."""

    def __init__(self, uid: str, routes: Routes, *, shared: bool) -> None:
        self._uid, self._routes, self._shared = uid, routes, shared

    def open(self, address: Address, tls: Tls | None) -> None:
        """Start to serve, in the background, as soon as the address is free."""
        relayed = [(_SOCKET_PREFIX + self._uid, None, self._routes)] if self._shared else []
        for arguments in *relayed, (address, tls, self._route_by_pod):
            threading.Thread(target=self._serve_when_free, args=arguments, name="memslope-bind", daemon=True).start()

    def _serve_when_free(self, where: Address | str, tls: Tls | None, routes: Routes) -> None:
        for attempt in itertools.count():
            try:
                server = Server(where, tls)
                break
            except OSError as error:
                if attempt == 0:
                    hint = " Another pod's sidecar may be serving it for both." if self._shared else ""
                    level = logging.INFO if self._shared else logging.WARNING
                    log.log(level, "cannot listen on %s yet: %s.%s", where, error.strerror, hint)
                time.sleep(0.5)
        server.start(routes)
        if server.url:
            log.info("serving %s/metrics", server.url)

    def _route_by_pod(self, request: Request) -> Response:
        # Checked on a pod's own network too: an IP can pass to a new pod while Prometheus still scrapes the old one.
        uid = parse_qs(request.target.partition("?")[2]).get("pod", [self._uid])[0]
        if uid == self._uid:
            return self._routes(request)
        return _relay(uid, request) if self._shared and _UID.fullmatch(uid) else _NO_SUCH_POD


def _relay(uid: str, request: Request) -> Response:
    """The response of another pod's sidecar."""
    try:
        with closing(http.client.HTTPConnection("sidecar")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_RELAY_TIMEOUT)
            connection.sock.connect(_SOCKET_PREFIX + uid)
            connection.request("GET", request.path, headers={"Accept": request.accept, "Connection": "close"})
            with connection.getresponse() as response:
                body = response.read(_MAX_RELAYED_BYTES)
                if response.length:  # Bytes are missing, and half a page would pass for a whole one.
                    return _NO_SUCH_POD._replace(status=HTTPStatus.BAD_GATEWAY)
                return Response(response.status, body, response.getheader("Content-Type", TEXT))
    except (OSError, ValueError, http.client.HTTPException) as error:
        log.debug("cannot relay a request to pod %s: %r", uid, error)
        return _NO_SUCH_POD
