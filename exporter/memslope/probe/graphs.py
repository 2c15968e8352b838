"""PyTorch's autograd graphs, which hold their saved tensors in C++. Nothing is unpacked, as that would run hooks."""

from __future__ import annotations

from heapq import heappop, heappush
from time import monotonic

from .kinds import class_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NODE_BYTES = 500
MOST_NODES = 4000
_MOST_STEPS = 20_000
_LEAF = 2**64 - 1
"""The number of a node that only gathers a parameter's gradient."""


def number(node: Any) -> int:
    """Nodes are numbered as they are made."""
    return int(node._sequence_nr())


def leads_to(top: Any, wanted: int, deadline: float) -> bool | None:
    """Whether the graph still has the node with that number. None if it is too large to tell.

    The oldest go first, which follows a running total straight back without entering each step's graph.
    """
    waiting = [(number(top), 0, top)]
    met: set[int] = set()
    while waiting:
        if len(met) > _MOST_STEPS or monotonic() > deadline:
            return None
        found, _, node = heappop(waiting)
        if found == wanted:
            return True
        for earlier, _ in node.next_functions:
            if earlier is not None and wanted <= (its := number(earlier)) < _LEAF and its not in met:
                met.add(its)
                heappush(waiting, (its, len(met), earlier))
    return False


def nodes_behind(top: Any, met: set[int], after: int = -1) -> list[Any]:
    """Those that were not `met` before and are newer than `after`, up to MOST_NODES."""
    nodes: list[Any] = []
    stack = [top]
    while stack and len(nodes) < MOST_NODES:
        node = stack.pop()
        if node is not None and after < (its := number(node)) < _LEAF and its not in met:
            met.add(its)
            nodes.append(node)
            stack += [earlier for earlier, _ in node.next_functions]
    return nodes


def saved_by(node: Any) -> list[Any]:
    """What a backward pass has not yet freed. Raises AttributeError in releases that do not show it."""
    saved = []
    for name in [name for name in class_namespace(type(node)) if name.startswith("_raw_saved_")]:
        try:
            raw = getattr(node, name)
        except RuntimeError:
            continue
        saved += [one.data for one in (raw if type(raw) is tuple else [raw]) if one is not None]
    return saved
