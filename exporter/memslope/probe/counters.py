"""The allocators' own counters, from frameworks that the job has loaded and started. Nothing is imported or reset."""

from __future__ import annotations

from .classes import loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Pool = dict[str, Any]

_ALL_DEVICES_EVERY = 10


class Counters:
    def __init__(self) -> None:
        self._reads = 0
        self._torch_devices: dict[int, Pool] = {}
        """Those in use, each with what never changes."""

    def read(self) -> list[Pool]:
        self._reads += 1
        pools = []
        for reader in self._of_pytorch, _of_jax, _of_tensorflow:
            try:
                pools += reader()
            except Exception:
                # It is in mid-import, or a release that keeps them elsewhere.
                continue
        return pools

    def _of_pytorch(self) -> list[Pool]:
        cuda = loaded("torch").get("cuda")
        if cuda is None or not cuda.is_initialized():
            return []
        known, pools = self._torch_devices, []
        # A rank sees all eight GPUs and uses one.
        for index in list(known) if known and self._reads % _ALL_DEVICES_EVERY else range(cuda.device_count()):
            stats = cuda.memory_stats(index)
            reserved = stats.get("reserved_bytes.all.current", 0)
            if (reserved or stats.get("num_ooms")) and index not in known:
                known[index] = {"framework": "pytorch", "gpu": index, **describe_torch_device(index)}
            if index in known:
                figures = {
                    "allocated": stats.get("allocated_bytes.all.current"),
                    "retries": stats.get("num_alloc_retries"),
                    "ooms": stats.get("num_ooms"),
                    "peak": stats.get("reserved_bytes.all.peak"),
                }
                pools.append({**known[index], **figures, "reserved": reserved})
        return pools


def describe_torch_device(index: int) -> Pool:
    """Its size and its UUID. Empty unless the job has started CUDA."""
    try:
        cuda = loaded("torch")["cuda"]
        if not cuda.is_initialized():
            return {}
        properties = cuda.get_device_properties(index)
        return {"total": properties.total_memory, "uuid": str(getattr(properties, "uuid", ""))}
    except Exception:
        return {}


def _of_jax() -> list[Pool]:
    """`jax.devices()` would start the back ends."""
    pools = []
    for backend in list((loaded("jax._src.xla_bridge").get("_backends") or {}).values()):
        for position, device in enumerate(backend.local_devices()):
            stats = device.memory_stats() if device.platform in ("cpu", "gpu") else None
            # What a platform does not know is -1.
            known = {name: value for name, value in (stats or {}).items() if value >= 0}
            if "bytes_in_use" in known:
                index = getattr(device, "local_hardware_id", None)
                gpu = None if device.platform == "cpu" else position if index is None else index
                pool = {"framework": "jax", "gpu": gpu, "allocated": known["bytes_in_use"]}
                pool["peak"] = known.get("peak_bytes_in_use")
                pools.append({**pool, "reserved": known.get("pool_bytes"), "limit": known.get("bytes_limit")})
    return pools


def _of_tensorflow() -> list[Pool]:
    context = loaded("tensorflow.python.eager.context").get("_context")
    if context is None or not context._initialized:
        return []
    usages = (context.get_memory_info(f"GPU:{index}") for index in range(len(context.list_logical_devices("GPU"))))
    return [
        {"framework": "tensorflow", "gpu": index, "allocated": usage["current"], "peak": usage.get("peak")}
        for index, usage in enumerate(usages)
    ]
