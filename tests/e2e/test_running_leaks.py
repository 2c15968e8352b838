"""Two leaks that go on while the node agent is replaced, and while their pods' annotations change."""

import json

import pytest

from tests.e2e.harness import HOME, eventually, job, sidecar, trainer
from tests.e2e.node import WATCHED, agents

LEAKS = "by-node", "by-sidecar"
AGENT = {
    "enabled": True,
    "gpuPods": False,
    "podSelector": "".join(f"{key}={value}" for key, value in WATCHED.items()),
    "env": {"MEMSLOPE_OWNER_LABEL": "team"},
}
ONSET_SECONDS = 3  # By which a replay may move it.


def series(name, workload, more=""):
    return f'memslope_container_{name}{{workload="{workload}",resource="host"{more}}}'


@pytest.fixture(scope="module")
def release(cluster):
    """At first the history is in an emptyDir, as in release 0.1.0."""
    before = json.loads(cluster.helm("list", "-ojson").stdout)
    cluster.install(node=AGENT | {"statePath": ""})
    yield
    if before:
        cluster.helm("rollback", HOME, before[0]["revision"])
    else:
        cluster.helm("uninstall", HOME)


@pytest.fixture(scope="module")
def ml(cluster, release, namespaces, prometheus):
    ml, leak = namespaces("running"), trainer(rate=1, seconds=600, memory="1Gi")
    cluster.kubectl("annotate", "namespace", ml.name, "memslope.io/action=ignore")
    ml.apply(
        job("by-node", leak, labels=WATCHED | {"team": "vision"}),
        job("by-sidecar", leak, labels={"memslope.io/inject": "true"}, annotations={"memslope.io/sustain": "1h"}),
        job("left-out", trainer(securityContext={"privileged": True}), labels={"memslope.io/left-out": "quota"}),
    )
    return ml


def annotate(ml, workload, change):
    ml.kubectl("annotate", "--overwrite", "pod", ml.pod(workload)["metadata"]["name"], f"memslope.io/{change}")


def test_the_node_agent_is_unconfined_and_reads_a_privileged_pod_that_was_left_out(cluster, ml, prometheus):
    pod = agents(cluster)[0]
    stated = pod["spec"]["containers"][0]["securityContext"].get("appArmorProfile"), pod["metadata"]["annotations"]
    assert "unconfined" in str(stated).lower()
    labels, _ = prometheus.one('memslope_container_memory_basis{workload="left-out",basis="cgroup"}')
    assert (labels["job"], sidecar(ml.pod("left-out"))) == ("memslope-node", None)


def test_it_follows_a_pods_owner_and_tells_of_an_ignored_namespace(ml, prometheus):
    prometheus.one(series("memory_bytes", "by-node", ',team="vision"'))
    ml.kubectl("label", "--overwrite", "pod", ml.pod("by-node")["metadata"]["name"], "team=speech")
    prometheus.one(series("memory_bytes", "by-node", ',team="speech"'))
    eventually(lambda: prometheus.query(f'memslope_namespace_ignored{{job="memslope-node",pod_namespace="{ml.name}"}}'))


def test_a_leak_outlasts_an_upgrade_and_the_loss_of_the_agents_pod(cluster, ml, prometheus):
    def upgrade():
        cluster.install(wait=False, node=AGENT)

    def delete_pods():
        cluster.kubectl("delete", "pods", "-n", HOME, "-lapp.kubernetes.io/component=node")

    labels, _ = prometheus.one(series("leaking", "by-node") + " == 1")
    seen, onset = [labels["instance"]], prometheus.value(series("growth_onset_timestamp_seconds", "by-node"))
    for replace in upgrade, delete_pods:
        replace()
        is_new = "".join(f',instance!="{instance}"' for instance in seen)
        labels, first_seen = prometheus.one(f"timestamp({series('memory_bytes', 'by-node', is_new)})")
        # Each scrape of the new agent has the pod, with all that the old one said of it.
        scrapes = f'sum(sum_over_time(up{{instance="{labels["instance"]}"}}[1m]))'
        at = {"time": first_seen}
        for name, condition in ("risk", "> 0"), ("leaking", "== 1"), ("time_to_limit_seconds", "> 0"):
            values = f"{series(name, 'by-node', is_new)}[1m]"
            query = f"sum(count_over_time({values}) and min_over_time({values}) {condition}) == {scrapes}"
            assert prometheus.api("query", query=query, **at)["result"], query
        moved = prometheus.value(series("growth_onset_timestamp_seconds", "by-node", is_new)) - onset
        assert abs(moved) <= ONSET_SECONDS
        seen.append(labels["instance"])


def test_annotations_change_the_verdict_at_once_and_keep_the_history(ml, prometheus):
    def onset(workload):
        return prometheus.value(f"min({series('growth_onset_timestamp_seconds', workload)})")

    def wait_for_risk(condition):
        for workload in LEAKS:
            prometheus.one(f"max({series('risk', workload)}) {condition}")

    assert prometheus.value(series("leaking", "by-sidecar")) == 0
    annotate(ml, "by-sidecar", "sustain-")
    wait_for_risk("> 0")
    changed = prometheus.value("vector(time())")
    for change, risk in ("expect-growth=2Gi", "== 0"), ("expect-growth-", "> 0"):
        for workload in LEAKS:
            annotate(ml, workload, change)
        wait_for_risk(risk)
    assert max(map(onset, LEAKS)) < changed - 15
