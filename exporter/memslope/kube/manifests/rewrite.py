"""Adds the sidecar to every pod and pod template in the text of a manifest file."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import NamedTuple

from memslope.kube.injection.patch import inject
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.manifests.documents import Document, ManifestError, as_kubernetes_reads, split
from memslope.kube.manifests.templates import find_templates
from memslope.kube.pods import dig, find_sidecar

_ADVICE_BY_KIND = {
    "TrainJob": "Inject its TrainingRuntime, or use the webhook",
    **dict.fromkeys(
        ["Workflow", "WorkflowTemplate", "CronWorkflow"], "Use the webhook, with the label in its podMetadata"
    ),
}
_PULL_SECRETS_WARNING = "with imagePullSecrets of its own, it no longer gets its service account's. List those too"


class Rewritten(NamedTuple):
    """A file or one of its documents, after injection."""

    text: str
    template_count: int
    warnings: list[str]


def rewrite(text: str, settings: SidecarSettings) -> Rewritten:
    """Inject every document of a file. Raises ManifestError."""
    pieces, template_count, object_count = [], 0, 0
    warnings: list[str] = []
    for part in split(text):
        if isinstance(part, str) or part.value is None:
            pieces.append(part if isinstance(part, str) else part.text)
            continue
        object_count += 1
        if not isinstance(part.value, Mapping) or not isinstance(part.value.get("kind"), str):
            raise ManifestError(f"document {object_count} is not a Kubernetes object, as it has no kind")
        metadata = part.value.get("metadata")
        name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, Mapping) else None
        title = f"{part.value['kind']} {name or object_count}"[:200]
        try:
            rewritten = _rewrite_document(part, settings)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise ManifestError(f"{title}: {error}") from None
        template_count += rewritten.template_count
        warnings += [f"{title}: {warning}" for warning in dict.fromkeys(rewritten.warnings)]
        pieces.append(rewritten.text)
    if not object_count:
        raise ManifestError("it has no manifest")
    return Rewritten("".join(pieces), template_count, warnings)


def _rewrite_document(document: Document, settings: SidecarSettings) -> Rewritten:
    paths, changed = list(find_templates(document.value)), False
    warnings: list[str] = []
    if not paths and (advice := _ADVICE_BY_KIND.get(document.value["kind"])):
        warnings.append(f"no sidecar, as it has no pod template. {advice}")
    for path in paths:
        pod = as_kubernetes_reads(reduce(getitem, path, document.value))
        injection = inject(pod, settings)
        warnings += [f"no sidecar, as {injection.skip_reason}"] if injection.skip_reason else injection.warnings
        if (image := (find_sidecar(pod["spec"]) or {}).get("image")) and image != settings.image:
            warnings.append(f"it keeps its sidecar of {image}. To change that, inject the original again")
        if injection.patch and settings.pull_secrets and not dig(pod, "spec").get("imagePullSecrets"):
            warnings.append(_PULL_SECRETS_WARNING)
        for addition in injection.patch:
            document.add((*path, *addition.path), addition.value)
            changed = True
    return Rewritten(document.render() if changed else document.text, len(paths), warnings)
