"""The controller's ledger and annotations, and `memslope status`, against a stand-in API server."""

import json
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.compatibility import adapter
from tests.compatibility.golden_files import assert_compatible, cli_json, load

NOW = 1_800_000_000.0
LEDGER = "/api/v1/namespaces/memslope/configmaps/memslope-controller"


@contextmanager
def api_server(objects, directory):
    """Serves objects by their path. Yields a kubeconfig, and a list that collects the patches."""
    patches = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = objects.get(self.path.partition("?")[0])
            body = json.dumps(found or {"kind": "Status", "code": 404, "message": "not found"}).encode()
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_PATCH(self):
            patches.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "ml"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        try:
            yield directory / "kubeconfig", patches
        finally:
            server.shutdown()


def status(directory):
    with api_server(load("cluster/objects.json"), directory) as (kubeconfig, _):
        return cli_json("status", "-A", "-o", "json", "--kubeconfig", kubeconfig)


def test_the_ledger_is_read_whole_and_written_the_same(tmp_path):
    released = load("cluster/ledger.json")
    with api_server({LEDGER: released}, tmp_path) as (kubeconfig, patches):
        assert adapter.rewrite_ledger(kubeconfig, "memslope", "memslope-controller", NOW) == ["research"]
    [patch] = patches
    assert patch["metadata"]["resourceVersion"] == released["metadata"]["resourceVersion"]
    assert patch["metadata"]["annotations"].keys() == released["metadata"]["annotations"].keys()
    assert_compatible(*(json.loads(found["data"]["restarts.json"]) for found in (patch, released)), prose=())


def test_annotations_are_read_whole_and_written_the_same():
    for released in load("cluster/annotations.json"):
        assert_compatible(adapter.rewrite_annotations(released), released)


def test_status_as_json(tmp_path):
    actual, released = status(tmp_path), load("cluster/status.json")
    for pod in (pod for job in released["jobs"] for pod in job["pods"] if pod["seconds_to_limit"] is not None):
        del pod["seconds_to_limit"]
    assert_compatible(actual, released)
    soonest = actual["jobs"][0]["pods"][0]
    left = datetime.fromisoformat(soonest["expected_oom"]).timestamp() - time.time()
    assert soonest["seconds_to_limit"] == pytest.approx(left, abs=240)
