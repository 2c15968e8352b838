"""The real injector, over TLS."""

import base64
import http.client
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import jsonpatch
import pytest

from memslope.kube.webhook.certificate import Pair, make_pair
from tests.support.live import MEMSLOPE, memslope
from tests.support.pods import pod, sidecar, write_certificate

LABELLED = {"name": "p", "labels": {"memslope.io/inject": "true"}}


class Injector:
    def __init__(self, launch, directory):
        self.trusted = write_certificate(directory)
        listen = "--listen=127.0.0.1:0", "--status-listen=127.0.0.1:0"
        self.process = launch(*MEMSLOPE, "injector", *listen, "--tls-cert=tls.crt", "--tls-key=tls.key", "--image=i:1")
        self.port = int(self.process.wait_for_output(r"at https://127.0.0.1:(\d+)")[1])

    def post(self, body, path="/inject/pod", headers=None):
        context = ssl.create_default_context(cadata=self.trusted)
        connection = http.client.HTTPSConnection("localhost", self.port, context=context, timeout=30)
        try:
            connection.request("POST", f"{path}?timeout=5s", body, headers or {})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def review(self, subject, path="/inject/pod", **changes):
        request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": subject}
        response = json.loads(self.post(json.dumps({"request": request | changes}), path)[1])["response"]
        assert (response["uid"], response["allowed"]) == ("1", True)
        return response


@pytest.fixture
def injector(launch, tmp_path):
    return Injector(launch, tmp_path)


def test_who_gets_the_sidecar(injector):
    labelled = pod(metadata=LABELLED)
    patch = json.loads(base64.b64decode(injector.review(labelled)["patch"]))
    assert sidecar(jsonpatch.apply_patch(labelled, patch))["image"] == "i:1"
    assert "patch" in injector.review(pod(), "/inject/namespace")
    assert "patch" not in injector.review(pod())
    assert "patch" not in injector.review(
        pod(metadata={"labels": {"memslope.io/inject": "false"}}), "/inject/namespace"
    )
    for changes in {"namespace": "kube-flannel"}, {"operation": "UPDATE"}, {"kind": {"kind": "Job"}}:
        assert "patch" not in injector.review(labelled, **changes)
    assert injector.review(pod(metadata=LABELLED, os={"name": "windows"}))["warnings"] == [
        "memslope: no sidecar, as it runs on Windows"
    ]
    counts = {s.labels["outcome"]: s.value for s in injector.process.metrics().all("injector_admissions_total")}
    assert counts == {"injected": 2, "unchanged": 5, "left-out": 1, "error": 0}


def test_what_cannot_be_read_is_admitted(injector):
    response = injector.review({"metadata": LABELLED | {"name": "\x1b[2J"}, "spec": {"containers": [1]}})
    assert "patch" not in response
    assert "not a valid pod" in response["warnings"][0]
    for body in b"", b"\xff", b"[]", b'{"request": 1}', b"[" * 100_000:
        assert json.loads(injector.post(body)[1])["response"]["allowed"] is True
    assert injector.post(b"", headers={"Content-Length": str(2**30)})[0] == 413
    assert injector.post(b"", headers={"Content-Length": "-1"})[0] == 411
    assert injector.process.wait_for_output(r"ml/\?\[2J: no sidecar")


def test_a_gang_is_served_past_clients_that_never_shake_hands(injector):
    idle = [socket.create_connection(("127.0.0.1", injector.port)) for _ in range(20)]
    with ThreadPoolExecutor(64) as pool:
        assert all("patch" in response for response in pool.map(injector.review, [pod(metadata=LABELLED)] * 128))
    for connection in idle:
        connection.close()


def test_the_certificate_is_reloaded_and_half_a_change_is_waited_out(injector, tmp_path):
    (tmp_path / "tls.key").write_bytes(make_pair("localhost", datetime.now(UTC)).key)
    assert "patch" in injector.review(pod(metadata=LABELLED))
    injector.process.wait_for_output("The last ones stay in use")
    injector.trusted = write_certificate(tmp_path)
    assert "patch" in injector.review(pod(metadata=LABELLED))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "it needs --tls-cert"),
        (["--tls-cert=a"], "go together"),
        (["--tls-cert=/none", "--tls-key=/none"], "No such file"),
    ],
)
def test_it_does_not_start_without_a_certificate(options, cause):
    done = memslope("injector", "--listen=127.0.0.1:0", *options)
    assert done.returncode == 2
    assert cause in done.stderr


def test_which_certificates_are_replaced():
    now = datetime.now(UTC)
    pair = make_pair("a.svc", now, replaced=b"earlier")
    assert pair.trusted == pair.certificate + b"earlier"
    assert Pair.of({"data": pair.data()}).serves("a.svc", now + timedelta(days=3000))
    assert not pair.serves("a.svc", now + timedelta(days=3400))
    assert not pair.serves("b.svc", now)
    assert not pair._replace(key=make_pair("a.svc", now).key).serves("a.svc", now)
    assert not Pair.of({}).serves("a.svc", now)
