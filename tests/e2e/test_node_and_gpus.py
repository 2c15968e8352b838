"""The node agent, and sidecars with GPUs."""

import json
import sys
import time
from datetime import datetime

import pytest

from tests.e2e.harness import IMAGE, THROWAWAY, eventually, job, run, sidecar, trainer
from tests.e2e.node import DRIVER, MOUNT, STAND_IN, WATCHED, Node, driver_map
from tests.support.chart import load_all
from tests.support.gpus import GIB, MIB, TOTAL, device, process

INJECT = {"memslope.io/inject": "true"}
GPU = "nvidia.com/stand-in-gpu"


@pytest.fixture(scope="module")
def node(cluster, nvml_library, prometheus, monitored):
    return Node(cluster, nvml_library)


@pytest.fixture(scope="module")
def ml(node, namespaces):
    ml = namespaces("node")
    other_user = {"runAsUser": 1000, "runAsGroup": 1000}
    on_node = job("on-node", trainer(seconds=891, securityContext=other_user), labels=WATCHED, nodeName=node.name)
    on_node["spec"]["activeDeadlineSeconds"] = 3600
    ml.apply(
        on_node,
        job("both-ways", trainer(seconds=892), labels=WATCHED | INJECT, nodeName=node.name),
        job("uncovered", trainer(seconds=893), nodeName=node.name),
    )
    return ml


@pytest.fixture(scope="module")
def gpu_resource(cluster, node):
    if not THROWAWAY:
        pytest.skip("it would change a node of a real cluster")
    patch = {"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}}
    cluster.kubectl("patch", "node", node.name, "--subresource=status", "-p", json.dumps(patch))
    return {"limits": {GPU: "1", "memory": "512Mi"}}


def test_a_gpu_leak_is_put_down_to_its_pod(node, ml, prometheus, monitored):
    leaky, steady, stranger = map(node.pid, (891, 892, 893))
    began = time.monotonic()

    def leak():
        size = GIB + int((time.monotonic() - began) * 100 * MIB)
        on_gpus = process(0, leaky, size), process(1, steady, 2 * GIB), process(1, stranger, size)
        node.act(device(0, size), device(1, 2 * GIB + size), *on_gpus)
        return all(p.query('memslope_process_leaking{resource="gpu"} == 1') for p in (prometheus, monitored))

    eventually(leak)
    wanted = {"namespace": ml.name, "pod": ml.pod("on-node")["metadata"]["name"], "container": "trainer", "gpu": "0"}
    wanted |= {"workload": "on-node", "workload_kind": "Job", "process": "trainer.py", "rank": "3", "pid": str(leaky)}
    for scraper in prometheus, monitored:
        labels, _ = scraper.one('max_over_time(memslope_process_leaking{resource="gpu"}[5m]) == 1')
        assert labels.items() >= wanted.items()
    assert prometheus.value('memslope_container_limit_bytes{workload="on-node",resource="gpu"}') == TOTAL
    assert prometheus.query('{workload="on-node",gpu="1"}') == []
    assert prometheus.query('{workload="uncovered"}') == []


def test_it_has_ranks_totals_and_limits_of_any_user(ml, prometheus):
    assert not sidecar(ml.pod("on-node"))
    prometheus.one('memslope_process_memory_bytes{workload="on-node",resource="host",role="rank",rank="3"}')
    assert prometheus.value('memslope_container_limit_bytes{workload="on-node",resource="host"}') == 512 * MIB
    prometheus.one('memslope_container_memory_basis{workload="on-node",basis="cgroup"}')
    assert prometheus.query('memslope_source_gap{workload="on-node",source!="nvml"}') == []


def test_it_finds_a_jobs_deadline_and_follows_an_annotation(ml, prometheus):
    end = 'memslope_job_end_timestamp_seconds{workload="on-node"}'
    started = datetime.fromisoformat(ml.get("job/on-node")["status"]["startTime"]).timestamp()
    prometheus.one(f"abs({end} - {started + 3600}) < 10")
    ml.kubectl("annotate", "pod", ml.pod("on-node")["metadata"]["name"], "memslope.io/deadline=30m")
    prometheus.one(f"{started + 1790} < {end} < {started + 2100}")


def test_a_pod_covered_both_ways_is_counted_once(node, ml, either):
    node.act(device(0, 0), device(1, 2 * GIB), process(1, node.pid(892), 2 * GIB))
    for resource, reporter in ("host", "memslope-sidecar"), ("gpu", "memslope-node"):
        labels, _ = either.one(f'memslope_container_memory_bytes{{workload="both-ways",resource="{resource}"}}')
        assert (labels["job"], labels["pod"]) == (reporter, ml.pod("both-ways")["metadata"]["name"])


def test_series_go_with_their_pod(ml, node, prometheus):
    ml.apply(job("passing", labels=WATCHED, nodeName=node.name, terminationGracePeriodSeconds=1))
    prometheus.one('memslope_container_memory_bytes{workload="passing",resource="host"}')
    ml.kubectl("delete", "job", "passing", "--cascade=foreground")
    eventually(lambda: not prometheus.query('{workload="passing"}'))


def test_a_pod_that_asks_for_a_gpu_is_covered_without_a_label(ml, gpu_resource, prometheus):
    ml.apply(job("asks", trainer(resources=gpu_resource)))
    labels, _ = prometheus.one('memslope_container_memory_bytes{workload="asks",resource="host"}')
    assert labels["job"] == "memslope-node"


def test_a_sidecar_from_memslope_inject_has_only_its_pods_gpu(ml, nvml_library, gpu_resource, prometheus):
    given = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "GPU-1"}]
    manifests = [job(name, trainer(resources=gpu_resource, env=given)) for name in ("toolkit", "refused")]
    command = [sys.executable, "-m", "memslope", "inject", "-", f"--image={IMAGE}", "--interval=1"]
    toolkit, refused = (load_all(run(*command, stdin=json.dumps(manifest)).stdout)[0] for manifest in manifests)
    # What the container toolkit would do for the first, and a cluster that ignores its variables not for the second.
    spec = toolkit["spec"]["template"]["spec"]
    spec["volumes"].append(DRIVER)
    spec["initContainers"][0]["volumeMounts"].append(MOUNT)
    spec["initContainers"][0]["env"] += [
        {"name": name, "value": value} for name, value in (STAND_IN | {"STAND_IN_NVML": "/driver/state"}).items()
    ]
    state = "\n".join([device(0, GIB), device(1, 3 * GIB), process(0, 70001, GIB), process(1, 70002, 3 * GIB), ""])
    ml.apply(driver_map(nvml_library) | {"data": {"state": state}}, toolkit, refused)

    labels, size = prometheus.one('memslope_container_memory_bytes{workload="toolkit",resource="gpu"}')
    assert (labels["job"], labels["gpu"], labels["container"], size) == ("memslope-sidecar", "1", "trainer", 3 * GIB)
    assert prometheus.query('count_over_time(memslope_device_memory_bytes{workload="toolkit",gpu="0"}[5m])') == []
    assert prometheus.query('{workload="toolkit",job="memslope-node"}') == []
    prometheus.one('memslope_source_gap{workload="refused",reason="no-access",severity="failing"}')
    labels, _ = prometheus.one('memslope_source_up{workload="refused",source="nvml"} == 1')
    assert labels["job"] == "memslope-node"
