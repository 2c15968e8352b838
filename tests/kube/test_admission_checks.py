"""The left-out label, pull secrets, Kueue's pods and the RuntimeClass, at admission."""

import pytest

from memslope.kube.webhook.constraints import NamespaceChecker
from tests.support.fake_kube_api import failure
from tests.support.pods import GPU, SETTINGS, container, pod, sidecar
from tests.support.quota_cluster import pod_of, quota_cluster, template

LEFT_OUT, KUEUE = "memslope.io/left-out", "kueue.x-k8s.io"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    with quota_cluster(tmp_path, monkeypatch) as running:
        yield running


@pytest.mark.parametrize("metadata", [{}, {"labels": {"a": "b"}}, {"labels": {"memslope.io/sidecar": "true"}}])
def test_a_left_out_pod_says_so_and_a_reinvocation_changes_nothing(cluster, metadata):
    first = cluster.admit(pod(metadata=metadata, os={"name": "windows"}))
    assert (first.outcome, first.left_out) == ("left-out", "windows")
    assert first.pod["metadata"]["annotations"] == {LEFT_OUT: "No sidecar, as it runs on Windows."}
    assert "memslope.io/sidecar" not in first.pod["metadata"]["labels"]
    assert cluster.admit(first.pod) == first._replace(outcome="unchanged")


def test_a_copy_of_a_left_out_pod_is_judged_anew(cluster):
    copied = {"labels": {LEFT_OUT: "quota"}, "annotations": {LEFT_OUT: "No sidecar."}}
    injected = cluster.admit(pod(metadata=copied)).pod
    assert sidecar(injected)
    assert injected["metadata"] == {"labels": {"memslope.io/sidecar": "true"}, "annotations": {}}
    assert cluster.admit(injected | {"metadata": copied}).left_out is None
    assert cluster.admit(pod(metadata=copied, os={"name": "windows"})).left_out == "windows"


@pytest.mark.parametrize(
    ("namespaces", "is_readable", "code"),
    [(["ml", "memslope"], True, None), ([], True, None), (["memslope"], True, "pull-secret"), ([], False, "api-error")],
)
def test_pull_secrets(cluster, namespaces, is_readable, code):
    for namespace in namespaces:
        cluster.create("secrets", namespace, {"metadata": {"name": "registry"}})
    cluster.intercept = lambda call: not is_readable and "/secrets/" in call.path and failure(500, "etcd is down")
    lookups = cluster.lookups._replace(namespaces=NamespaceChecker(cluster.api, "memslope", ["registry"]))
    assert cluster.admit(pod(), lookups).left_out == code


def gated(name):
    return {"schedulingGates": [{"name": f"{KUEUE}/{name}"}]}


FIXED_SIZE = [
    ({"labels": {f"{KUEUE}/queue-name": "q"}}, {}),
    ({"annotations": {f"{KUEUE}/pod-suspending-parent": "deployment"}}, {}),
    ({}, gated("admission")),
    ({}, gated("topology")),
    ({"annotations": {"autoscaling.x-k8s.io/consume-provisioning-request": "a"}}, {}),
]
BURSTABLE = {"requests": {"cpu": 1, "memory": "1Gi"}}


@pytest.mark.parametrize(("metadata", "spec"), FIXED_SIZE)
def test_the_sidecar_adds_nothing_to_what_kueue_has_counted(cluster, metadata, spec):
    burstable = cluster.admit(pod(container(resources=BURSTABLE), metadata=metadata, **spec))
    assert sidecar(burstable.pod)["resources"] == {
        "requests": {"cpu": "0", "memory": "0"},
        "limits": {"memory": "96Mi"},
    }
    assert cluster.admit(pod(metadata=metadata, **spec)).has_sidecar
    assert cluster.admit(template(**spec) | {"metadata": metadata}).left_out == "kueue"


def test_under_kueue_it_names_no_new_resource_and_yields_to_a_limit_ranges_minimum(cluster):
    only_cpu = pod(container(resources={"requests": {"cpu": 1}}), **gated("admission"))
    assert sidecar(cluster.admit(only_cpu).pod)["resources"] == {"requests": {"cpu": "0"}, "limits": {}}
    limits = [{"type": "Container", "min": {"cpu": "10m"}}]
    cluster.create("limitranges", "ml", {"metadata": {"name": "a"}, "spec": {"limits": limits}})
    assert cluster.admit(only_cpu).left_out == "kueue"


def test_a_guaranteed_job_that_kueue_admits_by_its_template_gets_the_sidecar(cluster):
    job = cluster.job("a", 1, template(labels={f"{KUEUE}/queue-name": "q", f"{KUEUE}/podset": "main"}))
    assert sidecar(cluster.admit(pod_of(job)).pod)["resources"]["requests"] == {"cpu": "100m", "memory": "96Mi"}


def test_a_pod_of_a_group_gets_it_only_after_kueue_has_hashed_its_role(cluster):
    first = cluster.admit(pod(metadata={"labels": {f"{KUEUE}/pod-group-name": "a"}}))
    assert first.left_out == "kueue"
    first.pod["metadata"]["annotations"][f"{KUEUE}/role-hash"] = "1"
    again = cluster.admit(first.pod)
    assert (again.has_sidecar, again.left_out) == (True, None)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, None),
        ({"scheduling": {"nodeSelector": {"pool": "a"}}}, None),
        ({"metadata": {"name": "another"}}, "it does not exist"),
        ({"overhead": {"podFixed": {"memory": "120Mi"}}}, "its overhead"),
        ({"scheduling": {"nodeSelector": {"pool": "b"}}}, "its nodeSelector"),
        ({"refuse": True}, "it cannot be checked"),
    ],
)
def test_a_runtime_class_is_named_only_if_the_pod_runs_as_it_would_have(cluster, fields, problem):
    cluster.create("runtimeclasses", None, {"metadata": {"name": "nvidia"}} | fields)
    cluster.intercept = lambda call: "refuse" in fields and "runtimeclasses" in call.path and failure(403, "forbidden")
    subject = pod(container(resources=GPU), nodeSelector={"pool": "a"})
    admitted = cluster.admit(subject, settings=SETTINGS._replace(runtime_class="nvidia"))
    assert (admitted.has_sidecar, admitted.pod["spec"].get("runtimeClassName")) == (True, None if problem else "nvidia")
    assert [f"RuntimeClass nvidia is not used, as {problem}" in text for text in admitted.warnings] == [True] * bool(
        problem
    )


def test_the_runtime_class_is_not_looked_up_for_a_pod_without_gpus(cluster):
    assert cluster.admit(pod(), settings=SETTINGS._replace(runtime_class="nvidia")).warnings == []
    assert not [call for call in cluster.calls if "runtimeclasses" in call.path]
