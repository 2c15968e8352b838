"""A bounded walk from the roots, which notes how long each container is. One that has grown since is a suspect.

It looks at only the first few members of a long container. So a heap of millions costs little, and few of the pages
that a process shares with its forks are written to, as counting a reference does.
"""

from __future__ import annotations

from collections import deque
from itertools import islice
from time import monotonic

from . import arrays, graphs
from .kinds import ATOM, BUFFER, CLASS, CONTAINER, FUNCTION, HEAD, TENSOR, WHOLE, Kind, Kinds, counts_instances
from .roots import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN_OBJECTS, _ALL_OBJECTS = 70_000, 120_000
_LIBRARY_DEPTH = 4
_LEAST_BUFFER = 65536
_LEAST_TO_PLACE = 8
_MOST_TENSORS = 20_000
_MOST_NAMES = 20_000
_LEAST_FAMILY = 8
_PAGE_BITS = 12
_SHARED_PAGES = 4500


class Grown:
    __slots__ = ("by", "is_graph", "kind", "thing", "times")

    def __init__(self, thing: Any, kind: Kind, by: int, *, is_graph: bool = False) -> None:
        self.thing, self.kind, self.by, self.is_graph = thing, kind, by, is_graph
        self.times = 1.0
        """How many like it have grown."""


class Walk:
    def __init__(self, before: dict[int, int], deadline: float, *, shared: bool) -> None:
        """`before` are the last walk's `lengths`. With `shared`, each page that is touched gets copied."""
        self.kinds = Kinds()
        self.parents: dict[int, Any] = {}
        """For each object that was reached, what led to it."""
        self.lengths: dict[int, int] = {}
        """By an object's identity and by its place, as one may be replaced by a longer copy."""
        self.classes: list[type] = []
        self.grown: list[Grown] = []
        self.whole = True
        """Nothing that the job's own code holds can have grown unseen."""
        self._before, self._deadline = before, deadline
        self._pages: set[int] | None = set() if shared else None
        self._tensors = 0

    def run(self, own: list[Scope], libraries: list[Scope]) -> None:
        self.parents.update((scope.identity, None) for scope in (*own, *libraries))
        self._spread(own, _OWN_OBJECTS, None)
        self._spread(libraries, _ALL_OBJECTS, _LIBRARY_DEPTH)
        self.whole &= all(scope.readable for scope in own)
        self._merge_siblings()

    def _merge_siblings(self) -> None:
        """A thousand lists in one dict are one suspect, of which only a few may have been seen."""
        families: dict[int, list[Grown]] = {}
        for grown in self.grown:
            families.setdefault(id(self.parents[id(grown.thing)]), []).append(grown)
        self.grown = []
        for family in families.values():
            parent = self.parents[id(family[0].thing)]
            kind = self.kinds.of(parent)
            if len(family) < _LEAST_FAMILY or kind.code != CONTAINER:
                self.grown += family
                continue
            first, length = max(family, key=lambda grown: grown.by), kind.length(parent)
            first.times = sum(grown.by for grown in family) / first.by * (length / HEAD if length > WHOLE else 1)
            self.grown.append(first)

    def _spread(self, scopes: list[Scope], most: int, deepest: int | None) -> None:
        """Breadth first, so that what is left out at the end is what lies deepest."""
        parents, kinds, pages = self.parents, self.kinds, self._pages
        queue: deque[tuple[Any, Any, int]] = deque((scope, None, 0) for scope in scopes)
        # A library's functions are most of its objects, and hold next to nothing.
        skipped = (ATOM, FUNCTION) if deepest else (ATOM,)
        dull: set[int] = set()
        while queue:
            if len(parents) > most or monotonic() > self._deadline or (pages and len(pages) > _SHARED_PAGES):
                self.whole = False
                return
            holder, kind, depth = queue.popleft()
            parts = list(islice(holder.values.values(), _MOST_NAMES)) if kind is None else self._parts(holder, kind)
            if not deepest and kind and kind.code == CONTAINER and self.whole and kind.length(holder) > WHOLE:
                self.whole = self._is_settled([*parts, *kind.newest(holder, HEAD)])
            if pages is not None:
                pages.update([id(part) >> _PAGE_BITS for part in parts])
            place = holder.identity if kind is None else id(holder)
            for position, part in [entry for entry in enumerate(parts) if id(type(entry[1])) not in dull]:
                if id(part) in parents:
                    continue
                found = kinds.of(part)
                code = found.code
                if code in skipped:
                    dull.add(id(type(part)))
                    continue
                if code == BUFFER:
                    self._note_buffer(part, found, holder, hash((place, position)))
                    continue
                parents[id(part)] = holder
                self._note(part, found, hash((place, position)))
                if depth != deepest:
                    queue.append((part, found, depth + 1))

    def _is_settled(self, members: list[Any]) -> bool:
        """Of a long container: its members are of kinds that do not grow, and none is a placeholder for a result."""
        kinds = [self.kinds.of(member) for member in members]
        fixed = all(kind.code in (ATOM, BUFFER, TENSOR) or kind.base is tuple for kind in kinds)
        return (
            bool(members)
            and fixed
            and not any(member is None for member in members)
            and len(set(map(id, members[-HEAD:]))) > 1
        )

    def _parts(self, holder: Any, kind: Kind) -> list[Any]:
        if (
            kind.code == CONTAINER
            and (was := self._before.get(id(holder))) is not None
            and was < kind.length(holder) <= WHOLE
        ):
            # Its new members are weighed later, and only what was not reached from elsewhere counts for them.
            return kind.newest(holder, WHOLE)[::-1][:was]
        return kind.parts(holder)

    def _note(self, thing: Any, kind: Kind, place: int) -> None:
        if kind.code == CONTAINER:
            length = kind.length(thing)
            if length >= _LEAST_TO_PLACE or kind.base is not tuple:
                self._compare(thing, kind, length, id(thing), place if length >= _LEAST_TO_PLACE else None)
        elif kind.code == CLASS and counts_instances(thing):
            self.classes.append(thing)
        elif kind.code == TENSOR and self._tensors < _MOST_TENSORS:
            self._tensors += 1
            if (size := arrays.extent(thing, kind)) >= _LEAST_BUFFER // 4:
                self._compare(thing, kind, size, place, None)
            self._note_graph(thing, kind, ~place)

    def _note_graph(self, tensor: Any, kind: Kind, key: int) -> None:
        """A running total or a hidden state has a new graph that still leads to the one it had."""
        try:
            if (top := arrays.graph_of(tensor, kind)) is None:
                return
            self.lengths[key] = now = graphs.number(top)
            was = self._before.get(key, now)
            kept = was < now and graphs.leads_to(top, was, self._deadline)
        except Exception:
            kept = None
        self.whole &= kept is not None
        if kept:
            self.grown.append(Grown(tensor, kind, now - was, is_graph=True))

    def _note_buffer(self, thing: Any, kind: Kind, holder: Any, place: int) -> None:
        if (size := kind.sizeof(thing)) >= _LEAST_BUFFER:
            self.parents[id(thing)] = holder
            self._compare(thing, kind, size, place, None)

    def _compare(self, thing: Any, kind: Kind, length: int, key: int, other: int | None) -> None:
        self.lengths[key] = length
        was = self._before.get(key)
        if other is not None:
            self.lengths[other] = length
            was = self._before.get(other) if was is None else was
        if was is not None and length > was:
            self.grown.append(Grown(thing, kind, length - was))
