"""Compares the trees of successive snapshots, and finds the holders that gained from each to the next."""

from __future__ import annotations

from functools import reduce

from .references import MEMBERS
from .tree import GRAPH, OLDER_MEMBERS, SavedNode, add_figures
from .walk import NAMED_MEMBERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .tree import Figures

ANY_NAME = ".*"
_MIN_BYTES = 64  # In each interval.
_MAX_UNEVENNESS = 4  # A holder is ranked as if no interval gave it more than so many times its least.


class Gain:
    """What one holder, or several alike, gained in each interval between snapshots."""

    __slots__ = ("figures", "members", "paths")

    def __init__(self, path: list[str], figures: list[Figures], members: list[int] | None = None) -> None:
        self.paths, self.figures = [path], figures  # The heaviest path is the first.
        self.members = members  # None if it is one object that grows, or a graph.

    def sizes(self) -> list[float]:
        return [figures.get("host", 0) + figures.get("gpu", 0) for figures in self.figures]

    def is_steady(self) -> bool:
        """Whether it gained in every interval. For new members, two intervals will do if it lost in none."""
        gained = sum(size >= _MIN_BYTES for size in self.sizes())
        return min(gained, sum(map(bool, self.members))) >= 2 if self.members else gained == len(self.figures)

    def score(self) -> float:
        """One object may be larger twice in a row by chance, like a batch, so it counts less than new members."""
        sizes = [size for size in self.sizes() if size >= _MIN_BYTES] or [0]
        steady = sum(min(size, _MAX_UNEVENNESS * min(sizes)) for size in sizes)
        return steady if self.members else steady / 2

    def absorb(self, other: Gain) -> None:
        self.figures = [add_figures(dict(own), more) for own, more in zip(self.figures, other.figures)]
        if self.members and other.members:
            self.members = [own + more for own, more in zip(self.members, other.members)]

    def common_path(self) -> list[str]:
        """The path with `.*` where its holders differ."""
        alike = [path for path in self.paths if len(path) == len(self.paths[0])]
        return [steps[0] if len(set(steps)) == 1 else ANY_NAME for steps in zip(*alike)]


def find_gains(trees: list[SavedNode], starts: list[list[str]]) -> list[Gain]:
    """The gains at and below these paths, the heaviest first. Those in new members may be unsteady."""
    found = [gain for path in starts for gain in _gains(reduce(_children, path, trees), path)]
    merged: dict[tuple[str, ...], Gain] = {}
    for gain in sorted(found, key=Gain.score, reverse=True):
        path = gain.paths[0]
        names = [label for label in path[1:] if label.startswith(".")]
        # Siblings have the same attribute under the same variable, like the layers of one model.
        key = (path[0], names[0], names[-1]) if len(names) > 2 and gain.is_steady() else tuple(path)
        if first := merged.get(key):
            first.absorb(gain)
            first.paths.append(path)
        else:
            merged[key] = gain
    return sorted(merged.values(), key=Gain.score, reverse=True)


def _children(nodes: list[SavedNode], label: str) -> list[SavedNode]:
    return [node.child(label) for node in nodes]


def _changes(figures: list[Figures]) -> list[Figures]:
    return [add_figures(dict(after), before, -1) for before, after in zip(figures, figures[1:])]


def _gains(nodes: list[SavedNode], path: list[str]) -> Iterator[Gain]:
    """The gains at and below one path, given its node in each snapshot."""
    if nodes[-1].is_like(nodes[0]):
        return
    added = [after.length - before.length for before, after in zip(nodes, nodes[1:])]
    is_complete = all(node.length == node.walked for node in nodes)
    labels = set(nodes[-1].children)
    if path[-1] == GRAPH:
        figures = (
            _changes([node.figures for node in nodes])
            if is_complete
            else _estimate(nodes[-1].figures, nodes[-1], added)
        )
        yield from filter(Gain.is_steady, [Gain(path, figures)])
    elif min(added) >= 0 and any(added) and MEMBERS in labels:
        gain = Gain(path, _gain_in_members(nodes, added, is_complete=is_complete), added)
        # One new key does not make a dict the holder, if its lists are what grows.
        inside = [] if min(added) else _gains_inside_members(nodes, path, is_complete=is_complete)
        if any(each.members and min(each.members) for each in inside) and not gain.is_steady():
            yield from inside
        elif sum(gain.sizes()) > _MIN_BYTES:
            yield gain
        labels -= {MEMBERS, OLDER_MEMBERS}
    elif labels & {MEMBERS, OLDER_MEMBERS}:
        yield from _gains_inside_members(nodes, path, is_complete=is_complete)
        labels -= {MEMBERS, OLDER_MEMBERS}
    elif is_complete:
        yield from filter(Gain.is_steady, [Gain(path, _changes([node.figures for node in nodes]))])
    for label in sorted(labels):
        yield from _gains(_children(nodes, label), [*path, label])


def _members(node: SavedNode) -> Figures:
    newest, older = (node.child(label).total() for label in (MEMBERS, OLDER_MEMBERS))
    return add_figures(newest, older)


def _gain_in_members(nodes: list[SavedNode], added: list[int], *, is_complete: bool) -> list[Figures]:
    if is_complete and all(map(_is_walked_throughout, nodes)):
        return _changes([add_figures(_members(node), node.figures) for node in nodes])
    return _estimate(_members(nodes[-1]), nodes[-1], added)


def _is_walked_throughout(node: SavedNode) -> bool:
    return all(each.length == each.walked for each in node.subtree())


def _estimate(weighed: Figures, node: SavedNode, added: list[int]) -> list[Figures]:
    """The gains of a container or a graph that was not walked whole, from the mean of the part that was."""
    return [add_figures({}, weighed, count / max(1, node.walked)) for count in added]


def _gains_inside_members(nodes: list[SavedNode], path: list[str], *, is_complete: bool) -> list[Gain]:
    """The gains of a container that is no longer, but whose members may each be larger."""
    if not is_complete and any(node.walked < min(node.length, NAMED_MEMBERS) for node in nodes):
        return []
    found = sorted(_gains(_children(nodes, MEMBERS), [*path, MEMBERS]), key=Gain.score, reverse=True)
    older = list(_gains(_children(nodes, OLDER_MEMBERS), [*path, OLDER_MEMBERS])) if is_complete else []
    if found and older:
        found[0].absorb(older.pop())
    return found + older
