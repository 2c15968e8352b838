import contextlib
import os

import pytest

from tests.e2e.harness import HOME, IMAGE, OURS, Cluster
from tests.e2e.monitoring import Prometheus, example_scrape_configs
from tests.support.chart import render, scrape_configs

SELECTOR = ",".join(f"{key}={value}" for key, value in OURS.items())


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(scope="session")
def cluster():
    if not os.environ.get("E2E_CONTEXT") or not IMAGE:
        pytest.exit("Run `make e2e`. These tests use only a cluster that E2E_CONTEXT names.", returncode=2)
    cluster = Cluster(os.environ["E2E_CONTEXT"])
    # `create` fails on a namespace that is someone else's, which the clean-up would delete.
    cluster.kubectl("create", "namespace", HOME)
    try:
        cluster.namespace(HOME, **{"pod-security.kubernetes.io/enforce": "privileged"})
        yield cluster
    finally:
        with contextlib.suppress(AssertionError):
            cluster.helm("uninstall", HOME)
        cluster.kubectl("delete", "namespaces,clusterroles,clusterrolebindings,pv", "-l", SELECTOR, "--wait=false")


@pytest.fixture(scope="module")
def namespaces(cluster):
    """Makes namespaces whose jobs end with the module."""
    made = []

    def make(name, **labels):
        made.append(cluster.namespace(f"{HOME}-{name}", **labels))
        return made[-1]

    yield make
    for namespace in made:
        print(namespace.kubectl("get", "pods").stdout)
        namespace.kubectl("delete", "jobs,pods", "--all", "--grace-period=1", "--wait=false")


@pytest.fixture(scope="session")
def discovery_rights(cluster):
    role, group = {"name": f"{HOME}-prometheus", "labels": OURS}, "rbac.authorization.k8s.io"
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}]
    binding = {"roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role["name"]}}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "prometheus", "namespace": HOME}]
    cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "prometheus"}},
        {"apiVersion": f"{group}/v1", "kind": "ClusterRole", "metadata": role, "rules": rules},
        {"apiVersion": f"{group}/v1", "kind": "ClusterRoleBinding", "metadata": role, **binding},
    )


@pytest.fixture(scope="session")
def prometheus(cluster, discovery_rights):
    return Prometheus(cluster, "prometheus").start(example_scrape_configs())


@pytest.fixture(scope="session")
def monitored(cluster, discovery_rights):
    """With the chart's PodMonitors, turned into a configuration as the operator would."""
    values = {"podMonitor": {"enabled": True}, "node": {"enabled": True}}
    monitors = [entry for entry in render(values=values, namespace=HOME) if entry["kind"] == "PodMonitor"]
    for monitor in monitors:
        labels = monitor["spec"]["selector"]["matchLabels"]
        labels |= {"app.kubernetes.io/instance": HOME} if "app.kubernetes.io/instance" in labels else {}
    return Prometheus(cluster, "monitored").start([c for monitor in monitors for c in scrape_configs(monitor)])


@pytest.fixture(params=["prometheus", "monitored"])
def either(request):
    return request.getfixturevalue(request.param)
