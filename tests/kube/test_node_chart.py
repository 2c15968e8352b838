"""The node agent's DaemonSet: its AppArmor profile, its state, its rollout and its owner labels."""

import pytest

from memslope.cli.agent import agent
from tests.support.chart import named, render
from tests.support.pods import variables

ANNOTATION = "container.apparmor.security.beta.kubernetes.io/agent"


def daemonset(*options, node=(), **values):
    only = "--show-only=templates/node/daemonset.yaml"
    return named(
        render(only, *options, values={"node": {"enabled": True, **dict(node)}, **values}), "DaemonSet", "memslope-node"
    )["spec"]


@pytest.mark.parametrize(
    ("version", "node", "annotation", "field"),
    [
        ("1.29.4-eks-1", {}, "unconfined", None),
        ("1.30.0-gke.1", {"securityContext": None}, None, {"type": "Unconfined"}),
        ("1.34.0", {"podAnnotations": {ANNOTATION: "localhost/ours"}}, "localhost/ours", None),
        (
            "1.29.0",
            {"securityContext": {"appArmorProfile": {"type": "RuntimeDefault"}}},
            None,
            {"type": "RuntimeDefault"},
        ),
    ],
)
def test_it_is_unconfined_in_one_place_unless_the_user_says_otherwise(version, node, annotation, field):
    template = daemonset(f"--kube-version={version}", node=node)["template"]
    assert template["metadata"]["annotations"].get(ANNOTATION) == annotation
    assert template["spec"]["containers"][0]["securityContext"].get("appArmorProfile") == field


@pytest.mark.parametrize(
    ("path", "expected"),
    [(None, "/var/lib/memslope/memslope/memslope"), ("/mnt/data/", "/mnt/data/memslope/memslope"), ("", None)],
)
def test_each_release_has_its_own_state_on_the_node(path, expected):
    """A value that is unset is as after `helm upgrade --reuse-values` from release 0.1.0."""
    spec = daemonset(node={"statePath": path, "updateStrategy": None})
    [volume] = spec["template"]["spec"]["volumes"]
    assert (volume.get("hostPath", {}).get("path"), "emptyDir" in volume) == (expected, expected is None)
    assert spec["updateStrategy"]["rollingUpdate"]["maxUnavailable"] == 0


def test_the_owner_labels_reach_it(monkeypatch):
    [container] = daemonset(ownerLabels=["team", "acme.io/app"])["template"]["spec"]["containers"]
    monkeypatch.setenv("MEMSLOPE_OWNER_LABEL", variables(container)["MEMSLOPE_OWNER_LABEL"])
    taken = agent.make_context("agent", container["args"][1:]).params["owner_label"]
    assert dict(taken) == {"team": "team", "acme_io_app": "acme.io/app"}
