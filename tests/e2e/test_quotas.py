"""Jobs under ResourceQuotas, and a RuntimeClass that is missing. Their pods are held back from running."""

import json
from types import SimpleNamespace

import pytest

from memslope.kube.pods import quantity
from tests.e2e.harness import HOME, eventually, job, sidecar, trainer
from tests.support.live import MIB

INJECT = {"memslope.io/inject": "true"}
LEFT_OUT = "memslope.io/left-out"
SIZE = {"cpu": "50m", "memory": "256Mi"}
RUNTIME_CLASS = f"{HOME}-gpus"
# A quota counts a pod from its creation, so only the gang that must be seen to run takes room on the node.
HELD = {"schedulingGates": [{"name": "memslope.io/e2e"}]}


def gang(name, pods, **fields):
    made = job(name, trainer(resources={"requests": SIZE, "limits": SIZE}, **fields.pop("container", {})), **fields)
    made["spec"] |= {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    return made


def set_quota(namespace, mib):
    hard = {"limits.memory": f"{mib}Mi", "requests.memory": f"{mib}Mi"}
    namespace.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    eventually(lambda: quantity(namespace.get("quota/q")["status"]["hard"]["limits.memory"]) == mib * MIB)


def pods(namespace, name, count):
    return eventually(lambda: len(found := namespace.get("pods", f"-lcase={name}")["items"]) == count and found)


def dry_run(namespace, spec):
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "dry"}, "spec": spec}
    done = namespace.kubectl("create", "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(manifest))
    return json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def release(cluster):
    agent = {"runtimeClassName": RUNTIME_CLASS}
    cluster.install(ownerLabels=["team"], agent=agent)
    yield
    cluster.kubectl("delete", "runtimeclass", RUNTIME_CLASS, "--ignore-not-found")
    cluster.install()


@pytest.fixture(scope="module")
def case(release, namespaces):
    case = SimpleNamespace(**{name: namespaces(name, **INJECT) for name in ("tight", "roomy", "shared", "pair")})
    for namespace, mib in (case.tight, 1024), (case.roomy, 16384), (case.shared, 1024), (case.pair, 2048):
        set_quota(namespace, mib)
    case.shared.apply(gang("first", 2, **HELD))
    pods(case.shared, "first", 2)
    case.shared.apply(gang("second", 2, labels={"team": "nlp"}, **HELD))
    pods(case.shared, "second", 1)
    case.shared.apply(gang("too-large", 3, **HELD))
    case.tight.apply(gang("gang", 4, container={"command": ["sleep", "900"]}))
    case.roomy.apply(gang("gang", 4, **HELD))
    case.pair.apply(gang("a", 4, **HELD), gang("b", 4, **HELD))
    return case


def test_a_gang_that_fits_exactly_runs_whole_and_says_why_it_has_no_sidecars(case):
    eventually(lambda: {pod["status"]["phase"] for pod in pods(case.tight, "gang", 4)} == {"Running"})
    for pod in pods(case.tight, "gang", 4):
        assert (sidecar(pod), pod["metadata"]["labels"][LEFT_OUT]) == (None, "quota")
        assert "its job's 4 pods over ResourceQuota q" in pod["metadata"]["annotations"][LEFT_OUT]


def test_two_jobs_that_are_submitted_together_and_fit_exactly_both_get_all_their_pods(case):
    assert not any(sidecar(pod) for name in "ab" for pod in pods(case.pair, name, 4))


def test_a_roomy_quota_gets_sidecars(case):
    assert all(sidecar(pod) for pod in pods(case.roomy, "gang", 4))
    assert sidecar(dry_run(case.roomy, {"containers": [trainer(volumeMounts=[])]})[0])


def test_a_quota_does_not_demand_resources_of_the_sidecar_in_a_pod_that_has_its_own(case):
    containers = [trainer(volumeMounts=[], resources={})]
    admitted, _ = dry_run(case.roomy, {"resources": {"limits": SIZE}, "containers": containers})
    assert sidecar(admitted)


def test_a_runtime_class_is_named_only_while_it_exists_and_has_no_overhead(case, cluster):
    gpu = {"limits": {"memory": "256Mi", "nvidia.com/gpu": 1}}

    def admitted_with(name, warning):
        pod, warnings = dry_run(case.roomy, {"containers": [trainer(volumeMounts=[], resources=gpu)]})
        return sidecar(pod) and pod["spec"].get("runtimeClassName") == name and warning in warnings

    assert admitted_with(None, "as it does not exist")
    made = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": RUNTIME_CLASS}, "handler": "a"}
    cluster.apply(made)
    eventually(lambda: admitted_with(RUNTIME_CLASS, ""))
    cluster.apply(made | {"overhead": {"podFixed": {"memory": "100Mi"}}})
    eventually(lambda: admitted_with(None, "its overhead"))


def test_a_job_that_only_sidecars_block_gets_an_event_and_a_metric_until_it_is_free(case, cluster):
    def blocked():
        paths = [
            f"/api/v1/namespaces/{HOME}/pods/{pod['metadata']['name']}:9847" for pod in cluster.own_pods("injector")
        ]
        pages = [cluster.kubectl("get", "--raw", f"{path}/proxy/metrics").stdout for path in paths]
        assert all("\nmemslope_internal_errors_total 0.0\n" in page for page in pages)
        return [
            line for page in pages for line in page.splitlines() if line.startswith("memslope_injector_blocked_jobs")
        ]

    labels = f'pod_namespace="{case.shared.name}",quota="q",team="nlp",workload="second",workload_kind="Job"'
    eventually(lambda: blocked() == [f"memslope_injector_blocked_jobs{{{labels}}} 1.0"] * 2)
    [event] = case.shared.get("events", "--field-selector=reason=MemslopeQuotaBlocksJob")["items"]
    assert (event["type"], event["involvedObject"]["uid"]) == (
        "Warning",
        case.shared.get("job/second")["metadata"]["uid"],
    )
    assert event["message"].startswith("memslope's sidecars keep this job from making 1 pod")
    case.shared.kubectl("delete", "job", "too-large", "first")
    eventually(lambda: blocked() == [])
