"""The memory that objects hold outside Python's view: tensors' storage, autograd graphs, arrays, images and handles.

Only sizes and shapes are read, never values, and nothing here starts an operation on a device.
"""

from __future__ import annotations

import os
from collections import Counter
from functools import partial
from heapq import heappop, heappush
from math import prod

from ..classes import bases, class_name, class_namespace, loaded, read_field
from ..native import symbol
from .references import Kind
from .tree import GRAPH, Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_TENSOR_BYTES, _GRAPH_NODE_BYTES, _MIN_GPU_BLOCK = 400, 700, 512  # The first two are of their C++ objects.
_MAX_GRAPH_NODES, _MAX_GRAPH_LENGTH = 12_000, 2_000_000
_GRADIENT_ACCUMULATOR = 2**64 - 1  # The sequence number of each such node.
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MIN_DISCARD_BYTES, _MADV_DONTNEED = 2**20, 4
_madvise = symbol("madvise", None, "c_size_t", "c_size_t", "c_int")


class Weigher:
    """Weighs objects for one walk. Storage that several of them share counts once."""

    def __init__(self) -> None:
        self.tasks: Counter[Any] = Counter()  # Unfinished asyncio tasks, by the code that they run.
        self.task_examples: dict[Any, Any] = {}
        self.graph_nodes: dict[int, Any] = {}  # They are kept, as a node's Python object is made anew otherwise.
        self._graphs: list[tuple[Any, Any, Node]] = []  # Those that wait to be weighed.
        self._storages: set[int] = set()
        self._saved_fields: dict[int, list[str]] = {}

    def function_for(self, cls: type, kind: Kind) -> Callable[[Any, Node], list[Any]] | None:
        """A function that charges an instance's hidden memory to a node, and returns the objects hidden in it."""
        for base, name in zip(bases(cls), kind.names):
            states_size = kind.is_opaque and "nbytes" in class_namespace(base)
            if weigh := _WEIGHERS.get(name, Weigher._sized if states_size else None):
                return partial(self._guarded, weigh, base)
        return None

    def weigh_graphs(self) -> Iterator[tuple[Node, list[Any]]]:
        """Weigh the graphs of the tensors so far, and give the objects hidden in each.

        The oldest goes first. So a hidden state is charged with its history, and not the loss that is made from it.
        """
        graphs, self._graphs = self._graphs, []
        for base, top, node in sorted(graphs, key=lambda graph: graph[1]._sequence_nr()):
            yield node, self._guarded(Weigher._graph, base, top, node)

    def _guarded(self, weigh: Any, base: type, thing: object, node: Node) -> list[Any]:
        try:
            return weigh(self, base, thing, node) or []
        except Exception:
            # It is half built, or of a release that keeps its fields elsewhere.
            node.add("opaque", 1)
            return []

    def _tensor(self, base: Any, tensor: Any, node: Node) -> list[Any]:
        node.host += _TENSOR_BYTES
        node.add("in_tensors", _TENSOR_BYTES)
        node.add("arrays", 1)
        if _wraps_other_tensors(tensor):
            return []
        size = self._charge_storage(base, tensor, node)
        viewed = read_field(base, tensor, "_base")
        # A view's own grad_fn is rebuilt when it is read, by an operation on its device.
        top = read_field(base, tensor if viewed is None else viewed, "grad_fn")
        if size > 2 * base.numel(tensor) * base.element_size(tensor):
            node.add("in_views", size)
        if node.array is None or size > node.array[0]:
            dtype, device = (str(read_field(base, tensor, name)).rpartition(".")[2] for name in ("dtype", "device"))
            grad_fn = None if top is None else class_name(type(top))
            node.array = size, _describe("tensor", read_field(base, tensor, "shape"), dtype, device, grad_fn)
        if top is not None:
            self._graphs.append((base, top, node.child(GRAPH, is_end=True)))
        elif viewed is None and (gradient := read_field(base, tensor, "_grad")) is not None:
            self._charge_storage(base, gradient, node)
        return []

    def _charge_storage(self, base: Any, tensor: Any, node: Node) -> int:
        """Returns its size, or 0 if it was counted before. Even a small view keeps all of it."""
        if str(read_field(base, tensor, "layout")) != "torch.strided":
            # To get the values of a sparse tensor is an operation, so it is left to those on the host.
            return self._charge_storage(base, base._values(tensor), node) if read_field(base, tensor, "is_cpu") else 0
        storage = base.untyped_storage(tensor)
        size = int(storage.nbytes())
        if not size or storage._cdata in self._storages or read_field(base, tensor, "is_meta"):
            return 0
        self._storages.add(storage._cdata)
        if not read_field(base, tensor, "is_cpu"):
            size = max(size, _MIN_GPU_BLOCK)
            node.add("gpu", size)
        elif storage.is_shared():
            size = max(size, _PAGE)
            node.host += size
            node.add("in_shared", size)
        else:
            node.host += size
            if size >= _MIN_DISCARD_BYTES:
                _discard(storage.data_ptr(), size)
        node.add("in_tensors", size)
        return size

    def _graph(self, base: Any, top: Any, node: Node) -> list[Any]:
        """Weigh a graph from its newest node on. Returns the nodes that are Python objects, with attributes."""
        met, found = self.graph_nodes, []
        if id(top) in met:
            return []
        met[id(top)] = top
        waiting, weighed = [(0, id(top))], set[int]()
        while waiting and len(weighed) < _MAX_GRAPH_NODES:
            address = heappop(waiting)[1]
            weighed.add(address)
            if type(current := met[address]).__dictoffset__:
                found.append(current)
            for saved in self._saved_tensors(current):
                self._charge_storage(base, saved, node)
            for earlier, _ in current.next_functions:
                if earlier is not None and id(earlier) not in met:
                    met[id(earlier)] = earlier
                    heappush(waiting, (-earlier._sequence_nr(), id(earlier)))
        node.host += _GRAPH_NODE_BYTES * len(weighed)
        node.add("in_tensors", _GRAPH_NODE_BYTES * len(weighed))
        for address in _oldest_chain(top, weighed if not waiting else None):
            node.length += 1
            node.walked += address in weighed
        return found

    def _saved_tensors(self, graph_node: Any) -> list[Any]:
        """What a backward pass has not yet freed. Nothing is unpacked, as that would run the job's hooks."""
        cls, found = type(graph_node), []
        if id(cls) not in self._saved_fields:
            names = (name for base in bases(cls) for name in class_namespace(base))
            self._saved_fields[id(cls)] = [name for name in names if name.startswith("_raw_saved_")]
        tensor = loaded("torch")["Tensor"]
        for name in self._saved_fields[id(cls)]:
            try:
                raw = getattr(graph_node, name)
                found += [one.data for one in (raw if type(raw) is tuple else [raw]) if one is not None]
            except (RuntimeError, AttributeError):
                continue  # It has been freed, or this release does not show it.
        if class_name(cls) == "AccumulateGrad" and type(graph_node.variable) is tensor:
            found.append(graph_node.variable)
        return [one for one in found if issubclass(type(one), tensor) and not _wraps_other_tensors(one)]

    def _numpy_array(self, base: Any, array: Any, node: Node) -> list[Any]:
        owner, size, dtype = (read_field(base, array, name) for name in ("base", "nbytes", "dtype"))
        node.add("arrays", 1)
        if node.array is None or size > node.array[0]:
            node.array = size, _describe("ndarray", read_field(base, array, "shape"), dtype.type.__name__, "cpu")
        members = list(read_field(base, array, "flat")) if dtype.kind == "O" else []
        if owner is None:
            if size >= _MIN_DISCARD_BYTES and not dtype.hasobject:
                _discard(read_field(base, array, "__array_interface__")["data"][0], size)
        elif issubclass(type(owner), base):
            if (whole := read_field(base, owner, "nbytes")) > 2 * size and id(owner) not in self._storages:
                self._storages.add(id(owner))
                node.add("in_views", whole)
        elif class_name(type(owner)) == "PyCapsule":  # An extension owns the data.
            node.host += size
        return [owner, *members]

    def _jax_array(self, _: Any, array: Any, node: Node) -> None:
        shape, dtype, device = array.aval.shape, array.aval.dtype, next(iter(array.sharding.device_set)).platform
        size = 0 if array.is_deleted() else prod(shape) * dtype.itemsize
        node.host += _TENSOR_BYTES + (size if device == "cpu" else 0)
        node.add("gpu", 0 if device == "cpu" else size)
        node.add("in_tensors", _TENSOR_BYTES + size)
        node.add("arrays", 1)
        if node.array is None or size > node.array[0]:
            node.array = size, _describe("tensor", shape, dtype.name, device)

    def _sized(self, base: Any, thing: Any, node: Node) -> None:
        """An extension's array that states its size, as those of Arrow and CuPy do."""
        if type(class_namespace(base)["nbytes"]) is property:
            raise TypeError("its size would be worked out by Python code")
        size = int(read_field(base, thing, "nbytes"))
        if "__cuda_array_interface__" in class_namespace(base):
            node.add("gpu", size)
        else:
            node.host += size

    def _image(self, _: Any, image: Any, node: Node) -> None:
        node.host += prod(image.size) * (1 if image.mode in ("1", "L", "P") else 4)

    def _text_buffer(self, base: Any, buffer: Any, node: Node) -> None:
        node.host += 0 if read_field(base, buffer, "closed") else base.tell(buffer)

    def _memory_map(self, base: Any, mapping: Any, node: Node) -> None:
        if not read_field(base, mapping, "closed"):
            node.add("opaque", 1)  # It may be a file's pages, which are no leak.
            node.add("handles", 1)

    def _file(self, base: Any, file: Any, node: Node) -> None:
        node.add("handles", not read_field(base, file, "closed"))

    def _socket(self, base: Any, socket: Any, node: Node) -> None:
        node.add("handles", base.fileno(socket) >= 0)

    def _connection(self, _: Any, __: Any, node: Node) -> None:
        node.add("handles", 1)
        node.add("opaque", 1)

    def _thread(self, _: Any, __: Any, node: Node) -> None:
        node.add("threads", 1)

    def _task(self, base: Any, task: Any, node: Node) -> None:
        if not base.done(task):
            node.add("tasks", 1)
            code = base.get_coro(task).cr_code
            self.tasks[code] += 1
            self.task_examples[code] = base.get_coro(task).cr_frame


