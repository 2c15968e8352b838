"""Scrapers are slow, many, or never finish their request."""

import contextlib
import http.client
import resource
import socket

import pytest

from memslope.web.server import Address, Limits, Response, Server
from tests.faults.harness import descriptors, keeps_sampling, status, wait_for_gap, wait_for_no_gap
from tests.support.live import MIB, Metrics, job, wait_for

CONNECTIONS, CROWD = 32, 200
GET = b"GET /metrics HTTP/1.1\r\nHost: agent\r\n"


@pytest.fixture
def agent(launch, clocks):
    target = launch(*job("flat"))
    target.wait_for_output("ready")
    running = launch.agent("--pid", target.pid, env=clocks.env)
    keeps_sampling(running, 1)
    # Until then, descriptors come and go with the NVML helper.
    wait_for_no_gap(running, reason="starting")
    return running


@pytest.fixture
def connect(agent):
    address = "127.0.0.1", int(agent.url.rpartition(":")[2])
    with contextlib.ExitStack() as stack:

        def send(data):
            client = stack.enter_context(socket.create_connection(address, timeout=30))
            with contextlib.suppress(ConnectionError):
                client.sendall(data)
            return client

        yield send


def answer_to(client):
    with http.client.HTTPResponse(client) as answer:
        answer.begin()
        return answer.status, answer.read().decode()


def test_clients_that_never_finish_make_room_for_one_that_does(agent, connect, clocks):
    calm_threads, calm_descriptors = status(agent.pid, "Threads"), descriptors(agent.pid)
    clients = [connect([b"", b"GET /met", GET][number % 3]) for number in range(CROWD)]
    for _ in range(3):
        for client in clients:
            with contextlib.suppress(ConnectionError):
                client.send(b"x")
        keeps_sampling(agent, 1)
        # One that has given up its place may not have ended yet.
        assert status(agent.pid, "Threads") < calm_threads + 2 * CONNECTIONS
        assert descriptors(agent.pid) < calm_descriptors + 2 * CONNECTIONS
    wait_for_gap(agent, source="http", reason="crowded")
    agent.wait_for_output("Slow clients")

    for client in clients:
        client.close()
    wait_for(lambda: status(agent.pid, "Threads") <= calm_threads and descriptors(agent.pid) <= calm_descriptors)
    agent.wait_for_metrics(lambda metrics: clocks.skip(10) or not metrics.all("source_gap", reason="crowded"))


def test_a_crowd_of_good_scrapers_is_served_whole(agent, connect):
    calm_kib = status(agent.pid, "VmHWM")
    answers = [answer_to(client) for client in [connect(GET + b"\r\n") for _ in range(CROWD)]]
    assert {code for code, _ in answers} == {200}
    assert all("memslope_container_memory_bytes" in page for _, page in answers)
    assert Metrics(answers[-1][1]).value("source_up", source="procfs") == 1
    assert status(agent.pid, "VmHWM") < calm_kib + 16 * 1024


def test_endless_headers_and_nonsense_are_refused_and_take_no_memory(agent, connect):
    calm_kib = status(agent.pid, "VmHWM")
    clients = [connect(GET + (b"X-Padding: " + b"x" * 60_000 + b"\r\n") * 50) for _ in range(CONNECTIONS - 2)]
    keeps_sampling(agent, 1)
    assert status(agent.pid, "VmHWM") < calm_kib + 16 * 1024
    assert answer_to(clients[-1])[0] == 431
    for request, code in [
        (b"\x16\x03\x01\x00\xff\r\n\r\n", 400),
        (b"GET /metrics HTTP/1.1 and more\r\n\r\n", 400),
        (b"DELETE /metrics HTTP/1.1\r\n\r\n", 501),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 5\r\n\r\nhello", 405),
        (b"GET /\xff\x00 HTTP/1.1\r\n\r\n", 404),
        (b"GET /healthz HTTP/1.0\n\n", 200),
    ]:
        assert answer_to(connect(request))[0] == code
    keeps_sampling(agent, 1)


def test_clients_that_never_read_their_page_lock_nobody_out():
    """An agent's page fits in a socket's buffer. A node's may not."""
    page = bytes(16 * MIB)
    server = Server(Address("127.0.0.1", 0), limits=Limits(connections=2))
    server.start(lambda _: Response(200, page))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(server.server_address, timeout=30)) for _ in range(5)]
        for client in clients:
            client.sendall(GET + b"\r\n")
        assert len(answer_to(clients[-1])[1]) == len(page)
        with pytest.raises(http.client.IncompleteRead):
            answer_to(clients[0])


def test_the_port_is_served_again_after_descriptors_have_run_out(agent, connect):
    limits = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    # The first may get a descriptor that was set aside before.
    clients = [connect(GET + b"\r\n") for _ in range(2)]
    agent.wait_for_output("Too many open files")
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, limits)
    assert [answer_to(client)[0] for client in clients] == [200, 200]
    agent.wait_for_metrics(lambda m: m.all("process_memory_bytes") and m.value("source_up", source="procfs"))
