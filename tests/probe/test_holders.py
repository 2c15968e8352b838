"""The holder, the line and the advice that an inspection gives, for the ways in which programs keep memory."""

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import needs
from tests.support.inspections import diagnosis_of
from tests.support.probed import PYTHONS, Probed, version_of

NEW = "import collections, functools, gc, os, queue, threading\nnew = lambda: os.urandom(100_000)\n"
PLAIN = {
    "an attribute of a local": (
        """
        class Logger:
            __slots__ = ("history",)
        def train():
            logger = Logger()
            logger.history = collections.defaultdict(list)
            def step():
                logger.history["loss"].append(new())  # here
            _obey(step)
        train()
        """,
        ("retained-objects", "train().logger.history[]", "Reset `logger.history[]`"),
    ),
    "a cycle": (
        """
        class Node:
            def __init__(self):
                self.payload = new()
                self.done = self.finish  # here
            def finish(self): pass
        gc.disable()
        step = Node
        """,
        ("reference-cycles", "Node.done", "gc.enable()"),
    ),
    "a queue": (
        """
        pending = queue.Queue()
        def step():
            pending.put(new())  # here
        """,
        ("retained-objects", "pending.queue", "back-pressure"),
    ),
    "a cache in C": (
        """
        import itertools
        count = itertools.count()
        @functools.lru_cache(maxsize=10**6)  # here
        def load(key):
            return new()
        step = lambda: load(next(count))
        """,
        ("retained-objects", "load", "stops when it is full"),
    ),
    "a default argument": (
        """
        def step(kept=[]):
            kept.append(new())  # here
        """,
        ("retained-objects", "step.kept", "Reset"),
    ),
    "one that is replaced": (
        """
        log = b""
        def step():
            global log
            log = log + new()  # here
        """,
        ("retained-objects", "log", "Stop adding to `log`"),
    ),
    "one inside an object that is replaced": (
        """
        class Table:
            def __init__(self, data): self.data = data
        table = Table(b"")
        def step():
            global table
            table = Table(table.data + new())  # here
            table.data = table.data[:-1]
            table.data = table.data[:-1]
        """,
        ("retained-objects", "table.data", "Stop adding"),
    ),
    "a few members of a long list": (
        """
        class Agent:
            def __init__(self): self.memory = []
        agents = [Agent() for _ in range(1000)]
        def step():
            agents[-2].memory.append(new())  # here
        """,
        ("retained-objects", "agents[].memory", "Reset"),
    ),
    "an exception that is raised again": (
        """
        BUSY = RuntimeError()
        def serve():
            image = new()
            raise BUSY  # here
        def step():
            try: serve()
            except RuntimeError: pass
        """,
        ("retained-objects", "BUSY.__traceback__", "Raise a new exception"),
    ),
    "kept exceptions": (
        """
        failures = []
        def parse():
            text = new()
            raise ValueError
        def step():
            try: parse()
            except ValueError as error:
                failures.append((1, error))  # here
        """,
        ("retained-objects", "failures", "str(error)"),
    ),
    "a library's own": (
        """
        import linecache
        def step():
            linecache.cache[len(linecache.cache)] = new()  # here
        """,
        ("retained-objects", "linecache.cache", "maximum size"),
    ),
    "a native call": (
        """
        import ctypes
        strdup, text = ctypes.CDLL(None).strdup, "x" * 100_000
        def step():
            scratch = text + "y"
            strdup(scratch.encode())  # here
            return scratch.upper()
        """,
        ("native-heap", None, "heaptrack"),
    ),
    "threads": (
        """
        def fill(batch): never.wait()
        never = threading.Event()
        def step():
            threading.Thread(target=fill, args=(new(),), daemon=True).start()  # here
        """,
        ("thread-pile-up", "fill", "Tell each thread to stop"),
    ),
    "tasks": (
        """
        import asyncio
        async def watch(request): await asyncio.sleep(1000)
        async def serve():
            while True:
                asyncio.create_task(watch(new()))  # here
                await asyncio.sleep(0.02)
        threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
        """,
        ("thread-pile-up", "watch", "cancel each task"),
    ),
    "open files": (
        """
        shards = []
        def step():
            shards.append(open("/dev/zero", "rb", buffering=100_000))  # here
            shards[-1].peek()
        """,
        ("open-handles", "shards", "Close each file"),
    ),
}
ON_EVERY_PYTHON = "an attribute of a local", "a cycle"

