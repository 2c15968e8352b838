"""A client of the Kubernetes API that speaks plain JSON, and finds its cluster and credentials as kubectl does.

It uses the official client's `DynamicClient.request`, as the generated models would nearly double the memory, and
drop the fields that they do not know.
"""

import json
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import urllib3
from kubernetes import client, config, dynamic
from kubernetes.stream import stream

from memslope import __version__
from memslope.kube.pods import Json, dig
from memslope.text import printable

BACKOFF = (0.25, 1.0, 3.0)  # Seconds before each retry, for a caller whose requests are all safe to repeat.
OUT_OF_TIME = "the API server did not answer in time"
_TIMEOUT, _LIST_TIMEOUT, _EXEC_TIMEOUT = 10.0, 60.0, 60.0
_JSON = "application/json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

Item = TypeVar("Item")
Hook = Callable[[Json], Any]  # Replaces each JSON object as it is parsed.
Guard = Callable[[], None]  # Runs before each try, and may raise to prevent it.

_deadline = ContextVar("deadline", default=math.inf)


def core_path(plural: str, namespace: str | None = None, name: str | None = None) -> str:
    """The URL path of an object or a collection in the core API group."""
    parts = [*(("namespaces", namespace) if namespace else ()), plural, *([name] if name else [])]
    return "/api/v1/" + "/".join(quote(part, safe="") for part in parts)


class ApiError(Exception):
    """A request that failed. `status` is None if no answer came, and `details` are those of the API's Status."""

    def __init__(self, message: str, status: int | None = None, details: Json | None = None) -> None:
        super().__init__(printable(message[:400]))
        self.status, details = status, details or {}
        self.retry_after = float(details.get("retryAfterSeconds") or 0)
        self.causes = {cause.get("reason"): cause.get("message", "") for cause in details.get("causes") or ()}

    @property
    def disruption_budget(self) -> str | None:
        """Why a PodDisruptionBudget forbids an eviction, if one does."""
        # A pod with two budgets gets a plain 500. The API has no field for that, so only the text can tell.
        fallback = str(self) if "PodDisruptionBudget" in str(self) else ""
        return printable(self.causes.get("DisruptionBudget") or fallback) or None

    @property
    def is_transient(self) -> bool:
        """Whether the server was only busy or out of reach, so that a retry may succeed."""
        status = self.status
        busy = status is None or status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        # An admission webhook may give its denial any status. No field marks one, but the server adds these words.
        return busy and not self.disruption_budget and "denied the request" not in str(self)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Give all the requests that this thread makes in the block one deadline. After it, each raises ApiError."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    """The seconds until the deadline of `time_limit`, or infinity outside one."""
    return max(0.0, _deadline.get() - time.monotonic())


def _drop_managed_fields(entry: Json) -> Json | None:
    """The usual Hook. Managed fields are most of an object's metadata."""
    return None if "fieldsV1" in entry else entry


