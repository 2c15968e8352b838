"""What the probe found by comparing two heap snapshots of a Python process. Field names are those of its protocol."""

from collections.abc import Mapping
from typing import NamedTuple


class ArraySummary(NamedTuple):
    """The tensors or NumPy arrays among some new objects."""

    type: str
    count: int  # type: ignore[assignment]
    device: str
    dtype: str
    shape: tuple[int, ...] | None = None  # None if they differ.
    grad_fn: str | None = None


class HolderGrowth(NamedTuple):
    """What one holder (a list, a dict, an attribute) has gained, or what has become garbage. Sizes are in bytes."""

    type: str  # Of the new members. `size` for one object that has grown, `graph` for a lengthening autograd graph.
    count: int  # type: ignore[assignment]
    host: int
    gpu: int
    in_tensors: int
    opaque: bool  # Some members may hold more memory than the probe can measure.
    arrays: ArraySummary | None = None
    holder: str | None = None
    holder_type: str | None = None
    bounded: bool = False  # The holder has a maximum length.


class HeapDiff(NamedTuple):
    """The difference between two heap snapshots."""

    seconds: float
    whole: bool  # The snapshots covered the whole heap.
    collecting: bool  # The garbage collector is enabled.
    blocks: int  # The change in the number of Python's small allocations.
    heap: tuple[float, float] | None  # Growth of the C library's used and free memory, in bytes per second.
    gains: tuple[HolderGrowth, ...]
    garbage: HolderGrowth | None
    instances: Mapping[str, int]  # New instances, by class name.
