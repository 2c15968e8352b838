"""Real processes that end for lack of descriptors, /dev/shm or GPU memory, and the events that the agent gets."""

import os
import signal
import socket
import sys
import textwrap
from contextlib import closing

import pytest

from memslope.collectors.base import SampleBuilder
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import ProbeCollector
from memslope.collectors.probe.protocol import ProbeConnection
from memslope.collectors.process.collector import ProcessCollector, Target
from memslope.model.events import DeathKind
from tests.support import needs
from tests.support.attach import visit
from tests.support.live import GIB, MIB, ROOT, wait_for
from tests.support.probed import BOOT, LIMITS, PYTHONS

PRELUDE = f"""{LIMITS}
import os, resource, sys, time, tokenize, traceback
def wait():
    print("waiting", os.getpid(), flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
def use_up():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    kept = []
    while True:
        kept.append(os.open(os.devnull, os.O_RDONLY))  # here
"""
OOM = """
import torch
def forward():
    raise torch.OutOfMemoryError(  # here
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 16.00 GiB of which 256.00 MiB "
        "is free. Of the allocated memory 12.00 GiB is allocated by PyTorch, and 512.00 MiB is reserved by PyTorch but "
        "unallocated."
    )
"""


class Job:
    """A script under the real collectors. Each of its processes that calls `wait` stands still until `release`."""

    def __init__(self, launch, code, python=sys.executable, prefix=(), probe=BOOT):
        self.script = launch.directory / "train.py"
        self.script.write_text(PRELUDE + textwrap.dedent(code))
        self.process = launch(*prefix, python, self.script, env={"PYTHONPATH": str(probe), "OMP_NUM_THREADS": "1"})
        platform = Platform(Procfs())
        self.processes, self.probes = (
            ProcessCollector(platform, Target(self.process.pid), set),
            ProbeCollector(platform),
        )
        self.errors, self.keys, self._time = [], {}, 0.0
        self.waiting = int(self.process.wait_for_output(r"waiting (\d+)\n")[1])

    def sample(self):
        self._time += 1
        sample = SampleBuilder(self._time)
        self.processes.collect(sample)
        self.probes.collect(sample)
        self.errors += sample.errors
        self.keys |= {pid: process.key for pid, process in sample.processes.items()}
        return sample

    def connect(self):
        wait_for(lambda: self.sample().probes)
        return self

    def release(self):
        (self.script.parent / "go").touch()

    def end(self):
        """Let it end unwatched, and return its exit status."""
        self.release()
        status, last = self.process.wait(60), SampleBuilder()
        self.probes.collect_last_events(last)
        self.errors, self.ordinary_errors = self.errors + last.errors, last.ordinary_errors
        self.sample()
        self.processes.close()
        self.probes.close()
        return status

    def outcomes(self):
        return [(error.kind, error.fatal) for error in self.errors]

    def is_marked(self, location):
        lines = self.script.read_text().splitlines()
        return location.file == str(self.script) and lines[location.line - 1].endswith("# here")


FATAL, CAUGHT = [(DeathKind.TOO_MANY_FILES, True)], [(DeathKind.TOO_MANY_FILES, False)]
HANDLED = "wait()\ntry:\n    use_up()\nexcept OSError as error:\n    "
ON_EVERY_PYTHON = {
    "uncaught": ("wait(); use_up()", FATAL),
    "exit": (HANDLED + "traceback.print_exc(); print(sys.exit); sys.exit(3)", []),
}
ON_ONE = {
    "own-hook": ("sys.excepthook = lambda *_: print('failed'); wait(); use_up()", FATAL),
    "cause": (HANDLED + "raise ValueError('hunter2') from error", FATAL),
    "context": (HANDLED + "{}['key']", CAUGHT),
    "thread": ("import threading; wait(); threading.Thread(target=use_up).start()", []),
    "stored-as-by-pytest": (
        "def test():\n try: use_up()\n except OSError: _, sys.last_value, sys.last_traceback = sys.exc_info()\n"
        "wait(); test()",
        [],
    ),
    "ordinary": ("wait(); raise RuntimeError('out of memory, or too many open files')", []),
}
CASES = {f"{name}-{n}": (python, *case) for name, case in ON_EVERY_PYTHON.items() for n, python in enumerate(PYTHONS)}
CASES |= {name: (sys.executable, *case) for name, case in ON_ONE.items()}


