"""The Kubernetes API, in plain JSON. The official client finds the cluster and its credentials.

Its generated models would nearly double the memory, and drop the fields that they do not know.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes import client, config

from memslope import __version__
from memslope.kube.pods import Json
from memslope.text import printable

_SECONDS = 10.0
_WATCH_SECONDS = 240
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        """Without a status, no answer came."""
        super().__init__(printable(message[:400]))
        self.status = status


class Api:
    def __init__(self, configuration: Any) -> None:
        self._configuration = configuration
        self._pool = client.ApiClient(configuration).rest_client.pool_manager

    @classmethod
    def in_cluster(cls) -> "Api":
        """With the pod's own service account, and never a kubeconfig's current context. Raises ApiError."""
        configuration = client.Configuration()
        try:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call, unused-ignore]
        except config.ConfigException as error:
            raise ApiError(f"this is not a pod with a service account token: {error}") from None
        return cls(configuration)

    def get(self, path: str, query: Mapping[str, str] | None = None, seconds: float = _SECONDS) -> Json:
        with self._call("GET", path, query, seconds) as response:
            found: Json = json.loads(response.data)
            return found

    def list_metadata(self, path: str, query: Mapping[str, str]) -> list[Json]:
        """From the API server's cache, and without the objects' specs, which are large and may hold secrets."""
        with self._call("GET", path, {**query, "resourceVersion": "0"}, _SECONDS, accept=_METADATA_ONLY) as response:
            # Managed fields are most of a pod's metadata, and are dropped as they are read.
            listed = json.loads(response.data, object_hook=lambda entry: None if "fieldsV1" in entry else entry)
            return [entry["metadata"] for entry in listed["items"] or ()]

    def merge(self, path: str, patch: Json) -> None:
        """A strategic merge. With a resourceVersion, it fails with 409 if the object has changed since."""
        with self._call("PATCH", path, None, _SECONDS, json.dumps(patch).encode()):
            pass

    def watch(self, path: str, query: Mapping[str, str], version: str) -> Iterator[tuple[str, Json]]:
        """Each event's type and object, for a few minutes."""
        options = {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_SECONDS)}
        with self._call("GET", path, {**query, **options, "resourceVersion": version}, _WATCH_SECONDS + 30) as response:
            rest = b""
            for chunk in response.stream(65536):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("message", "the watch failed"), event["object"].get("code"))
                    yield event["type"], event["object"]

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
        # Asking anew each time picks up a rotated token.
        headers = {auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values() if auth["value"]}
        headers |= {"User-Agent": f"memslope/{__version__}", "Content-Type": "application/strategic-merge-patch+json"}
        headers["Accept"] = accept
        url = f"{self._configuration.host}{path}?{urlencode(query or {})}"
        timeout = urllib3.Timeout(connect=min(seconds, _SECONDS), read=seconds)
        try:
            response = self._pool.urlopen(
                method, url, body=body, headers=headers, timeout=timeout, retries=False, preload_content=False
            )
            try:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise ApiError(_message(response), response.status)
                yield response
            finally:
                response.close()
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(f"the API server cannot be reached: {error}") from None


def _message(response: Any) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(response.data)["message"])
    return f"the API server answered {response.status}"
