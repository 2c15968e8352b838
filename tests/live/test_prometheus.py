"""`analyze --prometheus` against a real Prometheus, which has a cluster's past and scrapes a real agent."""

import http.server
import json
import socket
import subprocess
import threading
import time

import pytest

from tests.support import needs
from tests.support.live import GIB, MIB, Launcher, job, memslope, the, wait_for

NOW = int(time.time()) - 3 * 3600
POD = 'namespace="ml",pod="llama-0"'
PAST = {
    f'container_memory_rss{{{POD},container="trainer"}}': lambda t: GIB + t * MIB,
    f'container_memory_rss{{{POD},container=""}}': lambda t: 2 * GIB + t * MIB,
    'container_memory_rss{namespace="other",pod="llama-0",container="trainer"}': lambda t: GIB,
    f'container_spec_memory_limit_bytes{{{POD},container="trainer"}}': lambda t: 16 * GIB,
    'container_memory_working_set_bytes{namespace="ml",pod="old",container="c"}': lambda t: GIB,
    'DCGM_FI_DEV_FB_USED{gpu="3",pod="dcgm",exported_namespace="ml",exported_pod="llama-0"}': lambda t: 30720,
    'DCGM_FI_DEV_FB_FREE{gpu="3",pod="dcgm",exported_namespace="ml",exported_pod="llama-0"}': lambda t: 10240,
}


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    home = tmp_path_factory.mktemp("prometheus")
    lines = [f"{series} {curve(t)} {NOW - 7200 + t}\n" for series, curve in PAST.items() for t in range(0, 7200, 30)]
    (home / "past.txt").write_text("".join(lines) + "# EOF\n")
    load = [needs.program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
    subprocess.run(load, cwd=home, check=True, capture_output=True)
    launch = Launcher(home)
    try:
        agent = launch.agent("--pid", launch(*job("leak")).pid, "--limit", "2Gi")
        target = {"targets": [agent.url.removeprefix("http://")], "labels": {"namespace": "ml", "pod": "live-0"}}
        scrape = {"job_name": "memslope", "scrape_interval": "500ms", "static_configs": [target]}
        (home / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"
        server = launch(needs.program("prometheus"), *flags)
        server.wait_for_output("ready to receive")
        yield "http://" + server.wait_for_output(r'Listening on" .*address=(127.0.0.1:\d+)')[1]
    finally:
        launch.end_all()


def ask(url, *arguments):
    done = memslope("analyze", "--json", "--prometheus", url, *arguments)
    return json.loads(done.stdout) if done.stdout else done.stderr


def test_a_past_pod_from_cadvisor_and_dcgm(prometheus):
    host, gpu = ask(prometheus, "--pod", "ml/llama-0")["series"]
    assert (host["source"], host["name"], host["verdict"]) == ("ml/llama-0", "ml/llama-0/trainer", "leaking")
    assert (host["slope_bytes_per_second"], host["limit_bytes"]) == (pytest.approx(MIB), 16 * GIB)
    assert (gpu["gpu"], gpu["verdict"], gpu["bytes"], gpu["limit_bytes"]) == ("3", "stable", 30 * GIB, 40 * GIB)


def test_a_query_over_a_chosen_time(prometheus):
    query = f'sum(container_memory_rss{{{POD},container!=""}})'
    series = the(
        ask(prometheus, "--query", query, "--since", NOW - 3600, "--until", NOW - 600, "--limit", "8Gi")["series"]
    )
    assert (series["verdict"], series["last_seconds"]) == ("leaking", 3000)
    assert series["seconds_to_limit"] == pytest.approx(7 * 1024 - 6600, rel=0.1)


def test_the_working_set_serves_with_a_warning(prometheus):
    assert "page cache" in ask(prometheus, "--pod", "old")["notes"][0]["message"]


def test_a_running_pod_from_memslopes_own_metrics(prometheus):
    def leaking():
        report = ask(prometheus, "--pod", "live-0")
        return isinstance(report, dict) and report["series"][0]["last_seconds"] > 12 and report["series"]

    series = wait_for(leaking)
    assert the(series, scope="process", name="ml/live-0/job.py")["verdict"] == "leaking"
    assert the(series, scope="container", resource="host")["limit_bytes"] == 2 * GIB


@pytest.mark.parametrize(
    ("path", "arguments", "words"),
    [
        ("", ["--pod", "nobody"], "no memory metrics of pod nobody"),
        ("", ["--pod", 'x",pod!="'], "is not POD or NAMESPACE/POD"),
        ("", ["--query", "sum("], "Prometheus refused the query"),
        ("/graph", ["--pod", "old"], "base URL"),
        ("", [], "one of --pod and --query"),
    ],
)
def test_refusals(prometheus, path, arguments, words):
    [line] = ask(prometheus + path, *arguments).splitlines()
    assert words in line


def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        said = ask(f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}", "--pod", "x")
    assert "refused" in said
    assert "hunter2" not in said


def test_credentials_are_sent_but_do_not_follow_a_redirect():
    seen = []

    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(401 if self.path == "/login" else 302)
            self.send_header("Location", "/login")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        said = ask(f"127.0.0.1:{server.server_port}", "--pod", "x", "--header", "Authorization: Bearer a b")
        server.shutdown()
    assert (seen, "--header" in said) == (["Bearer a b", None], True)
