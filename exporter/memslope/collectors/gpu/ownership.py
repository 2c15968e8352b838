"""Whether a GPU is the job's own. Asked where the driver will not say whose memory is whose."""

import os
from collections.abc import Collection, Set
from typing import NamedTuple

from memslope.collectors.gpu.grant import named_devices
from memslope.collectors.gpu.state import Device
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import VISIBLE_DEVICES, Process
from memslope.model.samples import Attribution, Role
from memslope.units import MIB

AUTO, ALL, NONE = "auto", "all", "none"
_IDLE_BYTES = 64 * MIB
_COMPUTE_NODES = ("/dev/nvidia-uvm", "/dev/dxg")
_RECOUNT_SECONDS = 10.0
_ROOTS_TRIED = 8


class DeviceUsage(NamedTuple):
    """One device's process list, in the job's terms."""

    device: Device
    attribution: Attribution
    sizes: dict[Process, int]
    """The watched processes on it, with 0 where their bytes are not told."""
    strangers: set[int]
    """Listed PIDs that are not known to be the job's."""


class _Users(NamedTuple):
    most: int
    """How many of the job's processes can be on a GPU."""
    seen: bool
    """They were seen to hold the driver open, not merely assumed to."""


class Ownership:
    def __init__(self, procfs: Procfs, declared: Collection[str]) -> None:
        """`declared` is `auto`, `all`, `none`, or indexes and UUIDs."""
        self._procfs, self._declared = procfs, declared
        self._seen_idle: set[str] = set()
        self._taken: set[str] = set()
        """In use while the job was not on it, and not idle since."""
        self._users = _Users(0, seen=True)
        self._counted_for: object = None
        self._recount_at = 0.0

    def own_devices(
        self, tenancies: list[DeviceUsage], processes: Collection[Process], named: Set[str], now: float
    ) -> set[str]:
        """`named` has the UUIDs of the devices that the job was given, where that is known."""
        if AUTO not in self._declared:
            return {t.device.label for t in tenancies if self._is_declared(t.device)}
        opaque = [t for t in tenancies if t.attribution is Attribution.NONE and (not named or t.device.uuid in named)]
        listed = {pid for tenancy in opaque for pid in tenancy.strangers}
        if opaque:
            in_use = frozenset(t.device.label for t in opaque if not is_idle(t.device))
            self._count_users(processes, (frozenset(listed), in_use, bool(processes)), now)
        own = set()
        for tenancy in tenancies:
            device = tenancy.device
            if tenancy.attribution is not Attribution.NONE:
                present = bool(tenancy.sizes)
                alone = tenancy.attribution is Attribution.PRESENCE and not tenancy.strangers
            else:
                present = tenancy in opaque and self._users.most > 0
                vouched = bool(named) or device.label in self._seen_idle or (self._users.seen and tenancy.strangers)
                alone = bool(vouched) and len(listed) <= self._users.most
            self._remember(device, present=present)
            if present and alone and device.label not in self._taken and not is_idle(device):
                own.add(device.label)
        return own

    @property
    def may_use_gpus(self) -> bool:
        return self._users.most > 0

    def _is_declared(self, device: Device) -> bool:
        return any(name in self._declared for name in (ALL, device.label, device.uuid))

    def _remember(self, device: Device, *, present: bool) -> None:
        if is_idle(device):
            self._seen_idle.add(device.label)
            self._taken.discard(device.label)
        elif not present:
            self._taken.add(device.label)

    def _count_users(self, processes: Collection[Process], situation: object, now: float) -> None:
        if situation == self._counted_for and now < self._recount_at:
            return
        self._counted_for, self._recount_at = situation, now + _RECOUNT_SECONDS
        # A fork inherits the driver's descriptors but cannot use them, and a launcher opens them to count GPUs.
        able = [p for p in processes if p.identity.role is not Role.LAUNCHER and not p.identity.traits.forked]
        # A sidecar may lack the nodes that its job has.
        roots = ["", *(self._procfs.path(process.pid, "root") for process in able[:_ROOTS_TRIED])]
        has_nodes = any(os.path.exists(root + node) for root in roots for node in _COMPUTE_NODES)
        holding = [self._holds_driver(p) for p in able] if has_nodes else [None]
        if None in holding:
            self._users = _Users(sum(p.identity.role in (Role.MAIN, Role.RANK) for p in able), seen=False)
        else:
            self._users = _Users(sum(map(bool, holding)), seen=True)

    def _holds_driver(self, process: Process) -> bool | None:
        try:
            return self._procfs.holds_open(process.pid, _COMPUTE_NODES)
        except PermissionError:
            return None
        except OSError:
            return False


def is_idle(device: Device) -> bool:
    return not device.processes and (device.memory is None or device.memory.used <= _IDLE_BYTES)


def given_devices(processes: Collection[Process]) -> Set[str]:
    return named_devices({(process.identity.traits.variables or {}).get(VISIBLE_DEVICES, b"") for process in processes})
