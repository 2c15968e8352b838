"""Finds unreachable cycles without collecting them, which would run the job's finalizers and hide the leak.

Within a set of objects, one whose references all come from the set, and that no other can reach, is garbage.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter

from .kinds import ATOM, BUFFER, CLASS, CONTAINER, WHOLE
from .walk import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_CANDIDATES = 8000
_LISTABLE = 1_500_000
"""To list a generation takes 8 bytes for each object, and writes to every one."""


def newest_objects(blocks: int, *, shared: bool) -> list[Any]:
    """The ends of the collector's generations, as far as those can be listed cheaply."""
    small_heap = blocks < _LISTABLE and not shared
    few_young = gc.get_count()[0] < (MOST_CANDIDATES if shared else _LISTABLE)
    generations = (0, 1, 2) if small_heap else (0,) if few_young else ()
    # The list that gathers them is made afterwards. Otherwise it would be among them, and so a cycle itself.
    young = gc.get_objects(0)[-MOST_CANDIDATES // 2 :] if generations else []
    return young + [thing for older in generations[1:] for thing in gc.get_objects(older)[-MOST_CANDIDATES // 2 :]]


def closure(seeds: list[Any], walk: Walk) -> list[Any]:
    """The seeds with all that they reach and the walk did not. A cycle through a seed is then whole."""
    found: dict[int, Any] = {}
    while seeds and len(found) < MOST_CANDIDATES:
        stack = [seeds.pop()]
        while stack and len(found) < 3 * MOST_CANDIDATES:
            thing = stack.pop()
            kind = walk.kinds.of(thing)
            if kind.code not in (ATOM, BUFFER, CLASS) and id(thing) not in walk.parents and id(thing) not in found:
                found[id(thing)] = thing
                stack += _referents(thing, walk)
    return list(found.values())


def unreachable(candidates: list[Any], walk: Walk) -> list[Any]:
    """The caller holds the candidates through this list alone."""
    candidates.append([])
    counts = list(map(sys.getrefcount, candidates))
    # The last has no reference but those that all of them have from here.
    ours = counts.pop()
    candidates.pop()
    positions = {id(thing): position for position, thing in enumerate(candidates)}
    edges = [[positions[key] for key in map(id, _referents(thing, walk)) if key in positions] for thing in candidates]
    inner = Counter(target for targets in edges for target in targets)
    stack = [position for position, count in enumerate(counts) if count - ours != inner[position]]
    alive = set(stack)
    while stack:
        fresh = set(edges[stack.pop()]) - alive
        alive |= fresh
        stack += fresh
    return [thing for position, thing in enumerate(candidates) if position not in alive]


def _referents(thing: Any, walk: Walk) -> list[Any]:
    """Leaving out a long container's can only make its members look alive."""
    kind = walk.kinds.of(thing)
    return [] if kind.code == CONTAINER and kind.length(thing) > WHOLE else gc.get_referents(thing)
