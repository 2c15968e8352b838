"""Records Kubernetes Events, and logs them. Each is named after its content, so recording it again changes nothing."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.controller.objects import Ref, format_time
from memslope.kube.pods import Json

_MAX_QUEUED = 200
_MAX_MESSAGE_LENGTH = 1000

log = logging.getLogger(__name__)


class PodEvent(NamedTuple):
    """Something that happened to a pod."""

    reason: str
    message: str
    key: object  # An object gets one Event for each reason and key.
    warning: bool = True


class EventRecorder:
    """Sends Events, and queues those that the API server cannot take for now."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._queues: dict[str, deque[Json]] = {}  # By namespace, as a webhook in one can fail for ever.
        self.error: str | None = None  # The latest failure since `send_queued` began.

    def record(self, namespace: str, pod: Ref, owners: Iterable[Ref | None], event: PodEvent) -> None:
        """Record the Event on a pod and on its owners."""
        level = logging.WARNING if event.warning else logging.INFO
        log.log(level, "%s/%s: %s: %s", namespace, pod.name, event.reason, event.message)
        now, was_queued = format_time(time.time()), namespace in self._queues
        queue = self._queues.setdefault(namespace, deque(maxlen=_MAX_QUEUED))
        for about in dict.fromkeys([pod, *filter(None, owners)]):
            digest = hashlib.sha256(f"{about.uid} {event.reason} {event.key}".encode()).hexdigest()
            reference = {"apiVersion": about.api_version, "kind": about.kind, "name": about.name, "uid": about.uid}
            message = event.message if about is pod else f"Pod {pod.name}: {event.message}"
            body = {
                "metadata": {"name": f"memslope.{digest[:32]}", "namespace": namespace},
                "involvedObject": reference | {"namespace": namespace},
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": message[:_MAX_MESSAGE_LENGTH],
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
