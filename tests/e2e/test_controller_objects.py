"""The controller with the real API server, Job controller and Prometheus.

The pods are only objects, and their figures are made up.
JobSet and PyTorchJob are definitions without their operators.
"""

import json
import os
import re
import signal

import pytest

from memslope.kube.api import from_kubeconfig
from tests.e2e.harness import OURS, THROWAWAY, eventually
from tests.e2e.stage import KINDS, Gate, Stage, controller_command, is_eviction, owned_by, template
from tests.support.fleet import Fleet, findings
from tests.support.live import Launcher

NEAR, FAR = findings(1, left=900), findings(1, left=90_000)


@pytest.fixture(scope="module")
def platform(cluster, tmp_path_factory):
    home = tmp_path_factory.mktemp("objects")
    launch = Launcher(home)
    proxy = launch("kubectl", f"--context={os.environ['E2E_CONTEXT']}", "proxy", "--port=0")
    fleet = Fleet(launch, home)
    yield fleet, "http://" + proxy.wait_for_output(r"127.0.0.1:\d+")[0]
    launch.end_all()
    fleet.close()


class Scene(Stage):
    def __init__(self, namespace, fleet, gate, launch):
        super().__init__(from_kubeconfig(None, os.environ["E2E_CONTEXT"], ()).api, namespace.name)
        self.kubectl, self.fleet, self.gate, self._launch = namespace.kubectl, fleet, gate, launch

    def controller(self, *options):
        fixed = "--interval=0.2", "--restart", f"--kubeconfig={self.gate.kubeconfig}"
        return self._launch(*controller_command(self.namespace, self.fleet.url, *fixed, *options))

    def run(self, case, said=NEAR, count=1):
        """Starts the pods of the case that wait, and returns their names."""
        pods = eventually(
            lambda: len(new := [p for p in self.pods(case) if p["status"]["phase"] == "Pending"]) == count and new
        )
        for pod in pods:
            self.start(pod)
            self.fleet.put(self.namespace, pod["metadata"]["name"], pod["metadata"]["uid"], said, case)
        return [pod["metadata"]["name"] for pod in pods]

    def job(self, name, said=NEAR, pods=1, **spec):
        self.create("Job", name, {"template": template(name), "completions": pods, "parallelism": pods} | spec)
        return self.run(name, said, pods)

    def note(self, pod, name="restart"):
        return self.api.get(f"/api/v1/namespaces/{self.namespace}/pods/{pod}")["metadata"]["annotations"].get(
            f"memslope.io/{name}", ""
        )

    def refused(self, pod, words):
        def check():
            assert words in self.note(pod)
            return True

        eventually(check, 60)

    def passes(self, count=3):
        """Waits for that many more, by how often the labelled pods are listed."""
        seen, before = [], self.gate.intercept
        self.gate.intercept = lambda request: (
            (seen.append(1) if "labelSelector=memslope.io/leaking" in request.path else None) or before(request)
        )
        eventually(lambda: len(seen) > count, 60)
        self.gate.intercept = before