_WEIGHERS: dict[str, Any] = {
    **dict.fromkeys(("torch._C.TensorBase", "torch._C._TensorBase"), Weigher._tensor),
    **dict.fromkeys(("jaxlib._jax.ArrayImpl", "jaxlib.xla_extension.ArrayImpl"), Weigher._jax_array),
    **dict.fromkeys(("sqlite3.Connection", "multiprocessing.connection._ConnectionBase"), Weigher._connection),
    "numpy.ndarray": Weigher._numpy_array,
    "builtins.ImagingCore": Weigher._image,
    "_io.StringIO": Weigher._text_buffer,
    "_io.FileIO": Weigher._file,
    "_socket.socket": Weigher._socket,
    "mmap.mmap": Weigher._memory_map,
    "threading.Thread": Weigher._thread,
    "_asyncio.Task": Weigher._task,
}


def _describe(kind: str, shape: Any, dtype: str, device: str, grad_fn: str | None = None) -> dict[str, Any]:
    return {"type": kind, "shape": [int(side) for side in shape], "dtype": dtype, "device": device, "grad_fn": grad_fn}


def _wraps_other_tensors(tensor: object) -> bool:
    """Whether it is like a DTensor. That answers in Python, and has its storage in its attributes."""
    line = bases(type(tensor))
    subclasses = line[: line.index(loaded("torch")["Tensor"])] if len(line) > 3 else ()
    return any("__torch_dispatch__" in class_namespace(cls) for cls in subclasses)


def _oldest_chain(top: Any, within: set[int] | None) -> Iterator[int]:
    """The addresses of the nodes on the way back that always takes the oldest input.

    In a running total that is one node for each step, so it measures a graph that is too large to weigh whole.
    """
    for _ in range(_MAX_GRAPH_LENGTH):
        if top is None or top._sequence_nr() == _GRADIENT_ACCUMULATOR or (within is not None and id(top) not in within):
            return
        yield id(top)
        inputs = [earlier for earlier, _ in top.next_functions if earlier is not None]
        top = min(inputs, key=lambda earlier: earlier._sequence_nr(), default=None)


def _discard(address: int, size: int) -> None:
    """Give up this process's share of an array's pages, so that the job need not copy them when it next writes."""
    start = -(-address // _PAGE) * _PAGE
    _madvise(start, (address + size - start) // _PAGE * _PAGE, _MADV_DONTNEED)
