"""Kubernetes Events. Each is named after what it tells, so that telling it again changes nothing."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterable
from http import HTTPStatus

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.controller.objects import Ref
from memslope.kube.controller.times import format_time
from memslope.kube.pods import Json

_BACKLOG = 200
_MESSAGE_LIMIT = 1000


class Events:
    def __init__(self, api: Api, say: Callable[[str], None]) -> None:
        self._api, self._say = api, say
        self._waiting: dict[str, deque[Json]] = {}
        """By namespace, as a webhook of one can refuse its Events for ever."""
        self.trouble: str | None = None

    def tell(
        self,
        namespace: str,
        pod: Ref,
        owners: Iterable[Ref],
        reason: str,
        text: str,
        occasion: object,
        *,
        warning: bool = True,
    ) -> None:
        """On the pod and its owners. An object gets one Event for each reason and occasion."""
        self._say(f"{namespace}/{pod.name}: {reason}: {text}")
        now, was_waiting = format_time(time.time()), namespace in self._waiting
        waiting = self._waiting.setdefault(namespace, deque(maxlen=_BACKLOG))
        for about in dict.fromkeys([pod, *owners]):
            digest = hashlib.sha256(f"{about.uid} {reason} {occasion}".encode()).hexdigest()
            event = {
                "metadata": {"name": f"memslope.{digest[:32]}", "namespace": namespace},
                "involvedObject": dict(
                    zip(("apiVersion", "kind", "name", "uid"), about, strict=True), namespace=namespace
                ),
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": (text if about is pod else f"Pod {pod.name}: {text}")[:_MESSAGE_LIMIT],
                "source": {"component": "memslope"},
                "reportingComponent": "memslope.io/controller",
            }
            waiting.append(event | {"firstTimestamp": now, "lastTimestamp": now, "count": 1})
        if not was_waiting:
            self._send(namespace)

    def send_waiting(self) -> None:
        """What the API server could not take before."""
        self.trouble = None
        for namespace in list(self._waiting):
            self._send(namespace)

    def _send(self, namespace: str) -> None:
        waiting = self._waiting[namespace]
        while waiting:
            try:
                self._api.create(core_path("events", namespace), waiting[0])
            except ApiError as error:
                # A namespace that is being deleted takes no more.
                if error.status != HTTPStatus.CONFLICT and "being terminated" not in str(error):
                    self.trouble = f"an Event in namespace {namespace} cannot be recorded: {error}"
                if error.may_pass:
                    return
            waiting.popleft()
        del self._waiting[namespace]
