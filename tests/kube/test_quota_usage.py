"""What a pod is charged, which quotas count it, and how large its sidecar is."""

import pytest

from memslope.kube.injection.resources import Resources, sidecar_resources
from memslope.kube.webhook.quota.usage import Quota, footprint
from tests.support.live import MIB, memslope
from tests.support.pods import container


def sized(mib, name="c", **fields):
    return container(name, resources={"limits": {"memory": f"{mib}Mi"}}, **fields)


def native(mib, name="proxy"):
    return sized(mib, name, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "own", "sidecar"),
    [
        ({"containers": [sized(100), sized(50)]}, 150, 96),
        ({"containers": [sized(100)], "initContainers": [native(20)]}, 120, 96),
        ({"containers": [sized(100)], "initContainers": [sized(150)]}, 150, 46),
        ({"containers": [sized(100)], "initContainers": [native(20), sized(500)]}, 520, 0),
        ({"containers": [sized(100)], "initContainers": [sized(500), native(20)]}, 500, 0),
        ({"containers": [sized(100)], "overhead": {"memory": "30Mi"}}, 130, 96),
        ({"containers": [sized(100)], "resources": {"limits": {"memory": "1Gi"}}}, 1024, 0),
        ({"containers": [sized(32)], "initContainers": [sized(96, "memslope-probe")]}, 32, 96),
    ],
)
def test_a_pods_charge(spec, own, sidecar):
    pod = footprint(spec, [native(96, "memslope")])
    assert (pod.own["limits.memory"], pod.sidecar["limits.memory"]) == (own * MIB * 1000, sidecar * MIB * 1000)


def test_overhead_makes_no_limit_and_a_request_defaults_to_the_limit():
    assert footprint({"containers": [sized(1)], "overhead": {"cpu": "250m"}}).own == {
        **dict.fromkeys(("limits.memory", "requests.memory"), MIB * 1000),
        "requests.cpu": 250,
        "pods": 1000,
        "count/pods": 1000,
    }


def test_a_quota_is_read_as_it_is_enforced():
    hard = {"cpu": "2", "requests.cpu": "3", "limits.cpu": "9", "services": "1", "requests.storage": "1Gi"}
    quota = Quota.parse({"metadata": {"name": "q"}, "spec": {"hard": hard}, "status": {"hard": {"limits.cpu": "4"}}})
    assert quota.hard == {"requests.cpu": 2000, "limits.cpu": 4000}


def priority(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [expression]}}


ELSEWHERE = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]}}


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 60}, {}),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, {}, {"containers": [container()]}),
        ({"scopes": ["BestEffort"]}, {"containers": [container()]}, {}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": ELSEWHERE}, {}),
        (priority("In", "high"), {"priorityClassName": "high"}, {"priorityClassName": "low"}),
        (priority("NotIn", "high"), {}, {"priorityClassName": "high"}),
        (priority("Exists"), {"priorityClassName": "low"}, {}),
        (priority("DoesNotExist"), {}, {"priorityClassName": "low"}),
    ],
)
def test_scopes(scope, inside, outside):
    quota = Quota.parse({"metadata": {"name": "q"}, "spec": scope})
    assert [quota.covers(footprint({"containers": [sized(1)]} | spec)) for spec in (inside, outside)] == [True, False]


@pytest.mark.parametrize(
    ("more", "configured", "expected"),
    [
        ({}, {}, "96Mi"),
        ({"nvidia.com/gpu": 1}, {}, "128Mi"),
        ({"nvidia.com/gpu": "8"}, {}, "240Mi"),
        ({"memory": "130Gi"}, {}, "128Mi"),
        ({"nvidia.com/gpu": 16}, {}, "256Mi"),
        ({}, {"memory_request": "200Mi"}, "200Mi"),
        ({"nvidia.com/gpu": 8}, {"memory_limit": "80Mi"}, "80Mi"),
    ],
)
def test_a_sidecar_gets_the_memory_that_it_needs(more, configured, expected):
    spec = {"containers": [container(resources={"limits": {"cpu": 1, "memory": "1Gi"} | more})]}
    resources = sidecar_resources(spec, Resources(**configured))
    assert resources["requests"]["memory"] == resources["limits"]["memory"] == expected


@pytest.mark.parametrize(("options", "expected"), [([], "96Mi"), (["--memory-limit=256Mi"], "256Mi")])
def test_a_stated_limit_is_kept_even_if_it_is_the_default(tmp_path, options, expected):
    manifest = (
        "{apiVersion: v1, kind: Pod, spec: {containers: [{name: a, resources: {limits: {cpu: 1, memory: 1Gi}}}]}}"
    )
    (tmp_path / "pod.yaml").write_text(manifest)
    assert memslope("inject", *options, str(tmp_path / "pod.yaml")).stdout.count(expected) == 2


def test_a_limit_ranges_defaults_for_disk_and_huge_pages_are_not_requested():
    defaults = {"ephemeral-storage": "10Gi", "hugepages-2Mi": "1Gi"}
    entry = {"type": "Container", "default": defaults, "defaultRequest": defaults}
    resources = sidecar_resources({"containers": [sized(100)]}, Resources(), [entry])
    assert [resources["requests"][name] for name in defaults] == ["0Mi", "0"]
    assert [resources["limits"][name] for name in defaults] == ["10240Mi", "0"]
