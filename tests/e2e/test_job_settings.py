"""What a real sidecar learns of its job's deadline, its pod's annotations and a pod-level limit."""

import json
from datetime import datetime

import pytest

from tests.e2e.harness import SUSTAIN, eventually, job, sidecar, trainer
from tests.support.live import MIB
from tests.support.pods import variables

ANNOTATIONS = {"memslope.io/warmup": "30m", "memslope.io/deadline": "2h", "memslope.io/sustain": "soon"}
ROUNDING = 10  # Seconds. The metric goes from the time of samples to Unix time, which a busy node blurs.


def with_deadline(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | {"activeDeadlineSeconds": 3600, **fields}}


def start_time(found):
    return datetime.fromisoformat(found["status"]["startTime"]).timestamp()


@pytest.fixture(scope="module")
def ml(cluster, namespaces, prometheus):
    cluster.install()
    ml = namespaces("settings", **{"memslope.io/inject": "true"})
    containers = trainer(memory=None), trainer(name="loader", memory=None)
    spec = {"activeDeadlineSeconds": 1800, "resources": {"limits": {"memory": "400Mi"}}}
    ml.apply(with_deadline(job("declared", annotations=ANNOTATIONS)), job("sharing", *containers, **spec))
    return ml


def test_a_jobs_deadline_and_the_annotations_reach_the_sidecar(ml, prometheus):
    end = prometheus.value('memslope_job_end_timestamp_seconds{workload="declared"}')
    assert -ROUNDING <= end - (start_time(ml.get("job/declared")) + 3600) < 300
    found = variables(sidecar(ml.pod("declared")))
    assert [found[f"MEMSLOPE_{name}"] for name in ("WARMUP", "DEADLINE", "SUSTAIN")] == ["30m", "2h", f"{SUSTAIN}s"]


def test_a_pods_deadline_counts_from_its_start(ml, prometheus):
    end = prometheus.value('memslope_job_end_timestamp_seconds{workload="sharing"}')
    assert -ROUNDING <= end - (start_time(ml.pod("sharing")) + 1800) < 300


def test_a_resumed_job_is_never_early_and_its_next_pod_is_exact(ml):
    def end_time(pod):
        return int(variables(sidecar(pod))["MEMSLOPE_END_TIME"])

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


def test_containers_share_a_pod_level_limit(ml, prometheus):
    if "resources" not in ml.pod("sharing")["spec"]:
        pytest.skip("pod-level resources need Kubernetes 1.34")
    both = '{workload="sharing",resource="host"}'
    prometheus.one(f"count(memslope_container_limit_bytes{both} == {400 * MIB}) == 2")
    # Each has only the room that the other and the sidecar leave it.
    unshown = f"{400 * MIB} - max(memslope_container_headroom_bytes{both}) - sum(memslope_container_memory_bytes{both})"
    prometheus.one(f"{5 * MIB} < ({unshown}) < {100 * MIB}")
