"""Finds every pod and pod template in a manifest file, and adds the sidecar to them."""

import re
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from memslope.kube.injection.patch import JsonPath, inject
from memslope.kube.injection.settings import SidecarSettings
from memslope.kube.manifests.documents import Document, ManifestError, as_kubernetes_reads, split
from memslope.kube.names import INJECT_LABEL
from memslope.kube.pods import dig, find_sidecar

_ADVICE_BY_KIND = {
    "TrainJob": "Inject its TrainingRuntime, or use the webhook",
    **dict.fromkeys(
        ["Workflow", "WorkflowTemplate", "CronWorkflow"], "Use the webhook, with the label in its podMetadata"
    ),
}
_PULL_SECRETS_WARNING = "with imagePullSecrets of its own, it no longer gets its service account's. List those too"
_TEMPLATE_KEY = re.compile(r"template|.*Template(Spec)?")
_MAX_NODES, _MAX_DEPTH = 200_000, 64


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


def find_templates(document: Any) -> Iterator[JsonPath]:
    """The paths of the templates. They are known by their shape, so that those of any operator are found.

    Raises ValueError where aliases make the document endless.
    """
    stack: list[tuple[JsonPath, Any]] = [((), document)]
    for _ in range(_MAX_NODES):
        if not stack:
            return
        path, node = stack.pop()
        # What looks like a template in a policy, such as Kyverno's, is a pattern.
        if isinstance(node, Mapping) and not str(node.get("kind")).endswith("Policy") and not _opts_out(node):
            named = bool(path) and _TEMPLATE_KEY.fullmatch(str(path[-1]))
            spec = node.get("spec")
            if (node.get("kind") == "Pod" and spec is not None) or (named and _has_containers(spec)):
                yield path
            stack += reversed([((*path, key), value) for key, value in node.items() if path or key != "status"])
        elif isinstance(node, list):
            stack += reversed([((*path, position), entry) for position, entry in enumerate(node)])
        if len(path) > _MAX_DEPTH or len(stack) > _MAX_NODES:
            break
    raise ValueError("it is too deep or too large, perhaps through aliases")


def _opts_out(node: Mapping[str, Any]) -> bool:
    """Whether an object is labelled inject=false, which covers all of its templates."""
    labels = node["metadata"].get("labels") if isinstance(node.get("metadata"), Mapping) else None
    return "kind" in node and isinstance(labels, Mapping) and labels.get(INJECT_LABEL) in ("false", False)


def _has_containers(spec: Any) -> bool:
    return isinstance(spec, Mapping) and isinstance(spec.get("containers"), list)
