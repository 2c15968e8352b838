"""What a framework says of itself that explains native growth: how often it compiles, and whether it is profiling."""

from __future__ import annotations

import sys
from collections import deque
from time import monotonic

from .classes import loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_CHANGES = 256


def _torch_compilations() -> int:
    counters: Any = loaded("torch._dynamo.utils").get("counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _jax_executables() -> int:
    """Each instance holds a reference to its class."""
    module = loaded("jaxlib._jax") or loaded("jaxlib.xla_extension")
    return sys.getrefcount(module.get("LoadedExecutable")) if "LoadedExecutable" in module else 0


COMPILATION_COUNTERS = {"pytorch": _torch_compilations, "jax": _jax_executables}


class CompilationLog:
    """When the frameworks compiled. A compilation can take longer than a whole inspection, so it is kept all along."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(COMPILATION_COUNTERS, 0)
        self._changes: deque[tuple[float, str, int]] = deque(maxlen=_MAX_CHANGES)

    def update(self) -> None:
        for framework, read in COMPILATION_COUNTERS.items():
            before, count = self._counts[framework], read()
            self._counts[framework] = count
            if before and count != before:
                self._changes.append((monotonic(), framework, count - before))

    def since(self, moment: float) -> tuple[str, int]:
        """The framework that has gained most compiled programs, and how many."""
        changes = [change for change in list(self._changes) if change[0] >= moment]
        counts = {name: sum(count for _, each, count in changes if each == name) for name in COMPILATION_COUNTERS}
        return max(counts.items(), key=lambda item: item[1])


def running_profiler() -> str | None:
    """The framework whose profiler is recording."""
    if loaded("torch.autograd.profiler").get("_is_profiler_enabled") is True:
        return "pytorch"
    state = loaded("jax._src.profiler").get("_profile_state")
    return "jax" if getattr(state, "profile_session", None) is not None else None
