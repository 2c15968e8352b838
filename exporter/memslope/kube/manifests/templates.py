"""Finds the pods and pod templates in an object of any kind."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memslope.kube.injection.patch import JsonPath
from memslope.kube.names import INJECT_LABEL

_TEMPLATE_KEY = re.compile(r"template|.*Template(Spec)?")
_MAX_NODES, _MAX_DEPTH = 200_000, 64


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