STAGED = """
import itertools, time
from _memslope_probe.child import Child
wanted, has_arrived, may_go_on = None, threading.Semaphore(0), threading.Semaphore(0)
places, copy_the_job = itertools.cycle({places}), Child.run
def stop_if_wanted(place):
    global wanted
    if place == wanted:
        wanted = None
        has_arrived.release()
        may_go_on.acquire()
def copy_at_next_place(*arguments):
    global wanted
    wanted = next(places)
    has_arrived.acquire()
    try: copy_the_job(*arguments)
    finally: may_go_on.release()
Child.run = copy_at_next_place
def consume():
    for _ in batches():
        stop_if_wanted("outside")
        time.sleep(0.02)
threading.Thread(target=consume, daemon=True).start()
"""
"""Has the snapshots find a thread inside its iterator and outside it by turns, which otherwise is left to chance."""
ITERATORS = {
    "a generator": (
        """
        def batches():
            seen = {}
            while True:
                seen[new()] = None  # here
                stop_if_wanted("inside")
                yield
        """,
        "batches().seen",
    ),
    "a generator in another, whose variable is replaced": (
        """
        def read():
            log = b""
            while True:
                log = log + new()  # here
                stop_if_wanted("inside")
                yield
        def batches():
            for batch in enumerate(read()):
                yield batch
        """,
        "read().log",
    ),
    "an object": (
        """
        class batches:
            def __init__(self): self.seen = []
            def __iter__(self): return self
            def __next__(self):
                self.seen.append(new())  # here
                stop_if_wanted("inside")
        """,
        ".seen",
    ),
}

TORCH = "import torch\nnew = lambda: torch.ones(25_000)\nweight = torch.nn.Parameter(torch.ones(25_000))\n"
TENSORS = {
    "losses": (
        """
        losses = []
        def step():
            losses.append((weight * new()).sum())  # here
        """,
        ("retained-tensors", "losses", "loss.item()"),
    ),
    "a hidden state, and not the loss that is made of it": (
        """
        loss, hidden = None, torch.zeros(())
        def step():
            global loss, hidden
            hidden = hidden + (weight * new()).sum()  # here
            loss = hidden * 2
        """,
        ("retained-tensors", "hidden", "Detach"),
    ),
    "a running total too long to weigh": (
        """
        total = torch.zeros(())
        def step():
            global total
            for _ in range(20):
                total += (weight[:1250] * torch.ones(1250)).sum()  # here
        [step() for _ in range(200)]
        """,
        ("retained-tensors", "total", "Detach"),
    ),
    "views": (
        """
        features, table = [], torch.zeros(10**6)
        def step():
            features.extend([new()[:10], table[:10]])  # here
        """,
        ("retained-tensors", "features", "Keep a copy of the slice"),
    ),
    "like attributes of several layers": (
        """
        model = torch.nn.ModuleDict({name: torch.nn.Identity() for name in ("query", "key", "value")})
        def record(layer, inputs, output):
            layer.seen.append(output[:8000].clone())  # here
        for layer in model.values():
            layer.seen = []
            layer.register_forward_hook(record)
        step = lambda: [each(new()) for each in model.values()] and None
        """,
        ("retained-tensors", "model.*.seen", "Reset or bound"),
    ),
    "a metric": (
        """
        import torchmetrics
        model = torch.nn.Module()
        model.auroc = torchmetrics.AUROC("binary")
        def step():
            scores = torch.rand(20_000)
            model.auroc.update(scores, scores > 0.5)  # here
        """,
        ("retained-tensors", "model.auroc.preds", "Call model.auroc.reset() at the end of each epoch."),
    ),
    "a moving average, whose graph weighs little": (
        """
        averages = {"weight": weight.clone()}
        def step():
            averages["weight"] = 0.99 * averages["weight"] + 0.01 * weight  # here
        """,
        ("retained-tensors", "averages[]", "Detach"),
    ),
    "a profiler": (
        """
        profiler = torch.profiler.profile()  # here
        profiler.start()
        step = lambda: [torch.ones(1) for _ in range(100)] and None
        """,
        ("native-heap", None, "Stop the profiler"),
    ),
    "recompilation": (
        """
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10**6
        double, lengths = torch.compile(lambda x: x * 2, backend="eager", dynamic=False), iter(range(2, 10**6))
        def step():
            double(torch.ones(next(lengths)))  # here
        step()
        """,
        ("recompilation", None, "TORCH_LOGS=recompiles"),
    ),
}


