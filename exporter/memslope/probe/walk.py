"""A bounded walk from the roots, which notes how long each container is. One that has grown since is a suspect.

It looks at only the first few members of a long container. So a heap of millions costs little, and few of the pages
that a process shares with its forks are written to, as counting a reference does.
"""

from __future__ import annotations

from collections import deque
from time import monotonic

from . import arrays
from .kinds import ATOM, BUFFER, CLASS, CONTAINER, FUNCTION, TENSOR, WHOLE, Kind, Kinds, counts_instances
from .roots import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN_OBJECTS, _ALL_OBJECTS = 70_000, 120_000
_LIBRARY_DEPTH = 4
_LEAST_BUFFER = 65536
_LEAST_TO_PLACE = 8
_MOST_TENSORS = 20_000
_PAGE_BITS = 12
_SHARED_PAGES = 4500


class Grown:
    __slots__ = ("by", "is_sum", "kind", "thing")

    def __init__(self, thing: Any, kind: Kind, by: int, *, is_sum: bool = False) -> None:
        self.thing, self.kind, self.by, self.is_sum = thing, kind, by, is_sum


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
        self._before, self._deadline = before, deadline
        self._pages: set[int] | None = set() if shared else None
        self._tensors = 0

    def run(self, own: list[Scope], libraries: list[Scope]) -> None:
        self.parents.update((scope.identity, None) for scope in (*own, *libraries))
        self._spread(own, _OWN_OBJECTS, None)
        self._spread(libraries, _ALL_OBJECTS, _LIBRARY_DEPTH)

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
            parts = list(holder.values.values()) if kind is None else self._parts(holder, kind)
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
            size = arrays.extent(thing, kind)
            if size == 1 and (sums := arrays.summed_graphs(thing, kind)) > 1:
                self._compare(thing, kind, sums, place, None, is_sum=True)
            elif size >= _LEAST_BUFFER // 4:
                self._compare(thing, kind, size, place, None)

    def _note_buffer(self, thing: Any, kind: Kind, holder: Any, place: int) -> None:
        if (size := kind.sizeof(thing)) >= _LEAST_BUFFER:
            self.parents[id(thing)] = holder
            self._compare(thing, kind, size, place, None)

    def _compare(
        self, thing: Any, kind: Kind, length: int, key: int, other: int | None, *, is_sum: bool = False
    ) -> None:
        self.lengths[key] = length
        was = self._before.get(key)
        if other is not None:
            self.lengths[other] = length
            was = self._before.get(other) if was is None else was
        if was is not None and length > was:
            self.grown.append(Grown(thing, kind, length - was, is_sum=is_sum))
