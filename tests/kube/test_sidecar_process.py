"""What keeps a real sidecar from ending, and from answering for another pod."""

import os
import signal
import socket
import ssl
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import pytest

from tests.support.live import MEMSLOPE, memslope, wait_for
from tests.support.pods import injected, pod, sidecar, write_certificate


@pytest.fixture
def start(launch, tmp_path):
    def start_sidecar(name, *options, pod_started=None):
        directory = tmp_path / name
        directory.mkdir()
        for file, text in {"uid": (uid := str(uuid.uuid4())), "name": name, "labels": ""}.items():
            (directory / file).write_text(text)
        if pod_started:
            os.utime(directory / "uid", (pod_started, pod_started))
        # With --host-pid it watches only its pod's containers, and this machine has none.
        running = launch.agent(f"--sidecar={directory}", "--host-pid", *options)
        running.uid = uid
        return running

    return start_sidecar


def workload(running, uid):
    try:
        return running.get(f"/metrics?pod={uid}").partition('workload="')[2].partition('"')[0]
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("option", ["--sustain=soon", "--unknown", "--sidecar=/nowhere", "--tls-cert=alone", "--node"])
def test_a_sidecar_that_cannot_work_does_not_exit(start, option):
    running = start("a", option)
    running.wait_for_output("cannot start: .* the job goes on")
    assert running.poll() is None
    running.terminate()
    assert running.wait(30) == 0


@pytest.mark.parametrize(("job_ends", "expected"), [(1_800_009_000, 1_800_003_600), (1_800_000_060, 1_800_000_060)])
def test_a_pods_deadline_counts_from_its_start_unless_its_job_ends_first(start, job_ends, expected):
    options = "--active-deadline=3600", f"--end-time={job_ends}", "--log-level=debug"
    running = start("a", *options, pod_started=1_800_000_000)
    assert int(running.wait_for_output(r"ends the pod at Unix time (\d+)")[1]) == expected


def test_signals_that_are_meant_for_the_job_pass_it_by(start):
    running = start("a")
    running.wait_for_output("serving")
    for number in signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM:
        running.send_signal(number)
    assert running.wait(30) == 0


def test_sigterm_before_python_has_started(launch):
    running = launch(*sidecar(injected(pod()))["command"][:-1], *MEMSLOPE, "agent", "--sidecar=/nowhere")
    wait_for(lambda: Path(f"/proc/{running.pid}/cmdline").read_text().startswith(MEMSLOPE[0]))
    running.terminate()
    assert running.wait(30) == 0


def test_a_busy_port_is_waited_for(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        running = start("a", f"--listen=127.0.0.1:{taken.getsockname()[1]}")
        running.wait_for_output("cannot listen on .* yet")
    assert workload(running, running.uid) == "a"
    assert workload(running, uuid.uuid4()) == 404


def test_sidecars_on_one_network_share_the_port(start):
    first = start("first", "--host-network")
    second = start("second", "--host-network", f"--listen={first.url.removeprefix('http://')}")
    second.wait_for_output("Another pod's sidecar may be serving it")
    assert [workload(first, uid) for uid in (first.uid, second.uid, "gone", "../x")] == ["first", "second", 404, 404]
    first.kill()
    assert [workload(second, uid) for uid in (first.uid, second.uid)] == [404, "second"]


def test_tls_begins_when_the_secret_arrives(start, tmp_path):
    running = start("a", "--tls-cert=tls.crt", "--tls-key=tls.key")
    url = "https://localhost:" + running.wait_for_output(r"serving https://127.0.0.1:(\d+)")[1]

    def get(trusted):
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=trusted))
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(f"{url}/healthz") as answer:
            return answer.read()

    with pytest.raises(urllib.error.URLError):
        get(write_certificate(tmp_path / "a"))
    assert get(write_certificate(tmp_path)) == b"ok\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--node"], "--node needs --node-name"),
        (["--node", "--node-name=a", "--pid=1"], "exclude each other"),
        (["--node", "--node-name=a", "--gpu-pods=false"], "no pod would be watched"),
        (["--node", "--node-name=a", "--owner-label=pod"], "memslope sets that label itself"),
        (["--node", "--node-name=a"], "not a pod with a service account token"),
    ],
)
def test_the_node_agent_outside_a_cluster(options, cause):
    done = memslope("agent", *options, env={})
    assert done.returncode == 2
    assert cause in done.stderr
