"""How activeDeadlineSeconds reaches a sidecar: from the pod, from its job in the API server, and from a manifest."""

import base64
import json
import threading
import time
from datetime import UTC, datetime

import jsonpatch
import pytest

from memslope.cli.agent import agent
from memslope.kube.api import from_kubeconfig
from memslope.kube.deadlines import JOB_KINDS
from memslope.kube.manifests import rewrite
from memslope.kube.webhook import jobs
from memslope.kube.webhook.admission import Lookups, review
from memslope.logs import internal_errors
from tests.support.chart import render
from tests.support.fake_kube_api import FakeKubeApi, failure
from tests.support.pods import SETTINGS, injected, pod, sidecar, variables

HOUR = {"activeDeadlineSeconds": 3600}
STARTED = {"startTime": "2026-03-01T14:00:00Z"}
AN_HOUR_LATER = datetime(2026, 3, 1, 15, tzinfo=UTC).timestamp()
TEMPLATE = {"template": {"spec": pod()["spec"]}}


def suspended(status):
    return {"conditions": [{"type": "Suspended", "status": status}]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    # So that the speed of this machine does not matter.
    monkeypatch.setattr(jobs, "_API_TIMEOUT", 60)
    monkeypatch.setattr(jobs, "_PAUSE_SECONDS", 3600)
    running = FakeKubeApi(tmp_path)
    running.lookup = jobs.JobLookup(from_kubeconfig(str(running.kubeconfig), None, ()).api)
    yield running
    running.close()


def pod_of(server, spec, status=None, version="batch/v1", kind="Job", **fields):
    job = server.create(f"{kind.lower()}s", "ml", {"metadata": {"name": "ft"}, "spec": spec, "status": status or {}})
    owner = {"apiVersion": version, "kind": kind, "name": "ft", "uid": job["metadata"]["uid"], "controller": True}
    return pod(metadata={"ownerReferences": [owner]}, **fields)


def admit(server, subject):
    request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": subject}
    body = json.dumps({"request": request}).encode()
    return json.loads(review(body, SETTINGS, Lookups(jobs=server.lookup), namespace_opted_in=True).response)["response"]


def end_time(server, subject):
    """As the sidecar that the pod gets would take it."""
    patch = json.loads(base64.b64decode(admit(server, subject)["patch"]))
    text = variables(sidecar(jsonpatch.apply_patch(subject, patch))).get("MEMSLOPE_END_TIME")
    return text and agent.make_context("agent", [f"--end-time={text}"]).params["end_time"]


@pytest.mark.parametrize(
    ("spec", "status", "version", "kind"),
    [
        (HOUR, STARTED, "batch/v1", "Job"),
        (HOUR, STARTED | suspended("False"), "batch/v1", "Job"),
        ({"runPolicy": HOUR}, STARTED, "kubeflow.org/v1", "PyTorchJob"),
    ],
)
def test_a_retry_ends_with_its_job(server, spec, status, version, kind):
    assert end_time(server, pod_of(server, spec, status, version, kind)) == AN_HOUR_LATER
    assert [call.path for call in server.calls] == [f"/apis/{version}/namespaces/ml/{kind.lower()}s/ft"]


@pytest.mark.parametrize(
    ("status", "seconds"), [({}, 3600), (suspended("True"), 3660), (STARTED | suspended("True"), 3660)]
)
def test_the_first_pods_come_before_the_start_time_is_written(server, status, seconds):
    before, found = time.time(), end_time(server, pod_of(server, HOUR, status))
    assert before + seconds <= found <= time.time() + seconds + 1


def test_a_resumed_jobs_pods_get_its_new_deadline(server):
    subject = pod_of(server, HOUR, STARTED)
    assert end_time(server, subject) == AN_HOUR_LATER
    server.patch("jobs", "ml", "ft", {"status": {"startTime": "2026-03-01T14:10:00Z"}})
    assert end_time(server, subject) == AN_HOUR_LATER + 600


@pytest.mark.parametrize(
    ("spec", "owner"),
    [
        ({}, {}),
        ({"activeDeadlineSeconds": 2**63 - 1}, {}),
        (HOUR, {"uid": "an-earlier-job"}),
        (HOUR, {"name": "gone"}),
        (HOUR, {"apiVersion": "batch.volcano.sh/v1alpha1"}),
    ],
)
def test_no_deadline_is_made_up(server, spec, owner):
    subject = pod_of(server, spec, STARTED)
    subject["metadata"]["ownerReferences"][0] |= owner
    assert end_time(server, subject) is None


def test_a_pod_that_gets_no_sidecar_causes_no_lookup(server):
    for subject in pod_of(server, HOUR, os={"name": "windows"}), injected(pod_of(server, HOUR)):
        assert b"initContainers" not in base64.b64decode(admit(server, subject).get("patch", ""))
    assert server.calls == []


def test_a_refused_lookup_costs_only_that_deadline(server, caplog):
    subject, server.intercept = pod_of(server, HOUR, STARTED), lambda call: failure(403, "jobs is forbidden")
    assert end_time(server, subject) is None
    assert "jobs is forbidden" in caplog.text
    server.intercept = lambda call: None
    assert end_time(server, subject) == AN_HOUR_LATER


def test_a_job_that_cannot_be_understood_costs_no_sidecar(server):
    before = internal_errors.count
    assert end_time(server, pod_of(server, HOUR, {"startTime": "noon"})) is None
    assert internal_errors.count == before + 1


def test_a_silent_api_server_is_waited_for_once(server, caplog, monkeypatch):
    monkeypatch.setattr(jobs, "_API_TIMEOUT", 0.05)
    subject, done = pod_of(server, HOUR, STARTED), threading.Event()
    server.intercept = lambda call: done.wait(60) and (None, None)
    try:
        assert [end_time(server, subject) for _ in range(3)] == [None] * 3
    finally:
        done.set()
    assert caplog.text.count("goes without its job's deadline") == 1


def test_the_chart_lets_both_readers_get_each_kind_of_job():
    roles = [entry for entry in render("--set=node.enabled=true") if entry["kind"] == "ClusterRole"]
    rules = {role["metadata"]["name"]: role["rules"] for role in roles}
    wanted = {(version.partition("/")[0], f"{kind.lower()}s", "get") for version, kind in JOB_KINDS}
    granted = {
        name: {(*r["apiGroups"], kind, *r["verbs"]) for r in rules[name] for kind in r["resources"] if "job" in kind}
        for name in ("memslope-injector", "memslope-node")
    }
    assert granted["memslope-node"] == wanted <= granted["memslope-injector"]


def deadlines(node):
    if isinstance(node, dict) and node.get("name") == "memslope" and "env" in node:
        assert "MEMSLOPE_END_TIME" not in variables(node)
        return [variables(node).get("MEMSLOPE_ACTIVE_DEADLINE")]
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [found for child in children for found in deadlines(child)]


KUEUE = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "gpus"}}}
REPLICAS = {"runPolicy": HOUR, "replicaSpecs": {"Master": TEMPLATE, "Worker": TEMPLATE}}
TWO_JOBS = {"replicatedJobs": [{"template": {"spec": HOUR | TEMPLATE}}, {"template": {"spec": TEMPLATE}}]}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod(**HOUR), ["3600"]),
        ({"kind": "Job", "spec": HOUR | TEMPLATE}, ["3600"]),
        ({"kind": "Job", "spec": HOUR | {"template": pod(activeDeadlineSeconds=60)}}, ["60"]),
        ({"kind": "Job", "spec": HOUR | {"template": pod(activeDeadlineSeconds=7200)}}, ["3600"]),
        ({"kind": "Job", "spec": HOUR | TEMPLATE | {"suspend": True}}, ["3660"]),
        ({"kind": "JobSet", "spec": TWO_JOBS} | KUEUE, ["3660", None]),
        ({"kind": "JobSet", "spec": TWO_JOBS}, ["3600", None]),
        ({"kind": "CronJob", "spec": {"jobTemplate": {"spec": HOUR | TEMPLATE}}}, ["3600"]),
        ({"kind": "CronJob", "spec": {"startingDeadlineSeconds": 9, "jobTemplate": {"spec": TEMPLATE}}}, [None]),
        ({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": REPLICAS}, ["3600", "3600"]),
        ({"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "spec": REPLICAS}, [None, None]),
        *(({"kind": "Job", "spec": {"activeDeadlineSeconds": odd} | TEMPLATE}, [None]) for odd in ("$N", 0, -1, True)),
    ],
)
def test_in_a_manifest_each_pod_counts_from_its_own_start(manifest, expected):
    for wrapped in manifest, {"kind": "List", "items": [manifest]}:
        assert deadlines(json.loads(rewrite(json.dumps(wrapped), SETTINGS).text)) == expected
