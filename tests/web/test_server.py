"""The HTTP server, with real clients on loopback."""

import contextlib
import http.client
import logging
import socket
import ssl
import statistics
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from memslope.logs import internal_errors
from memslope.web import server as server_module
from memslope.web.server import MAX_HEADER_BYTES, Address, Limits, Response, Server
from memslope.web.tls import CertificateFiles
from tests.faults.harness import status
from tests.support.live import MIB, wait_for
from tests.support.pods import write_certificate

GET = b"GET /first HTTP/1.1\r\n"
SECOND = b"GET /second HTTP/1.1\r\nConnection: close\r\n\r\n"


def serve(routes=None, host="127.0.0.1", tls=None, **limits):
    """By default it answers with the request's target. `requests` has what the route got."""
    server = Server(Address(host, 0), tls, Limits(**limits))
    server.requests = []
    server.start(routes or (lambda request: server.requests.append(request) or Response(200, request.target.encode())))
    return server


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def open_connection(server, host="127.0.0.1", trusted=None):
            port = server.server_address[1]
            if trusted:
                context = ssl.create_default_context(cadata=trusted)
                connection = http.client.HTTPSConnection("localhost", port, timeout=20, context=context)
            else:
                connection = http.client.HTTPConnection(host, port, timeout=20)
            stack.callback(connection.close)
            connection.connect()
            connection.auto_open = False
            return connection

        yield open_connection


def fetch(connection, target="/", method="GET", **options):
    connection.request(method, target, **options)
    return connection.getresponse().read()