@pytest.mark.parametrize("name", CASES)
def test_an_end_without_descriptors_is_told_and_unchanged(launch, name):
    python, code, expected = CASES[name]
    job = Job(launch, code, python).connect()
    status = job.end()
    assert (job.outcomes(), bool(job.ordinary_errors)) == (expected, name == "ordinary")
    assert all(error.process == job.keys[job.process.pid] and job.is_marked(error.location) for error in job.errors)
    alone = launch(python, job.script)
    assert (alone.wait(60), alone.output().splitlines()[1:]) == (status, job.process.output().splitlines()[1:])


def test_an_agent_that_comes_when_no_descriptor_is_left(launch):
    job = Job(launch, "try:\n    use_up()\nfinally:\n    wait()")
    job.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, job.process.pid, os.WSTOPPED)
    job.sample()
    job.release()
    job.process.send_signal(signal.SIGCONT)
    assert (job.end(), job.outcomes()) == (1, FATAL)


def test_the_last_word_outlasts_a_request_that_was_never_read():
    """The kernel then fails the agent's first read."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with closing(ProbeConnection(0, ours)) as link:
        link.send("counters")
        with theirs:
            theirs.send(b'{"version": 1, "pools": [], "error": {"kind": "of-a-later-release"}}')
            theirs.send(b'{"version": 1, "pools": [], "error": {"kind": "shm-full", "fatal": true}}')
        assert [report.error.kind for report in link.unread_errors()] == [DeathKind.SHM_FULL]


def test_a_program_that_has_failed_is_told_of_once_while_a_thread_keeps_it_alive(launch):
    code = "import threading; threading.Thread(target=time.sleep, args=(99,)).start(); wait(); use_up()"
    job = Job(launch, code).connect()
    job.release()
    wait_for(lambda: job.sample().errors)
    job.process.send_signal(signal.SIGINT)
    job.end()
    assert job.outcomes() == FATAL


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing(launch, method):
    code = f"""
    import multiprocessing
    def work():
        wait(); use_up()
    if __name__ == "__main__":
        child = multiprocessing.get_context({method!r}).Process(target=work)
        child.start(); child.join(); print(child.name, child.exitcode)
    """
    job = Job(launch, code).connect()
    with closing(ProbeConnection(job.waiting)) as second:  # An answer to this shows that the first has been taken.
        second.send("counters")
        wait_for(second.receive)
    assert (job.end(), job.outcomes()) == (0, FATAL)
    assert (job.errors[0].process, job.is_marked(job.errors[0].location)) == (job.keys[job.waiting], True)
    assert (job.process.output().endswith("Process-1 1\n"), "memslope" in job.process.output()) == (True, False)


def test_a_task_of_a_pool_has_its_own_line(launch):
    code = """
    from concurrent.futures import ProcessPoolExecutor
    def task():
        raise OSError(24, "Too many open files")  # here
    if __name__ == "__main__":
        wait(); ProcessPoolExecutor(1).submit(task).result()
    """
    job = Job(launch, code).connect()
    assert (job.end(), job.outcomes(), job.errors[0].location.function) == (1, FATAL, "task")


def test_a_caught_gpu_error_is_not_kept_and_a_spawned_ranks_is_told_once(launch):
    needs.torch()
    code = """
import gc, weakref
def step():
    batch = torch.ones(1)
    step.batch = weakref.ref(batch)
    forward()
def rank(index):
    print("rank", os.getpid(), flush=True)
    while not os.path.exists("fail"):
        time.sleep(0.01)
    forward()
gc.disable()
wait()
try:
    step()
except torch.OutOfMemoryError:
    pass
