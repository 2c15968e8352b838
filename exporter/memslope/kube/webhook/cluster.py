"""What a pod does not tell of whether it could start with the sidecar. The injector asks the API server."""

import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.pods import Json

_SECONDS = 1.5
"""The API server waits only a few for the whole admission."""
_FRESH_SECONDS = 2.0
"""A gang's pods come together, and need one answer."""


class Conditions(NamedTuple):
    """Of one namespace."""

    ranges: Sequence[Json] = ()
    """The entries of its LimitRanges."""
    obstacle: str | None = None


def running_image(api: Api, namespace: str, pod: str) -> str:
    """What a mirror's webhook or `kubectl set image` made of the configured one. It has been pulled once."""
    containers = api.get(core_path("pods", namespace, pod))["spec"]["containers"]
    return str(next((c for c in containers if c["name"] == "injector"), containers[0])["image"])


class Namespaces:
    def __init__(self, api: Api, own_namespace: str, pull_secrets: Sequence[str]) -> None:
        self._api, self._own_namespace, self._pull_secrets = api, own_namespace, pull_secrets
        self._recent: dict[str, tuple[float, Conditions]] = {}

    def conditions(self, namespace: str) -> Conditions:
        until, known = self._recent.get(namespace, (0.0, Conditions()))
        if time.monotonic() < until:
            return known
        try:
            listed = self._get(namespace, "limitranges")["items"] or ()
            found = Conditions(
                [e for each in listed for e in each["spec"]["limits"] or ()], self._unpullable(namespace)
            )
        except ApiError as error:
            return Conditions(obstacle=f"its namespace's limits and pull secrets cannot be checked: {error}")
        if not found.obstacle:
            now = time.monotonic()
            fresh = {name: entry for name, entry in self._recent.items() if now < entry[0]}
            self._recent = fresh | {namespace: (now + _FRESH_SECONDS, found)}
        return found

    def _unpullable(self, namespace: str) -> str | None:
        """A pod can use only the secrets of its own namespace."""
        if any(self._has_secret(namespace, name) for name in self._pull_secrets):
            return None
        # The injector's own image came without a secret that it does not have either.
        needed = [name for name in self._pull_secrets if self._has_secret(self._own_namespace, name)]
        return f"namespace {namespace} lacks the image's pull secret {' or '.join(needed)}" if needed else None

    def _has_secret(self, namespace: str, name: str) -> bool:
        try:
            self._get(namespace, "secrets", name)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        return True

    def _get(self, namespace: str, plural: str, name: str | None = None) -> Json:
        return self._api.get(core_path(plural, namespace, name), seconds=_SECONDS)
