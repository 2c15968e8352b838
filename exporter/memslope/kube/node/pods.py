"""The node's pods: a list that a watch on the API server keeps current, and what the node agent must report of each."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from memslope.agent.settings import Labels
from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.deadlines import JobRef, deadline_of, job_of
from memslope.kube.deaths.evidence import PodEvidence, read_evidence
from memslope.kube.names import ATTACH_PREFIX, GPU_ACCESS_VARIABLE, LEFT_OUT, PREFIX, GpuAccess
from memslope.kube.pods import (
    Json,
    all_containers,
    claims,
    container_statuses,
    dig,
    find_sidecar,
    limit,
    requested_gpu_backend,
    unsupported_accelerator,
)
from memslope.kube.workloads import (
    OwnerLabels,
    controller_of,
    controlling_reference,
    find_workload,
    owner_label_values,
    series_labels,
)
from memslope.logs import internal_errors
from memslope.model.issues import Reason, Severity, Source, SourceIssue

_PODS = core_path("pods")
_MIN_WAIT, _MAX_WAIT = 0.5, 30.0
_STARTING = SourceIssue(Source.KUBERNETES, Reason.STARTING, Severity.ABSENT, "The node's pods are not listed yet.")

log = logging.getLogger(__name__)


class NodeDuty(Enum):
    """Which of a pod's memory the node agent reports. Each is reported once: by the pod's sidecar, if that can."""

    ALL = auto()
    GPU = auto()
    NOTHING = auto()


class NodePod(NamedTuple):
    """A pod, cut down to what the node agent needs."""

    uid: str
    namespace: str
    name: str
    labels: Labels  # Of its series.
    containers: Mapping[str, str]  # Their names, by ID.
    limits: Mapping[str, int]  # Their memory limits, by name.
    shared_limit: int | None  # The pod-level memory limit.
    annotations: Mapping[str, str]  # Only memslope's.
    end_time: float | None  # When its own activeDeadlineSeconds ends it, as Unix time.
    job: JobRef | None  # None once the pod has ended.
    duty: NodeDuty
    requests_gpus: bool
    has_claims: bool  # Of Dynamic Resource Allocation, which may be for GPUs.
    unsupported_gpu: str | None  # The resource by which it asks for an accelerator that no backend reads.
    is_left_out: bool  # It has opted in, and the injector has given it no sidecar.
    owner_uid: str | None  # Of its controller.
    evidence: PodEvidence  # Of deaths by memory.

    @property
    def has_sidecar(self) -> bool:
        return self.duty is not NodeDuty.ALL

    @property
    def may_use_gpus(self) -> bool:
        return self.requests_gpus or self.has_claims or self.unsupported_gpu is not None


def describe_pod(pod: Json, owner_labels: OwnerLabels = ()) -> NodePod:
    metadata, spec, state = pod["metadata"], pod["spec"], dig(pod, "status")
    name, namespace = metadata["name"], metadata["namespace"]
    labels, owner = dig(metadata, "labels"), controlling_reference(metadata)
    workload = find_workload(name, labels, controller_of(metadata))
    statuses = [status for status in container_statuses(pod) if not status["name"].startswith(ATTACH_PREFIX)]
    containers = all_containers(spec)
    # A status has the limit that is in force, while a resize in the spec may still be waiting.
    limits = {c["name"]: int(size) for c in (*containers, *statuses) if (size := limit(c, "memory"))}
    return NodePod(
        uid=metadata["uid"],
        namespace=namespace,
        name=name,
        labels=series_labels(
            namespace, name, workload, dig(metadata, "annotations"), owner_label_values(labels, owner_labels)
        ),
        containers={s["containerID"].rpartition("/")[2]: s["name"] for s in statuses if s.get("containerID")},
        limits=limits,
        shared_limit=int(limit(state, "memory") or limit(spec, "memory")) if limit(spec, "memory") else None,
        annotations={key: text for key, text in dig(metadata, "annotations").items() if key.startswith(PREFIX)},
        end_time=deadline_of(pod),
        job=None if state.get("phase") in ("Succeeded", "Failed") else job_of(metadata, namespace),
        duty=_find_duty(spec),
        requests_gpus=any(map(requested_gpu_backend, containers)),
        has_claims=any(map(claims, containers)),
        unsupported_gpu=unsupported_accelerator(spec),
        is_left_out=LEFT_OUT in labels,
        owner_uid=owner.get("uid") if owner else None,
        evidence=read_evidence(pod),
    )


def _find_duty(spec: Json) -> NodeDuty:
    sidecar = find_sidecar(spec)
    variables = {entry["name"]: entry.get("value") for entry in (sidecar or {}).get("env") or ()}
    if GPU_ACCESS_VARIABLE not in variables:
        return NodeDuty.ALL
    if unsupported_accelerator(spec) and not any(map(claims, all_containers(spec))):
        return NodeDuty.NOTHING
    return NodeDuty.GPU if variables[GPU_ACCESS_VARIABLE] in (GpuAccess.NODE, GpuAccess.NONE) else NodeDuty.NOTHING


class PodWatch:
    """Follows the pods on a thread of its own, which starts at once and retries for ever."""

    def __init__(
        self,
        api: KubeApi,
        node: str,
        selector: str | None,
        on_change: Callable[[], None],
        on_delete: Callable[[NodePod], None],
        owner_labels: OwnerLabels = (),
    ) -> None:
        """On another thread, `on_change` is called when the watch starts or stops working, and `on_delete` with the
        last copy of each pod that is deleted."""
        self._api, self._on_change, self._on_delete = api, on_change, on_delete
        self._describe = partial(describe_pod, owner_labels=owner_labels)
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
                    fix = "Check the agent's RBAC and selector."
                    self._set_issue(SourceIssue(Source.KUBERNETES, Reason.ERROR, Severity.FAILING, message, fix))
            wait = _MIN_WAIT if time.monotonic() - began > _MAX_WAIT else min(2 * wait, _MAX_WAIT)
            time.sleep(wait)

    def _list_and_watch(self) -> None:
        # Version 0 is answered from the API server's cache, which matters when every node asks at once.
        listed = self._api.get(_PODS, {**self._query, "resourceVersion": "0"})
        self.pods = {pod.uid: pod for pod in map(self._describe, listed["items"] or ())}
        self._set_issue(None)
        version = listed["metadata"]["resourceVersion"]
        while True:
            for kind, found in self._api.watch(_PODS, self._query, version):
                version = found["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    pod = self._describe(found)
                    if kind == "DELETED":
                        self._on_delete(pod)
                    others = {uid: other for uid, other in self.pods.items() if uid != pod.uid}
                    self.pods = others if kind == "DELETED" else others | {pod.uid: pod}
            time.sleep(_MIN_WAIT)

    def _set_issue(self, issue: SourceIssue | None) -> None:
        changed, self.issue = issue != self.issue, issue
        if changed:
            self._on_change()