@pytest.fixture
def scene(platform, namespaces, launch, tmp_path, request):
    fleet, upstream = platform
    gate = Gate(upstream, tmp_path)
    name = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower())[-40:].strip("-")
    scene = Scene(namespaces(name), fleet, gate, launch)
    yield scene
    launch.end_all()
    gate.close()
    fleet.remove(scene.namespace)
    fleet.edit = lambda page: page


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_controller_killed_in_mid_action_causes_no_second_eviction(scene, moment):
    """Both ranks leak, and so does the replacement."""
    first = scene.controller()
    first.wait_for_output("leading")
    second = scene.controller()
    second.wait_for_output("standing by")

    def kill(request):
        if is_eviction(request) and first.poll() is None:
            if moment == "after":
                scene.gate.forward(request)
            first.kill()
            return None, None
        return None

    scene.gate.intercept = kill
    ranks = scene.job("gang", pods=2)
    eventually(lambda: first.poll() == -signal.SIGKILL)
    # An election takes the lease's 15 s, and doubt about an eviction lasts minutes. Neither is what is tested.
    scene.kubectl("delete", "lease", "memslope-controller")
    second.wait_for_output("leading")
    if moment == "before":
        scene.passes()
        assert scene.gate.evictions == []
        stored = json.loads(
            scene.api.get(f"/api/v1/namespaces/{scene.namespace}/configmaps/memslope-controller")["data"][
                "restarts.json"
            ]
        )
        stored["restarts"][0]["time"] -= 180
        scene.kubectl(
            "patch", "configmap/memslope-controller", "-p", json.dumps({"data": {"restarts.json": json.dumps(stored)}})
        )
    [replacement] = scene.run("gang")
    [evicted] = scene.gate.evictions
    for pod in {*ranks, replacement} - {evicted}:
        scene.refused(pod, "cooldown")
    assert scene.gate.evictions == [evicted]
    assert [len(scene.events("EvictedBeforeOOM", kind)) for kind in ("Pod", "Job")] == [1, 1]


def test_two_that_both_believe_to_lead_act_once(scene):
    """Each is shown a Lease of its own, so only the ledger stands between them."""

    def vacant(request):
        if "/leases" in request.path:
            return (404, {"message": "none"}) if request.command == "GET" else (201, {})
        return None

    scene.gate.intercept = vacant
    for controller in scene.controller(), scene.controller():
        controller.wait_for_output("leading")
    ranks = scene.job("gang", pods=4)
    eventually(lambda: scene.gate.evictions)
    for pod in set(ranks) - set(scene.gate.evictions):
        scene.refused(pod, "gang-busy")
    scene.passes(6)
    assert len(scene.gate.evictions) == 1


def test_a_leader_hands_over_when_it_stops_and_is_replaced_when_it_freezes(scene):
    first = scene.controller()
    first.wait_for_output("leading")
    second = scene.controller()
    second.wait_for_output("standing by")
    assert [one.metrics().value("controller_leader") for one in (first, second)] == [1, 0]
    first.terminate()
    assert first.wait(30) == 0
    lease = scene.api.get(f"/apis/coordination.k8s.io/v1/namespaces/{scene.namespace}/leases/memslope-controller")
    assert lease["spec"].get("holderIdentity") != second.wait_for_output(r"while (\S+) leads")[1]
    second.wait_for_output("leading")
    third = scene.controller()
    third.wait_for_output("standing by")
    second.send_signal(signal.SIGSTOP)
    third.wait_for_output("leading")
    second.send_signal(signal.SIGCONT)
    assert [one.metrics().value("controller_leader") for one in (second, third)] == [0, 1]


def test_conflicts_throttling_and_lost_answers_are_retried(scene):
    faults = {"/pods/": [(409, {"message": "changed"}), (429, b"slow down")], "/events": [(None, None), (503, b"")]}

    def disturb(request):
        if is_eviction(request) and not scene.gate.evictions:
            scene.gate.forward(request)
            return None, None
        waiting = [queue for part, queue in faults.items() if part in request.path and request.command != "GET"]
        return waiting[0].pop(0) if waiting and waiting[0] else None

    scene.gate.intercept = disturb
    controller = scene.controller()
    [pod] = scene.job("flaky")
    eventually(lambda: scene.events("EvictedBeforeOOM"))
    assert (set(scene.gate.evictions), len(scene.events("MemoryLeak")), *faults.values()) == ({pod}, 1, [], [])
    assert controller.metrics().value("controller_errors_total") == 0


def test_a_pod_that_cannot_be_written_to_holds_up_no_other(scene):
    denied = 500, {"message": "a webhook is down"}
    scene.gate.intercept = lambda request: denied if request.command == "PATCH" and "/stuck-" in request.path else None
    scene.job("stuck")
    controller = scene.controller()
    pods = scene.job("free")
    assert eventually(lambda: scene.gate.evictions) == pods
    assert controller.metrics().value("controller_up") == 0


