"""The pods of one node, kept current by a watch."""

import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

from memslope.kube.api import Api, ApiError, core_path
from memslope.kube.node.coverage import NodePod, describe
from memslope.model.issues import Reason, Severity, SourceIssue

SOURCE = "kubernetes"
_PODS = core_path("pods")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
_STARTING = SourceIssue(SOURCE, Reason.STARTING, Severity.ABSENT, "The node's pods have not been listed yet.")


class PodWatch:
    def __init__(self, api: Api, node: str, selector: str | None, on_change: Callable[[], None]) -> None:
        """`on_change` is called, on another thread, when the watch starts or stops working."""
        self._api, self._on_change = api, on_change
        self._query = {"fieldSelector": f"spec.nodeName={node}", **({"labelSelector": selector} if selector else {})}
        self.pods: Mapping[str, NodePod] = {}
        """By UID. It is replaced, never changed, and stays as it was while the API server is away."""
        self.issue: SourceIssue | None = _STARTING

    def start(self) -> None:
        threading.Thread(target=self._keep, name="memslope-pods", daemon=True).start()

    def _keep(self) -> None:
        wait = _FIRST_WAIT
        while True:
            began = time.monotonic()
            try:
                self._follow()
            except Exception as error:
                # Gone means that the watch fell too far behind, which a new list mends.
                if not (isinstance(error, ApiError) and error.status == HTTPStatus.GONE):
                    message = f"The node's pods cannot be watched, so new ones are missed: {error}."
                    self._note(
                        SourceIssue(
                            SOURCE, Reason.ERROR, Severity.FAILING, message, "Check the agent's RBAC and selector."
                        )
                    )
            wait = _FIRST_WAIT if time.monotonic() - began > _LONGEST_WAIT else min(2 * wait, _LONGEST_WAIT)
            time.sleep(wait)

    def _follow(self) -> None:
        # Version 0 is answered from the API server's cache, which matters when every node asks at once.
        listed = self._api.get(_PODS, {**self._query, "resourceVersion": "0"})
        self.pods = {pod.uid: pod for pod in map(describe, listed["items"] or ())}
        self._note(None)
        version = listed["metadata"]["resourceVersion"]
        while True:
            for kind, found in self._api.watch(_PODS, self._query, version):
                version = found["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    pod = describe(found)
                    others = {uid: other for uid, other in self.pods.items() if uid != pod.uid}
                    self.pods = others if kind == "DELETED" else others | {pod.uid: pod}
            time.sleep(_FIRST_WAIT)

    def _note(self, issue: SourceIssue | None) -> None:
        changed, self.issue = issue != self.issue, issue
        if changed:
            self._on_change()
