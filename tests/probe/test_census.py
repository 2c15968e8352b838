"""What a census names, for the ways in which programs keep things."""

import sys

import pytest

from tests.support import needs
from tests.support.probed import PYTHONS, Probed

KEEPERS = """
import collections, functools, io, sys
SIZE = 20_000
class Logger:
    shared = {}
    def __init__(self):
        self.history, self.rows = collections.defaultdict(list), []
class Slotted:
    __slots__ = ("queue",)
logger, slotted, buffer, copied = Logger(), Slotted(), bytearray(100_000), [0] * 10
slotted.queue, bounded = collections.deque(), collections.deque(maxlen=3)
@functools.lru_cache(maxsize=None)
def load(key):
    return bytes(SIZE)
def recorder():
    calls = []
    return lambda: calls.append(bytes(SIZE))
record, dataset, same = recorder(), bytes(50_000_000), []
def grow():
    global copied
    for _ in range(300):
        logger.history["loss"].append(bytes(SIZE))
        Logger.shared[len(Logger.shared)] = bytes(SIZE)
        slotted.queue.append(bytes(SIZE))
        bounded.append(bytes(SIZE))
        buffer.extend(bytes(SIZE))
        copied = [*copied, bytes(SIZE)]
        load(len(Logger.shared))
        record()
        same.append([dataset])
grow()
"""


@pytest.mark.parametrize("mode", ["", "shared"])
@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_holders(launch, python, mode):
    gains = {gain.holder: gain for gain in Probed(launch, python, KEEPERS).difference("grow()", mode).gains}
    heavy = {name: gain for name, gain in gains.items() if gain.host > 1e6}
    assert set(heavy) == {
        "Logger.history[]",
        "Logger.shared",
        "Slotted.queue",
        "buffer",
        "copied",
        "load",
        "recorder()",
    }
    assert [gain.host for gain in heavy.values()] == pytest.approx([300 * 20_000] * 7, rel=0.2)
    assert (gains["same"].count, "bounded" in gains) == (300, False)


CYCLES = """
import gc
class Node:
    def __init__(self):
        self.me, self.payload = self, bytes(50_000)
def drop_builtins():
    cycle = [bytes(50_000)]
    cycle.append(cycle)
live = []
gc.disable()
"""


@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_garbage_is_told_from_live_cycles(launch, python):
    job = Probed(launch, python, CYCLES)
    for grow in "[Node() and 0 for _ in range(100)]", "[drop_builtins() for _ in range(100)]":
        assert job.difference(grow).garbage.host == pytest.approx(5e6, rel=0.2)
    found = job.difference("live += [Node() for _ in range(100)]")
    assert (found.gains[0].holder, found.gains[0].type) == ("live", "Node")
    assert not found.garbage or found.garbage.host < 1e5


def test_old_garbage_is_found_without_touching_a_heap_that_forks_share(launch):
    job = Probed(launch, sys.executable, CYCLES)
    found = job.difference("nodes = [Node() for _ in range(100)]; gc.collect(); del nodes", "shared")
    assert (found.garbage.type, found.garbage.count) == ("Node", 100)
    assert found.garbage.host == pytest.approx(5e6, rel=0.2)


def test_tensors(launch):
    needs.torch()
    code = """
    import torch
    weight, table = torch.ones(8, requires_grad=True), torch.zeros(1000, 1000)
    total, joined, views = 0, torch.zeros(100_000), []
    def grow():
        global total, joined
        for row in range(50):
            total = total + (weight * 2).sum()
            joined = torch.cat([joined, torch.zeros(10_000)])
            views.append(table[row])
    grow()
    """
    gains = {gain.holder: gain for gain in Probed(launch, sys.executable, code).difference("grow()").gains}
    assert (gains["total"].type, gains["total"].count, gains["total"].arrays.grad_fn) == ("sum", 50, "AddBackward0")
    assert gains["joined"].host == pytest.approx(50 * 40_000, rel=0.05)
    assert gains["views"].host < 100_000


def test_jax(launch):
    """Its CPU back end has no counters. Should one come, it is host memory."""
    needs.module("jax")
    job = Probed(launch, sys.executable, "import os; os.environ['JAX_PLATFORMS'] = 'cpu'; import jax; kept = []")
    assert job.ask("counters").pools == ()
    assert job.run("print(jax._src.xla_bridge.backends_are_initialized())") == "False"
    [gain, *_] = job.difference("kept += [jax.numpy.ones((500, 500)) + n for n in range(20)]").gains
    assert (gain.holder, gain.arrays.shape, gain.arrays.dtype, gain.host) == (
        "kept",
        (500, 500),
        "float32",
        pytest.approx(20e6, rel=0.05),
    )
    has_counters = job.run("print(jax.local_devices()[0].memory_stats() is not None)") == "True"
    assert [pool.gpu for pool in job.ask("counters").pools] == [None] * has_counters


def test_pytorch_is_neither_started_nor_called_back(launch):
    needs.torch()
    code = """
    import torch
    calls, kept = [], []
    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)
    torch.cuda._lazy_init = lambda: calls.append("init")
    make = lambda: torch.Tensor._make_subclass(Spy, torch.ones(100_000))
    """
    job = Probed(launch, sys.executable, code)
    [gain, *_] = job.difference("kept += [make() for _ in range(5)]").gains
    assert (gain.arrays.shape, job.run("print(calls)")) == ((100_000,), "[]")