def test_a_fellow_pod_that_is_cleared_away_is_not_taken_for_a_completion(scene):
    done, _ = scene.job("pair", FAR, pods=2)
    scene.set_status({"metadata": {"name": done}}, phase="Succeeded")
    eventually(lambda: "1/2" in scene.kubectl("get", "job", "pair").stdout)
    [pod] = [pod["metadata"] for pod in scene.pods("pair") if pod["metadata"]["name"] != done]
    scene.fleet.put(scene.namespace, pod["name"], pod["uid"], NEAR, "pair")
    scene.controller()
    eventually(lambda: scene.events("EvictedBeforeOOM"))
    scene.kubectl("delete", "pod", done)
    scene.run("pair", FAR)
    eventually(lambda: scene.events("ReplacedAfterEviction"))
    assert scene.events("CompletedOnEviction") == []


def test_a_pod_is_marked_once_and_a_namesake_is_not(scene):
    scene.controller()
    [pod] = scene.job("slow", FAR)
    scene.refused(pod, "not-due")
    scene.create(
        "StatefulSet", "set", {"selector": {"matchLabels": {"case": "set"}}, "template": template("set", "Always")}
    )
    scene.start(eventually(lambda: scene.pods("set"))[0])
    scene.fleet.put(scene.namespace, "set-0", "the-uid-of-an-earlier-pod", NEAR)
    written = len(scene.gate.writes)
    scene.passes(10)
    assert (len(scene.gate.writes), scene.note("set-0", "summary"), scene.gate.evictions) == (written, "", [])


def test_without_prometheus_nothing_is_evicted_or_cleared(scene):
    scene.kubectl("create", "pdb", "hold", "--selector=case=held", "--min-available=1")
    controller = scene.controller("--max-age=2")
    # A finding that is much older than its pod would be cleared as a copy.
    [pod] = scene.job("held", findings(1, left=65, age=120))
    scene.refused(pod, "disruption-budget: The disruption budget hold")
    scene.fleet.edit = lambda page: b""
    scene.refused(pod, "no-fresh-data")
    controller.wait_for_output("Prometheus has no metrics")
    scene.kubectl("delete", "pdb", "hold")
    scene.passes()
    controller.terminate()
    blind = scene.controller("--prometheus-url=http://127.0.0.1:1")
    blind.wait_for_output("No pod is evicted or cleared")
    scene.fleet.edit = lambda page: page
    assert (blind.metrics().value("controller_up"), scene.gate.evictions) == (0, [])
    assert scene.note(pod, "summary").startswith("host memory +3.5 GiB/h")


def test_the_breaker_and_a_dry_run(scene):
    pods = [scene.job(name)[0] for name in ("a", "b", "c")]
    controller = scene.controller("--breaker-jobs=3", "--dry-run", "--max-per-hour=1")
    for pod in pods:
        scene.refused(pod, "breaker")
    assert controller.metrics().value("controller_breaker_open") == 1
    scene.kubectl("delete", "job", "c")
    eventually(lambda: sorted(scene.note(pod).partition(":")[0] for pod in pods[:2]) == ["cluster-cap", "dry-run"])
    assert (scene.gate.evictions, len(eventually(lambda: scene.events("RestartDryRun", "Job")))) == ([], 1)


