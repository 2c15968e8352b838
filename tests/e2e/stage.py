"""Objects on the real API server that no kubelet runs, and controllers as local processes that watch them."""

import json
import time
import urllib.error
import urllib.request
from http import HTTPStatus

from memslope.kube.controller.objects import Ref, format_time, pods_path
from tests.support.fleet import serve
from tests.support.live import LISTEN, MEMSLOPE

RESTART = {"memslope.io/action": "restart"}
UNSCHEDULED = {"schedulerName": "nobody", "containers": [{"name": "trainer", "image": "none"}]}
KINDS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
}


def template(name, restart_policy="Never", labels=None):
    metadata = {"labels": {"case": name, **(labels or {})}, "annotations": RESTART}
    return {"metadata": metadata, "spec": UNSCHEDULED | {"restartPolicy": restart_policy}}


def owned_by(owner):
    names = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "controller": True}
    return {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **names}]}


class Stage:
    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace

    def create(self, kind, name, spec, **metadata):
        path = Ref(KINDS[kind], kind, "", "").path(self.namespace) if kind in KINDS else pods_path(self.namespace)
        body = {"apiVersion": KINDS.get(kind, "v1"), "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
        return self.api.create(path.rstrip("/"), body)

    def pods(self, case):
        return self.api.get(pods_path(self.namespace), {"labelSelector": f"case={case}"})["items"]

    def start(self, pod):
        """As a kubelet would have, an hour ago."""
        running = {"name": "trainer", "state": {"running": {"startedAt": format_time(time.time() - 3600)}}}
        self.set_status(
            pod, phase="Running", containerStatuses=[running], conditions=[{"type": "Ready", "status": "True"}]
        )

    def set_status(self, pod, **status):
        self.api.merge(f"{pods_path(self.namespace, pod['metadata']['name'])}/status", {"status": status})

    def events(self, reason, kind="Pod"):
        query = {"fieldSelector": f"reason={reason},involvedObject.kind={kind}"}
        return self.api.get(f"/api/v1/namespaces/{self.namespace}/events", query)["items"]


class Gate:
    """Stands between controllers and `kubectl proxy`. `intercept` may answer a request itself, or call `forward`."""

    def __init__(self, upstream, directory):
        self._upstream, self.evictions, self.writes = upstream, [], []
        self.intercept = lambda request: None
        self._server = serve(lambda request: self.intercept(request) or self.forward(request))
        self.kubeconfig = directory / "gate.json"
        config = {"clusters": [{"name": "gate", "cluster": {"server": self._server.url}}], "current-context": "gate"}
        self.kubeconfig.write_text(
            json.dumps(config | {"contexts": [{"name": "gate", "context": {"cluster": "gate"}}]})
        )

    def forward(self, request):
        if "watch=1" in request.path and "labelSelector" in request.path:
            # An answer is passed on whole, which for the watch for deaths would take minutes.
            return HTTPStatus.OK, b""
        headers = {name: request.headers[name] for name in ("Content-Type", "Accept")}
        onward = urllib.request.Request(
            self._upstream + request.path, request.body or None, headers, method=request.command
        )
        try:
            response = urllib.request.urlopen(onward)
        except urllib.error.HTTPError as error:
            response = error
        if request.command == "PATCH" and "/pods/" in request.path:
            self.writes.append(request.path)
        if is_eviction(request) and response.status == HTTPStatus.CREATED:
            self.evictions.append(json.loads(request.body)["metadata"]["name"])
        with response:
            return response.status, response.read()

    def close(self):
        self._server.shutdown()


def is_eviction(request):
    return "/eviction" in request.path and b"dryRun" not in request.body


def controller_command(namespace, prometheus, *options):
    places = f"--own-namespace={namespace}", f"--watch-namespace={namespace}", f"--prometheus-url={prometheus}"
    return *MEMSLOPE, "controller", *LISTEN, *places, "--min-leak-age=1m", *options
