"""Finds the memslope image for an ephemeral container, with whatever rights the user has."""

from contextlib import suppress

from memslope.kube.api import ApiError, KubeApi, core_path
from memslope.kube.names import IMAGE_ANNOTATION, INJECT_LABEL, PULL_POLICY_ANNOTATION
from memslope.kube.pods import Json, dig, find_sidecar

_OF_THE_CHART = {"labelSelector": "app.kubernetes.io/name=memslope"}
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def find_image(api: KubeApi, pod: Json) -> Json | None:
    """A container that has the image and its pull policy. The pod's sidecar comes last, as it may be much older."""
    for search in _of_the_release, _of_a_new_sidecar:
        with suppress(ApiError):
            if found := search(api, pod):
                return found
    return find_sidecar(pod["spec"])


def _of_the_release(api: KubeApi, pod: Json) -> Json | None:
    """The chart notes it on its ClusterRoleBindings. Its pods will not do, as anyone can make one that looks alike."""
    for binding in api.list_metadata("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", _OF_THE_CHART):
        if image := (notes := dig(binding, "annotations")).get(IMAGE_ANNOTATION):
            return {"image": image, "imagePullPolicy": notes.get(PULL_POLICY_ANNOTATION) or None}
    return None


def _of_a_new_sidecar(api: KubeApi, pod: Json) -> Json | None:
    """The sidecar that the injector would give a new pod. A dry run shows that, and creates nothing."""
    sizes = dig(pod["spec"]["containers"][0], "resources")
    resources = {kind: sizes[kind] for kind in ("requests", "limits") if kind in sizes}
    container = {"name": "main", "image": "none", "resources": resources, "securityContext": _RESTRICTED}
    metadata = {"generateName": "memslope-", "labels": {INJECT_LABEL: "true"}}
    trial = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
    return find_sidecar(api.create(core_path("pods", pod["metadata"]["namespace"]), trial, dry_run=True)["spec"])
