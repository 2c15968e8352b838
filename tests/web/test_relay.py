"""Sidecars on the host's network, which relay scrapes to each other."""

import http.client
import logging
import re
import socketserver
import threading
import uuid
from contextlib import closing

import pytest

from memslope.kube.sidecar.port import PodPort
from memslope.web.server import Address, Response, Server
from tests.support.live import wait_for


@pytest.fixture
def scrape(caplog):
    """Asks the sidecar that holds the port for another pod's page."""
    caplog.set_level(logging.INFO, "memslope")
    PodPort(str(uuid.uuid4()), lambda _: Response(200, b"own"), shared=True).open(Address("127.0.0.1", 0), None)
    address = wait_for(lambda: re.search(r"serving http://(\S+)/metrics", caplog.text))[1]

    def get(uid):
        with closing(http.client.HTTPConnection(address, timeout=20)) as connection:
            connection.request("GET", f"/metrics?pod={uid}", headers={"Accept": "application/openmetrics-text"})
            response = connection.getresponse()
            return response.status, response.getheader("Content-Type"), response.read()

    return get


def test_the_format_is_negotiated_through_the_relay(scrape):
    uid = uuid.uuid4()
    Server(f"\0memslope/{uid}").start(lambda request: Response(200, request.target.encode(), request.accept))
    assert scrape(uid) == (200, "application/openmetrics-text", b"/metrics")


@pytest.mark.parametrize(("length", "expected"), [(4, 200), (5, 502)])
def test_a_released_sidecar_answers_in_http_1_0_and_half_a_page_is_an_error(scrape, length, expected):
    class ReleasedSidecar(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\npage" % length)

    uid = uuid.uuid4()
    with socketserver.UnixStreamServer(f"\0memslope/{uid}", ReleasedSidecar) as released:
        threading.Thread(target=released.handle_request, daemon=True).start()
        status, content_type, body = scrape(uid)
    assert status == expected
    assert ((content_type, body) == ("text/plain", b"page")) is (expected == 200)
