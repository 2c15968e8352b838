"""The child process that takes a snapshot: what it may cost, and that it gives up in time."""

import os
import signal
import sys
from pathlib import Path

import pytest

from memslope.model.heap import RefusalReason
from tests.support import needs
from tests.support.cgroups import LIMIT
from tests.support.live import MIB, wait_for
from tests.support.probed import Probed

LEAK = "import os, time\nkept = []\nstep = lambda: kept.append(os.urandom(20_000))\n"
NATIVE_LEAK = "import ctypes\nstep = lambda: ctypes.CDLL(None).strdup(b'x' * 100_000)\n"
DATASET = "dataset = [[str(number)] for number in range({})]\n"


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_it_is_polite_holds_no_descriptor_and_dies_with_the_job(launch):
    job = Probed(launch, sys.executable, NATIVE_LEAK + DATASET.format(10**6))

    def walking_child():
        job.ask("inspect spacing=0.25 host=5000000")
        for pid in job.children():
            os.kill(pid, signal.SIGSTOP)
            wait_for(lambda pid=pid: state(pid) in "TZ")
            if state(pid) == "T" and os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, 0):
                return pid
            os.kill(pid, signal.SIGCONT)
        return None

    def found():
        try:
            return walking_child()
        except (FileNotFoundError, ProcessLookupError):
            return None

    child = wait_for(found)
    assert Path(f"/proc/{child}/oom_score_adj").read_text() == "1000\n"
    # The child has the job's end of this pipe no more, so the job's closing it is seen at once.
    print(repr("import os; os.close(1); __import__('time').sleep(60)"), file=job.process.stdin, flush=True)
    assert job.process.stdout.read() == ""
    assert state(child) == "T"
    job.process.kill()

    def is_gone():
        try:
            return state(child) == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    wait_for(is_gone)


def test_a_pause_above_the_cap_is_declined(launch):
    job = Probed(launch, sys.executable, "held = b'x' * 2**29\n" + LEAK, env={"MEMSLOPE_PROBE_MAX_PAUSE": "0.005"})
    refusal = job.inspect()
    assert (refusal.reason, refusal.pause > 0.005, refusal.max_pause) == (RefusalReason.PAUSE, True, 0.005)
    job.run("os.environ['MEMSLOPE_PROBE_MAX_PAUSE'] = 'soon'")
    assert job.inspect().reason is RefusalReason.BAD_SETTING


def test_it_takes_no_address_space_that_the_job_may_need(launch):
    code = """
    import resource
    size = int(open("/proc/self/statm").read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (size + (200 << 20),) * 2)
    """
    assert Probed(launch, sys.executable, code).inspect().reason is RefusalReason.HEADROOM


def test_an_agent_of_the_first_release_gets_its_two_differences(launch):
    job = Probed(launch, sys.executable, LEAK)
    wait_for(lambda: job.ask("first").took_snapshot)
    assert [job.ask(word).heap_diff.gains[0].holder for word in ("next", "last shared")] == ["kept"] * 2
    assert not job.ask("first").took_snapshot


def test_a_python_that_it_does_not_know_gets_counters_only(launch):
    job = Probed(
        launch,
        sys.executable,
        LEAK + "import sys; sys.modules['_memslope_probe.native'].KNOWN_VERSIONS = (3, 0), (3, 1)",
    )
    assert (job.inspect().reason, job.ask("counters").counters_only) == (RefusalReason.UNKNOWN_PYTHON, True)


@pytest.mark.parametrize("stated", [False, True])
def test_none_is_made_near_the_limit(launch, in_cgroup, stated):
    """The agent states a limit that the job cannot see, such as its pod's."""
    held = 0 if stated else LIMIT - 80 * MIB
    job = Probed(launch, sys.executable, f"held = b'x' * {held}\n{LEAK}", prefix=in_cgroup)
    children = []
    refusal = job.inspect(lambda: children.extend(job.children()), **({"room": 80 * MIB} if stated else {}))
    assert (refusal.reason, children) == (RefusalReason.HEADROOM, [])


