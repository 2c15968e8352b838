"""What a real sidecar learns of its job's deadline, its pod's annotations and a pod-level limit."""

import json
from datetime import datetime

import pytest

from tests.e2e.harness import eventually, job, sidecar, trainer
from tests.support.live import MIB

ANNOTATIONS = {"memslope.io/warmup": "30m", "memslope.io/deadline": "2h", "memslope.io/sustain": "soon"}
AS_THE_AGENT = """
import json
from memslope.cli.agent import agent
from memslope.collectors.kernel.procfs import Procfs
from memslope.kube.sidecar.platform import SidecarPlatform
taken = agent.make_context("agent", []).params
pod = SidecarPlatform(Procfs(), "/memslope/pod", host_pids=False, shared_limit=taken["shared_limit"])
times = {name: taken[name] for name in ("warmup", "deadline", "end_time", "active_deadline")}
print(json.dumps(times | {"started": pod.start_time(), "shared_limit": pod.shared_limit()}))
"""


def with_deadline(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | {"activeDeadlineSeconds": 3600, **fields}}


def start_time(found):
    return datetime.fromisoformat(found["status"]["startTime"]).timestamp()


@pytest.fixture(scope="module")
def ml(cluster, namespaces):
    cluster.install()
    ml = namespaces("settings", **{"memslope.io/inject": "true"})
    containers = trainer(memory=None), trainer(name="loader", memory=None)
    spec = {"activeDeadlineSeconds": 5400, "resources": {"limits": {"memory": "400Mi"}}}
    ml.apply(with_deadline(job("declared", *containers, annotations=ANNOTATIONS, **spec)))
    return ml


@pytest.fixture(scope="module")
def taken(ml):
    ml.wait_for("declared", "Running")
    return json.loads(ml.in_sidecar("declared", AS_THE_AGENT))


def test_annotations_and_deadlines_reach_the_sidecar_and_are_never_early(ml, taken):
    assert (taken["warmup"], taken["deadline"], taken["active_deadline"]) == (1800, 7200, 5400)
    assert 0 <= taken["end_time"] - (start_time(ml.get("job/declared")) + 3600) < 300
    # The status has whole seconds, and the kubelet makes the volume while it writes the status.
    assert -10 < taken["started"] - start_time(ml.pod("declared")) < 300
    eventually(lambda: "serving http" in ml.sidecar_log("declared"))


def test_a_resumed_job_is_never_early_and_its_next_pod_is_exact(ml):
    def end_time(pod):
        return int(next(entry["value"] for entry in sidecar(pod)["env"] if entry["name"] == "MEMSLOPE_END_TIME"))

    ml.apply(with_deadline(job("queued", schedulerName="nobody"), suspend=True, backoffLimit=1))
    ml.kubectl("wait", "--for=condition=Suspended", "job/queued", "--timeout=60s")
    ml.kubectl("patch", "job/queued", "-p", '{"spec": {"suspend": false}}')
    first, end = ml.pod("queued"), eventually(lambda: start_time(ml.get("job/queued"))) + 3600
    assert 0 <= end_time(first) - end < 300
    # A dry run, as the Job would wait 10 s before it replaced the pod.
    retry = job("retry")["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    retry["metadata"] |= {"name": "retry", "ownerReferences": first["metadata"]["ownerReferences"]}
    create = "create", "-f-", "--dry-run=server", "-ojson"
    eventually(lambda: end_time(json.loads(ml.kubectl(*create, stdin=json.dumps(retry)).stdout)) == end)


def test_containers_share_a_pod_level_limit(ml, taken):
    if "resources" not in ml.pod("declared")["spec"]:
        assert taken["shared_limit"] is None or taken["shared_limit"] > 400 * MIB
        pytest.skip("pod-level resources need Kubernetes 1.34")
    assert taken["shared_limit"] == 400 * MIB
