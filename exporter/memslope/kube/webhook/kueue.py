"""Keeps the sidecar out of what Kueue counts. docs/quotas.md says what Kueue does with each kind of pod."""

from collections.abc import Sequence

from memslope.kube.injection.sidecar import SidecarSettings
from memslope.kube.pods import Json, dig
from memslope.kube.webhook.quota.usage import footprint
from memslope.kube.workloads import controller_of

_PREFIX = "kueue.x-k8s.io/"
GROUP_NAME, GROUP_SIZE = f"{_PREFIX}pod-group-name", f"{_PREFIX}pod-group-total-count"
_QUEUE, _POD_SET, _ROLE_HASH = f"{_PREFIX}queue-name", f"{_PREFIX}podset", f"{_PREFIX}role-hash"
_ADMISSION_GATE, _TOPOLOGY_GATE = f"{_PREFIX}admission", f"{_PREFIX}topology"
_GATED_FOR_PARENT = f"{_PREFIX}pod-suspending-parent"  # On the template of a Deployment, for one.
_PROVISIONED = "/consume-provisioning-request"  # The end of the autoscaler's annotation, which has had two prefixes.


def fit_settings(pod: Json, settings: SidecarSettings) -> SidecarSettings:
    """The settings for this pod. Under Kueue the sidecar requests nothing, where the pod's QoS class allows that."""
    if not any(key.startswith(_PREFIX) for key in _marks(pod)) and not _why_size_is_fixed(pod):
        return settings
    return settings._replace(resources=settings.resources._replace(cpu_request="0", memory_request="0"))


def skip_reason(pod: Json, added: Sequence[Json]) -> str | None:
    """Why Kueue might not run the pod with these init containers added, if it might not."""
    marks = _marks(pod)
    if GROUP_NAME in marks and _ROLE_HASH not in marks:
        # Kueue's webhook comes later and would hash the sidecar into the pod's role. A replacement pod without one
        # would then not match the Workload, and stop the group. This webhook is called again after Kueue's.
        return "Kueue has not yet given it a role in its pod group"
    fixed = _why_size_is_fixed(pod)
    if fixed and any(name.startswith("requests.") for name in footprint(pod["spec"], added).sidecar):
        return f"{fixed}, and its QoS class or a LimitRange would make the sidecar add to its requests"
    return None


def _why_size_is_fixed(pod: Json) -> str | None:
    marks, controller = _marks(pod), controller_of(dig(pod, "metadata"))
    gates = {gate.get("name") for gate in pod["spec"].get("schedulingGates") or ()}
    # The pods of a job that Kueue admits by its template may carry the queue's label too.
    is_queued_itself = _QUEUE in marks and _POD_SET not in marks and not (controller and controller.kind == "Job")
    if _ADMISSION_GATE in gates or _GATED_FOR_PARENT in marks or is_queued_itself:
        return "Kueue counts this pod against a ClusterQueue"
    if _TOPOLOGY_GATE in gates:
        return "Kueue has chosen its nodes by its template's requests"
    if any(key.endswith(_PROVISIONED) for key in marks):
        return "its nodes were provisioned for its template's requests"
    return None


def _marks(pod: Json) -> set[str]:
    """The keys of a pod's labels and annotations. Kueue has moved some from the one to the other."""
    return {*dig(pod, "metadata", "labels"), *dig(pod, "metadata", "annotations")}
