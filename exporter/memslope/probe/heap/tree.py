"""A heap snapshot as a tree of paths. Each object is charged to the path by which the walk first reached it.

Snapshots are compared by path, not by object. So a holder that is replaced at each step is still the same holder, the
like attributes of a container's members are one, and nothing has to be remembered for each object.
"""

from __future__ import annotations

from .references import MEMBERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Figures = dict[str, float]
    Packed = tuple[Figures, int, int, dict[str, Any], Any]
    """The fields of a SavedNode, in the plain types that `marshal` takes."""

OLDER_MEMBERS = "[older]"  # The label of a long container's members beyond the newest, whose parts get no paths.
GRAPH = "[graph]"  # The label of a tensor's autograd graph.
_MAX_DEPTH = 24
_MIN_SAVED_BYTES, _MIN_SAVED_COUNT = 2048, 3
_COUNTS = ("opaque", "handles", "threads", "tasks")


class Node:
    """The objects at one path, and the paths that go on from there."""

    __slots__ = (
        "array",
        "children",
        "depth",
        "example",
        "example_weight",
        "figures",
        "host",
        "is_end",
        "length",
        "objects",
        "walked",
    )

    def __init__(self, depth: int = 0, *, is_end: bool = False) -> None:
        self.depth = depth
        self.is_end = is_end or depth >= _MAX_DEPTH  # All that its objects refer to is charged to this node too.
        self.children: dict[str, Node] = {}
        self.host = self.objects = 0
        self.figures: Figures = {}  # The rarer ones: bytes on a GPU, in tensors, in views and so on, and counts.
        self.length = self.walked = 0  # The members of its containers, and how many of them the walk came to.
        self.example: Any = None  # One of its objects, of the class that weighs most.
        self.example_weight = 0.0
        self.array: Any = None  # The description of its largest array.

    def child(self, label: str, *, is_end: bool = False) -> Node:
        if self.is_end:
            return self
        child = self.children.get(label)
        if child is None:
            child = self.children[label] = Node(self.depth + 1, is_end=is_end)
        return child

    def add(self, figure: str, amount: float) -> None:
        self.figures[figure] = self.figures.get(figure, 0) + amount

    def along(self, path: list[str]) -> list[Node]:
        """The nodes on a path from here."""
        nodes = [self]
        for label in path:
            nodes.append(nodes[-1].children[label])
        return nodes[1:]

    def subtree(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def pack(self) -> Packed:
        """The tree in built-in types. Paths that weigh next to nothing are added to their parents."""
        host, figures, children = self.host, dict(self.figures), {}
        for label, child in self.children.items():
            if not (child.children or child.figures) and child.host < _MIN_SAVED_BYTES and label != MEMBERS:
                host += child.host
                continue
            packed = child.pack()
            if _is_negligible(packed) and not (label == MEMBERS and self.length > self.walked):
                add_figures(figures, SavedNode(*packed).figures)
            else:
                children[label] = packed
        figures["host"] = figures.get("host", 0) + host
        # The address of a text or an array says nothing, as the next one that is made is likely to get it.
        is_one = self.objects == 1 and (self.length or children) and not self.array
        identity = (id(self.example), id(type(self.example))) if is_one else None
        return figures, self.length, self.walked, children, identity


class SavedNode:
    """A node of an earlier snapshot, or of this one, without its objects."""

    __slots__ = ("children", "figures", "identity", "length", "walked")

    def __init__(self, figures: Figures, length: int, walked: int, children: dict[str, Packed], identity: Any) -> None:
        self.figures, self.length, self.walked = figures, length, walked
        self.identity = identity  # The addresses of its object and of that one's class, if it has just one.
        self.children = children  # They stay packed until they are asked for, as most are the same in all snapshots.

    def child(self, label: str) -> SavedNode:
        """An empty node if there is none."""
        return SavedNode(*self.children.get(label) or empty_packed())

    def is_like(self, other: SavedNode) -> bool:
        return (self.figures, self.length, self.children) == (other.figures, other.length, other.children)

    def subtree(self) -> Iterator[SavedNode]:
        yield self
        for label in self.children:
            yield from self.child(label).subtree()

    def total(self) -> Figures:
        total: Figures = {}
        for node in self.subtree():
            add_figures(total, node.figures)
        return total


def empty_packed() -> Packed:
    return {}, 0, 0, {}, None


def _is_negligible(packed: Packed) -> bool:
    figures, length, walked, children, _ = packed
    is_light = figures["host"] + figures.get("gpu", 0) < _MIN_SAVED_BYTES
    return is_light and not children and length == walked and sum(figures.get(n, 0) for n in _COUNTS) < _MIN_SAVED_COUNT


def add_figures(total: Figures, more: Figures, times: float = 1) -> Figures:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + times * amount
    return total
