"""Stand-ins for the frameworks' GPU counters, with made-up figures: gpu_job.py FRAMEWORK BEHAVIOUR."""

import math
import os
import random
import sys
import time
from types import ModuleType, SimpleNamespace

MIB, GIB = 2**20, 2**30
START = time.monotonic()
UUID = "11111111-0000-0000-0000-000000000000"


def figures():
    """What is allocated, and what is reserved."""
    age, swing = time.monotonic() - START, random.randrange(20 * MIB)
    return {
        "healthy": (GIB + swing, 2 * GIB),
        "fragments": (1400 * MIB + swing, 2 * GIB + 64 * MIB * int(20 * math.sqrt(age))),
        "leaks": (GIB + int(age * 100 * MIB) + swing, 2 * GIB + int(age * 100 * MIB)),
        "leaks-in-pool": (GIB + int(age * 100 * MIB) + swing, 12 * GIB),
    }[sys.argv[2]]


def module(name, **members):
    sys.modules[name] = made = ModuleType(name)
    vars(made).update(members)
    return made


def pytorch():
    def memory_stats(index):
        allocated, reserved = figures() if index == 1 else (0, 0)
        return {
            "allocated_bytes.all.current": allocated,
            "reserved_bytes.all.current": reserved,
            "num_alloc_retries": 3,
            "num_ooms": 2 if index == 1 else 0,
            "reserved_bytes.all.peak": reserved and 15 * GIB,
        }

    device = SimpleNamespace(total_memory=16 * GIB, uuid=UUID)
    functions = {"is_initialized": lambda: True, "device_count": lambda: 2, "get_device_properties": lambda _: device}
    module("torch", cuda=module("torch.cuda", memory_stats=memory_stats, **functions))


def jax():
    def memory_stats():
        now = zip(("bytes_in_use", "pool_bytes"), figures(), strict=True)
        return dict(now, bytes_limit=12 * GIB, peak_bytes_in_use=11 * GIB)

    device = SimpleNamespace(platform="gpu", local_hardware_id=0, memory_stats=memory_stats)
    module("jax._src.xla_bridge", _backends={"cuda": SimpleNamespace(local_devices=lambda: [device])})


def tensorflow():
    context = SimpleNamespace(_initialized=True, list_logical_devices=lambda kind: ["GPU:0"])
    context.get_memory_info = lambda device: {"current": figures()[0], "peak": 11 * GIB}
    module("tensorflow.python.eager.context", _context=context)


globals()[sys.argv[1]]()
print("pid", os.getpid(), flush=True)
time.sleep(60)
