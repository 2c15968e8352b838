"""Asks the API server what in a namespace could keep a pod with the sidecar from starting."""

import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.pods import Json

_API_TIMEOUT = 1.5  # The API server waits only a few seconds for the whole admission.
_CACHE_SECONDS = 2.0  # The pods of a job come together, and one lookup serves them all.


class NamespaceConstraints(NamedTuple):
    """What one namespace demands of the sidecar."""

    limit_ranges: Sequence[Json] = ()  # The entries of all its LimitRanges.
    skip_reason: str | None = None  # Why none of its pods can have the sidecar now.


class NamespaceChecker:
    """Looks up a namespace's LimitRanges, and whether it has a Secret to pull the sidecar's image with."""

    def __init__(self, api: KubeApi, own_namespace: str, pull_secrets: Sequence[str]) -> None:
        self._api, self._own_namespace, self._pull_secrets = api, own_namespace, pull_secrets
        self._cache: dict[str, tuple[float, NamespaceConstraints]] = {}

    def constraints(self, namespace: str) -> NamespaceConstraints:
        expiry, cached = self._cache.get(namespace, (0.0, NamespaceConstraints()))
        if time.monotonic() < expiry:
            return cached
        try:
            listed = self._api.get(core_path("limitranges", namespace), seconds=_API_TIMEOUT)["items"] or ()
            if missing := self._missing_pull_secrets(namespace):
                reason = f"namespace {namespace} lacks the image's pull secret {' or '.join(missing)}"
                return NamespaceConstraints(skip_reason=reason)
        except ApiError as error:
            reason = f"its namespace's limits and pull secrets cannot be checked: {error}"
            return NamespaceConstraints(skip_reason=reason)
        found = NamespaceConstraints([entry for item in listed for entry in item["spec"]["limits"] or ()])
        now = time.monotonic()
        # Replaced and not changed, because other threads read it.
        unexpired = {name: (expiry, cached) for name, (expiry, cached) in self._cache.items() if now < expiry}
        self._cache = unexpired | {namespace: (now + _CACHE_SECONDS, found)}
        return found

    def _missing_pull_secrets(self, namespace: str) -> list[str]:
        if any(self._has_secret(namespace, name) for name in self._pull_secrets):
            return []
        # The injector runs the same image, so a Secret that its own namespace lacks too is not needed.
        return [name for name in self._pull_secrets if self._has_secret(self._own_namespace, name)]

    def _has_secret(self, namespace: str, name: str) -> bool:
        try:
            self._api.get(core_path("secrets", namespace, name), seconds=_API_TIMEOUT)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return False
            raise
        return True
