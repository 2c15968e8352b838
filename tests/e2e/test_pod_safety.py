"""Injection leaves a pod its PID 1 and its GPUs, and tells one with another vendor's GPU so."""

import contextlib
import json
import sys

import pytest

from tests.e2e.harness import IMAGE, OURS, THROWAWAY, eventually, job, run, sidecar, status, trainer

ARGO = {"workflows.argoproj.io/workflow": "train"}
OTHER_GPU = "amd.com/gpu"
# As Argo's `wait` does, it outlives SIGTERM to finish its uploads.
WAIT = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("waiting", flush=True)
signal.sigtimedwait([signal.SIGTERM], 600)
time.sleep(1)
"""
FETCH = "import urllib.request as r; print(r.urlopen('http://localhost:9847/{}').read().decode())"


def argo_step(name, **fields):
    wait, main = trainer(name="wait", command=["python", "-c", WAIT]), trainer(name="main", command=["python", "-V"])
    return job(name, wait, main, labels=ARGO, **fields)


@pytest.fixture(scope="module")
def ml(cluster, namespaces):
    # Installing takes time, and any release that injects will do.
    try:
        assert cluster.injects()
    except AssertionError:
        cluster.install()
    ml = namespaces("safety", **{"memslope.io/inject": "true"})
    ml.apply(argo_step("step"), argo_step("shared-step", shareProcessNamespace=True))
    if THROWAWAY:
        patch = {"status": {"capacity": {OTHER_GPU: "1"}, "allocatable": {OTHER_GPU: "1"}}}
        node = cluster.get("nodes")["items"][0]["metadata"]["name"]
        cluster.kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps(patch))
        ml.apply(job("other-gpu", trainer(resources={"limits": {OTHER_GPU: "1", "memory": "128Mi"}})))
    return ml


def end_as_argo_does(ml, case):
    """Once `main` has succeeded, signal PID 1 in `wait`. Returns the pod after its end."""
    name = ml.pod(case)["metadata"]["name"]
    eventually(lambda: status(ml.pod(case), "main")["state"]["terminated"]["exitCode"] == 0)
    eventually(lambda: "waiting" in ml.kubectl("logs", name, "-c", "wait").stdout)
    # The command may die with its container.
    with contextlib.suppress(AssertionError):
        ml.kubectl("exec", name, "-c", "wait", "--", "python", "-c", "import os; os.kill(1, 15)")
    return ml.wait_for(case, "Succeeded", "Failed")


def test_an_argo_step_survives_the_signal_that_ends_it(ml):
    pod = end_as_argo_does(ml, "step")
    assert (pod["status"]["phase"], sidecar(pod)) == ("Succeeded", None)


def test_with_a_shared_process_namespace_that_signal_kills_it(ml):
    pod = end_as_argo_does(ml, "shared-step")
    assert (pod["status"]["phase"], status(pod, "wait")["state"]["terminated"]["exitCode"]) == ("Failed", 137)


@pytest.mark.skipif(not THROWAWAY, reason="it would change a node of a real cluster")
def test_another_vendors_gpu_is_called_unsupported(ml):
    message = f"{OTHER_GPU}, which is not supported"
    eventually(lambda: message in ml.sidecar_log("other-gpu"))
    assert "no GPU" not in ml.sidecar_log("other-gpu")
    eventually(lambda: message in ml.in_sidecar("other-gpu", FETCH.format("report")))
    gaps = ml.in_sidecar("other-gpu", FETCH.format("metrics")).splitlines()
    [gap] = [line for line in gaps if line.startswith("memslope_source_gap") and 'source="nvml"' in line]
    assert 'reason="unsupported"' in gap


def test_the_webhook_takes_back_a_runtime_class_from_a_pod_that_has_gained_a_container(cluster, ml):
    name = ml.name
    metadata = {"name": name, "labels": OURS}
    cluster.apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": metadata, "handler": "runc"})
    template = job("gpu", trainer(resources={"limits": {"nvidia.com/gpu": "1"}}))["spec"]["template"]
    original = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gpu"}, "spec": template["spec"]}
    command = sys.executable, "-m", "memslope", "inject", "-", f"--image={IMAGE}", f"--runtime-class={name}"
    pod = json.loads(run(*command, stdin=json.dumps(original)).stdout)

    def admitted_class():
        admitted = ml.kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(pod))
        return json.loads(admitted.stdout)["spec"].get("runtimeClassName")

    try:
        assert eventually(admitted_class, 30) == name
        pod["spec"]["containers"].append(trainer(name="late"))
        assert admitted_class() is None
    finally:
        cluster.kubectl("delete", "runtimeclass", name)