def check(job, expected):
    found = diagnosis_of(job.inspect())
    cause, holder, advice = expected
    assert (found["cause"], found["holder"], (found["location"] or {}).get("line")) == (cause, holder, job.marked_line)
    assert advice in found["next_step"]


def plain_job(launch, python, name):
    code, expected = PLAIN[name]
    return Probed(launch, python, code.replace("\n        ", "\n").replace("\n", f"\n{NEW}", 1)), expected


@pytest.mark.parametrize("name", PLAIN)
def test_plain_python(launch, name):
    check(*plain_job(launch, sys.executable, name))


@pytest.mark.parametrize("python", PYTHONS[1:], ids=range(1, len(PYTHONS)))
def test_other_pythons(launch, python):
    names = ON_EVERY_PYTHON + (("threads",) if version_of(python) >= (3, 11) else ())
    for job, expected in (plain_job(launch, python, name) for name in names):
        check(job, expected)
        job.process.kill()


@pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))
def test_what_an_iterator_keeps_is_found_whether_or_not_it_is_running(launch, python):
    holders = {}
    for code, holder in ITERATORS.values() if python == sys.executable else [ITERATORS["a generator"]]:
        for places in ("inside", "outside"), ("outside", "inside"):
            holders[Probed(launch, python, NEW + textwrap.dedent(code) + STAGED.format(places=places))] = holder
    with ThreadPoolExecutor(len(holders)) as pool:
        for job, inspection in zip(holders, pool.map(Probed.inspect, holders), strict=True):
            found = diagnosis_of(inspection)
            assert (found["cause"], (found["location"] or {}).get("line")) == ("retained-objects", job.marked_line)
            assert found["holder"].endswith(holders[job])


@pytest.mark.parametrize("name", TENSORS)
def test_pytorch(launch, name):
    needs.torch()
    code, expected = TENSORS[name]
    check(Probed(launch, sys.executable, code.replace("\n        ", "\n").replace("\n", f"\n{TORCH}", 1)), expected)


def test_jax(launch):
    """Its CPU back end has no counters. Should one come, it is host memory."""
    needs.module("jax")
    code = """
    import os; os.environ['JAX_PLATFORMS'] = 'cpu'
    import jax, numpy
    kept, lengths, work = [], iter(range(2, 10**6)), lambda: None
    def keep():
        kept.append(jax.numpy.ones(25_000) + 1)
    def compile():
        double(numpy.ones(next(lengths)))  # here
    double, step = jax.jit(lambda x: x * 2), lambda: work()
    """
    job = Probed(launch, sys.executable, code)
    assert job.ask("counters").pools == ()
    assert job.run("print(jax._src.xla_bridge.backends_are_initialized())") == "False"
    job.run("work = keep; work()")
    gain = job.inspect().diffs[-1].gains[0]
    assert (gain.holder, gain.arrays.shape, gain.host) == ("kept", (25_000,), pytest.approx(gain.count * 1e5, rel=0.05))
    job.run("work = compile")
    check(job, ("recompilation", None, "jax.jit once"))


