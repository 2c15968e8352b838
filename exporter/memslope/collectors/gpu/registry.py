"""Finds the GPU backends. To add a vendor, put a module that defines `BACKEND` in `vendors`. No other code changes."""

import pkgutil
from functools import cache
from importlib import import_module

from memslope.collectors.gpu import vendors
from memslope.collectors.gpu.backend import GpuBackend

_PREFERRED_VENDOR = "nvidia"


@cache
def all_backends() -> list[GpuBackend]:
    """Every vendor's backend, the preferred one first."""
    names = [module.name for module in pkgutil.iter_modules(vendors.__path__) if not module.name.startswith("_")]
    names.sort(key=lambda name: name != _PREFERRED_VENDOR)
    return [import_module(f"{vendors.__name__}.{name}").BACKEND for name in names]


def find_backend() -> GpuBackend:
    """The one backend that an agent uses: the first that is installed, or else the preferred one, which says so."""
    return next((backend for backend in all_backends() if backend.is_installed()), all_backends()[0])
