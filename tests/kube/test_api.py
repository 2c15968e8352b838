"""What the facade sends through the official client, and what it makes of the answers."""

import datetime
import ssl
import threading
import time

import pytest
from kubernetes import client
from kubernetes.config.incluster_config import InClusterConfigLoader

from memslope import __version__
from memslope.kube.api import ApiError, KubeApi, from_kubeconfig
from tests.support.fake_kube_api import FakeKubeApi, failure
from tests.support.pods import write_certificate

PODS = "/api/v1/namespaces/ml/pods"


@pytest.fixture
def server(tmp_path):
    running = FakeKubeApi(tmp_path)
    running.create("pods", "ml", {"metadata": {"name": "a", "labels": {"x": "1", "y": "2"}}})
    running.client = from_kubeconfig(str(running.kubeconfig), None, ()).api
    yield running
    running.close()


def test_selectors_and_headers_arrive_as_given(server):
    query = {"labelSelector": "a.io/b=c,d notin (1,2),!e", "fieldSelector": "f=g+h&i"}
    server.client.list_metadata(PODS, query)
    [call] = server.calls
    assert call.query == query | {"resourceVersion": "0"}
    assert call.headers["Accept"] == "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
    assert call.headers["User-Agent"] == f"memslope/{__version__}"


def test_a_patch_keeps_its_nulls(server):
    assert server.client.merge(f"{PODS}/a", {"metadata": {"labels": {"x": None}}})["metadata"]["labels"] == {"y": "2"}


@pytest.mark.parametrize("answer", [(None, None), (429, b"slow down", {"Retry-After": "1"}), failure(503, "busy")])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_only_the_caller_retries(server, answer, method):
    server.intercept = lambda call: answer
    with pytest.raises(ApiError) as caught:
        server.client.get(PODS) if method == "GET" else server.client.create(f"{PODS}/a/eviction", {"kind": "Eviction"})
    assert (len(server.calls), caught.value.status, caught.value.is_transient) == (1, answer[0], True)


@pytest.mark.parametrize("answer", [(429, b"later", {"Retry-After": "3"}), failure(429, "later", retryAfterSeconds=3)])
def test_retry_after_is_obeyed(server, answer, monkeypatch):
    retry_delays, answers = [], [answer]
    monkeypatch.setattr(time, "sleep", retry_delays.append)
    server.intercept = lambda call: answers and answers.pop()
    assert (server.client.with_retry_delays([0]).get(f"{PODS}/a")["metadata"]["name"], 3 in retry_delays) == ("a", True)


def test_a_server_that_never_answers(server):
    done = threading.Event()
    server.intercept = lambda call: done.wait(60) and (None, None)
    with pytest.raises(ApiError, match="timed out"):
        server.client.get(PODS, timeout=0.2)
    done.set()


def test_a_watch_yields_each_event_as_it_comes(server):
    """The answer announces a second chunk that never comes."""
    event = b'{"type": "ADDED", "object": {"kind": "Pod"}}\n'
    server.intercept = lambda call: (200, b"%x\r\n%s\r\n" % (len(event), event), {"Transfer-Encoding": "chunked"})
    began = time.monotonic()
    assert next(server.client.watch(PODS, {}, "1", seconds=1)) == ("ADDED", {"kind": "Pod"})
    assert time.monotonic() - began < 30


def test_tls_and_a_rotated_service_account_token(tmp_path):
    write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    server, token, configuration = FakeKubeApi(tmp_path, context), tmp_path / "token", client.Configuration()
    token.write_text("first")
    address = {"KUBERNETES_SERVICE_HOST": "localhost", "KUBERNETES_SERVICE_PORT": str(server.port)}
    loader = InClusterConfigLoader(str(token), str(tmp_path / "tls.crt"), environ=address)
    loader.load_and_set(configuration)
    configuration.proxy = None
    api = KubeApi(configuration)
    api.get(PODS)
    token.write_text("second")
    loader.token_expires_at = datetime.datetime.min
    api.get(PODS)
    assert [call.headers["Authorization"].lower() for call in server.calls] == ["bearer first", "bearer second"]
    configuration.ssl_ca_cert = None
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED") as caught:
        KubeApi(configuration).get(PODS)
    assert caught.value.status is None
    server.close()
