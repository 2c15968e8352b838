"""The real injector, over TLS."""

import base64
import json
from datetime import UTC, datetime, timedelta

import jsonpatch
import pytest

from memslope.kube.webhook.certificate import Pair, make_pair
from tests.faults.injector import LABELLED, Injector
from tests.support.live import memslope
from tests.support.pods import pod, sidecar, write_certificate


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
