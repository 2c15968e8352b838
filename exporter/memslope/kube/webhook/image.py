"""An image that cannot be pulled blocks its pod. These checks keep the injector from injecting one."""

import time
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import quote

from memslope.kube.api import Api, ApiError

_SECONDS = 1.5
"""The API server waits only a few for the whole admission."""
_PRESENT_SECONDS = 60.0
_MAX_REMEMBERED = 10_000


def running_image(api: Api, namespace: str, pod: str) -> str:
    """What a mirror's webhook or `kubectl set image` made of the configured one. It has been pulled once."""
    containers = api.get(f"/api/v1/namespaces/{namespace}/pods/{pod}")["spec"]["containers"]
    return str(next((c for c in containers if c["name"] == "injector"), containers[0])["image"])


class PullSecrets:
    """A pod can use only the secrets of its own namespace."""

    def __init__(self, api: Api, own_namespace: str, names: Sequence[str]) -> None:
        self._api, self._own_namespace, self._names = api, own_namespace, names
        self._seen: dict[tuple[str, str], float] = {}

    def obstacle(self, namespace: str) -> str | None:
        try:
            if any(self._exists(namespace, name) for name in self._names):
                return None
            # The injector's own image came without a secret that it does not have either.
            needed = [name for name in self._names if self._exists(self._own_namespace, name)]
        except ApiError as error:
            return f"the image's pull secret cannot be checked: {error}"
        return f"namespace {namespace} lacks the image's pull secret {' or '.join(needed)}" if needed else None

    def _exists(self, namespace: str, name: str) -> bool:
        now = time.monotonic()
        if now < self._seen.get((namespace, name), 0.0):
            return True
        try:
            self._api.get(f"/api/v1/namespaces/{quote(namespace, safe='')}/secrets/{name}", seconds=_SECONDS)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        if len(self._seen) >= _MAX_REMEMBERED:
            self._seen.clear()
        self._seen[namespace, name] = now + _PRESENT_SECONDS
        return True
