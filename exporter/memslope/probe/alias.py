"""Lets a job import `memslope.probe` where memslope is not installed, and the probe came through PYTHONPATH."""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from types import ModuleType

from .reported import progress


class AliasFinder:
    """An import finder and loader. It belongs last in `sys.meta_path`, so that an installed memslope comes first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("memslope", "memslope.probe"):
            return None
        return ModuleSpec(name, self, is_package=name == "memslope")  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "memslope.probe":
            vars(module)["progress"] = progress
