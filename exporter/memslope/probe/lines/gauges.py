"""Gauges: numbers that are cheap to read before each line, and that change when the memory is kept or made."""

from __future__ import annotations

import os
from contextlib import nullcontext
from functools import partial
from gc import get_referents
from itertools import islice
from types import FrameType

from ..classes import bases, class_name, loaded, read_field
from ..frames import function_name, job_frames, local_names, read_local
from ..heap.references import CLASS, CONTAINER, FRAME, FUNCTION, MEMBERS, TEXT, UNNAMED, Kind, Kinds
from ..heap.tree import GRAPH, OLDER_MEMBERS
from ..job_code import JobCode
from ..native import close_file, open_file, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_OBJECTS = 8  # At each step of a path.
_MAX_THREADS = 16
_PAGE = os.sysconf("SC_PAGE_SIZE")
_CACHE = "functools._lru_cache_wrapper"
_LENGTHS: dict[str, Any] = {  # Of the classes in C that are not the usual containers.
    "builtins.bytearray": lambda base, buffer: base.__len__(buffer),
    "array.array": lambda base, array: base.__len__(array),
    "_queue.SimpleQueue": lambda base, queue: base.qsize(queue),
    "_io.StringIO": lambda base, text: 0 if read_field(base, text, "closed") else base.tell(text),
    _CACHE: lambda base, cache: base.cache_info(cache).currsize,
}


class Gauge:
    """One number that rises, like a count of threads."""

    names: frozenset[str] = frozenset()
    """A line that changes it is likely to use one of these."""

    def __init__(self, read: Callable[[], int]) -> None:
        self._read = read

    def read(self) -> list[int]:
        """The number, and then any others whose every change counts. Of those, the last is the most telling."""
        return [self._read()]

    def find_roots(self) -> None:
        """Called before each tick of the watch."""

    def release(self) -> None:
        """Let go of whatever `find_roots` has found."""


class HolderGauge(Gauge):
    """The length of a holder, then whether it was changed in place, then whether each step to it was replaced.

    The paths are followed anew at each reading, so that no object is kept but the frames at which they start.
    """

    def __init__(self, paths: list[list[str]], holder_type: str, job: JobCode) -> None:
        self._holder_type = holder_type  # A step without a name may lead to other objects too.
        self._paths = [[label for label in path if label not in (GRAPH, OLDER_MEMBERS)] for path in paths]
        self._depth = max(map(len, self._paths))
        self._kinds = Kinds()
        self._main = [each for each in job.namespaces() if each.get("__name__") in ("__main__", "__mp_main__")]
        self.names = frozenset(label.rpartition(".")[2] for path in paths for label in path) - {"self", UNNAMED}
        self._roots: list[tuple[Callable[[], Any], list[str]]] = []  # Each variable, and the rest of its path.
        self._measures: dict[int, tuple[Any, Any]] = {}

    def find_roots(self) -> None:
        paths = (path for path in self._paths if len(path) > 1)
        self._roots = [(get, rest) for root, first, *rest in paths for get in self._variables(root, first[1:])]

    def release(self) -> None:
        self._roots = []

    def _variables(self, root: str, name: str) -> list[Callable[[], Any]]:
        if not root.endswith("()"):
            return [partial(each.get, name) for each in ([loaded(root)] if root else self._main) if name in each]
        frames = (frame for frame in job_frames(_MAX_THREADS) if f"{function_name(frame.f_code)}()" == root)
        return [partial(read_local, frame, name) for frame in frames if name in local_names(frame.f_code)]

    def read(self) -> list[int]:
        numbers = [0] * (2 + self._depth)
        for get, labels in self._roots:
            things = [get()]
            for position, label in enumerate(labels):
                numbers[2 + len(labels) - position] += sum(map(id, things))
                things = [found for owner in things for found in self._step(owner, label)][:_MAX_OBJECTS]
            numbers[2] += sum(map(id, things))
            for holder in things:
                length, state = self._measures.get(id(type(holder))) or self._find_measures(holder)
                numbers[0] += length(holder) if length else 0
                numbers[1] += state(holder) if state else 0
        return numbers

    def _step(self, owner: Any, label: str) -> list[Any]:
        kind = self._kinds.of(owner)
        if label == MEMBERS and kind.category == CONTAINER:
            members = list(islice(kind.newest_members(owner), 2 * _MAX_OBJECTS))
            return [member for member in members if self._kinds.of(member).category > TEXT]
        if label == UNNAMED:
            return self._unnamed(owner, kind)
        attributes = None if kind.category in (CLASS, FRAME, FUNCTION) else kind.instance_dict(owner)
        if attributes is not None:
            for namespace in attributes, dict.get(attributes, "_modules"):
                if type(namespace) is dict and label[1:] in namespace:
                    return [namespace[label[1:]]]
        return [value for its_label, value in kind.named(owner) if its_label == label]

    def _unnamed(self, owner: Any, kind: Kind) -> list[Any]:
        # A bounded cache would list all of its entries.
        if _CACHE in kind.names and owner.cache_info().maxsize is not None:
            return []
        named = {id(value) for _, value in kind.named(owner)} | {id(kind.instance_dict(owner))}
        hidden = (each for each in get_referents(owner)[: 4 * _MAX_OBJECTS] if id(each) not in named)
        return [each for each in hidden if self._kinds.of(each).category > FUNCTION]

    def _find_measures(self, holder: Any) -> tuple[Any, Any]:
        """How to read the length of such an object, and how to tell that it was changed in place."""
        kind = self._kinds.of(holder)
        measures = None, None if kind.is_opaque or type(holder) is FrameType else kind.sizeof
        found: tuple[Any, Any] = (kind.base.__len__, None) if kind.category in (CONTAINER, TEXT) else measures
        for base, name in zip(bases(type(holder)), kind.names):
            if name in _LENGTHS:
                found = partial(_LENGTHS[name], base), None
            elif name in ("torch._C.TensorBase", "torch._C._TensorBase"):
                found = None, partial(_tensor_version, base)
        if class_name(type(holder)) != self._holder_type:
            found = None, None
        self._measures[id(type(holder))] = found
        return found


def _tensor_version(base: Any, tensor: Any) -> int:
    """It counts the operations in place, such as `total += loss`."""
    with loaded("torch._C").get("DisableTorchFunction", nullcontext)():
        return 0 if base.is_inference(tensor) else int(read_field(base, tensor, "_version"))


def resident_bytes() -> int:
    fields = read_file("/proc/self/statm").split()
    return int(fields[1]) * _PAGE if fields else 0


def lowest_free_descriptor() -> int:
    """It rises with each descriptor that stays open, and is far cheaper than their count."""
    descriptor: int = open_file(b"/", os.O_PATH | os.O_CLOEXEC)
    close_file(descriptor)
    return descriptor


def python_threads() -> int:
    threading = loaded("threading")
    return len(threading.get("_active", ())) + len(threading.get("_limbo", ()))


def asyncio_tasks() -> int:
    """0 from Python 3.14, which keeps them in C."""
    tasks = loaded("asyncio.tasks")
    known: Any = tasks.get("_scheduled_tasks", tasks.get("_all_tasks"))
    return 0 if known is None else len(known.data)