def until_closed(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


@pytest.mark.parametrize("secure", [False, True])
def test_one_connection_serves_many_requests_without_a_stall(connect, tmp_path, secure):
    trusted = secure and write_certificate(tmp_path)
    tls = CertificateFiles(str(tmp_path / "tls.crt"), str(tmp_path / "tls.key")).context if secure else None
    page = bytes(20_000)  # Two TLS records, and so two writes.
    connection, seconds = connect(serve(lambda _: Response(200, page), tls=tls), trusted=trusted), []
    for _ in range(50):
        start = time.monotonic()
        assert fetch(connection, headers={"X-Padding": "x" * (MAX_HEADER_BYTES // 2)}) == page
        seconds.append(time.monotonic() - start)
    assert statistics.median(seconds) < 0.035, "a delayed ACK takes 40 ms"


def test_what_a_route_is_told(connect):
    server = serve(body_bytes=5)
    connection = connect(server)
    assert fetch(connection, method="HEAD") == b""
    assert fetch(connection, "//metrics?pod=a", headers={"accept": "text/plain"}) == b"/metrics?pod=a"
    for body in b"12345", SECOND * 10_000, b"":
        assert fetch(connection, method="POST", body=body) == b"/"
    _, scrape, *posts = server.requests
    assert (scrape.path, scrape.accept, scrape.crowded) == ("/metrics", "text/plain", False)
    assert [(post.body, post.truncated) for post in posts] == [(b"12345", False), (b"GET /", True), (b"", False)]


@pytest.mark.parametrize(
    ("head", "code"),
    [
        (GET + b"Content-Length: %d" % len(SECOND), 200),
        (GET + b"Content-Length : %d" % len(SECOND), 200),
        (GET + b"Transfer-Encoding: chunked", 200),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 0", 411),
        (b"POST / HTTP/1.1\r\nContent-Length: 0\r\nContent-Length: %d" % len(SECOND), 411),
        (b"POST / HTTP/1.1", 411),
        (b"PUT / HTTP/1.1\r\nContent-Length: %d" % len(SECOND), 501),
        (b"GET /%b HTTP/1.1" % (b"x" * MAX_HEADER_BYTES), 431),
    ],
    ids=range(8),
)
def test_unread_input_is_never_taken_for_a_request(connect, capfd, head, code):
    client = connect(serve(body_bytes=MIB)).sock
    client.sendall(head + b"\r\n\r\n" + SECOND)
    received = until_closed(client)
    assert received.startswith(b"HTTP/1.1 %d " % code)
    assert (received.count(b"HTTP/1.1"), capfd.readouterr().err) == (1, "")


def test_pipelined_requests_are_answered_in_order_and_logged_at_debug_level(connect, caplog):
    caplog.set_level(logging.DEBUG, server_module.__name__)
    client = connect(serve()).sock
    client.sendall(GET + b"\r\n" + SECOND)
    first, second = until_closed(client).split(b"HTTP/1.1 200 OK")[1:]
    assert (first[-6:], second[-7:]) == (b"/first", b"/second")
    assert [record.levelname for record in caplog.records if "GET /first" in record.message] == ["DEBUG"]


def test_a_client_that_expects_100_continue_gets_it(connect):
    client = connect(serve(body_bytes=5)).sock
    client.sendall(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n")
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"


def test_idle_connections_make_way_and_are_no_gap(connect):
    server = serve(connections=2, grace_seconds=0.5)
    connections = []
    for _ in range(4):
        connections.append(connect(server))
        assert fetch(connections[-1]) == b"/"
    assert until_closed(connections[0].sock) == b""
    assert not any(request.crowded for request in server.requests)


def test_busy_connections_make_way(connect):
    server = serve(connections=1, grace_seconds=30)
    busy = connect(server)
    fetch(busy)
    newcomer = connect(server)
    wait_for(lambda: fetch(busy) and busy.sock is None)
    assert fetch(newcomer) == b"/"


def trickle(client):
    """Sends a byte every 5 ms, and returns whether the server closed the connection within 15 s."""
    try:
        for _ in range(3000):
            client.send(b"x")
            time.sleep(0.005)
    except ConnectionError:
        return True
    return False


def test_a_trickling_client_times_out(connect, monkeypatch):
    monkeypatch.setattr(server_module, "REQUEST_TIMEOUT", 0.3)
    assert trickle(connect(serve(grace_seconds=0.01)).sock)


def test_a_trickling_client_makes_way(connect, monkeypatch):
    monkeypatch.setattr(server_module, "REQUEST_TIMEOUT", 60)
    server = serve(connections=1)
    with ThreadPoolExecutor() as pool:
        was_closed = pool.submit(trickle, connect(server).sock)
        assert fetch(connect(server)) == b"/"
    assert was_closed.result()
    assert server.requests[0].crowded


@pytest.mark.parametrize(("timeout", "size"), [("IDLE_TIMEOUT", 1), ("RESPONSE_TIMEOUT", 16 * MIB)])
def test_a_client_that_is_idle_or_never_reads_times_out(connect, monkeypatch, timeout, size):
    monkeypatch.setattr(server_module, timeout, 0.1)
    threads = []
    server = serve(lambda _: threads.append(threading.current_thread()) or Response(200, bytes(size)))
    connect(server).request("GET", "/")
    wait_for(lambda: threads and not threads[0].is_alive())


def test_an_idle_server_never_wakes_up(connect):
    before = set(threading.enumerate())
    fetch(connect(serve()))
    threads = set(threading.enumerate()) - before

    def sleeps_for_a_second():
        counts = [status(thread.native_id, "voluntary_ctxt_switches") for thread in threads]
        time.sleep(1)
        return counts == [status(thread.native_id, "voluntary_ctxt_switches") for thread in threads]

    assert len(threads) == 2
    wait_for(sleeps_for_a_second)


def test_a_route_that_fails_is_counted_and_logged_once(connect, caplog):
    connection, before = connect(serve(lambda _: 1 / 0)), internal_errors.count
    for _ in range(2):
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert (response.status, response.read()) == (500, b"ZeroDivisionError\n")
    assert internal_errors.count == before + 2
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]


def test_every_interface_means_both_families_and_binding_looks_up_no_name(monkeypatch):
    monkeypatch.delattr(socket, "gethostbyaddr")
    with Server(Address("", 0)) as server:
        assert server.url == f"http://localhost:{server.server_address[1]}"
        for host in ["127.0.0.1", "::1"] if socket.has_dualstack_ipv6() else ["127.0.0.1"]:
            socket.create_connection((host, server.server_address[1]), timeout=20).close()


def test_http_1_0_on_an_abstract_socket():
    name = f"\0memslope-test/{uuid.uuid4()}"
    Server(name).start(lambda _: Response(200, b"page"))
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(20)
        client.connect(name)
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert until_closed(client).endswith(b"\r\n\r\npage")
