"""The injector's admission on the stand-in API server, with the API server's own part in enforcing quotas."""

import base64
import itertools
import json
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import jsonpatch

from memslope.kube.api import from_kubeconfig
from memslope.kube.pods import find_sidecar, quantity
from memslope.kube.webhook import cache, constraints, runtime_class
from memslope.kube.webhook.admission import Lookups, review
from memslope.kube.webhook.constraints import NamespaceChecker
from memslope.kube.webhook.jobs import JobLookup
from memslope.kube.webhook.quota import check
from memslope.kube.webhook.quota.check import QuotaCheck
from memslope.kube.webhook.quota.refusals import Refusals
from memslope.kube.webhook.runtime_class import RuntimeClassCheck
from tests.support.fake_kube_api import FakeKubeApi
from tests.support.pods import SETTINGS, container

SIDECAR_MIB = 96


def template(mib=256, labels=None, **spec):
    """That of a Guaranteed pod."""
    size = {"cpu": "50m", "memory": f"{mib}Mi"}
    containers = [container(resources={"requests": size, "limits": size})]
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": containers, **spec}}


def reference(found):
    return {key: (found | found["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}


def pod_of(owner, made_from=None, labels=None):
    made_from = made_from or owner["spec"]["template"]
    metadata = {
        "generateName": owner["metadata"]["name"] + "-",
        "labels": made_from["metadata"]["labels"] | (labels or {}),
        "ownerReferences": [reference(owner) | {"controller": True}],
    }
    return made_from | {"metadata": made_from["metadata"] | metadata}


class Admitted(NamedTuple):
    pod: dict
    outcome: str
    warnings: list

    @property
    def has_sidecar(self):
        return bool(find_sidecar(self.pod["spec"]))

    @property
    def left_out(self):
        return self.pod["metadata"].get("labels", {}).get("memslope.io/left-out")


class QuotaCluster(FakeKubeApi):
    """One opted-in namespace, ml. Of a quota's resources it enforces limits.memory, for pods without init steps."""

    def __init__(self, directory):
        super().__init__(directory)
        self.api = from_kubeconfig(str(self.kubeconfig), None, ()).api
        self.lookups, self._numbers = self.new_replica(), itertools.count()

    def new_replica(self):
        api = self.api
        namespaces = NamespaceChecker(api, "memslope", ())
        return Lookups(namespaces, JobLookup(api), QuotaCheck(api), Refusals(api), RuntimeClassCheck(api))

    def quota(self, mib, name="q", used=None, more=None, **spec):
        hard = {"limits.memory": f"{mib}Mi", **(more or {})}
        status = {"hard": hard, "used": {"limits.memory": str(self._used()), **(used or {})}}
        self.create(
            "resourcequotas", "ml", {"metadata": {"name": name}, "spec": {"hard": hard, **spec}, "status": status}
        )

    def add(self, api_version, kind, name, spec, plural=None):
        found = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return self.create(plural or f"{kind.lower()}s", "ml", found)

    def job(self, name, pods, made_from=None, **spec):
        made_from = made_from or template()
        made_from["metadata"]["labels"]["batch.kubernetes.io/job-name"] = name
        return self.add("batch/v1", "Job", name, {"parallelism": pods, "template": made_from, **spec})

    def admit(self, pod, lookups=None, settings=SETTINGS, **fields):
        request = {"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "ml", "object": pod}
        body = json.dumps({"request": request | fields}).encode()
        admission = review(body, settings, lookups or self.lookups, namespace_opted_in=True)
        response = json.loads(admission.response)["response"]
        assert admission.outcome != "error", response
        patch = json.loads(base64.b64decode(response["patch"])) if "patch" in response else []
        return Admitted(jsonpatch.apply_patch(pod, patch), admission.outcome, response.get("warnings", []))

    def store(self, pod):
        """The stored pod, or None if a quota refuses it."""
        for quota in self.list("resourcequotas"):
            used, hard = (quantity(quota["status"][key]["limits.memory"]) for key in ("used", "hard"))
            if used + memory_limit(pod) > hard:
                return None
        name = pod["metadata"].get("name") or f"{pod['metadata']['generateName']}{next(self._numbers):05}"
        stored = self.create("pods", "ml", pod | {"metadata": pod["metadata"] | {"name": name}})
        self.update_status()
        return stored

    def start(self, pods, **options):
        """Admit and store each pod in turn. Counts those with the sidecar, those without, and those refused."""
        stored = [self.store(self.admit(pod, **options).pod) for pod in pods]
        return Counter("refused" if not pod else "with" if find_sidecar(pod["spec"]) else "without" for pod in stored)

    def update_status(self):
        used = {"status": {"used": {"limits.memory": str(self._used())}}}
        for quota in self.list("resourcequotas"):
            self.patch("resourcequotas", "ml", quota["metadata"]["name"], used)

    def _used(self):
        ended = "Succeeded", "Failed"
        return sum(memory_limit(pod) for pod in self.list("pods") if pod.get("status", {}).get("phase") not in ended)


def memory_limit(pod):
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    return sum(quantity(one.get("resources", {}).get("limits", {}).get("memory", 0)) for one in containers)


@contextmanager
def quota_cluster(directory, monkeypatch):
    """One in which time plays no part: nothing times out, is cached or counts as starting, unless a test says so."""
    for module in constraints, check, runtime_class:
        monkeypatch.setattr(module, "API_TIMEOUT", 60)
    monkeypatch.setattr(cache, "CACHE_SECONDS", 0)
    monkeypatch.setattr(check, "_STARTING_SECONDS", 0)
    monkeypatch.setattr(check, "_GATHER_SECONDS", 0)
    running = QuotaCluster(directory)
    try:
        yield running
    finally:
        running.close()