@pytest.mark.parametrize(
    "spec", [{"completions": 3}, {"ttlSecondsAfterFinished": 0}], ids=["one-of-three", "gone-at-once"]
)
def test_a_job_that_completes_on_an_eviction_halts_its_namespace(scene, spec):
    def exit_with_0(request):
        if not is_eviction(request) or scene.gate.evictions:
            return None
        # The Job's finalizer must not go before the pod has its last status.
        scene.set_status(scene.pods("liar")[0], phase="Succeeded")
        scene.gate.evictions.append("liar")
        scene.gate.forward(request)
        if "ttlSecondsAfterFinished" in spec:
            eventually(lambda: "liar" not in scene.kubectl("get", "jobs").stdout)
        return 201, {}

    scene.gate.intercept = exit_with_0
    controller = scene.controller()
    scene.job("liar", **spec)
    [event] = eventually(lambda: scene.events("CompletedOnEviction", "Job"))
    [pod] = scene.job("next")
    scene.refused(pod, "halted")
    assert (event["type"], controller.metrics().value("controller_halted", pod_namespace=scene.namespace)) == (
        "Warning",
        1,
    )
    scene.kubectl(*event["message"].rpartition("kubectl ")[2].split())
    eventually(lambda: pod in scene.gate.evictions)


@pytest.fixture(scope="module")
def definitions(cluster):
    if not THROWAWAY:
        pytest.skip("a named cluster may have these kinds' real operators")
    for kind in "JobSet", "PyTorchJob":
        (group, version), plural = KINDS[kind].split("/"), f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        metadata = {
            "name": f"{plural}.{group}",
            "labels": OURS,
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        }
        cluster.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": metadata,
                "spec": spec,
            }
        )
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")


def replicas(kind):
    def make(scene, name):
        scene.create(kind, name, {"selector": {"matchLabels": {"case": name}}, "template": template(name, "Always")})

    return make


def job_set(spec, under=None):
    def make(scene, name):
        above = owned_by(under | {"metadata": {"name": name, "uid": name}}) if under else {}
        owner, labels = scene.create("JobSet", name, spec, **above), {"jobset.sigs.k8s.io/jobset-name": name}
        scene.create(
            "Job",
            name,
            {"backoffLimit": 0, "template": template(name, labels=labels)},
            labels=labels,
            **owned_by(owner),
        )

    return make


def pytorch_job(policy):
    def make(scene, name):
        owner = scene.create("PyTorchJob", name, {"pytorchReplicaSpecs": {"Master": {"restartPolicy": policy}}})
        pod = template(name, policy, {"training.kubeflow.org/job-name": name})
        scene.create("Pod", name, pod["spec"], **pod["metadata"], **owned_by(owner))

    return make


def job_under(version, kind):
    def make(scene, name):
        owner = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "uid": name}}
        if kind == "CronJob":
            owner = scene.create(
                kind, name, {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template(name)}}}
            )
        scene.create("Job", name, {"template": template(name)}, **owned_by(owner))

    return make


RESTARTS = {"failurePolicy": {"maxRestarts": 1}}
REFUSED = {
    "jobset-without-policy": (job_set({}), "no failurePolicy"),
    "pytorch-never": (pytorch_job("Never"), "Set it to OnFailure"),
    "mpi": (job_under("kubeflow.org/v2beta1", "MPIJob"), "what MPIJob mpi does"),
}
EVICTED = {
    "Deployment": replicas("Deployment"),
    "StatefulSet": replicas("StatefulSet"),
    "CronJob": job_under("batch/v1", "CronJob"),
    "JobSet": job_set(RESTARTS),
    "TrainJob": job_set(RESTARTS, {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob"}),
    "PyTorchJob": pytorch_job("OnFailure"),
}


def test_owners_that_would_not_survive(scene, definitions):
    scene.controller()
    for name, (make, words) in REFUSED.items():
        make(scene, name)
        scene.refused(scene.run(name)[0], words)
    assert (scene.gate.evictions, len(eventually(lambda: scene.events("RestartRefused", "JobSet")))) == ([], 1)


@pytest.mark.parametrize("kind", EVICTED)
def test_owners_that_survive(scene, definitions, kind):
    scene.controller()
    EVICTED[kind](scene, "train")
    pods = scene.run("train")
    [event] = eventually(lambda: scene.events("EvictedBeforeOOM", kind))
    assert (scene.gate.evictions, "15 min left" in event["message"]) == (pods, True)
