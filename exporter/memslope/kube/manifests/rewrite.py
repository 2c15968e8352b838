"""A file of manifests in, and the same file with sidecars out."""

from collections.abc import Mapping
from typing import NamedTuple

from memslope.kube.injection.patch import inject
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.manifests.documents import Document, ManifestError, as_kubernetes_reads, split
from memslope.kube.manifests.templates import apply, find_templates, follow
from memslope.kube.pods import dig, find_sidecar

_WITHOUT_TEMPLATE = {
    "TrainJob": "Inject its TrainingRuntime, or use the webhook",
    "Workflow": "Use the webhook, with the label in its podMetadata",
    "WorkflowTemplate": "Use the webhook, with the label in its podMetadata",
    "CronWorkflow": "Use the webhook, with the label in its podMetadata",
}
_SUPPRESSED = "with imagePullSecrets of its own, it no longer gets its service account's. List those too"


class Rewritten(NamedTuple):
    text: str
    templates: int
    warnings: list[str]


def rewrite(text: str, settings: SidecarSettings) -> Rewritten:
    """Raises ManifestError."""
    pieces, templates, objects = [], 0, 0
    warnings: list[str] = []
    for part in split(text):
        if isinstance(part, str) or part.value is None:
            pieces.append(part if isinstance(part, str) else part.text)
            continue
        objects += 1
        if not isinstance(part.value, Mapping) or not isinstance(part.value.get("kind"), str):
            raise ManifestError(f"document {objects} is not a Kubernetes object, as it has no kind")
        metadata, kind = part.value.get("metadata"), part.value["kind"]
        name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, Mapping) else None
        title = f"{kind} {name or objects}"[:200]
        try:
            found, changed, remarks = _rewrite_document(part, settings)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ManifestError(f"{title}: {error}") from None
        if not found and kind in _WITHOUT_TEMPLATE:
            remarks.append(f"no sidecar, as it has no pod template. {_WITHOUT_TEMPLATE[kind]}")
        templates += found
        warnings += [f"{title}: {remark}" for remark in dict.fromkeys(remarks)]
        pieces.append(part.render() if changed else part.text)
    if not objects:
        raise ManifestError("it has no manifest")
    return Rewritten("".join(pieces), templates, warnings)


def _rewrite_document(document: Document, settings: SidecarSettings) -> tuple[int, bool, list[str]]:
    paths, changed = list(find_templates(document.value)), False
    remarks: list[str] = []
    for path in paths:
        pod = as_kubernetes_reads(follow(document.value, path))
        injection = inject(pod, settings)
        remarks += [f"no sidecar, as {injection.obstacle}"] if injection.obstacle else injection.warnings
        if (image := (find_sidecar(pod["spec"]) or {}).get("image")) and image != settings.image:
            remarks.append(f"it keeps its sidecar of {image}. To change that, inject the original again")
        if injection.patch and settings.pull_secrets and not dig(pod, "spec").get("imagePullSecrets"):
            remarks.append(_SUPPRESSED)
        for addition in injection.patch:
            apply(document.value, path, addition._replace(value=document.adopt(addition.value)), document.detach)
            changed = True
    return len(paths), changed, remarks
