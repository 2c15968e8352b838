"""A small Kubernetes API server on loopback, with the rules that the controller's safety rests on.

It has resourceVersion conflicts, merge patches, selectors, pages, watches and the Eviction API with UID preconditions,
disruption budgets and dry runs. It runs no controllers: a test plays the kubelet and the Job controller.
"""

import copy
import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(/eviction)?")
_CONTENT_TYPES = {"POST": "application/json", "PATCH": "application/strategic-merge-patch+json"}


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: dict | None

    @property
    def evicts(self):
        return self.path.endswith("/eviction") and "dryRun" not in self.query


def failure(code, message, cause=None, **details):
    causes = [{"reason": cause, "message": message}] if cause else []
    return code, {"kind": "Status", "code": code, "message": message, "details": {"causes": causes, **details}}


def timestamp(seconds_ago=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))


class FakeKubeApi:
    """`intercept` sees each Call first. It may return (status, body) or (status, body, headers).

    A status of None drops the connection.
    """

    def __init__(self, directory, tls=None):
        self.calls, self.evicted, self.budgeted = [], [], set()
        self.intercept = lambda call: None
        self._objects, self._history, self._versions, self._lock = {}, [], itertools.count(1), threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.kubeconfig = directory / "kubeconfig"
        cluster = {"name": "fake", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}
        context = {"name": "fake", "context": {"cluster": "fake", "namespace": "memslope"}}
        self.kubeconfig.write_text(
            json.dumps({"clusters": [cluster], "contexts": [context], "current-context": "fake"})
        )
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def get(self, plural, namespace, name):
        return copy.deepcopy(self._objects.get((plural, namespace, name)))

    def list(self, plural, namespace=None):
        with self._lock:
            return [self.get(*key) for key in self._objects if key[0] == plural and namespace in (None, key[1])]

    def create(self, plural, namespace, body):
        defaults = {"namespace": namespace, "uid": f"uid-{next(self._versions)}", "creationTimestamp": timestamp()}
        key = plural, namespace, body["metadata"]["name"]
        return self._store(key, body | {"metadata": defaults | body["metadata"]})

    def patch(self, plural, namespace, name, patch):
        with self._lock:
            return self._store((plural, namespace, name), _merge(self.get(plural, namespace, name), patch))

    def delete(self, plural, namespace, name):
        with self._lock:
            last = self._objects.pop(key := (plural, namespace, name))
            metadata = last["metadata"] | {"resourceVersion": str(next(self._versions))}
            self._history.append(("DELETED", key, last | {"metadata": metadata}))

    def answer(self, call):
        namespace, plural, name, eviction = _PATH.fullmatch(call.path).groups()
        if call.body is not None and call.headers["Content-Type"] != _CONTENT_TYPES[call.method]:
            return failure(415, "unsupported media type")
        with self._lock:
            if not name:
                return self._answer_collection(call, plural, namespace)
            if not (found := self.get(plural, namespace, name)):
                return failure(404, f'{plural} "{name}" not found')
            if eviction:
                return self._evict(call, found["metadata"])
            if call.method == "GET":
                return 200, found
            if call.body.get("metadata", {}).get("resourceVersion") not in (None, found["metadata"]["resourceVersion"]):
                return failure(409, "the object has been modified")
            return 200, self.patch(plural, namespace, name, call.body)

    def _answer_collection(self, call, plural, namespace):
        if call.method == "POST":
            if self.get(plural, namespace, call.body["metadata"]["name"]):
                return failure(409, "already exists")
            return 201, self.create(plural, namespace, call.body)
        if "watch" in call.query:
            since = int(call.query["resourceVersion"])
            events = (
                {"type": kind, "object": found}
                for kind, key, found in self._history
                if key[0] == plural and namespace in (None, key[1]) and _selects(call.query, found)
                if int(found["metadata"]["resourceVersion"]) > since
            )
            return 200, "".join(f"{json.dumps(event)}\n" for event in events).encode()
        items = [found for found in self.list(plural, namespace) if _selects(call.query, found)]
        start = int(call.query.get("continue", 0))
        end = start + int(call.query.get("limit", len(items)))
        metadata = {"resourceVersion": str(next(self._versions)), **({"continue": str(end)} if items[end:] else {})}
        return 200, {"metadata": metadata, "items": items[start:end]}

    def _evict(self, call, pod):
        if call.body.get("deleteOptions", {}).get("preconditions", {}).get("uid") not in (None, pod["uid"]):
            return failure(409, "Precondition failed: UID in precondition differs")
        if pod["name"] in self.budgeted:
            return failure(429, "The disruption budget hold needs 1 healthy pods", "DisruptionBudget")
        if call.evicts:
            self.evicted.append(pod["name"])
            self.patch("pods", pod["namespace"], pod["name"], {"metadata": {"deletionTimestamp": timestamp()}})
        return 201, {"kind": "Status", "status": "Success"}

    def _store(self, key, found):
        with self._lock:
            found["metadata"]["resourceVersion"] = str(next(self._versions))
            self._objects[key] = found
            self._history.append(("MODIFIED", key, found))
            return self.get(*key)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        api, url = self.server.api, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), self.headers, json.loads(body or "null"))
        api.calls.append(call)
        status, answer, *headers = api.intercept(call) or api.answer(call)
        if status is None:
            self.close_connection = True
            return
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = answer  # noqa: N815

    def log_message(self, *_):
        pass


def _merge(target, patch):
    if not isinstance(patch, dict):
        return patch
    merged = dict(target or {})
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value)
    return merged


def _selects(query, found):
    labels = found["metadata"].get("labels", {})
    fields = {"metadata.name": found["metadata"]["name"], "status.phase": found.get("status", {}).get("phase")}
    fields |= {"type": found.get("type"), "status.successful": str(found.get("status", {}).get("succeeded", 0))}
    for selector, values in ("labelSelector", labels), ("fieldSelector", fields):
        for term in filter(None, query.get(selector, "").split(",")):
            name, equals, value = term.partition("=")
            if name.endswith("!"):
                if values.get(name[:-1]) == value:
                    return False
            elif name not in values or (equals and values[name] != value):
                return False
    return True
