import json
import re
import shutil
import subprocess

import pytest

from memslope import __version__
from memslope.cli.agent import agent
from memslope.cli.controller import controller
from memslope.cli.injector import injector
from memslope.cli.sidecar_options import sidecar_settings
from memslope.kube.injection.resources import Resources
from tests.support import needs
from tests.support.chart import CHART, load_all, named, render, scrape_configs, template
from tests.support.live import ROOT
from tests.support.pods import variables

SCENARIOS = sorted(CHART.glob("ci/*-values.yaml"))
EVERYTHING = f"-f{CHART}/ci/everything-values.yaml"
CONTROLLER = "controller.enabled=true,controller.prometheusUrl=http://prometheus:9090"


def main_container(objects, kind, name):
    return named(objects, kind, name)["spec"]["template"]["spec"]["containers"][0]


def injected_with(*options, **values):
    arguments = main_container(render(*options, values=values), "Deployment", "memslope-injector")["args"]
    return sidecar_settings(injector.make_context("injector", arguments[1:]).params)


def kinds(objects):
    return {entry["kind"] for entry in objects}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: path.stem)
def test_each_scenario_lints_and_renders_the_same_twice(scenario):
    subprocess.run([needs.program("helm"), "lint", "--strict", CHART, "-f", scenario], check=True)
    assert render(f"-f{scenario}") == render(f"-f{scenario}") != []


def test_the_defaults_are_the_commands():
    settings = injected_with()
    assert (settings.image, settings.resources) == (f"memslope:{__version__}", Resources())
    assert settings.variables == {"MEMSLOPE_INTERVAL": "5s", "MEMSLOPE_SUSTAIN": "10m"}
    assert load_all((CHART / "Chart.yaml").read_text())[0]["version"] == __version__


def test_values_reach_the_injector():
    settings = injected_with(EVERYTHING, image={"tag": 20261225}, agent={"runAsNonRoot": True})
    assert (settings.image, settings.pull_secrets, settings.non_root) == ("memslope:20261225", ("registry",), True)
    assert (settings.runtime_class, settings.tls_secret) == ("nvidia", "memslope-metrics-tls")
    assert settings.variables.items() >= {"MEMSLOPE_INTERVAL": "0.5", "MEMSLOPE_MAX_PROCESSES": "64"}.items()
    assert injected_with(image={"digest": "sha256:" + "a" * 64}).image == "memslope@sha256:" + "a" * 64


def controller_options(*options):
    arguments = main_container(render(*options), "Deployment", "memslope-controller")["args"]
    return controller.make_context("controller", arguments[1:]).params


def test_values_reach_the_controller():
    defaults = controller.make_context("controller", ["--prometheus-url=http://prometheus:9090"]).params
    assert controller_options(f"--set={CONTROLLER}") == defaults
    taken = controller_options(EVERYTHING, "--set=controller.restart.minLeakAge=0,controller.restart.horizon=2h")
    expected = {"enabled": True, "min_leak_age": 0, "horizon": 7200, "watch_namespace": ("ml", "vision")}
    assert (
        taken.items() >= (expected | {"prometheus_tenant": "research", "prometheus_label": ('cluster="east"',)}).items()
    )


def log_settings(objects):
    """The level and format of the injector, the controller and the node agent."""
    daemons = ("Deployment", "injector"), ("Deployment", "controller"), ("DaemonSet", "node")
    containers = [main_container(objects, kind, f"memslope-{name}") for kind, name in daemons]
    # A released image would refuse the flags.
    assert not any(argument.startswith("--log") for container in containers for argument in container["args"])
    return [(found["MEMSLOPE_LOG_LEVEL"], found["MEMSLOPE_LOG_FORMAT"]) for found in map(variables, containers)]


def test_log_settings_reach_every_daemon():
    assert log_settings(render(f"--set={CONTROLLER},node.enabled=true")) == [("info", "text")] * 3
    assert log_settings(render(EVERYTHING)) == [("debug", "json")] * 3
    expected = {"MEMSLOPE_LOG_LEVEL": "debug", "MEMSLOPE_LOG_FORMAT": "json"}
    assert injected_with(EVERYTHING).variables.items() >= expected.items()
    assert "MEMSLOPE_LOG_LEVEL" not in injected_with(logFormat="json").variables


def test_agent_env_overrides_the_log_settings():
    own = "--set=agent.env.MEMSLOPE_LOG_LEVEL=error"
    assert injected_with(EVERYTHING, own).variables["MEMSLOPE_LOG_LEVEL"] == "error"
    assert log_settings(render(EVERYTHING, own)) == [("debug", "json"), ("debug", "json"), ("error", "json")]


