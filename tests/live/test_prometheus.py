"""`analyze --prometheus` against a real Prometheus, which has a cluster's past and scrapes a real agent."""

import http.server
import json
import re
import socket
import sys
import threading
import time

import pytest

from tests.support.live import GIB, MIB, Launcher, job, memslope, the, wait_for
from tests.support.prometheus import backfill, start_prometheus

NOW = int(time.time()) - 3 * 3600
POD = 'namespace="ml",pod="llama-0"'
RELAYED = 'pod="node-agent",exported_namespace="ml",exported_pod="relayed",resource="host"'
# A sidecar of release 0.1.0 has no labels for the holder and the line.
RELEASED = 'namespace="ml",pod="released",container="trainer",resource="host"'
TEXTS = 'cause="retained-objects",evidence="dicts, held by the list `rows`",next_step="Clear it."'
EVERYTHING = '{__name__=~"memslope_.*",pod="probed-0"}'
LEAKY = """import time
history = []
for step in range(1800):
    history.append(bytearray(2**18))
    time.sleep(0.05)
"""
PAST = {
    f"memslope_container_memory_bytes{{{RELAYED}}}": lambda t: GIB + t * MIB,
    f"memslope_container_memory_bytes{{{RELEASED}}}": lambda t: GIB + t * MIB,
    f"memslope_container_diagnosis_info{{{RELAYED},{TEXTS}}}": lambda t: 1,
    f"memslope_container_diagnosis_info{{{RELEASED},{TEXTS}}}": lambda t: 1,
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
    backfill(
        home, (f"{series} {curve(t)} {NOW - 7200 + t}" for series, curve in PAST.items() for t in range(0, 7200, 30))
    )
    launch = Launcher(home)
    try:
        agent = launch.agent("--pid", launch(*job("leak")).pid, "--limit", "2Gi")
        target = {"targets": [agent.url.removeprefix("http://")], "labels": {"namespace": "ml", "pod": "live-0"}}
        (home / "leaky.py").write_text(LEAKY)
        probed = launch.run(sys.executable, "leaky.py", options=["--probe"])
        # The target's `holder` collides with the agent's, which Prometheus then renames.
        labels = {"namespace": "ml", "pod": "probed-0", "holder": "team-a"}
        targets = [target, {"targets": [probed.url.removeprefix("http://")], "labels": labels}]
        scrape = {"job_name": "memslope", "scrape_interval": "500ms", "static_configs": targets}
        yield start_prometheus(launch, scrape_configs=[scrape])[0]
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


@pytest.mark.parametrize("selection", [("--pod", "ml/probed-0"), ("--query", EVERYTHING, "--interval", "0.5")])
def test_the_holder_and_the_line_that_the_agent_named(prometheus, tmp_path, selection):
    arguments = (*selection, "--since", "5m")

    def with_lines():
        report = ask(prometheus, *arguments)
        found = [series for series in report["series"] if series["location"]] if isinstance(report, dict) else []
        return len(found) > 1 and found

    named = wait_for(with_lines)
    assert sorted(series["scope"] for series in named) == ["container", "process"]
    for series in named:
        assert (series["cause"], series["holder"], series["resource"]) == ("retained-objects", "history", "host")
        assert series["location"] == {"file": "leaky.py", "line": 4, "function": "<module>"}
    summary = memslope("analyze", "--prometheus", prometheus, *arguments, "--report", tmp_path / "r.html").stdout
    for text in summary.replace("`", ""), re.sub("</?code>", "", (tmp_path / "r.html").read_text()):
        assert (text.count("Cause: retained-objects"), "not known" in text) == (1, False)
        assert "leaky.py:4 keeps" in text
        assert "Reset history" in text


@pytest.mark.parametrize("pod", ["released", "relayed"])
def test_a_past_cause_from_an_old_sidecar_or_under_renamed_labels(prometheus, pod):
    series = the(ask(prometheus, "--pod", f"ml/{pod}")["series"])
    assert (series["cause"], series["holder"], series["next_step"]) == ("retained-objects", None, "Clear it.")
    assert series["evidence"][-1] == "dicts, held by the list `rows`"


@pytest.mark.parametrize(
    ("path", "arguments", "words"),
    [
        ("", ["--pod", "nobody"], "no memory metrics of pod nobody"),
        ("", ["--pod", 'x",pod!="'], "is not POD or NAMESPACE/POD"),
        ("", ["--query", "sum("], "Prometheus refused the query"),
        ("/graph", ["--pod", "old"], "base URL"),
        ("", [], "one of --pod, --job and --query"),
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