torch.OutOfMemoryError("never raised")
print("freed", step.batch() is None, flush=True)
torch.multiprocessing.start_processes(rank, start_method="fork")
"""
    job = Job(launch, OOM + code).connect()
    job.release()
    rank = int(job.process.wait_for_output(r"freed True\nrank (\d+)\n")[1])
    wait_for(lambda: job.sample() and job.errors)
    (launch.directory / "fail").touch()
    assert job.end() == 1
    caught, fatal = job.errors
    assert (caught.fatal, caught.process, job.is_marked(caught.location)) == (False, job.keys[job.process.pid], True)
    assert fatal == caught._replace(fatal=True, process=job.keys[rank])
    assert (fatal.kind, fatal.gpu, fatal.requested, fatal.allocated) == (DeathKind.GPU_OOM, "1", 2 * GIB, 12 * GIB)
    assert (fatal.reserved, fatal.free, fatal.capacity) == (12 * GIB + 512 * MIB, 256 * MIB, 16 * GIB)


MOUNT = 'mount -t tmpfs -o size=4m none /dev/shm && exec "$@"'
SMALL_SHM = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", MOUNT, "-"]
LOADER = """
import torch
loader = torch.utils.data.DataLoader([torch.ones(2**21)] * 8, batch_size=2, num_workers=1)
wait()
for batch in loader:  # here
    pass
"""
WRITE = "wait()\nwith open({!r}, 'wb', 0) as file:\n    for _ in range(9): file.write(bytes(2**20))  # here"


@pytest.mark.parametrize("code", [LOADER, WRITE.format("/dev/shm/cache")], ids=["loader", "write"])
def test_a_full_dev_shm(launch, code):
    needs.torch()
    needs.namespaces()
    job = Job(launch, code, prefix=SMALL_SHM).connect()
    assert (job.end(), job.outcomes()) == (1, [(DeathKind.SHM_FULL, True)])
    assert job.errors[0].location.file == str(job.script)


def test_a_full_disk_is_no_allocation_error(launch):
    job = Job(launch, WRITE.format("/dev/full")).connect()
    assert (job.end(), job.errors, "No space left" in job.process.output()) == (1, [], True)


def test_a_visit_tells_of_an_uncaught_error(launch):
    job = Job(launch, "wait(); use_up()", probe="")
    with visit(job.process.pid) as link:
        assert job.end() == 1
        [report] = link.unread_errors()
    assert (report.error.fatal, job.is_marked(report.error.location)) == (True, True)


def test_the_line_of_a_job_that_is_an_installed_package(launch, tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "trainer.py").write_text("import library\ndef main():\n    library.load()")
    (packages / "library.py").write_text("def load():\n    raise OSError(24, '')")
    launch.directory = tmp_path / "bin"
    launch.directory.mkdir()
    job = Job(launch, f"sys.path.append({str(packages)!r}); import trainer; wait(); trainer.main()").connect()
    job.end()
    assert job.errors[0].location == (str(packages / "trainer.py"), 3, "main")


@pytest.mark.parametrize(
    ("framework", "ooms", "peak"), [("pytorch", 2, 15), ("jax", None, 11), ("tensorflow", None, 11)]
)
def test_the_allocators_failures_and_peak(launch, framework, ooms, peak):
    program = ROOT / "tests/programs/gpu_job.py"
    code = f"""
    import runpy
    sleep, time.sleep, sys.argv = time.sleep, id, ["", {framework!r}, "healthy"]
    stand_ins = runpy.run_path({str(program)!r})
    time.sleep, sys.argv = sleep, ["", "", "healthy"]
    wait()
    raise RuntimeError("CUDA error: out of memory")
    """
    job = Job(launch, code).connect()
    [(reading, usage)] = [(each, usage) for each in job.sample().readings for usage in each.details.allocators]
    assert (usage.ooms, usage.peak) == (ooms, peak * GIB)
    job.end()
    # That message names no device, and is PyTorch's.
    expected = (reading.subject.gpu, 16 * GIB) if framework == "pytorch" else (None, None)
    assert [(error.gpu, error.capacity) for error in job.errors] == [expected]
