"""The pods that the controller looks at, and what it does to them."""

import time
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus

from memslope.kube.api import BACKOFF, Api, ApiError, core_path
from memslope.kube.controller.objects import Pod, PodKey, pods_path, read_pod
from memslope.kube.names import LEAKING_LABEL, SIDECAR_LABEL
from memslope.kube.pods import Json, dig


class DeposedError(Exception):
    """This replica no longer leads, or has been told to stop."""


class Cluster:
    """Its methods raise ApiError, and those that write raise DeposedError."""

    def __init__(self, api: Api, namespaces: Collection[str], may_act: Callable[[], bool]) -> None:
        """No namespaces means all."""
        self.api, self._namespaces, self._may_act = api, namespaces, may_act
        self._wishes: dict[str, Mapping[str, str]] = {}

    def insist_on_leading(self) -> None:
        if not self._may_act():
            raise DeposedError

    def labelled_pods(self, namespace: str | None) -> list[Pod]:
        """From the API server's cache. A write that is based on an old copy fails on its version."""
        query = {"labelSelector": f"{LEAKING_LABEL}=true", "resourceVersion": "0"}
        return self.api.list_as(pods_path(namespace), query, read_pod)

    def scopes(self) -> list[str | None]:
        return [*self._namespaces] or [None]

    def pod(self, key: PodKey) -> Pod | None:
        found = self.api.find(pods_path(*key))
        return read_pod(found) if found else None

    def wishes(self, namespace: str, *, anew: bool = False) -> Mapping[str, str]:
        """Its annotations and labels. It opts in to the sidecar with a label, so people use either."""
        if anew or namespace not in self._wishes:
            metadata = self.api.get(core_path("namespaces", name=namespace))["metadata"]
            self._wishes[namespace] = {**dig(metadata, "labels"), **dig(metadata, "annotations")}
        return self._wishes[namespace]

    def forget_wishes(self) -> None:
        self._wishes.clear()

    def amend(self, pod: Pod, metadata_for: Callable[[Pod], Json | None]) -> Pod | None:
        """The pod as it then is, if it was changed. After a conflict, the change is worked out anew."""
        for wait in (*BACKOFF, None):
            if not (metadata := metadata_for(pod)):
                break
            self.insist_on_leading()
            try:
                return read_pod(
                    self.api.merge(pods_path(*pod.key), {"metadata": {**metadata, "resourceVersion": pod.version}})
                )
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    break
                if error.status != HTTPStatus.CONFLICT or wait is None:
                    raise
                time.sleep(wait / 5)
            latest = self.pod(pod.key)
            if not latest or latest.uid != pod.uid:
                break
            pod = latest
        return None

    def evict(self, pod: Pod, *, trial: bool = False) -> None:
        """Repeating it does no harm, as it names the pod's UID. A trial asks only whether it would be allowed."""
        options = {"preconditions": {"uid": pod.uid}, **({"dryRun": ["All"]} if trial else {})}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": options,
        }
        # Admission webhooks learn of a dry run only from the URL.
        self.api.create(f"{pods_path(*pod.key)}/eviction", eviction, self.insist_on_leading, dry_run=trial)

    def has_sidecars(self, namespace: str | None) -> bool:
        return bool(self.api.running_pods(namespace, SIDECAR_LABEL))
