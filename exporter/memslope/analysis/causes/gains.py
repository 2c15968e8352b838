"""What a census found, in words."""

from collections.abc import Sequence
from typing import Any

from memslope.model.heap import ArraySummary, HolderGrowth
from memslope.units import MIB, format_size


def combine(gains: Sequence[HolderGrowth]) -> HolderGrowth:
    """Of one holder, over successive differences."""
    last = gains[-1]
    totals: dict[str, Any] = {
        name: sum(getattr(gain, name) for gain in gains) for name in ("count", "host", "gpu", "in_tensors")
    }
    arrays = last.arrays and last.arrays._replace(count=sum(gain.arrays.count for gain in gains if gain.arrays))
    return last._replace(opaque=any(gain.opaque for gain in gains), arrays=arrays, **totals)


def name_gain(gain: HolderGrowth) -> str:
    """Without the shape, which may differ from census to census."""
    if gain.type == "size":
        return "one object that keeps getting larger"
    if gain.type == "graph":
        return "nodes of an autograd graph that is never detached"
    if _is_of_arrays(gain) and gain.arrays:
        return _sort_of(gain.arrays)
    return f"{gain.type} objects" + (f" with {_sort_of(gain.arrays)}" if gain.arrays else "")


def count_gain(gain: HolderGrowth) -> str:
    """Such as `+3,000 scalar tensors with grad_fn (float32, cuda:0, MseLossBackward0)`."""
    arrays, size = gain.arrays, gain.host + gain.gpu
    if gain.type == "size":
        return f"+{format_size(size)} in one object"
    count = arrays.count if arrays and _is_of_arrays(gain) else gain.count
    shape = "x".join(map(str, arrays.shape or ())) if arrays else None
    traits = [shape, arrays.dtype, arrays.device, arrays.grad_fn] if arrays and gain.type != "graph" else []
    traits.append(f"{format_size(size)} in all" if size >= MIB and not gain.opaque else None)
    return f"+{count:,} {name_gain(gain)}" + (f" ({told})" if (told := ", ".join(filter(None, traits))) else "")


def name_holder(gain: HolderGrowth) -> str:
    return f"held by the {'bounded ' * gain.bounded}{gain.holder_type} `{gain.holder}`"


def _is_of_arrays(gain: HolderGrowth) -> bool:
    return gain.type in ("Tensor", "Parameter", "ArrayImpl", "ndarray", "list", "tuple", "dict", "OrderedDict")


def _sort_of(arrays: ArraySummary) -> str:
    sort = "tensors" if arrays.type == "tensor" else "NumPy arrays"
    return f"{'scalar ' if arrays.shape == () else ''}{sort}{' with grad_fn' if arrays.grad_fn else ''}"
