"""The injector gets malformed and oversized requests. None may keep a pod out, or the next one from its sidecar."""

import contextlib
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from memslope.kube.webhook.injector import LIMITS
from memslope.web.server import Address, Response, Server
from tests.faults.harness import status
from tests.faults.injector import LABELLED, Injector
from tests.support.live import MIB
from tests.support.pods import pod


@pytest.fixture
def injector(launch, tmp_path):
    return Injector(launch, tmp_path)


def errors(injector):
    return injector.process.metrics().value("injector_admissions_total", outcome="error")


def padded(size):
    return pod(metadata=LABELLED | {"annotations": {"padding": "x" * size}})


def test_what_cannot_be_read_is_admitted(injector):
    response = injector.review({"metadata": LABELLED | {"name": "\x1b[2J"}, "spec": {"containers": [1]}})
    assert "patch" not in response
    assert "not a valid pod" in response["warnings"][0]
    assert injector.process.wait_for_output(r"ml/\?\[2J: no sidecar")

    before = errors(injector)
    bodies = b"", b"\xff", b"[]", b'{"request": 1}', b"[" * 100_000, b'{"request":{"uid":"7","object":{"kind'
    responses = [json.loads(injector.post(body)[1])["response"] for body in bodies]
    assert all(response["allowed"] is True for response in responses)
    # The API server takes no answer without it.
    assert responses[-1]["uid"] == "7"
    assert errors(injector) == before + len(bodies)
    assert injector.post(b"", headers={"Content-Length": str(2**30)})[0] == 413
    assert injector.post(b"", headers={"Content-Length": "-1"})[0] == 411
    assert "patch" in injector.review(pod(metadata=LABELLED))


def test_an_oversized_pod_is_admitted_without_a_sidecar(injector):
    calm_kib = status(injector.process.pid, "VmHWM")
    response = injector.review(padded(30 * MIB))
    assert "patch" not in response
    assert "too large" in response["warnings"][0]
    assert errors(injector) == 1
    injector.process.wait_for_output("no sidecar, as the request is too large")
    assert status(injector.process.pid, "VmHWM") < calm_kib + 16 * 1024
    assert "patch" in injector.review(padded(3 * MIB))


def test_large_requests_that_never_end_take_bounded_memory_and_hold_up_no_pod(injector):
    calm_kib = status(injector.process.pid, "VmHWM")
    context = ssl.create_default_context(cadata=injector.trusted)
    request = b"POST /inject/pod HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (4 * MIB, bytes(4 * MIB - 1))

    def stall(_):
        plain = socket.create_connection(("127.0.0.1", injector.port), timeout=60)
        client = context.wrap_socket(plain, server_hostname="localhost")
        with contextlib.suppress(OSError):
            client.sendall(request)
        return client

    with ThreadPoolExecutor(8) as pool:
        clients = list(pool.map(stall, range(20)))
    assert "patch" in injector.review(pod(metadata=LABELLED))
    assert "patch" in injector.review(padded(3 * MIB))
    assert status(injector.process.pid, "VmHWM") < calm_kib + 48 * 1024
    for client in clients:
        client.close()


def test_a_gang_is_served_past_clients_that_never_shake_hands(injector):
    idle = [socket.create_connection(("127.0.0.1", injector.port)) for _ in range(20)]
    idle[0].sendall(b"POST /inject/pod HTTP/1.1\r\n\r\n")
    with ThreadPoolExecutor(64) as pool:
        assert all("patch" in response for response in pool.map(injector.review, [pod(metadata=LABELLED)] * 128))
    for connection in idle:
        connection.close()
    assert "Traceback" not in injector.process.output()


def test_large_pods_whose_requests_pause_on_the_way_are_all_heard():
    server, body = Server(Address("127.0.0.1", 0), limits=LIMITS), bytes(100_000)
    server.start(lambda request: Response(200, b"%d" % len(request.body)))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(server.server_address, 30)) for _ in range(100)]
        for client in clients:
            client.sendall(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body))
        # As for a lost packet.
        time.sleep(0.2)
        for client in clients:
            client.sendall(body)
        assert {client.recv(4096).rpartition(b"\n")[2] for client in clients} == {b"100000"}
