"""Looks up what a namespace demands of the sidecar: its LimitRanges, its ResourceQuotas and a pull secret."""

from collections.abc import Sequence
from typing import NamedTuple

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.injection.patch import Injection
from memslope.kube.pods import Json
from memslope.kube.webhook.cache import API_TIMEOUT, ShortCache
from memslope.kube.webhook.quota.usage import Quota


class NamespaceConstraints(NamedTuple):
    """What one namespace demands of the sidecar."""

    limit_ranges: Sequence[Json] = ()  # The entries of all its LimitRanges.
    quotas: Sequence[Quota] = ()
    skip: Injection | None = None  # Why none of its pods can have the sidecar now.


class NamespaceChecker:
    """Gives each namespace's constraints."""

    def __init__(self, api: KubeApi, own_namespace: str, pull_secrets: Sequence[str]) -> None:
        self._api, self._own_namespace, self._pull_secrets = api, own_namespace, pull_secrets
        self._cache: ShortCache[NamespaceConstraints] = ShortCache()

    def constraints(self, namespace: str) -> NamespaceConstraints:
        fresh: list[NamespaceConstraints] = []

        def look_up() -> NamespaceConstraints:
            fresh.append(self._look_up(namespace))
            return fresh[0]

        try:
            found = self._cache.get(namespace, look_up)
            if fresh or not found.quotas:
                return found
            # Each admitted pod changes a quota's use, so only the absence of quotas is taken from the cache.
            return found._replace(quotas=list_quotas(self._api, namespace, API_TIMEOUT))
        except ApiError as error:
            reason = f"its namespace's limits, quotas and pull secrets cannot be checked: {error}"
            return NamespaceConstraints(skip=Injection(skip_reason=reason, skip_code="api-error"))

    def _look_up(self, namespace: str) -> NamespaceConstraints:
        limit_ranges = list_limit_ranges(self._api, namespace, API_TIMEOUT)
        found = NamespaceConstraints(limit_ranges, list_quotas(self._api, namespace, API_TIMEOUT))
        has_one = any(self._has_secret(namespace, name) for name in self._pull_secrets)
        # The injector runs the same image, so a Secret that its own namespace lacks too is not needed.
        needed = (name for name in self._pull_secrets if self._has_secret(self._own_namespace, name))
        if not has_one and (missing := list(needed)):
            reason = f"namespace {namespace} lacks the image's pull secret {' or '.join(missing)}"
            return found._replace(skip=Injection(skip_reason=reason, skip_code="pull-secret"))
        return found

    def _has_secret(self, namespace: str, name: str) -> bool:
        return self._api.find(core_path("secrets", namespace, name), timeout=API_TIMEOUT) is not None


def list_limit_ranges(api: KubeApi, namespace: str, timeout: float) -> list[Json]:
    """The entries of all of a namespace's LimitRanges. Raises ApiError."""
    listed = api.get(core_path("limitranges", namespace), timeout=timeout)["items"] or ()
    return [entry for item in listed for entry in item["spec"]["limits"] or ()]


def list_quotas(api: KubeApi, namespace: str, timeout: float) -> list[Quota]:
    """The ResourceQuotas of a namespace that count pods or their resources. Raises ApiError."""
    listed = api.get(core_path("resourcequotas", namespace), timeout=timeout)["items"] or ()
    return [quota for quota in map(Quota.parse, listed) if quota.hard]
