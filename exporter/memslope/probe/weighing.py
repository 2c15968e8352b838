"""What some objects keep alive that nothing else was seen to, and what they mostly are."""

from __future__ import annotations

from time import monotonic

from . import arrays, graphs
from .kinds import ATOM, BUFFER, CLASS, CONTAINER, TENSOR, WHOLE, Kind
from .walk import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

_MOST_OBJECTS = 40_000
_HEADER_BYTES = 16


class Weight:
    def __init__(self) -> None:
        self.host = self.gpu = self.in_tensors = self.objects = 0.0
        self.opaque = False
        self.arrays: dict[tuple[Any, ...], list[Any]] = {}
        """For each type, device, dtype and grad_fn: a count, their bytes, and their shape if they have the same."""

    def add_array(self, kind: Kind, array: arrays.Array, count: float, size: float) -> None:
        sort = "tensor" if kind.code == TENSOR else "ndarray", array.device, array.dtype, array.grad_fn
        entry = self.arrays.setdefault(sort, [0.0, 0.0, array.shape])
        entry[:] = entry[0] + count, entry[1] + size, array.shape if entry[2] == array.shape else None

    def report(self, scale: float) -> dict[str, Any]:
        figures = {name: round(scale * getattr(self, name)) for name in ("host", "gpu", "in_tensors")}
        report: dict[str, Any] = {**figures, "opaque": self.opaque}
        if self.arrays:
            sort, (count, size, shape) = max(self.arrays.items(), key=lambda item: (bool(item[0][3]), item[1][1]))
            if sort[3] or 4 * size >= self.host + self.gpu:
                described = dict(zip(("type", "device", "dtype", "grad_fn"), sort))
                report["arrays"] = {**described, "count": round(scale * count), "shape": shape}
        return report


class Scale:
    """Each object counts once, for whatever reaches it first."""

    def __init__(self, walk: Walk, deadline: float) -> None:
        self._walk, self._deadline = walk, deadline
        self._counted: set[int] = set()
        self._storages: set[int] = set()
        self.nodes: set[int] = set()

    @property
    def exhausted(self) -> bool:
        return len(self._counted) + len(self.nodes) > _MOST_OBJECTS or monotonic() > self._deadline

    def weigh(self, things: Iterable[Any], weight: Weight) -> Weight:
        stack, reached = [(thing, 1.0) for thing in things], self._walk.parents
        while stack and not self.exhausted:
            thing, times = stack.pop()
            kind = self._walk.kinds.of(thing)
            if id(thing) in reached or id(thing) in self._counted or kind.code == CLASS or kind.name == "module":
                continue
            self._counted.add(id(thing))
            size = kind.sizeof(thing) + _HEADER_BYTES
            weight.host += times * size
            weight.objects += times
            weight.opaque |= kind.opaque
            if kind.code in (TENSOR, BUFFER):
                self._weigh_array(thing, kind, size, times, weight)
            parts = (
                arrays.viewed(thing, kind) if kind.code == BUFFER else [] if kind.code == ATOM else kind.parts(thing)
            )
            if kind.code == CONTAINER and (length := kind.length(thing)) > WHOLE:
                times *= length / max(1, len(parts))
            stack += [(part, times) for part in parts]
        return weight

    def weigh_nodes(self, nodes: list[Any], times: float, weight: Weight) -> None:
        weight.host += times * graphs.NODE_BYTES * len(nodes)
        weight.in_tensors += times * graphs.NODE_BYTES * len(nodes)
        try:
            for saved in (saved for node in nodes for saved in graphs.saved_by(node) if saved is not None):
                kind = self._walk.kinds.of(saved)
                array = arrays.describe(saved, kind) if kind.code == TENSOR else None
                weight.opaque |= array is None
                if array:
                    self._add_storage(array, times, weight)
        except Exception:
            weight.opaque = True

    def _weigh_array(self, thing: Any, kind: Kind, size: int, times: float, weight: Weight) -> None:
        array = arrays.describe(thing, kind)
        if array and kind.code == TENSOR:
            weight.in_tensors += times * size
            size += self._add_storage(array, times, weight)
        if array and array.grad_fn:
            self._weigh_graph(arrays.graph_of(thing, kind), times, weight)
        if array:
            weight.add_array(kind, array, times, times * size)
        weight.opaque |= kind.code == TENSOR and not array

    def _weigh_graph(self, top: Any, times: float, weight: Weight) -> None:
        try:
            nodes = graphs.nodes_behind(top, self.nodes)
        except Exception:
            weight.opaque = True
            return
        weight.opaque |= len(nodes) == graphs.MOST_NODES
        self.weigh_nodes(nodes, times, weight)

    def _add_storage(self, array: arrays.Array, times: float, weight: Weight) -> int:
        host, gpu = array.footprint(with_storage=array.storage not in self._storages)
        self._storages.add(array.storage)
        weight.host, weight.gpu = weight.host + times * host, weight.gpu + times * gpu
        weight.in_tensors += times * (host + gpu)
        return host + gpu
