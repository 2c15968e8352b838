import json
import time

import pytest

from memslope.kube.api import from_kubeconfig
from memslope.kube.controller.cluster import Cluster
from memslope.kube.controller.fleet import FleetReader
from memslope.kube.controller.ledger import LedgerStore
from memslope.kube.controller.metrics import ControllerMetrics
from memslope.kube.controller.reconciler import Reconciler
from memslope.web.query_api import QueryApi, StrictPrometheus
from memslope.web.server import Request
from tests.support.cases import RULES
from tests.support.fake_kube_api import FakeKubeApi, timestamp
from tests.support.fake_prometheus import AgentState, FakePrometheus
from tests.support.live import Metrics

LEDGER = "configmaps", "memslope", "memslope-controller"


class FakeCluster:
    """A fake API server and Prometheus, with a clock that tests move and a controller whose passes they run."""

    def __init__(self, directory):
        self.api, self.prometheus = FakeKubeApi(directory), FakePrometheus()
        self.api.create("configmaps", "memslope", {"metadata": {"name": "memslope-controller"}})
        self.client = from_kubeconfig(str(self.api.kubeconfig), None, (0, 0)).api
        self.clock_offset, self.leading = 0, True
        self.start_controller()

    def start_controller(self, namespaces=(), owner_labels=(), **rules):
        """A new controller, which knows only what is stored in the cluster."""
        self._metrics = ControllerMetrics(lambda: True, lambda: True)
        self.reconciler = Reconciler(
            Cluster(self.client, namespaces, lambda: self.leading),
            FleetReader(StrictPrometheus(QueryApi(self.prometheus.url, dict, 30)), RULES.max_age),
            LedgerStore(self.client, "memslope", "memslope-controller"),
            RULES._replace(**rules),
            self._metrics,
            owner_labels,
        )

    def run(self, passes=3):
        """Passes 10 s apart. Returns the last one's error."""
        for _ in range(passes):
            self.clock_offset += 10
            for watch in self.reconciler.watches:
                watch.follow()
            error = self.reconciler.run_pass().error
        return error

    def add_job(self, name, namespace="ml", action="restart", pods=1, seconds_left=900, **spec):
        """A Job whose pods, NAME-0 and so on, have leaked for an hour."""
        if not self.api.get("namespaces", None, namespace):
            self.api.create("namespaces", None, {"metadata": {"name": namespace}})
        spec = {"completions": pods, "selector": {"matchLabels": {"job-name": name}}} | spec
        self.api.create("jobs", namespace, {"metadata": {"name": name}, "spec": spec})
        for index in range(pods):
            self.add_pod(f"{name}-{index}", name, namespace, action, age=7200)
            self.report(f"{name}-{index}", seconds_left, namespace)

    def add_pod(self, name, job, namespace="ml", action="restart", age=0):
        uid = self.api.get("jobs", namespace, job)["metadata"]["uid"]
        metadata = {
            "name": name,
            "creationTimestamp": timestamp(age),
            "labels": {"job-name": job, "memslope.io/sidecar": "true"},
            "annotations": {"memslope.io/action": action} if action else {},
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": uid, "controller": True}],
        }
        running = {"name": "trainer", "state": {"running": {"startedAt": timestamp(age)}}}
        status = {"phase": "Running", "containerStatuses": [running]}
        self.api.create("pods", namespace, {"metadata": metadata, "spec": {"restartPolicy": "Never"}, "status": status})

    def replace_pod(self, old, new, job):
        self.api.delete("pods", "ml", old)
        self.add_pod(new, job)

    def report(self, pod, seconds_left, namespace="ml", leak_age=3600, risk=2):
        """What the pod's agent says from now on. Without `seconds_left`, it does not leak."""
        metadata, now = self.api.get("pods", namespace, pod)["metadata"], time.time()
        times = (now - leak_age, now + seconds_left) if seconds_left else (None, None)
        state = AgentState(metadata["uid"], metadata["labels"]["job-name"], *times, risk=risk)
        self.prometheus.agents[namespace, pod] = state

    def annotation(self, pod, name, namespace="ml"):
        return self.api.get("pods", namespace, pod)["metadata"]["annotations"].get(f"memslope.io/{name}")

    def refusal(self, pod, namespace="ml"):
        text = self.annotation(pod, "restart", namespace)
        return text and text.partition(":")[0]

    def is_labelled(self, pod):
        return self.api.get("pods", "ml", pod)["metadata"]["labels"].get("memslope.io/leaking") == "true"

    def events(self, kind="Pod"):
        return [event["reason"] for event in self.api.list("events") if event["involvedObject"]["kind"] == kind]

    def ledger(self):
        """Each entry's pod and stage."""
        text = self.api.get(*LEDGER).get("data", {}).get("restarts.json")
        return [(entry["pod"][2], entry["stage"]) for entry in json.loads(text)["restarts"]] if text else []

    def patch_ledger(self, patch):
        self.api.patch(*LEDGER, patch)

    def writes(self):
        return [call for call in self.api.calls if call.method != "GET"]

    def metric(self, name, **labels):
        return Metrics(self._metrics.route(Request("GET", "/metrics")).body.decode()).value(name, **labels)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    cluster, real_time = FakeCluster(tmp_path), time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + cluster.clock_offset)
    yield cluster
    cluster.api.close()
    cluster.prometheus.close()