def test_a_thread_of_a_library_does_not_make_a_waiting_line_the_culprit(launch):
    code = """
    import itertools, os, threading, time
    received = []
    pauses = map(str, map(time.sleep, itertools.repeat(0.02)))
    chunks = map(os.urandom, itertools.compress(itertools.repeat(100_000), pauses))
    threading.Thread(target=received.extend, args=(chunks,), daemon=True).start()
    step = lambda: time.sleep(0.01)
    """
    found = diagnosis_of(Probed(launch, sys.executable, code).inspect())
    assert (found["holder"], found["location"]) == ("received", None)


def test_a_line_whose_members_are_taken_out_again_is_not_blamed(launch):
    code = """
    import os
    kept = []
    def step():
        kept.extend([1, 2, 3])
        del kept[-3:]
        kept.append(os.urandom(100_000))  # here
    """
    check(Probed(launch, sys.executable, code), ("retained-objects", "kept", "Reset"))


def test_a_list_that_is_emptied_each_epoch_is_not_the_holder_of_old_growth(launch):
    code = "import os\noutputs = []\nstep = lambda: outputs.append(os.urandom(100_000))"
    found = diagnosis_of(Probed(launch, sys.executable, code).inspect(age=3600))
    assert (found["cause"], found["holder"]) == (None, None)


def test_a_tuple_that_is_still_being_filled_does_not_crash_the_walk(launch):
    code = """
    import os, threading, time
    def batches():
        while True:
            time.sleep(0.02)
            yield os.urandom(100_000)  # here
    threading.Thread(target=lambda: tuple(batches()), daemon=True).start()
    """
    check(Probed(launch, sys.executable, code), ("retained-objects", "[native code].tuple[]", "outside Python"))


def test_a_batch_that_varies_and_a_full_buffer_are_not_blamed(launch):
    code = """
    import collections, ctypes, os, random
    replay = collections.deque([os.urandom(100_000) for _ in range(100)], maxlen=100)
    strdup, text = ctypes.CDLL(None).strdup, b"x" * 100_000
    def step():
        global batch
        batch = os.urandom(random.randrange(20_000))
        replay.append(os.urandom(100_000))
        strdup(text)
    """
    found = diagnosis_of(Probed(launch, sys.executable, code).inspect())
    assert (found["cause"], found["holder"]) == ("native-heap", None)


def test_the_frameworks_record_of_stacks_gives_the_line_where_nothing_holds_gpu_memory(launch):
    """With a stand-in for PyTorch's record. `make gpu-check` has the real one."""
    code = """
    import sys, types
    calls, blocks = [], []
    def block(line):
        frames = [{"filename": "/site-packages/torch/x.py", "line": 1, "name": "f"}]
        frames += [{"filename": "<string>", "line": line, "name": "step"}]
        return {"size": 512, "state": "active_allocated", "frames": frames}
    def module(name, **members):
        sys.modules[name] = made = types.ModuleType(name)
        vars(made).update(members)
        return made
    module("torch", cuda=types.SimpleNamespace(is_initialized=lambda: True))
    module("torch._C", _cuda_isHistoryEnabled=lambda: False)
    snapshot = lambda: {"segments": [{"address": 0, "blocks": [block(7)] * 500 + [block(9)] * count}]}
    module("torch.cuda.memory", _record_memory_history=lambda on, **_: calls.append(on), _snapshot=snapshot)
    count = 0
    def step():
        global count
        count += 1
    """
    job = Probed(launch, sys.executable, code)
    assert job.inspect(host=0, gpu=2**20).gpu_line.line == 9
    assert job.run("print(calls)") == "['state', None]"
