"""Upgrades, outages, certificates and the end of the release. Through all of it, one job must run on untouched."""

import base64
import json
from datetime import UTC, datetime

import pytest

from memslope.kube.webhook.certificate import make_pair
from tests.e2e.harness import HOME, IMAGE, eventually, job, sidecar, status, trainer, values
from tests.support.chart import CHART, render

INJECTOR = f"{HOME}-injector"
WEBHOOK = f"mutatingwebhookconfiguration/{INJECTOR}"


@pytest.fixture(scope="module")
def ml(cluster, namespaces):
    cluster.install()
    return namespaces("release", **{"memslope.io/inject": "true"})


@pytest.fixture(scope="module")
def veteran(ml):
    ml.apply(job("veteran"))
    return ml.wait_for("veteran", "Running")


@pytest.fixture(autouse=True)
def _leaves_the_job_alone(ml, veteran):
    yield
    pod = ml.pod("veteran")
    assert (pod["metadata"]["uid"], pod["spec"]) == (veteran["metadata"]["uid"], veteran["spec"])
    for name in "trainer", "memslope":
        assert status(pod, name)["state"] == status(veteran, name)["state"]


def certificate(cluster):
    return cluster.get(f"secret/{INJECTOR}")["data"]["tls.crt"]


def secret(name, kind, data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": kind, "data": data}


def test_an_upgrade_changes_new_pods_and_keeps_the_certificate(cluster):
    before = certificate(cluster)
    cluster.install(agent={"sustain": "30s", "runAsNonRoot": True})
    added = cluster.injects()
    assert {"name": "MEMSLOPE_SUSTAIN", "value": "30s"} in added["env"]
    assert added["securityContext"]["runAsNonRoot"]
    assert certificate(cluster) == before


def test_an_image_that_cannot_be_pulled_reaches_no_job(cluster):
    image = cluster.injects()["image"]
    cluster.install(wait=False, image={"tag": "missing", "pullPolicy": "Never"})
    eventually(lambda: "ErrImageNeverPull" in json.dumps(cluster.own_pods("injector")))
    assert cluster.injects()["image"] == image == IMAGE


def test_a_rendered_chart_can_be_applied_again_and_again(cluster):
    """As Argo CD does. A forced sync replaces the webhook, and so wipes what the API server trusts."""
    cluster.install()
    before = certificate(cluster)
    rendered = cluster.helm("template", HOME, CHART, "-f-", stdin=json.dumps(values())).stdout
    cluster.kubectl("apply", "-f-", "--server-side", "--field-manager=helm", stdin=rendered)
    assert cluster.injects()
    hook = cluster.helm(
        "template", HOME, CHART, "-f-", "-s", "templates/injector/webhook.yaml", stdin=json.dumps(values())
    )
    cluster.kubectl("replace", "-f-", "--field-manager=helm", stdin=hook.stdout)
    eventually(cluster.injects)
    assert certificate(cluster) == before


def test_a_new_certificate_is_served_without_a_restart(cluster):
    pair = make_pair(f"{INJECTOR}.{HOME}.svc", datetime.now(UTC))
    cluster.kubectl("patch", "-n", HOME, f"secret/{INJECTOR}", "-p", json.dumps({"data": pair.data()}))
    eventually(lambda: cluster.get(WEBHOOK)["webhooks"][0]["clientConfig"]["caBundle"] == pair.data()["ca.crt"])
    for pod in cluster.own_pods("injector"):
        name = pod["metadata"]["name"]
        eventually(lambda name=name: "serving a new certificate" in cluster.kubectl("logs", "-n", HOME, name).stdout)
        assert status(pod, "injector")["restartCount"] == 0
    assert cluster.injects()


def test_pull_secrets_and_tls(cluster, ml):
    """Neither may block a pod in a namespace that lacks its Secret."""
    pair = make_pair("memslope", datetime.now(UTC))
    pull = secret("registry", "kubernetes.io/dockerconfigjson", {".dockerconfigjson": base64.b64encode(b"{}").decode()})
    tls = secret("memslope-metrics-tls", "kubernetes.io/tls", pair.data())
    cluster.apply(pull, tls)
    cluster.install(imagePullSecrets=[{"name": "registry"}], metrics={"tls": {"enabled": True}})
    template = job("lacking", trainer(seconds=1))["spec"]["template"]
    said = ml.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "spec": template["spec"],
            "metadata": template["metadata"] | {"name": "lacking"},
        }
    )
    assert "lacks the image's pull secret registry" in said.stderr
    assert not sidecar(ml.wait_for("lacking", "Succeeded"))

    ml.apply(pull, job("secured"))
    pod = ml.wait_for("secured", "Running")
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    eventually(lambda: "Nothing is served until they load" in ml.sidecar_log("secured"))
    ml.apply(tls)
    # A change to the pod makes the kubelet look at its volumes now, and not in a minute.
    ml.kubectl("annotate", "pod", pod["metadata"]["name"], "touched=yes")
    fetch = (
        f"import socket, ssl; trust = ssl.create_default_context(cadata={pair.certificate.decode()!r}); "
        "tls = trust.wrap_socket(socket.create_connection(('127.0.0.1', 9847)), server_hostname='memslope'); "
        "tls.sendall(b'GET /metrics HTTP/1.0\\r\\n\\r\\n'); print(tls.makefile().read())"
    )
    eventually(lambda: 'workload="secured"' in ml.in_sidecar("secured", fetch))


def test_pods_start_while_the_injector_is_down(cluster, ml):
    cluster.install(wait=False, injector={"replicas": 0})
    eventually(lambda: not cluster.own_pods("injector"))
    ml.apply(job("meanwhile", trainer(seconds=1)))
    assert not sidecar(ml.wait_for("meanwhile", "Succeeded"))


def test_uninstall_leaves_nothing_but_the_running_sidecars(cluster, ml, prometheus):
    cluster.helm("uninstall", HOME, "--wait")
    kinds = (
        "all,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,mutatingwebhookconfigurations"
    )
    eventually(lambda: not cluster.get(kinds, f"-lapp.kubernetes.io/instance={HOME}")["items"])
    prometheus.one(
        f'memslope_last_sample_timestamp_seconds{{workload="veteran"}} > {prometheus.value("vector(time())")}'
    )


@pytest.mark.parametrize("scenario", sorted(CHART.glob("ci/*-values.yaml")), ids=lambda path: path.stem)
def test_the_api_server_accepts_each_scenario_and_the_injector_is_restricted(cluster, namespaces, scenario):
    strict = namespaces(scenario.stem, **{"pod-security.kubernetes.io/warn": "restricted"})
    rendered = render(
        f"-f{scenario}",
        f"--set=fullnameOverride={HOME}-dry,controller.namespaces={{{strict.name}}}",
        namespace=strict.name,
    )
    built_in = [entry for entry in rendered if not entry["apiVersion"].startswith(("monitoring.", "cert-manager."))]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": built_in})
    warnings = cluster.kubectl("create", "-f-", "--dry-run=server", stdin=listed).stderr
    assert "injector" not in warnings
    assert "controller" not in warnings
    assert ("hostPID" in warnings) == any(entry["kind"] == "DaemonSet" for entry in built_in)
