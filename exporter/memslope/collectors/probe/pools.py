"""Attaches the allocators' counters to their readings, and makes GPU readings of them where the driver gives none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from memslope.collectors.probe.protocol import Pool
from memslope.collectors.process.process import Process
from memslope.model.samples import AllocatorUsage, Basis, Details, Reading, Resource, Scope, Subject


def with_pools(readings: list[Reading], pools: Mapping[Process, Sequence[Pool]]) -> list[Reading]:
    by_key = {reading.key: reading for reading in readings}
    devices = [reading for reading in readings if reading.subject.scope is Scope.DEVICE]
    probe_only: dict[tuple[str, str | None], list[Reading]] = defaultdict(list)
    for process, its_pools in pools.items():
        for pool in its_pools:
            device = None if pool.gpu is None else _find_device(process, pool, its_pools, devices, by_key)
            key = process.key if pool.gpu is None else f"{device.key if device else _key(pool)}/{process.key}"
            if pool.gpu is not None and key not in by_key:
                # Where the driver does tell this process's memory, a guess at the device would count it twice.
                if not device and _used_devices(process, devices, by_key):
                    continue
                label = device.subject.gpu if device else _label(pool, pools)
                total_key = device.key if device else f"{_key(pool)}/in/{process.container or ''}"
                subject, size = process.subject(Resource.GPU, label), pool.reserved or pool.allocated
                by_key[key] = added = Reading(key, subject, size, part_of=total_key, basis=Basis.PROBE)
                if not device:
                    probe_only[total_key, pool.uuid].append(added._replace(limit=pool.total or pool.limit))
            if reading := by_key.get(key):
                by_key[key] = reading._replace(details=_with_allocator(reading.details, pool))
    totals = [_total(key, parts, same_device=bool(uuid)) for (key, uuid), parts in probe_only.items()]
    return [*by_key.values(), *totals]


def gpu_label(
    process: Process, pool: Pool, pools: Mapping[Process, Sequence[Pool]], readings: Sequence[Reading]
) -> str | None:
    """The `gpu` of the reading that `with_pools` gives a pool to. None if the device is not certain."""
    by_key = {reading.key: reading for reading in readings}
    devices = [reading for reading in readings if reading.subject.scope is Scope.DEVICE]
    if device := _find_device(process, pool, pools[process], devices, by_key):
        return device.subject.gpu
    return None if pool.gpu is None or _used_devices(process, devices, by_key) else _label(pool, pools)


def _with_allocator(details: Details, pool: Pool) -> Details:
    others = (usage for usage in details.allocators if usage.framework != pool.framework)
    usage = AllocatorUsage(
        pool.framework, pool.allocated, pool.reserved, pool.retries, pool.limit, pool.ooms, pool.peak
    )
    return details._replace(allocators=(*others, usage))


def _find_device(
    process: Process, pool: Pool, its_pools: Sequence[Pool], devices: list[Reading], by_key: Mapping[str, Reading]
) -> Reading | None:
    """The reading of the device that a pool is on, if certain. Frameworks and drivers number GPUs differently."""
    if pool.uuid and (named := [device for device in devices if (device.subject.uuid or "").endswith(pool.uuid)]):
        return named[0]
    used = _used_devices(process, devices, by_key) or devices
    return used[0] if len(used) == 1 and len({other.gpu for other in its_pools} - {None}) <= 1 else None


def _used_devices(process: Process, devices: list[Reading], by_key: Mapping[str, Reading]) -> list[Reading]:
    """Those on which the driver tells this process's memory."""
    return [device for device in devices if f"{device.key}/{process.key}" in by_key]


def _key(pool: Pool) -> str:
    return f"probe/{pool.uuid or pool.gpu}"


def _label(pool: Pool, pools: Mapping[Process, Sequence[Pool]]) -> str:
    """A pool's `gpu` label: its number, or its UUID's start where ranks with one GPU each all call it 0."""
    every = [other for its_pools in pools.values() for other in its_pools]
    uuids = {other.uuid for other in every if other.gpu == pool.gpu or other.uuid == pool.uuid}
    numbers = {other.gpu for other in every if pool.uuid and other.uuid == pool.uuid}
    return pool.uuid[:8] if pool.uuid and (len(uuids) > 1 or len(numbers) > 1) else str(pool.gpu)


def _total(key: str, parts: list[Reading], *, same_device: bool) -> Reading:
    """A container's total on one GPU. Without a UUID the parts may be on different GPUs, so it is the largest."""
    first, sizes = parts[0], [part.bytes for part in parts]
    container, size = first.subject.container, sum(sizes) if same_device else max(sizes)
    subject = Subject.of_container(Resource.GPU, container, first.subject.gpu)
    return Reading(key, subject, size, limit=first.limit, occupied=size, basis=Basis.PROBE)
