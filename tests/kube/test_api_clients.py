"""The pod watch and the injector's questions, through the real client, against an API server that misbehaves."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kubernetes import client

from memslope.kube.api import KubeApi
from memslope.kube.node import pods as pod_watch
from memslope.kube.node.pods import NodeDuty, describe_pod
from memslope.web.query_api import QueryApi, QueryError
from tests.support.live import GIB, wait_for
from tests.support.pods import GPU, container, injected, pod


def listed(name, *containers, **spec):
    return pod(*containers, metadata={"name": name, "namespace": "ml", "uid": name, "resourceVersion": "7"}, **spec)


@pytest.fixture
def server():
    """Each request takes the next answer from its queue."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.paths.append(self.path)
            status, *lines = running.answers.get()
            self.send_response(status)
            self.end_headers()
            self.wfile.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def log_message(self, *_):
            pass

    running = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    running.answers, running.paths = queue.Queue(), []
    configuration = client.Configuration(host=f"http://127.0.0.1:{running.server_port}")
    configuration.proxy = None
    running.api = KubeApi(configuration)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    return running


def test_it_follows_changes_and_outlasts_failures(server, monkeypatch):
    monkeypatch.setattr(pod_watch, "_MIN_WAIT", 0.01)
    watch = pod_watch.PodWatch(server.api, "node-1", "team=ml", lambda: None, lambda pod: None)

    def answer(*given):
        asked = len(wait_for(lambda: server.paths))
        server.answers.put(given)
        wait_for(lambda: len(server.paths) > asked)
        return sorted(watch.pods), watch.issue and watch.issue.severity

    def pods(*names):
        return {"metadata": {"resourceVersion": "5"}, "items": list(map(listed, names))}

    assert answer(200, pods("a")) == (["a"], None)
    assert "fieldSelector=spec.nodeName%3Dnode-1&labelSelector=team%3Dml" in server.paths[0]
    events = {"type": "ADDED", "object": listed("b")}, {"type": "DELETED", "object": listed("a")}
    assert answer(200, *events) == (["b"], None)
    assert server.paths[-1].endswith("resourceVersion=7")
    assert answer(200, {"type": "ERROR", "object": {"code": 410}}) == (["b"], None)
    assert answer(403, {"message": "pods is forbidden"}) == (["b"], "failing")
    assert "pods is forbidden" in watch.issue.message
    assert answer(200, pods("c")) == (["c"], None)
    # It would go on retrying behind every later test.
    watch._list_and_watch = threading.Event().wait
    server.answers.put((500, {}))


def test_whose_memory_is_the_nodes_to_report():
    original = listed("a", container(resources=GPU))
    assert describe_pod(original).duty is NodeDuty.ALL
    assert describe_pod(injected(original)).duty is NodeDuty.NOTHING
    assert describe_pod(injected(original, use_toolkit=False)).duty is NodeDuty.GPU


def test_the_limit_in_force_counts():
    resizing = listed("a", container(resources={"limits": {"memory": "2Gi"}}))
    status = {"name": "trainer", "containerID": "cri-o://abc", "resources": {"limits": {"memory": "1Gi"}}}
    described = describe_pod(resizing | {"status": {"containerStatuses": [status]}})
    assert (described.limits, described.containers) == ({"trainer": GIB}, {"abc": "trainer"})


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_query_that_fails_in_json_keeps_its_status(server, status):
    server.answers.put((status, {"status": "error", "error": "not now"}))
    with pytest.raises(QueryError, match="not now") as caught:
        QueryApi(f"127.0.0.1:{server.server_port}", dict, 30).ask("query", {"query": "up"})
    assert caught.value.status == status


def test_a_prometheus_that_never_answers(server):
    with pytest.raises(QueryError, match="no answer"):
        QueryApi(f"127.0.0.1:{server.server_port}", dict, 0.2).ask("query", {"query": "up"})
