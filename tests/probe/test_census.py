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
@functools.lru_cache(maxsize=5000)
def fetch(key):
    return bytes(SIZE)
def recorder():
    calls = []
    return lambda: calls.append(bytes(SIZE))
record = recorder()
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
        fetch(len(Logger.shared))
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
        "load[]",
        "fetch",
        "recorder()",
    }
    assert [gain.host for gain in heavy.values()] == pytest.approx([300 * 20_000] * 8, rel=0.2)
    assert [name for name, gain in gains.items() if gain.bounded] == ["fetch"]


@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_locals_many_small_holders_and_what_members_share(launch, python):
    code = """
    import io
    dataset, same, by_class, log = bytes(50_000_000), [], {number: [] for number in range(1000)}, io.StringIO()
    def train(argument):
        global grow
        eval, unbound, kept = vars(), None, []
        del unbound
        results = [[]]
        grow = lambda: (kept.append(bytes(10**6)), same.append([dataset]), log.write("x" * 10**6))
        grow()
        _obey()
    """
    job = Probed(launch, python, code, main="train(1)")
    found = job.difference("grow(); [rows.append(bytes(1000)) for rows in by_class.values()]")
    sizes = {gain.holder: gain.host for gain in found.gains}
    assert sizes.pop("same") < 1000
    assert sizes == pytest.approx({"train().kept": 1e6, "by_class[]": 1e6, "log": 1e6}, rel=0.2)


@pytest.mark.parametrize(
    ("held", "whole"),
    [("[(str(n), n) for n in range(999)]", True), ("[None] * 999", False), ("[[] for _ in range(999)]", False)],
)
def test_it_says_when_a_long_container_could_hide_growth(launch, held, whole):
    assert Probed(launch, sys.executable, f"results = {held}").difference("").whole is whole


def test_a_huge_cache_is_not_listed(launch):
    code = "import functools; load = functools.lru_cache(10**7)(str); [load(n) and 0 for n in range(200_000)]"
    [gain] = Probed(launch, sys.executable, code).difference("load(-1)").gains
    assert (gain.holder, gain.count, gain.opaque) == ("load", 1, True)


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
    total, joined, views, spent = 0, torch.zeros(100_000), [], []
    def grow():
        global total, joined, loss
        for row in range(50):
            loss = (weight * torch.ones(10_000, 8)).sum()
            total = 0.1 * loss + 0.9 * total
            spent.append((weight * torch.ones(10_000, 8)).sum())
            spent[-1].backward()
            joined = torch.cat([joined, torch.zeros(10_000)])
            views.append(table[row])
    grow()
    """
    gains = {gain.holder: gain for gain in Probed(launch, sys.executable, code).difference("grow()").gains}
    assert (gains["total"].type, gains["total"].host) == ("graph", pytest.approx(50 * 320_000, rel=0.2))
    assert ("loss" in gains, gains["spent"].host < 10**6) == (False, True)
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


def test_a_snapshot_does_not_rebuild_the_graph_of_a_view(launch):
    """Each thread numbers the nodes that it makes, and the backward pass sums in that order."""
    needs.torch()
    code = """
    import torch
    weight, kept = torch.nn.Parameter(torch.ones(1000, 100)), []
    half = weight[:500]
    before = [(weight * 1).grad_fn._sequence_nr() for _ in range(100)][-1]
    """
    job = Probed(launch, sys.executable, code)
    job.difference("weight.detach().mul_(2); kept.append(torch.ones(100_000))")
    assert job.run("print(half.grad_fn._sequence_nr() - before)") == "1"
