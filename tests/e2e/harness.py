"""kubectl, Helm and jobs on the cluster that E2E_CONTEXT names."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.chart import CHART

HOME = "memslope-e2e"
"""The namespace of the release and of Prometheus, and the release's name."""
OURS = {"memslope.io/e2e": "true"}
IMAGE = os.environ.get("E2E_IMAGE", "")
PYTHON_IMAGE = os.environ.get("E2E_PYTHON_IMAGE", "docker.io/library/python:3.13-slim")
PROMETHEUS_IMAGE = os.environ.get("E2E_PROMETHEUS_IMAGE", "docker.io/prom/prometheus:v3.5.0")
ALERTMANAGER_IMAGE = os.environ.get("E2E_ALERTMANAGER_IMAGE", "docker.io/prom/alertmanager:v0.28.1")
THROWAWAY = bool(os.environ.get("E2E_THROWAWAY"))
SUSTAIN = 20


def eventually(condition, seconds=180):
    """A failed assertion or command counts as not yet, and is raised when the time is up."""
    end = time.monotonic() + seconds
    while True:
        try:
            result = condition()
            assert result, "the condition never held"
            return result
        except (AssertionError, LookupError):
            if time.monotonic() > end:
                raise
        time.sleep(0.5)


def run(*command, stdin=None, check=True):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
    return done


def plugin(*arguments, check=True):
    """`kubectl memslope`, which kubectl finds on the PATH."""
    path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    return run("env", path, "kubectl", "memslope", f"--context={os.environ['E2E_CONTEXT']}", *arguments, check=check)


class Cluster:
    def __init__(self, context):
        self._context = context

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", f"--context={self._context}", *arguments, stdin=stdin)

    def helm(self, *arguments, stdin=None):
        return run("helm", f"--kube-context={self._context}", f"--namespace={HOME}", *arguments, stdin=stdin)

    def apply(self, *objects, namespace=HOME):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "-n", namespace, "-f-", stdin=listed)

    def get(self, *what, namespace=HOME):
        return json.loads(self.kubectl("get", "-n", namespace, *what, "-ojson").stdout)

    def namespace(self, name, **labels):
        """With the trainers' programs in it."""
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": OURS | labels}})
        program = {
            name: Path(__file__).with_name(name).read_text() for name in ("trainer.py", "finishes.py", "dies.py")
        }
        self.apply(config_map("trainer", data=program), namespace=name)
        eventually(lambda: self.get("serviceaccount/default", namespace=name))
        return Namespace(self, name)

    def install(self, wait=True, **changes):
        self.helm("upgrade", "--install", "--reset-values", HOME, CHART, "-f-", stdin=json.dumps(values(**changes)))
        if wait:
            self.wait_for_injector()

    def wait_for_injector(self):
        """Until no pod of an earlier rollout is left to answer."""
        self.kubectl("rollout", "status", "-n", HOME, f"deployment/{HOME}-injector", "--timeout=180s")
        wanted = self.get(f"deployment/{HOME}-injector")["spec"]["replicas"]
        eventually(lambda: len(self.own_pods("injector")) == wanted)
        eventually(self.injects)

    def injects(self):
        metadata = {"name": "probe", "labels": {"memslope.io/inject": "true"}}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        pod["spec"] = {"containers": [{"name": "main", "image": "none"}]}
        admitted = self.kubectl("create", "-n", HOME, "-f-", "--dry-run=server", "-ojson", stdin=json.dumps(pod))
        return sidecar(json.loads(admitted.stdout))

    def own_pods(self, component):
        return self.get("pods", f"-lapp.kubernetes.io/component={component}")["items"]


class Namespace:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def kubectl(self, *arguments, **settings):
        return self.cluster.kubectl("-n", self.name, *arguments, **settings)

    def apply(self, *objects):
        return self.cluster.apply(*objects, namespace=self.name)

    def get(self, *what):
        return self.cluster.get(*what, namespace=self.name)

    def pod(self, job):
        return eventually(lambda: self.get("pods", f"-lcase={job}")["items"][0])

    def wait_for(self, job, *phases):
        return eventually(lambda: (pod := self.pod(job))["status"]["phase"] in phases and pod, seconds=400)

    def in_sidecar(self, job, code):
        name = self.pod(job)["metadata"]["name"]
        return self.kubectl("exec", name, "-c", "memslope", "--", "python", "-c", code).stdout

    def sidecar_log(self, job):
        return self.kubectl("logs", self.pod(job)["metadata"]["name"], "-c", "memslope").stdout


def values(**changes):
    """The webhook is kept to the tests' namespaces, as the cluster may be a real one."""
    repository, _, tag = IMAGE.rpartition(":")
    base = {
        "image": {"repository": repository, "tag": tag},
        "agent": {"interval": 1, "sustain": f"{SUSTAIN}s"},
        "injector": {"namespaceSelector": {"matchLabels": OURS}},
        "podMonitor": {"enabled": False},
    }
    return base | {key: base[key] | value if key in base else value for key, value in changes.items()}


def config_map(name, **content):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **content}


def trainer(rate=0, seconds=900, memory="512Mi", **fields):
    return {
        "name": "trainer",
        "image": PYTHON_IMAGE,
        "command": ["python", "/job/trainer.py", str(rate), str(seconds)],
        "env": [{"name": "RANK", "value": "3"}],
        "resources": {"requests": {"memory": "32Mi"}, "limits": {"memory": memory}} if memory else {},
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
    } | fields


def job(name, *containers, labels=None, annotations=None, **fields):
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 60, "containers": containers or [trainer()]}
    spec |= fields | {"volumes": [{"name": "job", "configMap": {"name": "trainer"}}, *fields.get("volumes", ())]}
    metadata = {"labels": {"case": name} | (labels or {}), "annotations": annotations or {}}
    body = {"backoffLimit": 0, "template": {"metadata": metadata, "spec": spec}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": body}


def dying_jobs():
    """Three that the kernel kills without a leak, and one that gets a plain SIGKILL."""
    cases = "spike", "too-small", "worker", "kill-9"
    return [job(how, trainer(command=["python", "/job/dies.py", how], memory="160Mi")) for how in cases]


def sidecar(pod):
    return next((c for c in pod["spec"].get("initContainers", ()) if c["name"] == "memslope"), None)


def status(pod, container):
    statuses = [*pod["status"].get("containerStatuses", ()), *pod["status"].get("initContainerStatuses", ())]
    return {entry["name"]: entry for entry in statuses}[container]