class KubeApi:
    """One cluster's API. A transient failure is retried after each of `retry_delays`. Methods raise ApiError."""

    def __init__(self, configuration: Any, retry_delays: Sequence[float] = ()) -> None:
        self._configuration, self._retry_delays = configuration, retry_delays
        configuration.retries = False  # Else urllib3 would repeat a request, even an eviction, behind our back.
        transport = client.ApiClient(configuration)
        transport.user_agent = f"memslope/{__version__}"
        # Callers give whole paths, so discovery is off. It would cost requests and a cache file.
        self._client = dynamic.DynamicClient(transport, discoverer=lambda *_: None)  # type: ignore[no-untyped-call]

    @classmethod
    def in_cluster(cls, retry_delays: Sequence[float] = ()) -> "KubeApi":
        """The API with the pod's service account, whose token is read again as it rotates. Never a kubeconfig's."""
        configuration = client.Configuration()
        try:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call, unused-ignore]
        except config.ConfigException as error:
            raise ApiError(f"this is not a pod with a service account token: {error}") from None
        return cls(configuration, retry_delays)

    def with_retry_delays(self, retry_delays: Sequence[float]) -> "KubeApi":
        return KubeApi(self._configuration, retry_delays)

    def get(self, path: str, query: Mapping[str, str] | None = None, timeout: float = _TIMEOUT) -> Json:
        return self._request("GET", path, query=query or {}, timeout=timeout)

    def get_text(self, path: str, query: Mapping[str, str]) -> str:
        """What is not JSON, such as a container's log."""
        return self._fetch("GET", path, query=query, accept="*/*").decode(errors="replace")

    def execute(self, namespace: str, pod: str, container: str, command: Sequence[str]) -> str:
        """The standard output of a command in a container, as `kubectl exec` gives it."""
        connect = client.CoreV1Api(client.ApiClient(self._configuration)).connect_get_namespaced_pod_exec
        streams = {"stdout": True, "stderr": False, "stdin": False, "tty": False}
        try:
            session = stream(
                connect, pod, namespace, container=container, command=command, _preload_content=False, **streams
            )
            with closing(session):
                session.run_forever(_EXEC_TIMEOUT)
                if session.is_open() or session.returncode:
                    raise ApiError(f"a command in container {container} failed or did not end")
                output: str = session.read_all()
                return output
        except client.ApiException as error:
            if f"status {HTTPStatus.FORBIDDEN:d}" in error.reason:
                raise ApiError(
                    f"that takes the right to use pods/exec in namespace {namespace}, which you lack"
                ) from None
            raise ApiError(f"cannot run a command in container {container}: {error.reason}") from None
        except ApiError:
            raise
        except Exception as error:  # The client passes on whatever its WebSocket library raises.
            raise ApiError(f"cannot run a command in container {container}: {error}") from None

    def find(self, path: str, timeout: float = _TIMEOUT) -> Json | None:
        """The object, or None if it does not exist."""
        try:
            return self.get(path, timeout=timeout)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def list_metadata(self, path: str, query: Mapping[str, str]) -> list[Json]:
        """Objects' metadata, from the API server's cache. Their specs are large and may hold secrets."""
        listed = self._request("GET", path, query={**query, "resourceVersion": "0"}, accept=_METADATA_ONLY)
        return [entry["metadata"] for entry in listed["items"] or ()]

    def list_as(
        self, path: str, query: Mapping[str, str], reduce: Callable[[Json], Item], timeout: float = _LIST_TIMEOUT
    ) -> list[Item]:
        """Objects, each reduced as soon as it is parsed, so that a long list is never in memory whole."""
        return self.list_with_version(path, query, reduce, timeout)[0]

    def list_with_version(
        self, path: str, query: Mapping[str, str], reduce: Callable[[Json], Item], timeout: float = _LIST_TIMEOUT
    ) -> tuple[list[Item], str]:
        """The same, and the resourceVersion from which a watch goes on. A `limit` in the query is a page's size."""

        def hook(entry: Json) -> Any:
            is_object = isinstance(entry.get("metadata"), dict) and "resourceVersion" in entry["metadata"]
            return reduce(entry) if is_object and "uid" in entry["metadata"] else _drop_managed_fields(entry)

        items: list[Item] = []
        while True:
            page = self._request("GET", path, hook, query=query, timeout=timeout)
            items += page["items"] or ()
            if not (token := dig(page, "metadata").get("continue")):
                return items, dig(page, "metadata").get("resourceVersion", "")
            query = {**query, "continue": token}

    def running_pods(self, namespace: str | None, selector: str) -> list[Json]:
        """The metadata of the running pods that match a label selector."""
        query = {"labelSelector": selector, "fieldSelector": "status.phase=Running"}
        return self.list_metadata(core_path("pods", namespace), query)

    def create(self, path: str, body: Json, guard: Guard = lambda: None, *, dry_run: bool = False) -> Json:
        return self._request("POST", path, guard=guard, query={"dryRun": "All"} if dry_run else {}, body=body)

    def merge(self, path: str, patch: Json) -> Json:
        """Apply a strategic merge patch. With a resourceVersion, it fails with 409 if the object has changed since."""
        return self._request("PATCH", path, query={}, body=patch)

    def watch(self, path: str, query: Mapping[str, str], since: str, seconds: int = 240) -> Iterator[tuple[str, Json]]:
        """The type and the object of each change after a resourceVersion, as they come."""
        options = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds), "resourceVersion": since}
        with self._open("GET", path, {**query, **options}, timeout=seconds + 30) as response:
            for event in (json.loads(line) for line in response if line.endswith(b"\n")):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("message", "the watch failed"), event["object"].get("code"))
                yield event["type"], event["object"]

    def _request(
        self, method: str, path: str, hook: Hook = _drop_managed_fields, guard: Guard = lambda: None, **options: Any
    ) -> Json:
        """A request with its retries, and its parsed answer. `options` are those of `_open`."""
        try:
            answer: Json = json.loads(self._fetch(method, path, guard, **options), object_hook=hook)
        except ValueError as error:
            raise ApiError(f"a request to the API server failed: {error}") from None
        return answer

    def _fetch(self, method: str, path: str, guard: Guard = lambda: None, **options: Any) -> bytes:
        retry_delays = list(self._retry_delays)
        while True:
            guard()
            try:
                with self._open(method, path, **options) as response:
                    body: bytes = response.data
                    return body
            except ApiError as error:
                if not retry_delays or not error.is_transient:
                    raise
                time.sleep(max(min(error.retry_after, _TIMEOUT), retry_delays.pop(0) * random.uniform(0.75, 1.25)))

    @contextmanager
    def _open(
        self, method: str, path: str, query: Json, timeout: float = _TIMEOUT, accept: str = _JSON, body: object = None
    ) -> Iterator[Any]:
        """One try. It yields the urllib3 response, whose body is still unread."""
        if not (timeout := min(timeout, time_left())):
            raise ApiError(OUT_OF_TIME)
        try:
            response = self._client.request(
                method,
                path,
                body,
                query_params=list(query.items()),
                header_params={"Accept": accept},
                content_type="application/strategic-merge-patch+json" if method == "PATCH" else _JSON,
                serialize=False,
                _request_timeout=(min(timeout, _TIMEOUT), timeout),
            )
            with closing(response):
                yield response
        except client.ApiException as error:
            raise _translate(error) from None
        except (urllib3.exceptions.HTTPError, config.ConfigException, OSError, ValueError) as error:
            raise ApiError(f"a request to the API server failed: {error}") from None


