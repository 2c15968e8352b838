"""`progress()`, by which a job reports its own steps, and the place where they wait for the agent."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_COUNT = 2**53

# A job may import a second copy of the probe, beside the one that answers. All copies must share this.
_shared: dict[str, Any] = vars(sys).setdefault("_memslope_progress", {"latest": None, "asked": False})


def progress(step: object, total: object = None) -> None:
    """Tell memslope that `step` training steps are done, of `total` in the whole run. It never raises.

    Count over all epochs, and leave `total` out if it is not known. Either may be a NumPy scalar or a tensor. Reading
    one on a GPU waits for the GPU, so that is done once for each of the agent's samples, and never without an agent.
    """
    try:
        if not (_is_on_host(step) and _is_on_host(total)):
            if not _shared["asked"] or _is_capturing():
                return
            _shared["asked"] = False
        done = _to_count(step)
        if done is not None:
            _shared["latest"] = done, _to_count(total) or None
    except Exception:
        pass


def read_reported() -> tuple[int, int | None] | None:
    """The latest step and total, or None if the job has reported none."""
    _shared["asked"] = True
    latest: tuple[int, int | None] | None = _shared["latest"]
    return latest


def _is_on_host(value: object) -> bool:
    if value is None or isinstance(value, (int, float, str)):
        return True
    return type(value).__module__ == "numpy" or getattr(value, "is_cpu", False) is True


def _is_capturing() -> bool:
    """Whether PyTorch is capturing a CUDA graph, which a wait for the GPU would spoil."""
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def _to_count(value: Any) -> int | None:
    if value is None:
        return None
    try:
        count = int(value.item() if hasattr(value, "item") else value)
    except Exception:
        return None
    return count if 0 <= count < MAX_COUNT else None