def oom_kills(in_cgroup):
    directory = in_cgroup[-1].parent
    [events] = [path for name in ("memory.events", "memory.oom_control") if (path := directory / name).exists()]
    return int(events.read_text().partition("oom_kill ")[2].split()[0])


def test_a_heap_too_large_for_the_room_is_walked_in_part_and_still_gives_its_holder(launch, in_cgroup):
    code = (
        DATASET.format(1_900_000)
        + "import linecache, os\nstep = lambda: linecache.cache.update({os.urandom(9): os.urandom(20_000)})"
    )
    last = Probed(launch, sys.executable, code, prefix=in_cgroup).inspect().diffs[-1]
    assert (last.whole, last.gains[0].holder, oom_kills(in_cgroup)) == (False, "linecache.cache", 0)


def test_it_is_ended_if_the_job_rewrites_the_pages_that_they_share(launch, in_cgroup):
    """Each page that the job writes is copied, and here there is room for only half of them."""
    code = f"""
    import ctypes, time
    {DATASET.format(400_000).strip()}
    weights, strdup = bytearray(b"x") * (200 << 20), ctypes.CDLL(None).strdup
    def step():
        strdup(b"x" * 300_000)
        for start in range(0, len(weights), 2 << 20):
            weights[start : start + (2 << 20) : 4096] = bytes(512)
            time.sleep(0.001)
    """
    job = Probed(launch, sys.executable, code, prefix=in_cgroup)
    found = job.inspect()
    assert getattr(found, "reason", None) is RefusalReason.HEADROOM or not found.diffs[-1].whole
    assert (oom_kills(in_cgroup), job.finish()) == (0, (0, ""))


def test_the_job_never_reads_the_figures_of_a_heap_with_many_holes(launch):
    """That visits every hole, for seconds, with the allocator locked."""
    code = """
    import ctypes, os, sys
    c = ctypes.CDLL(None)
    c.malloc.restype, c.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    blocks = [c.malloc(24) for _ in range(600_000)]
    list(map(c.free, blocks[::2]))
    del blocks
    probe, callers = sys.modules["_memslope_probe.malloc"], []
    read, probe._mallinfo = probe._mallinfo, lambda: callers.append(os.getpid()) or read()
    def step():
        c.strdup(text)  # here
    text = b"x" * 100_000
    """
    job = Probed(launch, sys.executable, code)
    found = job.inspect()
    assert (found.diffs[-1].heap is not None, found.host_line.line) == (True, job.marked_line)
    assert job.run("print(callers)") == "[]"


TRAINING = """
import hashlib, os, time, torch
torch.manual_seed(0)
weight, history, calls = torch.nn.Parameter(torch.randn(96, 32) * 0.1), [], []
query, key = weight[:32], weight[32:64]
class Spy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        open("called", "w").close()
spy, steps = torch.Tensor._make_subclass(Spy, torch.ones(9)), 0
torch.cuda._lazy_init = lambda: open("called", "w").close()
def step():
    global steps
    steps += 1
    x = torch.nn.functional.dropout(torch.randn(16, 32), 0.1)
    loss = (x @ weight.T).tanh().pow(2).mean() + (x @ weight.T).sin().mean()
    loss = loss + ((x @ query.T) * (x @ key.T)).pow(2).mean()
    weight.grad = None
    loss.backward()
    with torch.no_grad():
        weight.sub_(0.05 * weight.grad)
    history.append(torch.ones(25_000))
digest = lambda: hashlib.md5(weight.detach().numpy().tobytes()).hexdigest()
"""


def test_a_seeded_run_gives_the_same_weights(launch, tmp_path):
    """It has views, whose nodes are rebuilt if their grad_fn is read. That would reorder the backward pass's sums."""
    needs.torch()
    job = Probed(launch, sys.executable, TRAINING)
    assert job.inspect().diffs[-1].gains[0].location
    steps, digest = job.run("print(steps, digest())").split()
    alone = launch(
        sys.executable,
        "-c",
        f"{TRAINING}\nfor _ in range({steps}): step()\nprint(digest())",
        env={"OMP_NUM_THREADS": "1"},
    )
    assert (alone.wait(120), alone.output().strip(), (tmp_path / "called").exists()) == (0, digest, False)