def _translate(error: Any) -> ApiError:
    if not error.status:  # The client gives a TLS failure the status 0.
        return ApiError(f"a request to the API server failed: {' '.join(error.reason.split())}")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        answer = json.loads(error.body)
        return ApiError(str(answer["message"]), error.status, dig(answer, "details"))
    # The server's own throttling answers in plain text.
    after = error.headers.get("Retry-After", "")
    details = {"retryAfterSeconds": after if after.isdecimal() else 0}
    return ApiError(f"the API server answered {error.status}", error.status, details)


class KubeContext(NamedTuple):
    """A cluster's API, and the namespace to use where none is given."""

    api: KubeApi
    namespace: str


def from_pod(retry_delays: Sequence[float]) -> KubeContext:
    """The cluster and the namespace of the pod that this runs in. Raises ApiError."""
    api = KubeApi.in_cluster(retry_delays)
    with suppress(OSError):
        return KubeContext(api, Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace").read_text().strip())
    return KubeContext(api, "default")


def from_kubeconfig(path: str | None, context: str | None, retry_delays: Sequence[float]) -> KubeContext:
    """A context of a kubeconfig or, in a pod that has none, the service account. Raises ApiError."""
    files = path or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        if path or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ApiError(f"there is no kubeconfig at {files}")
        return from_pod(retry_delays)
    configuration = client.Configuration()
    library: Any = config.kube_config
    try:
        library.load_kube_config(files, context, configuration)
        chosen = library.KubeConfigLoader(library.KubeConfigMerger(files).config, context).current_context["context"]
    except Exception as error:
        # A parser's message would quote the file, which holds keys.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is not a valid kubeconfig"
        raise ApiError(f"cannot use {files}: {cause}") from None
    return KubeContext(KubeApi(configuration, retry_delays), chosen.get("namespace") or "default")
