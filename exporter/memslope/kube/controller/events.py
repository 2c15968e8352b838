"""Kubernetes Events. Each is named after what it tells, so that telling it again changes nothing."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterable
from http import HTTPStatus

from memslope.kube.api import Api, ApiError
from memslope.kube.controller.objects import Ref
from memslope.kube.controller.times import format_time
from memslope.kube.pods import Json

_BACKLOG = 1000
_MESSAGE_LIMIT = 1000


class Events:
    def __init__(self, api: Api, say: Callable[[str], None]) -> None:
        self._api, self._say = api, say
        self._waiting: deque[Json] = deque(maxlen=_BACKLOG)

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
        now, was_waiting = format_time(time.time()), bool(self._waiting)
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
            self._waiting.append(event | {"firstTimestamp": now, "lastTimestamp": now, "count": 1})
        if not was_waiting:
            self.send()

    def send(self) -> None:
        """What the API server cannot take now waits for the next call."""
        while self._waiting:
            event = self._waiting[0]
            try:
                self._api.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
            except ApiError as error:
                if error.may_pass:
                    return
                if error.status != HTTPStatus.CONFLICT:
                    self._say(f"cannot record an Event: {error}")
            self._waiting.popleft()
