"""How the chart has its components scraped: by the Prometheus operator, and by Google Managed Prometheus."""

import json
import re
import shutil

import pytest

from memslope.cli.controller import controller
from tests.support.chart import CHART, load_all, named, render, scrape_configs, template
from tests.support.live import ROOT
from tests.support.pods import variables

ALL = {
    "podMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True},
    "node": {"enabled": True},
    "controller": {"enabled": True, "prometheusUrl": "http://prometheus:9090"},
}
OWNERS = {"ownerLabels": ["team", "app.kubernetes.io/part-of", "group"]}
OWNER_NAMES = {"team": "team", "app_kubernetes_io_part_of": "app.kubernetes.io/part-of", "label_group": "group"}
LIMITS = {"sidecar": 20_000, "node": 200_000, "injector": 200_000, "controller": 200_000}


def of_kind(kind, objects):
    return {entry["metadata"]["name"].removeprefix("memslope-"): entry for entry in objects if entry["kind"] == kind}


def monitors(**settings):
    return of_kind("PodMonitor", render(values=ALL | OWNERS | {"podMonitor": {"enabled": True} | settings}))


def copied_labels(job):
    rules = (rule for rule in job["relabel_configs"] if rule.get("source_labels") and "target_label" in rule)
    return {rule["target_label"]: rule["source_labels"][0].removeprefix("__meta_kubernetes_") for rule in rules}


def test_a_sidecar_gets_its_owner_and_node_and_no_daemon_lends_its_own():
    found = monitors()
    owners = {name: "pod_label_" + re.sub(r"\W", "_", key) for name, key in OWNER_NAMES.items()}
    for job in scrape_configs(found.pop("sidecar")):
        assert copied_labels(job).items() >= (owners | {"node": "pod_node_name"}).items()
    for component, monitor in found.items():
        [job] = scrape_configs(monitor)
        assert copied_labels(job).keys() & {"node", *owners} == ({"node"} if component == "node" else set())


def test_owner_labels_reach_a_daemon(monkeypatch):
    deployment = named(render(values=ALL | OWNERS), "Deployment", "memslope-controller")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    monkeypatch.setenv("MEMSLOPE_OWNER_LABEL", variables(container)["MEMSLOPE_OWNER_LABEL"])
    assert dict(controller.make_context("controller", container["args"][1:]).params["owner_label"]) == OWNER_NAMES


@pytest.mark.parametrize(
    ("labels", "cause"), [(["a.b", "a-b"], "would both become the label a_b"), (["a b"], "ownerLabels"), ("a", "array")]
)
def test_bad_owner_labels_are_refused(labels, cause):
    done = template(values=ALL | {"ownerLabels": labels})
    assert done.returncode
    assert cause in done.stderr


def test_the_users_relabelings_follow_the_charts():
    own = {"targetLabel": "cluster", "replacement": "east"}
    drop = {"action": "drop", "sourceLabels": ["__name__"], "regex": "memslope_process_.+"}
    changed, plain = monitors(relabelings=[own], metricRelabelings=[drop], scrapeTimeout="5s"), monitors()
    assert changed.keys() == LIMITS.keys()
    for component, monitor in changed.items():
        pairs = zip(
            monitor["spec"]["podMetricsEndpoints"], plain[component]["spec"]["podMetricsEndpoints"], strict=True
        )
        for endpoint, usual in pairs:
            assert endpoint == usual | {
                "relabelings": [*usual["relabelings"], own],
                "metricRelabelings": [*usual["metricRelabelings"], drop],
                "scrapeTimeout": "5s",
            }


def test_sample_limits():
    def limits(**settings):
        return {component: monitor["spec"]["sampleLimit"] for component, monitor in monitors(**settings).items()}

    example = load_all((ROOT / "examples/prometheus/scrape.yml").read_text())[0]["scrape_configs"]
    assert limits() == LIMITS == {job["job_name"].removeprefix("memslope-"): job["sample_limit"] for job in example}
    assert limits(sampleLimit=0, daemonSampleLimit=2_000_000) == dict.fromkeys(LIMITS, 2_000_000) | {"sidecar": 0}


def test_values_that_are_reused_from_the_first_release(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    defaults = load_all((CHART / "values.yaml").read_text())[0]
    del defaults["ownerLabels"], defaults["googleManagedPrometheus"]
    defaults["podMonitor"] = {
        key: defaults["podMonitor"][key] for key in ("enabled", "labels", "interval", "tlsConfig")
    }
    del defaults["prometheusRule"]["compatibility"]
    (chart / "values.yaml").write_text(json.dumps(defaults))
    assert render(values=ALL, chart=chart) == render(values=ALL)


def test_google_managed_prometheus_gets_the_job_names_and_the_labels_that_the_rules_expect():
    values = ALL | OWNERS | {"googleManagedPrometheus": {"enabled": True}, "fullnameOverride": "other"}
    objects = render(values=values)
    assert named(objects, "ClusterRules", "other")["spec"] == named(objects, "PrometheusRule", "other")["spec"]
    # Google's PromQL needs each metric's exact name.
    assert "__name__" not in json.dumps(named(objects, "ClusterRules", "other"))
    found = {name: entry["spec"] for name, entry in of_kind("ClusterPodMonitoring", objects).items()}
    assert {name: spec["limits"]["samples"] for name, spec in found.items()} == LIMITS
    assert {name: spec["targetLabels"]["metadata"] for name, spec in found.items()} == {
        "sidecar": ["namespace", "pod", "node"],
        "injector": ["namespace", "pod"],
        "node": ["node"],
        "controller": [],
    }
    from_pod = {entry["to"]: entry["from"] for entry in found["sidecar"]["targetLabels"]["fromPod"]}
    assert from_pod == OWNER_NAMES | {"action": "memslope.io/action"}
