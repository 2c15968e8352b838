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
from ..heap.references import CLASS, CONTAINER, FRAME, MEMBERS, TEXT, UNNAMED, Kinds
from ..job_code import JobCode
from ..native import close_file, open_file, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Getter = Callable[[], Any]

_MAX_OBJECTS = 8  # At each step of a path.
_MAX_LISTED = 256  # Members or referents of one object.
_MAX_THREADS = 16
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Gauge:
    """One number that rises, like a count of threads. `read` runs on the job's threads, and must not raise."""

    names: frozenset[str] = frozenset()
    """A line that changes it is likely to use one of these. Without any, all lines are believed."""

    def __init__(self, read: Callable[[], int]) -> None:
        self._read = read

    def read(self) -> list[int]:
        """The number, and then any others whose every change counts, the most telling first."""
        return [self._read()]

    def refresh(self) -> bool:
        """Find anew what is read. Returns whether that may have changed."""
        return False

    def release(self) -> None:
        """Let go of the job's objects."""


class HolderGauge(Gauge):
    """The length of a holder, then whether it was changed in place, then whether each step to it was replaced.

    It keeps the objects on the way to the holder, for the moment between two refreshes. It never keeps the holder.
    """

    def __init__(self, paths: list[list[str]], job: JobCode) -> None:
        self._paths, self._job, self._kinds = paths, job, Kinds()
        self._namespaces = job.namespaces()
        self.names = frozenset(label.rpartition(".")[2] for path in paths for label in path) - {"self", UNNAMED}
        self._steps: list[list[Getter]] = []  # The getters of each step, the holder's first.
        self._measures: dict[int, tuple[Any, Any]] = {}

    def read(self) -> list[int]:
        steps, length, state = self._steps, 0, 0
        for get in steps[0] if steps else ():
            holder = get()
            measure_length, measure_state = self._measures.get(id(type(holder)), (None, None))
            length += measure_length(holder) if measure_length else 0
            state += measure_state(holder) if measure_state else 0
        return [length, state, *[sum([id(get()) for get in getters]) for getters in steps]]

    def refresh(self) -> bool:
        steps: dict[int, list[Getter]] = {}
        for path in self._paths:
            for depth, getters in enumerate(reversed(self._follow(path))):
                steps.setdefault(depth, []).extend(getters)
        for holder in (get() for get in steps.get(0, ())):
            self._measures[id(type(holder))] = self._measure(holder)
        self._steps = [steps[depth][: _MAX_OBJECTS if depth else None] for depth in sorted(steps)]
        return True

    def release(self) -> None:
        self._steps = []

    def _follow(self, path: list[str]) -> list[list[Getter]]:
        """The getters of each step of a path. Empty if it leads nowhere at present."""
        root, first, *rest = [label for label in path if label not in ("[graph]", "[older]")] + [UNNAMED] * (
            len(path) < 2
        )
        steps = [self._root_getters(root, first[1:])]
        for label in rest:
            owners = [get() for get in steps[-1]]
            steps.append([getter for owner in owners for getter in self._getters(owner, label)][:_MAX_OBJECTS])
        return steps if steps[-1] else []

    def _root_getters(self, root: str, name: str) -> list[Getter]:
        if not root.endswith("()"):
            main = [each for each in self._namespaces if each.get("__name__") in ("__main__", "__mp_main__")]
            return [partial(each.get, name) for each in ([loaded(root)] if root else main) if name in each]
        frames = (frame for frame in job_frames(_MAX_THREADS) if f"{function_name(frame.f_code)}()" == root)
        return [partial(read_local, frame, name) for frame in frames if name in local_names(frame.f_code)]

    def _getters(self, owner: Any, label: str) -> list[Getter]:
        kind = self._kinds.of(owner)
        if label == MEMBERS and kind.category == CONTAINER:
            members = list(islice(kind.newest_members(owner), _MAX_LISTED))
            return [_constant(member) for member in members if self._kinds.of(member).category > TEXT]
        if label == UNNAMED:
            named = {id(value) for _, value in kind.named(owner)} | {id(kind.instance_dict(owner))}
            hidden = (each for each in _few_referents(owner) if id(each) not in named)
            return [_constant(each) for each in hidden if self._kinds.of(each).category not in (CLASS, 0, TEXT)]
        attributes = kind.instance_dict(owner) if kind.category not in (CLASS, FRAME) else None
        if attributes is not None and label[1:] in dict.keys(attributes):
            return [partial(dict.get, attributes, label[1:])]
        named_now = [value for its_label, value in kind.named(owner) if its_label == label]
        if len(named_now) == 1 and label != MEMBERS and "torch.nn.modules.module.Module" not in kind.names:
            return [lambda: dict(kind.named(owner)).get(label)]
        return list(map(_constant, named_now))

    def _measure(self, holder: Any) -> tuple[Any, Any]:
        """How to read the length of such an object, and how to tell that it was changed in place."""
        kind = self._kinds.of(holder)
        if kind.category == CONTAINER or (kind.category == TEXT):
            return kind.base.__len__, None
        for base, name in zip(bases(type(holder)), kind.names):
            if name in _LENGTHS:
                return _LENGTHS[name](base), None
            if name in ("torch._C.TensorBase", "torch._C._TensorBase"):
                return None, partial(_tensor_version, base)
        return None, None if kind.is_opaque or type(holder) is FrameType else kind.sizeof


_LENGTHS: dict[str, Any] = {
    "builtins.bytearray": lambda base: base.__len__,
    "array.array": lambda base: base.__len__,
    "_queue.SimpleQueue": lambda base: base.qsize,
    "_io.StringIO": lambda base: lambda text: 0 if read_field(base, text, "closed") else base.tell(text),
    "functools._lru_cache_wrapper": lambda base: lambda cache: base.cache_info(cache).currsize,
}


def _constant(value: Any) -> Getter:
    return partial(tuple.__getitem__, (value,), 0)


def _few_referents(owner: Any) -> list[Any]:
    """A bounded cache would list all of its entries."""
    if class_name(type(owner)) == "_lru_cache_wrapper" and owner.cache_info().maxsize is not None:
        return []
    return get_referents(owner)[:_MAX_LISTED]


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
