"""A census, and its difference from the last: what has grown, and what holds it."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from time import monotonic

from . import arrays, garbage
from .gains import NAME_LIMIT, SAMPLE, commonest, gain_of
from .heap import HeapLog
from .holders import name_of
from .kinds import class_name
from .roots import find_scopes
from .stillness import LONGEST_PAUSE, Stillness
from .walk import Walk
from .weighing import Scale, Weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Report = dict[str, Any]

_REST_PER_PAUSE = 2.0
_LEAST_REST = 0.4
_WALK_SHARE = 0.7
_MOST_SUSPECTS, _MOST_TOLD = 40, 8
_OWN_CLASSES = 3
_MOST_INSTANCES = 100_000
_SECONDS_PER_BLOCK = 2.5e-8
"""For one pass over the heap in C."""


class _Baseline:
    """It has numbers only, and so keeps nothing alive."""

    def __init__(self) -> None:
        self.lengths: dict[int, int] = {}
        self.instances: dict[int, int] = {}
        self.garbage = 0.0
        self.blocks = 0
        self.time = 0.0
        self.heap = HeapLog()


class Inquiry:
    def __init__(self, stillness: Stillness) -> None:
        self._stillness = stillness
        self._last: _Baseline | None = None
        self._rested = 0.0

    def take(self, *, first: bool, shared: bool) -> Report | None:
        """None if it is too soon, or cannot be done."""
        last = None if first else self._last
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        if monotonic() < self._rested or not has_gil or not (first or last):
            return None
        if (deadline := self._stillness.hold()) is None:
            self._rested = monotonic() + _LEAST_REST
            return None
        try:
            if last:
                last.heap.note(always=True)
            census = _Census(last, deadline, shared=shared, collecting=self._stillness.collector_is_on())
            with arrays.without_overrides():
                report, self._last = census.take(), census.baseline
            del census
        finally:
            pause = monotonic() - deadline + LONGEST_PAUSE
            self._rested = monotonic() + max(_LEAST_REST, _REST_PER_PAUSE * pause)
        if last:
            report.update(seconds=self._last.time - last.time, heap=last.heap.rates())
            blocks, last = last.blocks, None
            report["blocks"] = sys.getallocatedblocks() - blocks
        self._last.blocks = sys.getallocatedblocks()
        self._last.heap.note(always=True)
        return {**report, "pause": pause}

    def note_heap(self) -> None:
        if self._last:
            self._last.heap.note()

    def end(self) -> None:
        self._last = None


class _Census:
    def __init__(self, last: _Baseline | None, deadline: float, *, shared: bool, collecting: bool) -> None:
        self._last, self._deadline, self._shared, self._collecting = last, deadline, shared, collecting
        self._blocks = sys.getallocatedblocks()
        self._walk = Walk(last.lengths if last else {}, deadline - (1 - _WALK_SHARE) * LONGEST_PAUSE, shared=shared)
        self.baseline = _Baseline()

    def take(self) -> Report:
        walk, baseline = self._walk, self.baseline
        baseline.time = monotonic()
        # First, before the walk's own objects are the newest.
        loose = self._loose_garbage()
        walk.run(*find_scopes())
        baseline.lengths = walk.lengths
        baseline.instances = {id(cls): sys.getrefcount(cls) for cls in walk.classes}
        loose_gain = self._weigh_loose(loose)
        del loose
        if not self._last:
            return {}
        counts = (
            (baseline.instances[id(cls)] - self._last.instances.get(id(cls), sys.maxsize), cls) for cls in walk.classes
        )
        # Weighing a tensor makes the Python object of its storage.
        more = [entry for entry in counts if entry[0] > 0 and class_name(entry[1]) != "UntypedStorage"]
        # The walk comes to the job's own classes first, and those say most.
        multiplied = (more[:_OWN_CLASSES] + sorted(more[_OWN_CLASSES:], key=lambda entry: -entry[0]))[:_MOST_TOLD]
        scale = Scale(walk, self._deadline)
        suspects = sorted(walk.grown, key=lambda grown: -grown.by * grown.times)[:_MOST_SUSPECTS]
        weighed = [(gain_of(grown, walk, scale), grown) for grown in suspects]
        weighed.sort(key=lambda entry: (not entry[0].get("arrays", {}).get("grad_fn"), -_size(entry[0])))
        gains = [{**gain, "holder": name_of(grown.thing, walk)[:NAME_LIMIT]} for gain, grown in weighed[:_MOST_TOLD]]
        cycles = self._cycles_of(multiplied)
        # That one is named after a class, which says more.
        if loose_gain and (not cycles or _size(loose_gain) > 2 * _size(cycles)):
            cycles = loose_gain
        return {
            "whole": walk.whole and not scale.exhausted,
            "collecting": self._collecting,
            "gains": gains,
            "garbage": cycles,
            "instances": {class_name(cls)[:NAME_LIMIT]: count for count, cls in multiplied},
        }

    def _loose_garbage(self) -> list[Any]:
        return garbage.unreachable(garbage.newest_objects(self._blocks, shared=self._shared), self._walk)

    def _weigh_loose(self, found: list[Any]) -> Report | None:
        """Any program has some garbage that waits for the collector. Only its growth counts."""
        weight = Scale(self._walk, self._deadline).weigh(found, Weight())
        size = self.baseline.garbage = weight.host + weight.gpu
        if not self._last or not size:
            return None
        share = 1 - self._last.garbage / size
        # With the collector off, garbage that fills the sample stands for all that was allocated meanwhile.
        if not self._collecting and len(found) > garbage.MOST_CANDIDATES / 4:
            share = (self._blocks - self._last.blocks) / weight.objects
        return (
            {**weight.report(share), "count": round(share * len(found)), "type": commonest(found, self._walk)}
            if share > 0
            else None
        )

    def _cycles_of(self, multiplied: list[tuple[int, type]]) -> Report | None:
        """The instances of classes that have multiplied are found in one pass that writes to no other object."""
        counts = {id(cls): count for count, cls in multiplied if sys.getrefcount(cls) < _MOST_INSTANCES}
        seconds = self._blocks * _SECONDS_PER_BLOCK * (1 + len(counts) / 4)
        if not counts or monotonic() + seconds > self._deadline:
            return None
        seeds: dict[int, list[Any]] = {key: [] for key in counts}
        for thing in gc.get_referrers(*(cls for _, cls in multiplied if id(cls) in counts)):
            if id(type(thing)) in seeds and id(thing) not in self._walk.parents:
                seeds[id(type(thing))].append(thing)
        thing = None
        # The rarest come first, as they are nearest to the top of what was dropped.
        order = sorted(counts, key=counts.__getitem__, reverse=True)
        candidates = garbage.closure(
            [seed for key in order for seed in seeds.pop(key)[-counts[key] :][:SAMPLE]], self._walk
        )
        found = garbage.unreachable(candidates, self._walk)
        present, dead = (Counter(id(type(thing)) for thing in things) for things in (candidates, found))
        anchors = [key for key in order[::-1] if 2 * dead[key] > present[key]]
        if not anchors:
            return None
        weight = Scale(self._walk, self._deadline).weigh(found, Weight())
        top = next(cls for cls in self._walk.classes if id(cls) in anchors)
        return {
            **weight.report(min(counts[key] / dead[key] for key in anchors)),
            "count": counts[id(top)],
            "type": class_name(top)[:NAME_LIMIT],
        }


def _size(gain: Report) -> int:
    return int(gain["host"] + gain["gpu"])
