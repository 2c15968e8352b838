"""Leader election, and the real `memslope controller` process, against the fake API server."""

import json

import pytest

from memslope.kube.controller import lease
from tests.support.fake_kube_api import failure
from tests.support.live import LISTEN, MEMSLOPE, memslope, wait_for

LEASE = "leases", "memslope", "memslope-controller"


@pytest.fixture
def replica(fake, monkeypatch):
    """Starts a Lease that renews often."""
    monkeypatch.setattr(lease, "_RETRY_SECONDS", 0.05)
    started = []

    def start():
        started.append(lease.Lease(fake.client, "memslope", "memslope-controller"))
        started[-1].start()
        return started[-1]

    yield start
    for one in started:
        one.release()


def holder(fake):
    return fake.api.get(*LEASE)["spec"].get("holderIdentity")


def test_of_two_replicas_one_leads_and_hands_over_when_it_stops(fake, replica):
    both = replica(), replica()
    [leader] = wait_for(lambda: [one for one in both if one.held])
    [other], name = set(both) - {leader}, holder(fake)
    wait_for(lambda: len(fake.api.calls) > 20)
    assert (leader.held, other.held, holder(fake)) == (True, False, name)
    leader.release()
    assert not leader.held
    # Well before the Lease would expire.
    wait_for(lambda: other.held, 12)
    assert fake.api.get(*LEASE)["spec"]["leaseTransitions"] == 2


def test_a_lease_is_taken_over_only_once_it_stands_still(fake, replica):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 1, "renewTime": "0"}
    fake.api.create("leases", "memslope", {"metadata": {"name": "memslope-controller"}, "spec": spec})
    fake.api.intercept = lambda call: fake.api.patch(*LEASE, {"spec": {"renewTime": str(len(fake.api.calls))}}) and None
    waiting = replica()
    wait_for(lambda: len(fake.api.calls) > 25)
    assert (waiting.held, fake.writes()) == (False, [])
    fake.api.intercept = lambda call: None
    wait_for(lambda: waiting.held)


def test_a_replica_that_loses_the_race_does_not_lead(fake, replica):
    fake.api.create("leases", "memslope", {"metadata": {"name": "memslope-controller"}, "spec": {}})
    claim = {"spec": {"holderIdentity": "other", "leaseDurationSeconds": 600}}
    fake.api.intercept = lambda call: call.method == "PATCH" and fake.api.patch(*LEASE, claim) and None
    late = replica()
    wait_for(lambda: len(fake.api.calls) > 3)
    assert (late.held, holder(fake)) == (False, "other")


def test_a_leader_that_cannot_renew_stops_leading(fake, replica, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_DEADLINE", 1)
    leader = replica()
    wait_for(lambda: leader.held)
    fake.api.intercept = lambda call: failure(503, "down")
    wait_for(lambda: not leader.held)


def test_the_process_evicts_a_pod_and_logs_json(fake, launch):
    fake.add_job("ft")
    kubeconfig = f"--kubeconfig={fake.api.kubeconfig}"
    options = f"--prometheus-url={fake.prometheus.url}", "--interval=0.1", "--restart", "--log-format=json"
    process = launch(*MEMSLOPE, "controller", *LISTEN, kubeconfig, *options, "--log-level=debug")
    metrics = process.wait_for_metrics(lambda metrics: metrics.value("controller_actions_total", action="evicted"))
    assert (fake.api.evicted, fake.annotation("ft-0", "process")) == (["ft-0"], "train.py")
    assert [metrics.value(name) for name in ("controller_leader", "controller_up", "internal_errors_total")] == [
        1,
        1,
        0,
    ]
    assert ("process_resident_memory_bytes" in metrics.text, process.get("/healthz")) == (True, "ok\n")
    wait_for(lambda: fake.api.get(*LEASE)["metadata"].get("annotations"))
    assert json.loads(memslope("status", "-A", "-ojson", kubeconfig).stdout)["controller"]["state"] == "ok"
    process.terminate()
    assert (process.wait(30), holder(fake)) == (0, None)
    records = [json.loads(line) for line in process.output().splitlines()]
    [evicted] = [record for record in records if record["message"].startswith("ml/ft-0: EvictedBeforeOOM")]
    assert (evicted["level"], records[-1]["message"]) == ("warning", "stopping")
    assert {record["level"] for record in records} == {"debug", "info", "warning"}
