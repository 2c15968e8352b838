"""The chart, as Helm renders it, and what the Prometheus operator makes of its PodMonitors."""

import json
import re
import subprocess

from ruamel.yaml import YAML

from tests.support import needs
from tests.support.live import ROOT

CHART = ROOT / "helm/memslope"


def load_all(text):
    """As Kubernetes reads YAML."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return [document for document in yaml.load_all(text) if document]


def template(*options, values=None, namespace="memslope", chart=CHART):
    command = [needs.program("helm"), "template", "memslope", chart, "-n", namespace, "--kube-version=1.29.0", "-f-"]
    return subprocess.run([*command, *options], input=json.dumps(values or {}), capture_output=True, text=True)


def render(*options, **settings):
    done = template(*options, **settings)
    assert done.returncode == 0, done.stderr
    return load_all(done.stdout)


def named(objects, kind, name):
    [found] = [entry for entry in objects if entry["kind"] == kind and entry["metadata"]["name"] == name]
    return found


def scrape_configs(monitor):
    """The operator keeps running pods that match, sets its own labels, and only then applies the monitor's rules."""
    spec, meta = monitor["spec"], "__meta_kubernetes_"
    for number, endpoint in enumerate(spec["podMetricsEndpoints"]):
        wanted = {
            "pod_label_" + re.sub(r"\W", "_", key): value for key, value in spec["selector"]["matchLabels"].items()
        }
        wanted |= {"pod_container_port_name": endpoint["port"]} if "port" in endpoint else {}
        copied = {"namespace": "namespace", "container": "pod_container_name", "pod": "pod_name"}
        yield {
            "job_name": f"podMonitor/{monitor['metadata']['name']}/{number}",
            "honor_labels": endpoint["honorLabels"],
            "sample_limit": spec["sampleLimit"],
            "kubernetes_sd_configs": [
                {"role": "pod", "namespaces": {"names": spec["namespaceSelector"].get("matchNames", [])}}
            ],
            "relabel_configs": [
                {"action": "drop", "source_labels": [f"{meta}pod_phase"], "regex": "Failed|Succeeded"},
                *({"action": "keep", "source_labels": [meta + key], "regex": value} for key, value in wanted.items()),
                *({"source_labels": [meta + source], "target_label": label} for label, source in copied.items()),
                *map(_snake_case, endpoint["relabelings"]),
            ],
            "metric_relabel_configs": list(map(_snake_case, endpoint["metricRelabelings"])),
        }


def _snake_case(rule):
    return {re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key): value for key, value in rule.items()}
