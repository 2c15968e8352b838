"""Prometheus in a pod of the cluster, asked through the API server."""

import json
from urllib.parse import urlencode

from tests.e2e.harness import HOME, PROMETHEUS_IMAGE, config_map, eventually
from tests.support.chart import load_all
from tests.support.live import ROOT

CONFIG = {"name": "config", "mountPath": "/config"}


def example_scrape_configs():
    """Edited as the example says."""
    text = (ROOT / "examples/prometheus/scrape.yml").read_text().replace("[memslope, default]", f"[{HOME}]")
    return load_all(text)[0]["scrape_configs"]


class Prometheus:
    def __init__(self, cluster, name):
        self._cluster, self._name = cluster, name

    def start(self, scrape_configs, settings=None, files=None, beside=()):
        """`files` go to /config, and the containers `beside` it into its pod."""
        name, config = self._name, {"global": {"scrape_interval": "2s"}, "scrape_configs": scrape_configs}
        container = {
            "name": "prometheus",
            "image": PROMETHEUS_IMAGE,
            "command": ["/bin/prometheus", "--config.file=/config/prometheus.yml", "--storage.tsdb.path=/tmp/data"],
            "volumeMounts": [CONFIG],
            "readinessProbe": {"httpGet": {"path": "/-/ready", "port": 9090}, "periodSeconds": 1},
        }
        spec = {"serviceAccountName": "prometheus", "containers": [container, *beside]}
        spec["volumes"] = [{"name": "config", "configMap": {"name": name}}]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        data = {"prometheus.yml": json.dumps(config | (settings or {})), **(files or {})}
        self._cluster.apply(config_map(name, data=data), pod)
        self._cluster.kubectl("wait", "-n", HOME, "--for=condition=Ready", f"pod/{name}", "--timeout=180s")
        return self

    def api(self, path, **parameters):
        url = f"/api/v1/namespaces/{HOME}/pods/{self._name}:9090/proxy/api/v1/{path}?{urlencode(parameters)}"
        return json.loads(self._cluster.kubectl("get", "--raw", url).stdout)["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def one(self, expression):
        """The labels and the value, as soon as just one series matches."""

        def find():
            found = self.query(expression)
            assert len(found) == 1, f"{expression}: {found}"
            return found[0]["metric"], float(found[0]["value"][1])

        return eventually(find)

    def value(self, expression):
        return self.one(expression)[1]
