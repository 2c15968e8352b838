"""The controller's access to the cluster: pods, evictions and Events. Each write checks that this replica leads."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import BACKOFF, ApiError, KubeApi, core_path
from memslope.kube.controller.objects import Pod, PodKey, Ref, format_time, list_pods, pods_path, read_pod
from memslope.kube.controller.policy import PodAction
from memslope.kube.names import ACTION_ANNOTATION, LEAKING_LABEL, SIDECAR_LABEL
from memslope.kube.namespaces import namespace_action
from memslope.kube.pods import Json

log = logging.getLogger(__name__)


class LeadershipLostError(Exception):
    """This replica no longer leads, or has been told to stop."""


class Cluster:
    """The pods of these namespaces, or of all if none is given. Methods raise ApiError and LeadershipLostError."""

    def __init__(self, api: KubeApi, namespaces: Collection[str], may_act: Callable[[], bool]) -> None:
        self.api, self.events, self._may_act = api, EventRecorder(api), may_act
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
            self._namespace_actions[pod.namespace] = namespace_action(metadata)
        return pod.annotations.get(ACTION_ANNOTATION) or self._namespace_actions[pod.namespace] or PodAction.ANNOTATE

    def ignored_namespaces(self) -> frozenset[str]:
        """Those of its namespaces that ask to be ignored. A controller that is limited to some may not list them."""
        if None in self.namespaces:
            found = self.api.list_metadata(core_path("namespaces"), {})
        else:
            found = [self.api.get(core_path("namespaces", name=name))["metadata"] for name in self.namespaces]
        return frozenset(metadata["name"] for metadata in found if namespace_action(metadata) == PodAction.IGNORE)

    def clear_cache(self) -> None:
        self._namespace_actions.clear()

    def patch_metadata(self, pod: Pod, make_patch: Callable[[Pod], Json | None]) -> Pod | None:
        """Apply a patch, made anew after each conflict. Returns the patched pod, or None if nothing was written."""
        retry_delays = list(BACKOFF)
        while metadata := make_patch(pod):
            self.assert_leader()
            try:
                patch = {"metadata": {**metadata, "resourceVersion": pod.version}}
                return read_pod(self.api.merge(pods_path(pod.namespace, pod.name), patch))
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    break
                if error.status != HTTPStatus.CONFLICT or not retry_delays:
                    raise
            time.sleep(retry_delays.pop(0) / 5)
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


class PodEvent(NamedTuple):
    """Something that happened to a pod."""

    reason: str
    message: str
    key: object  # An object gets one Event for each reason and key.
    warning: bool = True


class EventRecorder:
    """Sends Events, and queues those that the API server cannot take for now."""

    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._queues: dict[str, deque[Json]] = {}  # By namespace, as a webhook in one can fail for ever.
        self.error: str | None = None  # The latest failure since `send_queued` began.

    def record(self, namespace: str, pod: Ref, owners: Iterable[Ref | None], event: PodEvent) -> None:
        """Record the Event on a pod and on its owners."""
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s/%s: %s: %s", namespace, pod.name, event.reason, event.message)
        now, was_queued = format_time(time.time()), namespace in self._queues
        queue = self._queues.setdefault(namespace, deque(maxlen=200))
        for about in dict.fromkeys([pod, *filter(None, owners)]):
            digest = hashlib.sha256(f"{about.uid} {event.reason} {event.key}".encode()).hexdigest()
            reference = {"apiVersion": about.api_version, "kind": about.kind, "name": about.name, "uid": about.uid}
            message = event.message if about is pod else f"Pod {pod.name}: {event.message}"
            body = {
                "metadata": {"name": f"memslope.{digest[:32]}", "namespace": namespace},
                "involvedObject": reference | {"namespace": namespace},
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": message[:1000],
                "source": {"component": "memslope"},
                "reportingComponent": "memslope.io/controller",
            }
            queue.append(body | {"firstTimestamp": now, "lastTimestamp": now, "count": 1})
        if not was_queued:
            self._send(namespace)

    def send_queued(self) -> None:
        self.error = None
        for namespace in list(self._queues):
            self._send(namespace)

    def _send(self, namespace: str) -> None:
        queue = self._queues[namespace]
        while queue:
            try:
                self._api.create(core_path("events", namespace), queue[0])
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT and "NamespaceTerminating" not in error.causes:
                    self.error = f"an Event in namespace {namespace} cannot be recorded: {error}"
                if error.is_transient:
                    return
            queue.popleft()
        del self._queues[namespace]
