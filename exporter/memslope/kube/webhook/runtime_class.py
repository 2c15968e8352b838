"""Checks the configured RuntimeClass before a pod is made to name it.

After a webhook has changed a pod, the API server runs its RuntimeClass plugin again. That refuses the pod if the class
is missing or its nodeSelector conflicts with the pod's, and otherwise adds the class's overhead and nodeSelector.
"""

from urllib.parse import quote

from memslope.kube.api import ApiError, KubeApi
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.cache import API_TIMEOUT, ShortCache


class RuntimeClassCheck:
    """Tells whether a pod can be given a RuntimeClass, and still run where it would have."""

    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._cache: ShortCache[Json | None] = ShortCache()

    def problem(self, name: str, spec: Json) -> str | None:
        """Why the pod with this spec must go without the class, if it must."""
        path = f"/apis/node.k8s.io/v1/runtimeclasses/{quote(name, safe='')}"
        try:
            found = self._cache.get(name, lambda: self._api.find(path, timeout=API_TIMEOUT))
        except ApiError as error:
            return f"it cannot be checked: {error}"
        if found is None:
            return "it does not exist"
        if dig(found, "overhead", "podFixed"):
            return "its overhead would make the pod larger"
        if not dig(found, "scheduling", "nodeSelector").items() <= dig(spec, "nodeSelector").items():
            return "its nodeSelector would change where the pod can run"
        return None
