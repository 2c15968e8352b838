"""Finds the holders that are at another path in the last snapshot than in an earlier one.

An object's path depends on what the threads were doing. The variables of a generator hang from the loop that holds it
while it waits, and from its own call while it runs. Compared by path alone, they would seem to come and go.
"""

from __future__ import annotations

from collections import defaultdict

from .tree import empty_packed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .tree import Packed

    Children = dict[str, Packed]


class EarlierTree:
    def __init__(self, tree: Packed, comparable: list[str]) -> None:
        self._all_roots: Children = tree[3]
        self.roots = {label: self._all_roots[label] for label in comparable if label in self._all_roots}
        self._by_mark: dict[object, list[Packed]] = defaultdict(list)
        self._index(self.roots, "")

    def _index(self, children: Children, parent: str) -> None:
        for label, node in children.items():
            for mark in _marks(parent, label, node):
                self._by_mark[mark].append(node)
            self._index(node[3], label)

    def find(self, marks: list[object]) -> Packed | None:
        """The one node that has such a mark."""
        return next((found[0] for mark in marks if len(found := self._by_mark.get(mark, [])) == 1), None)

    def put(self, path: list[str], node: Packed) -> None:
        children = self._all_roots
        for label in path[:-1]:
            children = children.setdefault(label, empty_packed())[3]
        children[path[-1]] = node


def _marks(parent: str, label: str, node: Packed) -> list[object]:
    """What tells a node apart wherever it is: its object, and its name if it is a function's variable."""
    variable = f".{parent}{label}" if parent.endswith("()") else label if "()." in label else None
    return [mark for mark in (node[4], variable) if mark]


def follow_moves(earlier: list[EarlierTree], last: Packed) -> list[list[str]]:
    """Put each holder that has moved at its last path in the earlier trees too. Returns those paths."""
    return list(_follow(earlier, [tree.roots for tree in earlier], last[3], []))


def _follow(earlier: list[EarlierTree], before: list[Children], now: Children, path: list[str]) -> Iterator[list[str]]:
    for label, node in now.items():
        in_place = [children.get(label) for children in before]
        if all(each == node for each in in_place):
            continue
        marks = _marks(path[-1] if path else "", label, node)
        found = [each or tree.find(marks) for each, tree in zip(in_place, earlier)]
        if all(found) and not all(in_place):
            for tree, each in zip(earlier, filter(None, found)):
                tree.put([*path, label], each)
            yield [*path, label]
        else:
            yield from _follow(earlier, [each[3] if each else {} for each in in_place], node[3], [*path, label])
