"""Finds out which GPUs a container was given, from its processes."""

import os
from collections.abc import Collection
from contextlib import suppress

from memslope.collectors.gpu.backend import GpuBackend, Grant
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Process


def granted_uuids(backend: GpuBackend, processes: Collection[Process]) -> frozenset[str]:
    """The UUIDs in the variable through which a Kubernetes device plugin hands a container its GPUs."""
    values = {(process.identity.traits.variables or {}).get(backend.grant_variable, b"") for process in processes}
    names = (name for value in values for name in value.decode(errors="replace").split(","))
    return frozenset(name for name in names if name.startswith(backend.uuid_prefixes))


def extend_grant(known: Grant, platform: Platform, processes: list[Process]) -> Grant:
    """Add the GPUs of these processes to a grant. With CDI or volume mounts, only a container's /dev tells them."""
    if uuids := known.uuids | granted_uuids(platform.gpu_backend, processes):
        return Grant(uuids)
    minors = set(known.minors)
    readable = (process for process in reversed(processes) if process.identity.traits.variables is not None)
    for pid in {process.container_id: process.pid for process in readable}.values():
        with suppress(OSError):
            names = os.listdir(platform.procfs.path(pid, "root/dev"))
            minors.update(int(match[1]) for match in map(platform.gpu_backend.device_node.fullmatch, names) if match)
    return Grant(minors=frozenset(minors))
