"""Sizes and shapes of tensors and arrays. Their values are never read."""

from __future__ import annotations

from contextlib import nullcontext

from .kinds import TENSOR, Kind, class_namespace, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TENSOR_OVERHEAD = 400
"""Its C++ objects."""
_LEAST_GPU_BLOCK = 512


class Array:
    __slots__ = ("bytes", "device", "dtype", "grad_fn", "shape", "storage")

    def __init__(
        self, shape: Any, dtype: str, device: str, size: int, storage: int, grad_fn: str | None = None
    ) -> None:
        self.shape, self.dtype, self.device, self.grad_fn = [int(side) for side in shape], dtype, device, grad_fn
        self.bytes, self.storage = size, storage
        """Of the whole storage, which even a small view keeps, and its identity."""

    def footprint(self, *, with_storage: bool) -> tuple[int, int]:
        """On the host and on a GPU."""
        size = self.bytes if with_storage else 0
        if self.device.startswith(("cuda", "gpu")):
            return _TENSOR_OVERHEAD, size and max(size, _LEAST_GPU_BLOCK)
        return _TENSOR_OVERHEAD + (size if self.device == "cpu" else 0), 0


def without_overrides() -> Any:
    """A subclass's __torch_function__ is called even for its shape."""
    return loaded("torch._C").get("DisableTorchFunction", nullcontext)()


def describe(thing: Any, kind: Kind) -> Array | None:
    """Of a TENSOR or a NumPy array. None for one that cannot be asked safely."""
    try:
        if kind.code != TENSOR:
            return _of_numpy(thing, kind)
        return _of_jax(thing) if kind.name == "ArrayImpl" else _of_torch(thing, kind.base)
    except Exception:
        return None


def extent(tensor: Any, kind: Kind) -> int:
    """What grows if it is replaced by a larger one at each step."""
    try:
        return int(kind.base.numel(tensor)) if kind.name != "ArrayImpl" and _is_ordinary(tensor, kind.base) else 0
    except Exception:
        return 0


def graph_of(tensor: Any, kind: Kind) -> Any:
    """Its grad_fn, if it has one."""
    is_torch = kind.name != "ArrayImpl" and _is_ordinary(tensor, kind.base)
    return _node(kind.base, tensor) if is_torch else None


def _get(base: type, thing: object, name: str) -> Any:
    return class_namespace(base)[name].__get__(thing)


def _node(base: type, tensor: object) -> Any:
    """A view's own grad_fn is rebuilt when it is read, which reorders the job's sums. So a view gives its base's."""
    viewed = _get(base, tensor, "_base")
    return _get(base, tensor if viewed is None else viewed, "grad_fn")


def _is_ordinary(tensor: object, base: type) -> bool:
    """One with a __torch_dispatch__ of its own, such as a DTensor, may answer in Python."""
    for cls in type.__dict__["__mro__"].__get__(type(tensor)):
        if cls is base or cls is loaded("torch").get("Tensor"):
            break
        if "__torch_dispatch__" in class_namespace(cls):
            return False
    return True


def _of_torch(tensor: Any, base: Any) -> Array | None:
    if not _is_ordinary(tensor, base):
        return None
    storage, node = base.untyped_storage(tensor), _node(base, tensor)
    dtype, device = str(_get(base, tensor, "dtype")).rpartition(".")[2], str(_get(base, tensor, "device"))
    grad_fn = None if node is None else type(node).__name__
    return Array(_get(base, tensor, "shape"), dtype, device, storage.nbytes(), storage._cdata, grad_fn)


def _of_jax(array: Any) -> Array:
    shape, size = array.aval.shape, array.aval.dtype.itemsize
    for side in shape:
        size *= side
    device = next(iter(array.sharding.device_set)).platform
    return Array(shape, array.aval.dtype.name, device, 0 if array.is_deleted() else size, id(array))


def _of_numpy(array: Any, kind: Kind) -> Array | None:
    if kind.base.__name__ != "ndarray":
        return None
    return Array(_get(kind.base, array, "shape"), _get(kind.base, array, "dtype").type.__name__, "cpu", 0, 0)


def viewed(array: Any, kind: Kind) -> list[object]:
    """What a NumPy view keeps alive. The collector is not told."""
    return [_get(kind.base, array, "base")] if kind.base.__name__ == "ndarray" else []
