"""Names the workload (the training job) that a pod belongs to, from the pod's own name, labels and owner."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memslope.kube.names import ACTION_ANNOTATION
from memslope.kube.pods import Json

JOB_SET_LABEL, KUBEFLOW_LABEL = "jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name"
KUBEFLOW_FRAMEWORKS = ("PyTorch", "MPI", "TF", "XGBoost", "Paddle", "JAX")  # Each has a kind, such as MPIJob.
# The label that holds each kind's name, most specific first: the pods of a JobSet carry Job labels too.
_KINDS = {
    JOB_SET_LABEL: "JobSet",
    KUBEFLOW_LABEL: "PyTorchJob",
    "ray.io/cluster": "RayCluster",
    "volcano.sh/job-name": "VolcanoJob",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "workflows.argoproj.io/workflow": "Workflow",
    "batch.kubernetes.io/job-name": "Job",
    "job-name": "Job",
}

_ACTIONS = ("annotate", "restart", "ignore")
OwnerLabels = Sequence[tuple[str, str]]  # Each is the name of a series' label, and the pod label that gives its value.


class Workload(NamedTuple):
    """The top-level object that a pod runs for, such as a Job or a JobSet."""

    kind: str
    name: str

    def labels(self) -> tuple[tuple[str, str], ...]:
        return ("workload", self.name), ("workload_kind", self.kind)


def series_labels(
    namespace: str, pod: str, workload: Workload, annotations: Json, owner: Sequence[tuple[str, str]] = ()
) -> tuple[tuple[str, str], ...]:
    """The labels of a pod's series, for an exporter outside that pod. A sidecar's get the same from Prometheus."""
    action = annotations.get(ACTION_ANNOTATION)
    stated_action = [("action", action)] if action in _ACTIONS else []
    return ("namespace", namespace), ("pod", pod), *workload.labels(), *stated_action, *owner


def owner_label_values(pod_labels: Json, owner_labels: OwnerLabels) -> tuple[tuple[str, str], ...]:
    """The labels by which a pod's series and alerts are routed to its owner."""
    return tuple((name, pod_labels[key]) for name, key in owner_labels if pod_labels.get(key))


def controlling_reference(metadata: Json) -> Json | None:
    return next((owner for owner in metadata.get("ownerReferences") or () if owner.get("controller")), None)


def controller_of(metadata: Json) -> Workload | None:
    owner = controlling_reference(metadata)
    return Workload(owner["kind"], owner["name"]) if owner else None


def find_workload(pod: str, labels: Mapping[str, str], controller: Workload | None = None) -> Workload:
    """The pod's workload. Labels come first: a sidecar written into a template never learns its pod's controller."""
    for label, kind in _KINDS.items():
        if name := labels.get(label):
            if label == KUBEFLOW_LABEL:
                operator = labels.get("training.kubeflow.org/operator-name", "")
                kind = next((f"{one}Job" for one in KUBEFLOW_FRAMEWORKS if operator.startswith(one.lower())), kind)
            return Workload(kind, name)
    stem = pod[:-5].removesuffix("-")  # A generated name, without its random end.
    if template := labels.get("pod-template-hash"):
        replica_set = controller.name if controller else stem
        # A long name is cut to make room for the pod's suffix, and the hash with it.
        name, _, tail = replica_set.rpartition("-")
        return Workload("Deployment", name if name and template.startswith(tail) else replica_set)
    if controller:
        return controller
    if "statefulset.kubernetes.io/pod-name" in labels:
        return Workload("StatefulSet", re.sub(r"-\d+$", "", pod))
    if "pod-template-generation" in labels:
        return Workload("DaemonSet", stem)
    return Workload("Pod", pod)
