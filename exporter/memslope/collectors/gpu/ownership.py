"""Decides which GPUs are the job's: those that its containers were given, and those that it has to itself."""

import os
from collections.abc import Collection, Set
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.gpu.backend import Device, GpuBackend, Grant
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Process, Processes
from memslope.model.samples import Attribution, Role
from memslope.units import MIB

AUTO, ALL, NONE = "auto", "all", "none"
_IDLE_BYTES = 64 * MIB
_RECOUNT_SECONDS = 10.0
_ROOTS_TRIED = 8


class DeviceUsage(NamedTuple):
    """One device's process list, in the job's terms."""

    device: Device
    attribution: Attribution
    sizes: dict[Process, int]  # The watched processes on it, with 0 where the driver does not give their bytes.
    other_pids: set[int]  # Listed PIDs that are not known to be the job's.


class _GpuUsers(NamedTuple):
    max_count: int  # How many of the job's processes can be on a GPU.
    seen: bool  # They were seen to hold the driver open, not merely assumed to.


class Ownership:
    """Remembers who used each GPU when. A GPU is the job's own if the job is on it and nobody else can be."""

    def __init__(self, platform: Platform, declared: Collection[str]) -> None:
        """`declared` is `auto`, `all`, `none`, or indexes and UUIDs."""
        self._procfs, self._declared = platform.procfs, declared
        self._compute_nodes = platform.gpu_backend.compute_nodes
        self._seen_idle: set[str] = set()
        self._used_by_others: set[str] = set()  # In use while the job was not on it, and not idle since.
        self._users = _GpuUsers(0, seen=True)
        self._counted_for: object = None
        self._recount_at = 0.0

    def own_devices(self, usages: list[DeviceUsage], processes: Processes, granted: Set[str], now: float) -> set[str]:
        """The labels of the job's own devices. `granted` has the UUIDs of those that it was given, if that is known."""
        if AUTO not in self._declared:
            devices = (usage.device for usage in usages)
            return {device.label for device in devices if {ALL, device.label, device.uuid} & set(self._declared)}
        eligible = (usage for usage in usages if not granted or usage.device.uuid in granted)
        unattributed = [usage for usage in eligible if usage.attribution is Attribution.NONE]
        listed = {pid for usage in unattributed for pid in usage.other_pids}
        if unattributed:
            in_use = frozenset(usage.device.label for usage in unattributed if not is_idle(usage.device))
            self._count_users(processes, (frozenset(listed), in_use, bool(processes)), now)
        own = set()
        for usage in usages:
            device = usage.device
            if usage.attribution is not Attribution.NONE:
                present = bool(usage.sizes)
                alone = usage.attribution is Attribution.PRESENCE and not usage.other_pids
            else:
                present = usage in unattributed and self._users.max_count > 0
                likely_ours = granted or device.label in self._seen_idle or (self._users.seen and usage.other_pids)
                alone = bool(likely_ours) and len(listed) <= self._users.max_count
            self._remember(device, present=present)
            if present and alone and device.label not in self._used_by_others and not is_idle(device):
                own.add(device.label)
        return own

    @property
    def may_use_gpus(self) -> bool:
        return self._users.max_count > 0

    def _remember(self, device: Device, *, present: bool) -> None:
        if is_idle(device):
            self._seen_idle.add(device.label)
            self._used_by_others.discard(device.label)
        elif not present:
            self._used_by_others.add(device.label)

    def _count_users(self, processes: Processes, situation: object, now: float) -> None:
        if situation == self._counted_for and now < self._recount_at:
            return
        self._counted_for, self._recount_at = situation, now + _RECOUNT_SECONDS
        # A fork inherits the driver's descriptors but cannot use them, and a launcher opens them to count GPUs.
        candidates = [p for p in processes if p.identity.role is not Role.LAUNCHER and not p.identity.traits.forked]
        # A sidecar may lack the nodes that its job has.
        roots = ["", *(self._procfs.path(process.pid, "root") for process in candidates[:_ROOTS_TRIED])]
        has_nodes = any(os.path.exists(root + node) for root in roots for node in self._compute_nodes)
        holding = [self._holds_driver(p) for p in candidates] if has_nodes else [None]
        if None in holding:
            self._users = _GpuUsers(sum(p.identity.role in (Role.MAIN, Role.RANK) for p in candidates), seen=False)
        else:
            self._users = _GpuUsers(sum(map(bool, holding)), seen=True)

    def _holds_driver(self, process: Process) -> bool | None:
        try:
            return self._procfs.holds_open(process.pid, self._compute_nodes)
        except PermissionError:
            return None
        except OSError:
            return False


def is_idle(device: Device) -> bool:
    return not device.processes and (device.memory is None or device.memory.used <= _IDLE_BYTES)


def granted_uuids(backend: GpuBackend, processes: Processes) -> frozenset[str]:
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