def test_values_that_are_reused_from_before_the_log_settings(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    defaults = load_all((CHART / "values.yaml").read_text())[0]
    del defaults["logLevel"], defaults["logFormat"]
    (chart / "values.yaml").write_text(json.dumps(defaults))
    option = f"--set={CONTROLLER},node.enabled=true,prometheusRule.enabled=true"
    assert render(option, chart=chart) == render(option)


def test_values_that_are_reused_from_before_the_controller(tmp_path):
    """Helm then has none of the newer defaults."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "values.yaml").write_text(
        json.dumps(load_all((CHART / "values.yaml").read_text())[0] | {"controller": None}).replace(
            ', "controller": null', ""
        )
    )
    command = [needs.program("helm"), "template", chart, "--kube-version=1.29.0", "--set=prometheusRule.enabled=true"]
    rendered = [
        subprocess.run([*command, *more], capture_output=True, text=True, check=True).stdout
        for more in ([], [f"--set={CONTROLLER}"])
    ]
    assert ["--prometheus-url" in text for text in rendered] == [False, True]


@pytest.mark.parametrize(
    ("enabled", "dry_run", "evicts"), [(False, False, False), (True, True, False), (True, False, True)]
)
def test_the_controller_may_evict_only_when_restarts_are_on(enabled, dry_run, evicts):
    objects = render(f"--set={CONTROLLER}", values={"controller": {"restart": {"enabled": enabled, "dryRun": dry_run}}})
    rules = named(objects, "ClusterRole", "memslope-controller")["rules"]
    assert writes(rules) == {("pods", "patch"), ("events", "create"), *[("pods/eviction", "create")] * evicts}


def test_the_controllers_rights_can_end_at_namespaces():
    bindings = [
        entry
        for entry in render(EVERYTHING)
        if entry.get("roleRef", {}).items() >= {"kind": "ClusterRole", "name": "memslope-controller"}.items()
    ]
    assert [(entry["kind"], entry["metadata"]["namespace"]) for entry in bindings] == [
        ("RoleBinding", "ml"),
        ("RoleBinding", "vision"),
    ]


def test_values_reach_the_node_agent(monkeypatch):
    container = main_container(render(EVERYTHING, "--set=node.gpuPods=false"), "DaemonSet", "memslope-node")
    for name, value in variables(container).items():
        monkeypatch.setenv(name, value or "from-the-pod")
    taken = agent.make_context("agent", container["args"][1:]).params
    expected = {"node": True, "gpu_pods": False, "pod_selector": "team in (ml, research)", "interval": 0.5}
    assert taken.items() >= (expected | {"node_name": "from-the-pod", "max_processes": 64}).items()


@pytest.mark.parametrize(
    ("access", "node", "routes"),
    [
        ("auto", {}, (True, True)),
        ("auto", {"enabled": True}, (False, False)),
        ("auto", {"enabled": True, "gpuPods": False, "podSelector": "a=b"}, (True, True)),
        ("always", {"enabled": True}, (True, True)),
        ("claim", {}, (True, False)),
        ("none", {}, (False, False)),
    ],
)
def test_gpus_are_left_to_a_node_agent_that_has_them_all(access, node, routes):
    settings = injected_with(agent={"gpuAccess": access}, node=node)
    assert (settings.share_claims, settings.use_toolkit) == routes


def test_pod_monitors_need_the_operator_or_an_explicit_value():
    operator = "--api-versions=monitoring.coreos.com/v1/PodMonitor"
    assert "PodMonitor" not in kinds(render()) | kinds(render(operator, "--set=podMonitor.enabled=false"))
    assert "PodMonitor" in kinds(render(operator))
    monitors = [entry for entry in render(EVERYTHING) if entry["kind"] == "PodMonitor"]
    assert {monitor["metadata"]["labels"]["release"] for monitor in monitors} == {"monitoring"}
    honouring = [m for m in monitors if any(e["honorLabels"] for e in m["spec"]["podMetricsEndpoints"])]
    assert {m["metadata"]["name"]: m["spec"]["namespaceSelector"] for m in honouring} == {
        name: {"matchNames": ["memslope"]} for name in ("memslope-node", "memslope-controller")
    }


def test_scrapes_keep_only_memslopes_metrics_and_its_process_metrics():
    monitors = [entry for entry in render(EVERYTHING) if entry["kind"] == "PodMonitor"]
    jobs = [job for monitor in monitors for job in scrape_configs(monitor)]
    jobs += load_all((ROOT / "examples/prometheus/scrape.yml").read_text())[0]["scrape_configs"]
    kept = ["memslope_internal_errors_total", "memslope_collector_duration_seconds", "process_resident_memory_bytes"]
    for job in jobs:
        [rule] = job["metric_relabel_configs"]
        assert [name for name in (*kept, "up", "kube_pod_status_phase") if re.fullmatch(rule["regex"], name)] == kept


def writes(rules):
    verbs = ((name, verb) for rule in rules for name in rule["resources"] for verb in rule["verbs"])
    return {(name, verb) for name, verb in verbs if verb not in ("get", "list", "watch")}


def test_secrets_and_writes_but_events_are_granted_only_by_name():
    rules = [rule for entry in render(EVERYTHING, "--set=controller.enabled=false") for rule in entry.get("rules", ())]
    unnamed = [rule for rule in rules if not rule.get("resourceNames")]
    kinds_read = {name for rule in unnamed for name in rule["resources"] if not name.endswith("jobs")}
    workloads = {"deployments", "replicasets", "statefulsets", "jobsets", "rayclusters", "leaderworkersets"}
    assert kinds_read == {"limitranges", "resourcequotas", "namespaces", "pods", "events", *workloads}
    assert writes(unnamed) == {("events", "create"), ("events", "patch")}


def test_with_cert_manager_the_injector_writes_only_events():
    objects = render(f"-f{CHART}/ci/cert-manager-values.yaml")
    assert "Secret" not in kinds(objects)
    assert writes(rule for entry in objects for rule in entry.get("rules", ())) == {
        ("events", "create"),
        ("events", "patch"),
    }
    certificate = named(objects, "Certificate", "memslope-injector")["spec"]
    assert certificate["dnsNames"] == ["memslope-injector.memslope.svc"]
    assert named(objects, "Issuer", certificate["issuerRef"]["name"])
    [volume] = named(objects, "Deployment", "memslope-injector")["spec"]["template"]["spec"]["volumes"]
    assert volume["secret"]["secretName"] == certificate["secretName"]
    annotations = named(objects, "MutatingWebhookConfiguration", "memslope-injector")["metadata"]["annotations"]
    assert annotations == {"cert-manager.io/inject-ca-from": "memslope/memslope-injector"}


def test_the_dashboards_are_provisioned():
    provisioned = named(render(), "ConfigMap", "memslope-dashboards")
    assert provisioned["metadata"]["labels"]["grafana_dashboard"] == "1"
    boards = {path.name: json.loads(path.read_text()) for path in ROOT.glob("grafana/*.json")}
    assert {name: json.loads(text) for name, text in provisioned["data"].items()} == boards != {}


def test_no_network_policy_selects_a_job():
    policies = [entry["spec"] for entry in render(EVERYTHING) if entry["kind"] == "NetworkPolicy"]
    assert [policy["podSelector"]["matchLabels"]["app.kubernetes.io/name"] for policy in policies] == ["memslope"] * 3


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=agent.sustain=soon", "sustain"),
        ("--set=agent.intervall=5s", "intervall"),
        ("--set=agent.resources.limits.memory=1GB", "memory"),
        ("--set=node.enabled=true,node.gpuPods=false", "would watch no pod"),
        ("--set=prometheusRule.enabled=true,prometheusRule.disabled={Leak}", "The alerts are MemslopeAgentDown, "),
        ("--set=prometheusRule.nearLimit=4", "nearLimit"),
        ("--set=controller.enabled=true", "controller.prometheusUrl is needed"),
        ("--set=controller.restart.horizon=soon", "horizon"),
        (f"--set={CONTROLLER},controller.prometheus.tokenSecret=a,controller.prometheus.basicAuthSecret=b", "only one"),
        ("--set=logLevel=loud", "logLevel"),
        ("--set=logFormat=xml", "logFormat"),
        ("--kube-version=1.28.0", "1.29"),
    ],
)
def test_mistakes_are_refused(option, cause):
    done = template(option)
    assert done.returncode
    assert cause in done.stderr


def test_every_value_is_in_the_table():
    documented = set(re.findall(r"`([\w.*]+)`", (CHART / "README.md").read_text()))

    def missing(values, path):
        if path in documented or f"*.{path.partition('.')[2]}" in documented:
            return []
        if not isinstance(values, dict) or not values:
            return [path]
        return [name for key, value in values.items() for name in missing(value, f"{path}.{key}".lstrip("."))]

    assert missing(load_all((CHART / "values.yaml").read_text())[0], "") == []
