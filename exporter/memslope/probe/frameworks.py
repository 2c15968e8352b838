"""What a framework says of itself that explains native growth: how often it compiles, and whether it is profiling."""

from __future__ import annotations

import sys
from collections import Counter, deque
from time import monotonic

from .classes import loaded
from .frames import job_threads, outermost_first
from .job_code import JobCode, location
from .threads import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

    from .job_code import Location

_MAX_CHANGES = 256
_COMPILER_FILES = ("torch/_dynamo/convert_frame.py", "jax/_src/compiler.py")
_SAMPLE_SECONDS, _ENOUGH_SAMPLES, _MAX_THREADS = 0.02, 10, 16


def _torch_compilations() -> int:
    counters: Any = loaded("torch._dynamo.utils").get("counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _jax_executables() -> int:
    """Each instance holds a reference to its class."""
    module = loaded("jaxlib._jax") or loaded("jaxlib.xla_extension")
    return sys.getrefcount(module.get("LoadedExecutable")) if "LoadedExecutable" in module else 0


_COMPILATION_COUNTERS = {"pytorch": _torch_compilations, "jax": _jax_executables}


class CompilationLog:
    """When the frameworks compiled. A compilation can take longer than a whole inspection, so it is kept all along."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys(_COMPILATION_COUNTERS, 0)
        self._changes: deque[tuple[float, str, int]] = deque(maxlen=_MAX_CHANGES)

    def update(self) -> None:
        for framework, read in _COMPILATION_COUNTERS.items():
            before, count = self._counts[framework], read()
            self._counts[framework] = count
            if before and count != before:
                self._changes.append((monotonic(), framework, count - before))

    def since(self, moment: float) -> tuple[str, int]:
        """The framework that has gained most compiled programs, and how many."""
        changes = [change for change in list(self._changes) if change[0] >= moment]
        counts = {name: sum(count for _, each, count in changes if each == name) for name in _COMPILATION_COUNTERS}
        return max(counts.items(), key=lambda item: item[1])


def find_compiling_line(job: JobCode, seconds: float, must_end: Callable[[], bool]) -> Location | None:
    """The job's line under which a compiler is most often found at work. That takes long enough to be sampled."""
    lines: Counter[tuple[CodeType, int]] = Counter()
    end = monotonic() + seconds
    while monotonic() < end and sum(lines.values()) < _ENOUGH_SAMPLES and not must_end():
        lines.update(_compiling_lines(job))
        sleep(_SAMPLE_SECONDS)
    return location(*lines.most_common()[0][0]) if lines else None


def _compiling_lines(job: JobCode) -> list[tuple[CodeType, int]]:
    found = []
    for top in job_threads(_MAX_THREADS).values():
        own = None
        for frame in outermost_first(top):
            if job.owns(frame.f_code.co_filename) and frame.f_lineno:
                own = frame.f_code, frame.f_lineno
            elif own and frame.f_code.co_filename.endswith(_COMPILER_FILES):
                found.append(own)
                break
    return found


def running_profiler() -> str | None:
    """The framework whose profiler is recording."""
    if loaded("torch.autograd.profiler").get("_is_profiler_enabled") is True:
        return "pytorch"
    state = loaded("jax._src.profiler").get("_profile_state")
    return "jax" if getattr(state, "profile_session", None) is not None else None
