"""Keeps a current list of one node's pods, by listing and then watching them on the API server."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.node.pod import NodePod, describe_pod
from memslope.logs import internal_errors
from memslope.model.issues import Reason, Severity, Source, SourceIssue

_PODS = core_path("pods")
_MIN_WAIT, _MAX_WAIT = 0.5, 30.0
_STARTING = SourceIssue(
    Source.KUBERNETES, Reason.STARTING, Severity.ABSENT, "The node's pods have not been listed yet."
)


log = logging.getLogger(__name__)


class PodWatch:
    """Follows the pods on a thread of its own, which starts at once and retries for ever."""

    def __init__(self, api: Api, node: str, selector: str | None, on_change: Callable[[], None]) -> None:
        """`on_change` is called, on another thread, when the watch starts or stops working."""
        self._api, self._on_change = api, on_change
        self._query = {"fieldSelector": f"spec.nodeName={node}", **({"labelSelector": selector} if selector else {})}
        self.pods: Mapping[str, NodePod] = {}  # By UID. It is replaced, never changed, and outlasts an outage.
        self.issue: SourceIssue | None = _STARTING
        threading.Thread(target=self._run, name="memslope-pods", daemon=True).start()

    def _run(self) -> None:
        wait = _MIN_WAIT
        while True:
            began = time.monotonic()
            try:
                self._list_and_watch()
            except Exception as error:
                if not isinstance(error, ApiError):
                    internal_errors.report(log, "The watch of pods failed, and is started again", error)
                # Gone means that the watch fell too far behind, which a new list fixes.
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.GONE):
                    message = f"The node's pods cannot be watched, so new ones are missed: {error}."
                    self._set_issue(
                        SourceIssue(
                            Source.KUBERNETES,
                            Reason.ERROR,
                            Severity.FAILING,
                            message,
                            "Check the agent's RBAC and selector.",
                        )
                    )
            wait = _MIN_WAIT if time.monotonic() - began > _MAX_WAIT else min(2 * wait, _MAX_WAIT)
            time.sleep(wait)

    def _list_and_watch(self) -> None:
        # Version 0 is answered from the API server's cache, which matters when every node asks at once.
        listed = self._api.get(_PODS, {**self._query, "resourceVersion": "0"})
        self.pods = {pod.uid: pod for pod in map(describe_pod, listed["items"] or ())}
        self._set_issue(None)
        version = listed["metadata"]["resourceVersion"]
        while True:
            for kind, found in self._api.watch(_PODS, self._query, version):
                version = found["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    pod = describe_pod(found)
                    others = {uid: other for uid, other in self.pods.items() if uid != pod.uid}
                    self.pods = others if kind == "DELETED" else others | {pod.uid: pod}
            time.sleep(_MIN_WAIT)

    def _set_issue(self, issue: SourceIssue | None) -> None:
        changed, self.issue = issue != self.issue, issue
        if changed:
            self._on_change()
