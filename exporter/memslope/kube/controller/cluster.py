"""Reads, patches and evicts pods. Every write first checks that this replica still leads."""

import time
from collections.abc import Callable, Collection
from http import HTTPStatus

from memslope.kube.api import BACKOFF, Api, ApiError, core_path
from memslope.kube.controller.objects import Pod, PodKey, Ref, list_pods, pods_path, read_pod
from memslope.kube.controller.policy import PodAction
from memslope.kube.names import ACTION_ANNOTATION, LEAKING_LABEL, SIDECAR_LABEL
from memslope.kube.pods import Json, dig


class LeadershipLostError(Exception):
    """This replica no longer leads, or has been told to stop."""


class Cluster:
    """The pods of these namespaces, or of all if none is given. Methods raise ApiError and LeadershipLostError."""

    def __init__(self, api: Api, namespaces: Collection[str], may_act: Callable[[], bool]) -> None:
        self.api, self._may_act = api, may_act
        self.namespaces: Collection[str | None] = namespaces or [None]  # None stands for all.
        self._namespace_actions: dict[str, str | None] = {}

    def assert_leader(self) -> None:
        if not self._may_act():
            raise LeadershipLostError

    def labelled_pods(self, namespace: str | None) -> list[Pod]:
        """The pods labelled as leaking, from the API server's cache. A patch of an old copy fails on its version."""
        return list_pods(self.api, namespace, labelSelector=f"{LEAKING_LABEL}=true", resourceVersion="0")

    def has_sidecars(self, namespace: str | None) -> bool:
        return bool(self.api.running_pods(namespace, SIDECAR_LABEL))

    def pod(self, key: PodKey) -> Pod | None:
        found = self.api.find(pods_path(key.namespace, key.name))
        return read_pod(found) if found else None

    def requested_action(self, pod: Pod, *, cached: bool = True) -> str:
        """The pod's memslope.io/action, or else its namespace's. Unless it is misspelt, it is a PodAction."""
        if not cached or pod.namespace not in self._namespace_actions:
            metadata = self.api.get(core_path("namespaces", name=pod.namespace))["metadata"]
            # A namespace opts in to the sidecar with a label, so people use a label for this too.
            settings = {**dig(metadata, "labels"), **dig(metadata, "annotations")}
            self._namespace_actions[pod.namespace] = settings.get(ACTION_ANNOTATION)
        return pod.annotations.get(ACTION_ANNOTATION) or self._namespace_actions[pod.namespace] or PodAction.ANNOTATE

    def clear_cache(self) -> None:
        self._namespace_actions.clear()

    def patch_metadata(self, pod: Pod, make_patch: Callable[[Pod], Json | None]) -> Pod | None:
        """Apply a patch, made anew after each conflict. Returns the patched pod, or None if nothing was written."""
        waits = list(BACKOFF)
        while metadata := make_patch(pod):
            self.assert_leader()
            try:
                patch = {"metadata": {**metadata, "resourceVersion": pod.version}}
                return read_pod(self.api.merge(pods_path(pod.namespace, pod.name), patch))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    break
                if error.status != HTTPStatus.CONFLICT or not waits:
                    raise
            time.sleep(waits.pop(0) / 5)
            latest = self.pod(pod.key)
            if not latest or latest.uid != pod.uid:
                break
            pod = latest
        return None

    def evict(self, namespace: str, pod: Ref, *, dry_run: bool = False) -> None:
        """Evict the pod with this UID, which is safe to repeat. A dry run only asks whether that would be allowed."""
        options = {"preconditions": {"uid": pod.uid}, **({"dryRun": ["All"]} if dry_run else {})}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
        # Admission webhooks learn of a dry run only from the URL.
        self.api.create(f"{pods_path(namespace, pod.name)}/eviction", body, self.assert_leader, dry_run=dry_run)
