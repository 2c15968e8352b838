"""The injector: the real daemon over TLS, and its parts that use the API server."""

import base64
import json
from datetime import UTC, datetime, timedelta
from threading import Event
from types import SimpleNamespace

import jsonpatch
import pytest

from memslope.kube.api import ApiError
from memslope.kube.webhook.admission import review
from memslope.kube.webhook.certificate import CertificatePair, ManagedCertificate, make_pair
from memslope.kube.webhook.injector import repeat
from memslope.kube.webhook.missed_pods import MissedPodsCollector
from memslope.logs import internal_errors
from tests.faults.injector import LABELLED, Injector
from tests.support.live import memslope, wait_for
from tests.support.pods import SETTINGS, pod, sidecar, write_certificate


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
    assert pair.ca_bundle == pair.certificate + b"earlier"
    assert CertificatePair.from_secret({"data": pair.data()}).is_valid_for("a.svc", now + timedelta(days=3000))
    assert not pair.is_valid_for("a.svc", now + timedelta(days=3400))
    assert not pair.is_valid_for("b.svc", now)
    assert not pair._replace(key=make_pair("a.svc", now).key).is_valid_for("a.svc", now)
    assert not CertificatePair.from_secret({}).is_valid_for("a.svc", now)


def test_the_log_as_json_lines_and_the_sidecars_own_log_level(launch, tmp_path):
    injector = Injector(launch, tmp_path, "--log-format=json", "--log-level=debug", "--env=MEMSLOPE_LOG_LEVEL=error")
    labelled = pod(metadata=LABELLED)
    patch = json.loads(base64.b64decode(injector.review(labelled)["patch"]))
    variables = sidecar(jsonpatch.apply_patch(labelled, patch))["env"]
    assert [entry for entry in variables if "LOG" in entry["name"]] == [
        {"name": "MEMSLOPE_LOG_LEVEL", "value": "error"}
    ]
    injector.review(pod(metadata=LABELLED, os={"name": "windows"}))
    metrics = injector.process.metrics()
    assert (metrics.value("internal_errors_total"), metrics.value("injector_ready")) == (0, 1)
    injector.process.terminate()
    assert injector.process.wait(30) == 0
    levels = {record["message"]: record["level"] for record in map(json.loads, injector.process.output().splitlines())}
    assert (levels["ml/p: injected"], levels["ml/p: no sidecar, as it runs on Windows"]) == ("info", "warning")
    assert {level for message, level in levels.items() if "POST /inject/pod" in message} == {"debug"}


def test_an_internal_error_is_counted_and_the_pod_admitted(caplog):
    def broken_check(value):
        raise RuntimeError("a bug")

    subject = pod(metadata=LABELLED | {"annotations": {"memslope.io/interval": "1s"}})
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": subject}
    settings, before = SETTINGS._replace(tunable={"interval": broken_check}), internal_errors.count
    admission = review(json.dumps({"request": request}).encode(), settings, None, namespace_opted_in=False)
    response = json.loads(admission.response)["response"]
    assert (admission.outcome, response["uid"], response["allowed"], "patch" in response) == ("error", "1", True, False)
    assert internal_errors.count == before + 1
    assert "in broken_check" in caplog.text


class StandInApi:
    """Holds the Secret and the webhook configuration. Each of the `refusals` fails one patch with that status."""

    def __init__(self, *refusals):
        self.refusals, metadata = list(refusals), {"metadata": {"resourceVersion": "1"}}
        self.secret, self.webhooks = dict(metadata), metadata | {"webhooks": [{"name": "pod", "clientConfig": {}}]}

    def get(self, path):
        return self.secret if "/secrets/" in path else self.webhooks

    def merge(self, path, patch):
        if self.refusals:
            raise ApiError("refused", self.refusals.pop(0))
        self.get(path).update(patch)


def test_a_managed_certificate_is_served_once_it_is_stored_and_trusted():
    api = StandInApi(403, 409)
    certificate = ManagedCertificate(api, "memslope", "injector")
    for _ in range(2):
        with pytest.raises(ApiError):
            certificate.reconcile()
        assert certificate.context is None
    certificate.reconcile()
    assert certificate.context
    assert CertificatePair.from_secret(api.secret).is_valid_for("injector.memslope.svc", datetime.now(UTC))
    assert api.webhooks["webhooks"][0]["clientConfig"]["caBundle"] == api.secret["data"]["ca.crt"]


def test_a_repeated_task_warns_once_of_a_failure_and_never_of_a_conflict(caplog):
    errors, done = [ApiError("conflict", 409), ApiError("forbidden", 403), ApiError("forbidden", 403)], Event()

    def task():
        if errors:
            raise errors.pop(0)
        done.set()

    repeat(task, lambda: 3600 if done.is_set() else 0, "Cannot do it")
    wait_for(done.is_set)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["Cannot do it: forbidden"]


def test_missed_pods_are_counted_and_absent_while_the_api_server_is_down():
    def list_namespaces(path, query):
        if is_down:
            raise ApiError("connection refused")
        muted = {"name": "muted", "annotations": {"memslope.io/action": "ignore"}}
        return [{"name": "ml"}, {"name": "kube-system"}, *([] if query else [muted])]

    def running_pods(namespace, selector):
        if selector == "memslope.io/sidecar":
            return [{"name": "p", "namespace": "ml"}] * 2
        gang = {"job-name": "gang", "example.com/team": "nlp"}
        of_gang = [gang, *[gang | {"memslope.io/left-out": "quota"}] * 2]
        plain = [{"name": "p", "namespace": name} for name in ("ml", "kube-system", "unselected")]
        return [*plain, *({"name": "g", "namespace": "ml", "labels": labels} for labels in of_gang)]

    def samples():
        return {(s.name, *s.labels.values()): s.value for family in collector.collect() for s in family.samples}

    api = SimpleNamespace(list_metadata=list_namespaces, running_pods=running_pods)
    collector = MissedPodsCollector(api, "a=b", [("team", "example.com/team")])
    is_down = False
    collector.refresh()
    assert samples() == {
        ("memslope_source_up", "kubernetes"): 1,
        ("memslope_namespace_ignored", "muted"): 1,
        ("memslope_injector_missed_pods", "ml", "p", "Pod"): 1,
        ("memslope_injector_missed_pods", "ml", "gang", "Job", "quota", "nlp"): 3,
        ("memslope_injector_sidecar_pods", "ml"): 2,
    }
    is_down = True
    with pytest.raises(ApiError):
        collector.refresh()
    assert samples() == {("memslope_source_up", "kubernetes"): 0, ("memslope_namespace_ignored", "muted"): 1}
