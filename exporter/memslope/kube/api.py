"""The Kubernetes API, in plain JSON. The official client finds the cluster and its credentials.

Its generated models would nearly double the memory, and drop the fields that they do not know.
"""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3
from kubernetes import client, config

from memslope import __version__
from memslope.kube.pods import Json, dig
from memslope.text import printable

BACKOFF = (0.25, 1.0, 3.0)
"""The waits between tries, for a caller whose requests can all be repeated."""
_SECONDS = 10.0
_LIST_SECONDS = 60.0
_WATCH_SECONDS = 240
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

Item = TypeVar("Item")


def core_path(plural: str, namespace: str | None = None, name: str | None = None) -> str:
    steps = [*(("namespaces", namespace) if namespace else ()), plural, *([name] if name else [])]
    return "/api/v1/" + "/".join(quote(step, safe="") for step in steps)


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None, details: Json | None = None) -> None:
        """Without a status, no answer came."""
        super().__init__(printable(message[:400]))
        self.status = status
        self.retry_after = float((details or {}).get("retryAfterSeconds") or 0)
        causes = (details or {}).get("causes") or ()
        budgets = [cause.get("message", "") for cause in causes if cause.get("reason") == "DisruptionBudget"]
        self.budget = printable(budgets[0]) if budgets else str(self) if "PodDisruptionBudget" in message else None
        """What a disruption budget has against an eviction."""

    @property
    def may_pass(self) -> bool:
        status = self.status
        busy = status is None or status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        # A webhook may give its refusal any status.
        return busy and not self.budget and "denied the request" not in str(self)


class Api:
    def __init__(self, configuration: Any, waits: Sequence[float] = ()) -> None:
        """A request that fails for a reason that may pass is tried again after each of the `waits`."""
        self._configuration, self._waits = configuration, waits
        self._pool = client.ApiClient(configuration).rest_client.pool_manager

    @classmethod
    def in_cluster(cls, waits: Sequence[float] = ()) -> "Api":
        """With the pod's own service account, and never a kubeconfig's current context. Raises ApiError."""
        configuration = client.Configuration()
        try:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call, unused-ignore]
        except config.ConfigException as error:
            raise ApiError(f"this is not a pod with a service account token: {error}") from None
        return cls(configuration, waits)

    def with_waits(self, waits: Sequence[float]) -> "Api":
        return Api(self._configuration, waits)

    def get(self, path: str, query: Mapping[str, str] | None = None, seconds: float = _SECONDS) -> Json:
        return self._request("GET", path, query, seconds)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def list_metadata(self, path: str, query: Mapping[str, str]) -> list[Json]:
        """From the API server's cache, and without the objects' specs, which are large and may hold secrets."""
        listed = self._request("GET", path, {**query, "resourceVersion": "0"}, _SECONDS, accept=_METADATA_ONLY)
        return [entry["metadata"] for entry in listed["items"] or ()]

    def list_as(self, path: str, query: Mapping[str, str], reduce: Callable[[Json], Item]) -> list[Item]:
        """Each object is reduced as it is read, so that a long list is never in memory whole."""

        def hook(entry: Json) -> Any:
            is_object = isinstance(entry.get("metadata"), dict) and "resourceVersion" in entry["metadata"]
            return reduce(entry) if is_object and "uid" in entry["metadata"] else _without_managed_fields(entry)

        return list(self._request("GET", path, query, _LIST_SECONDS, hook=hook)["items"] or ())

    def running_pods(self, namespace: str | None, selector: str) -> list[Json]:
        """Their metadata."""
        query = {"labelSelector": selector, "fieldSelector": "status.phase=Running"}
        return self.list_metadata(core_path("pods", namespace), query)

    def create(
        self, path: str, body: Json, before_each_try: Callable[[], None] = lambda: None, *, dry_run: bool = False
    ) -> Json:
        return self._request(
            "POST", path, {"dryRun": "All"} if dry_run else None, _SECONDS, body, before_each_try=before_each_try
        )

    def merge(self, path: str, patch: Json) -> Json:
        """A strategic merge. With a resourceVersion, it fails with 409 if the object has changed since."""
        return self._request("PATCH", path, None, _SECONDS, patch)

    def watch(
        self, path: str, query: Mapping[str, str], version: str, seconds: int = _WATCH_SECONDS
    ) -> Iterator[tuple[str, Json]]:
        """Each event's type and object."""
        options = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds)}
        with self._call("GET", path, {**query, **options, "resourceVersion": version}, seconds + 30) as response:
            rest = b""
            for chunk in response.stream(65536):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("message", "the watch failed"), event["object"].get("code"))
                    yield event["type"], event["object"]

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        seconds: float,
        body: Json | None = None,
        accept: str = "application/json",
        hook: Callable[[Json], Any] | None = None,
        before_each_try: Callable[[], None] = lambda: None,
    ) -> Json:
        data, waits = None if body is None else json.dumps(body).encode(), list(self._waits)
        while True:
            before_each_try()
            try:
                with self._call(method, path, query, seconds, data, accept) as response:
                    answer: Json = json.loads(response.data, object_hook=hook or _without_managed_fields)
                    return answer
            except ApiError as error:
                if not waits or not error.may_pass:
                    raise
                time.sleep(max(min(error.retry_after, _SECONDS), waits.pop(0) * random.uniform(0.75, 1.25)))

    def _credentials(self) -> dict[str, str]:
        """Asking anew each time picks up a rotated token."""
        try:
            settings = self._configuration.auth_settings().values()
        except (config.ConfigException, OSError) as error:
            raise ApiError(f"the credentials cannot be read: {error}") from None
        return {auth["key"]: auth["value"] for auth in settings if auth["value"]}

    @contextmanager
    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        seconds: float,
        body: bytes | None = None,
        accept: str = "application/json",
    ) -> Iterator[Any]:
        headers = self._credentials()
        headers |= {"User-Agent": f"memslope/{__version__}", "Accept": accept}
        headers["Content-Type"] = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        url = f"{self._configuration.host}{path}?{urlencode(query or {})}"
        timeout = urllib3.Timeout(connect=min(seconds, _SECONDS), read=seconds)
        try:
            response = self._pool.urlopen(
                method, url, body=body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
            try:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(response)
                yield response
            finally:
                response.close()
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(f"the API server cannot be reached: {error}") from None


def _without_managed_fields(entry: Json) -> Json | None:
    """They are most of an object's metadata."""
    return None if "fieldsV1" in entry else entry


def _refusal(response: Any) -> ApiError:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        answer = json.loads(response.data)
        return ApiError(str(answer["message"]), response.status, dig(answer, "details"))
    # The server's own throttling answers in plain text.
    after = response.headers.get("Retry-After", "")
    details = {"retryAfterSeconds": after if after.isdecimal() else 0}
    return ApiError(f"the API server answered {response.status}", response.status, details)
