"""The way into a running Python, and out again, in every build."""

import os
import signal
import subprocess
import sys

import pytest

from memslope.attach.entry import rights
from memslope.attach.entry.ptrace import Tracee
from memslope.attach.refusal import Obstacle
from memslope.collectors.kernel.procfs import read_status
from tests.support import needs
from tests.support.attach import IDLE, LEAK, LEAKING_LINE, SYSTEM_PYTHON, BusyJob, deliver, footprint, start, visit
from tests.support.live import ROOT, wait_for
from tests.support.probed import PYTHONS, inspect, version_of

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="pending calls are queued only on x86-64")
WITH_PROTOCOL = [python for python in PYTHONS if version_of(python) == (3, 14)]
KILLED_TRACER = """
import itertools, os, sys, tempfile
from memslope.attach import rendezvous
from memslope.attach.delivery import Delivery
from memslope.attach.entry import pending_call, target
from memslope.attach.entry.ptrace import Tracee

place = tempfile.TemporaryDirectory(dir="/tmp")  # Each tracer leaves its directory behind.
rendezvous._PLACES = [place.name.split("/")[1:]]
pending_call._ASLEEP_SECONDS = target._POLL_SECONDS = 0.02
pid, *steps = map(int, sys.argv[1:])
target.PythonProcess(pid)  # Reads the symbols once for all.
request = Tracee._request
def dying(self, number, *arguments):
    global left
    request(self, number, *arguments)
    self.has_changed = number == 13 or getattr(self, "has_changed", False)
    left -= self.has_changed
    if not left:
        os.kill(os.getpid(), 9)
Tracee._request = dying

# Each tracer dies after so many requests, counted from the first that changes anything.
for deaths, left in enumerate(steps or itertools.count(1)):
    if not os.fork():
        Delivery(pid).run()
        os._exit(0)
    if not os.wait()[1]:
        sys.exit(print(deaths))
print(len(steps))
"""
SLEEPER = """import ctypes, signal
signal.signal(signal.SIGUSR1, lambda *_: print("woken by its signal"))
print("up")
ctypes.CDLL(None).pause()
"""


def test_ci_has_a_python_with_the_remote_debugging_protocol():
    needs.need(WITH_PROTOCOL, "Python 3.14 in PROBE_PYTHONS")
    assert version_of(SYSTEM_PYTHON) >= (3, 9)


@pytest.mark.parametrize("python", [*PYTHONS, SYSTEM_PYTHON])
def test_the_probe_names_the_line_and_leaves_nothing(launch, python):
    """The job has no memslope on its path, and has frozen its heap, in which the fork handlers' list must be found."""
    code = f"{LEAK}import gc, os; os.register_at_fork(after_in_child=int); gc.freeze(); print('up'); train()"
    job = start(launch, python, code, env={"PYTHONWARNINGS": "error", "PYTHONDEVMODE": "1"})
    before = footprint(job.pid)
    with visit(job.pid) as link:
        gain = inspect(link, spacing=0.25, host=2e6).diffs[-1].gains[0]
    assert (gain.holder, gain.location.line) == ("train().trainer.history", LEAKING_LINE)
    wait_for(lambda: footprint(job.pid) == before)
    assert (job.poll(), job.output()) == (None, "")


@pytest.mark.parametrize(
    ("python", "modes"),
    [(python, "timer pending threads") for python in PYTHONS if version_of(python) >= (3, 11)]
    + [(SYSTEM_PYTHON, "timer pending")]
    + [(python, "threads") for python in WITH_PROTOCOL],
)
def test_a_busy_job_goes_on_with_all_its_signals(launch, python, modes):
    job = BusyJob(launch, python, *modes.split())
    for _ in range(3):
        with visit(job.pid):
            pass
        job.wait_until_left()
    counts = job.finish()
    assert counts["answered"]
    assert bool(counts["raised"]) == ("timer" in modes)


def count_killed_tracers(launch, pid, *steps):
    tracers = launch(sys.executable, "-c", KILLED_TRACER, pid, *steps)
    assert tracers.wait(120) == 0, tracers.output()
    return int(tracers.output())


def test_the_job_survives_the_death_of_its_tracer_at_every_step(launch):
    jobs = BusyJob(launch, sys.executable, "timer"), start(launch, sys.executable, SLEEPER)
    assert min(count_killed_tracers(launch, job.pid) for job in jobs) > 15
    jobs[0].finish()
    jobs[1].send_signal(signal.SIGUSR1)
    assert jobs[1].communicate(timeout=60)[0] == "woken by its signal\n"


def test_a_tracer_that_dies_in_mid_call_leaves_the_vector_registers(launch, tmp_path):
    """The loop keeps a pattern in the upper half of a register, which a frame without the kernel's marks would lose."""
    source = """void spin(volatile char *stop, long *kept) {
        asm volatile("vmovdqu (%1), %%ymm5; 1: cmpb $0, (%0); je 1b; vmovdqu %%ymm5, (%1)"
                     :: "r"(stop), "r"(kept) : "memory", "xmm5"); }"""
    library = tmp_path / "libspin.so"
    subprocess.run([needs.program("gcc"), "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
    code = f"""import ctypes, sys, threading
stop, kept = ctypes.c_char(), (ctypes.c_long * 4)(1, 2, 3, 4)
threading.Thread(target=lambda: (sys.stdin.readline(), ctypes.memset(ctypes.byref(stop), 1, 1))).start()
spin = ctypes.CDLL("{library}").spin
print("up")
spin(ctypes.byref(stop), kept)
print(list(kept))"""
    job = start(launch, sys.executable, code, stdin=subprocess.PIPE)
    assert count_killed_tracers(launch, job.pid, 1, 2, 9) == 3
    assert job.communicate("\n", timeout=60)[0] == "[1, 2, 3, 4]\n"


@pytest.mark.parametrize("python", [sys.executable, *WITH_PROTOCOL])
@pytest.mark.parametrize("wait", ["worker.join()", "libc.sleep(200)"])
def test_a_main_thread_that_only_waits_is_no_obstacle_and_sleeps_on(launch, python, wait):
    code = f"{LEAK}import ctypes, threading\nlibc, worker = ctypes.CDLL(None), threading.Thread(target=train)\n"
    job = start(launch, python, f"{code}worker.start(); print('up'); {wait}; print('woken')")
    with visit(job.pid):
        job.kill()
    assert (job.stdout.read(), job.output()) == ("", "")


@pytest.mark.parametrize("python", [sys.executable, *WITH_PROTOCOL])
def test_a_request_that_comes_too_late_does_nothing(launch, python):
    code = """import ctypes, signal, time
signal.signal(signal.SIGUSR1, lambda *_: None)
print("up"); ctypes.CDLL(None).pause(); time.sleep(0.3); print("done")"""
    job = start(launch, python, code)
    delivery = deliver(job.pid, seconds=0.5)
    assert delivery.refusal is None
    job.send_signal(signal.SIGUSR1)
    assert (job.communicate(timeout=60)[0], job.returncode, job.output()) == ("done\n", 0, "")


@pytest.mark.parametrize("python", [sys.executable, *WITH_PROTOCOL])
def test_a_job_forks_and_exits_during_a_visit(launch, python):
    code = """import os, sys, time, warnings
warnings.simplefilter("ignore"); print("up"); sys.stdin.readline()
if not os.fork():
    print(len(os.listdir("/proc/self/fd")), hasattr(sys, "_memslope_attached")); sys.exit(0)
os.wait(); sys.exit(7)"""
    job = start(launch, python, code, stdin=subprocess.PIPE)
    with visit(job.pid) as link:
        link.send("inspect spacing=0.25")
        assert (job.communicate("\n", timeout=60)[0], job.returncode, job.output()) == ("4 False\n", 7, "")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_loader_knows_every_standard_module_that_the_probe_imports(launch, python):
    """Else it could run a file of the job's that has such a name."""
    code = """import sys
before = set(sys.modules); print("up"); sys.stdin.readline()
print(*{name.partition(".")[0] for name in set(sys.modules) - before})"""
    job = start(launch, python, code, stdin=subprocess.PIPE)
    with visit(job.pid):
        added = job.communicate("\n", timeout=60)[0].split()
    loader = {"__name__": "test"}
    exec((ROOT / "exporter/memslope/probe/remote/loader.py").read_text(), loader)
    built_in = subprocess.check_output(
        [python, "-c", "import sys; print(*sys.builtin_module_names)"], text=True
    ).split()
    assert "ctypes" in added
    # Before 3.13, that module takes the thread that first imports it for the main one.
    assert "threading" not in added or version_of(python) >= (3, 13)
    assert {name for name in added if not name.startswith("_")} <= {*loader["STANDARD_MODULES"], *built_in}


@pytest.mark.parametrize("python", [sys.executable, *WITH_PROTOCOL])
def test_children_that_are_forked_while_the_probe_loads_are_sound(launch, python):
    """One that hangs in an import, or has no garbage collector or still has the probe, exits with another status."""
    code = """import gc, os, select, signal, sys, warnings
warnings.simplefilter("ignore"); print("up"); statuses = set()
while not select.select([sys.stdin], [], [], 0)[0]:
    if not os.fork():
        signal.alarm(20)
        __import__("_socket"), __import__("ctypes"), __import__("json")
        os._exit(gc.get_count()[0] < 0 or hasattr(sys, "_memslope_attached"))
    statuses.add(os.wait()[1])
print(statuses)"""
    job = start(launch, python, code, stdin=subprocess.PIPE)
    with visit(job.pid):
        pass
    assert (job.communicate("\n", timeout=60)[0], job.output()) == ("{0}\n", "")


@pytest.mark.parametrize("python", PYTHONS)
def test_the_probe_leaves_no_handler_and_no_object_behind(launch, python):
    code = """import gc, sys
print("up")
for _ in sys.stdin:
    gc.collect(); gc.collect()
    print(sum(type(o).__name__ == "function" and "<memslope" in o.__code__.co_filename for o in gc.get_objects()))"""
    job = start(launch, python, code, stdin=subprocess.PIPE)

    def count():
        print(file=job.stdin, flush=True)
        return int(job.stdout.readline())

    with visit(job.pid):
        assert count() > 100
    wait_for(lambda: count() == 0)


@pytest.mark.parametrize("python", [sys.executable, *WITH_PROTOCOL])
def test_a_write_that_waits_for_its_reader_is_not_cut_short(launch, python):
    job = start(launch, python, "import sys; print('up'); sys.stdout.write('x' * 10**6)")
    wait_for(lambda: read_status(job.pid)["State"].startswith("S"))
    assert deliver(job.pid, seconds=1.7).connection is None
    assert (len(job.stdout.read()), job.wait(60), job.output()) == (10**6, 0, "")


def test_a_call_that_is_still_queued_leaves_a_later_ctrl_c_its_exit_status(launch):
    job = start(launch, sys.executable, "import time; print('up'); time.sleep(200)")
    before = footprint(job.pid)
    with visit(job.pid):
        pass
    wait_for(lambda: footprint(job.pid) == before)
    job.send_signal(signal.SIGINT)
    assert job.wait(60) == -signal.SIGINT


def refusal_of(job):
    delivery = deliver(job.pid)
    assert (delivery.connection, job.poll()) == (None, None)
    return delivery.refusal


def test_a_module_of_the_jobs_is_never_run_in_place_of_a_standard_one(launch, tmp_path):
    (tmp_path / "heapq.py").write_text("open('sprung', 'w')")
    job = start(launch, SYSTEM_PYTHON, IDLE)
    assert "`heapq` hides" in refusal_of(job).reason
    assert not (tmp_path / "sprung").exists()


def test_replaced_threads_are_refused(launch):
    code = "import _thread as t; s = t.start_new_thread; t.start_new_thread = lambda *a: s(*a); "
    assert "gevent" in refusal_of(start(launch, sys.executable, code + IDLE)).reason


def test_a_second_visit_waits_its_turn(launch):
    job = start(launch, sys.executable, IDLE)
    with visit(job.pid):
        assert "another memslope attach" in refusal_of(job).reason


def test_a_traced_or_stopped_process_is_left_so(launch):
    job = start(launch, sys.executable, IDLE)
    tracee = Tracee(job.pid)
    assert refusal_of(job).reason == f"process {os.getpid()} is tracing it already"
    tracee.detach()
    job.send_signal(signal.SIGSTOP)
    wait_for(lambda: read_status(job.pid)["State"].startswith("T"))
    assert f"kill -CONT {job.pid}" in refusal_of(job).fix
    assert read_status(job.pid)["State"].startswith("T")


@pytest.mark.parametrize("python", WITH_PROTOCOL)
def test_a_job_that_has_turned_remote_debugging_off_is_respected(launch, python):
    job = start(launch, python, IDLE, env={"PYTHON_DISABLE_REMOTE_DEBUG": "1"})
    assert "remote debugging turned off" in refusal_of(job).reason


@pytest.mark.parametrize(("version", "said"), [(0x030F00F0, "3.15"), (0x030E00B2, "a pre-release of 3.14")])
def test_an_unknown_build_is_refused_by_its_symbols(launch, tmp_path, version, said):
    source = f"long Py_Version = {version}; void Py_AddPendingCall() {{}} int pause(); int main() {{ pause(); }}"
    command = [needs.program("gcc"), "-rdynamic", "-xc", "-", "-o", tmp_path / "python"]
    subprocess.run(command, input=source, text=True, check=True)
    job = launch(tmp_path / "python")
    wait_for(lambda: read_status(job.pid)["State"].startswith("S"))
    refusal = refusal_of(job)
    assert (refusal.obstacle, refusal.reason) == (Obstacle.UNSUPPORTED, f"its Python is an unknown build, {said}")


def test_a_python_that_was_upgraded_meanwhile_is_read_as_it_was(launch, tmp_path):
    python = tmp_path / "python3"
    subprocess.run(["cp", SYSTEM_PYTHON, python], check=True)
    job = start(launch, python, IDLE)
    python.unlink()
    python.write_text("something else")
    with visit(job.pid):
        assert job.poll() is None


@pytest.mark.parametrize(
    ("scope", "obstacle", "fix"),
    [("1", Obstacle.RIGHTS, "sysctl kernel.yama.ptrace_scope=0"), ("3", Obstacle.UNSUPPORTED, "run --probe")],
)
def test_a_refusal_by_yama_says_how_to_go_on(monkeypatch, tmp_path, scope, obstacle, fix):
    """The kernel that runs the tests may have no Yama, so its setting and the process's rights are made up."""
    (tmp_path / "scope").write_text(scope)
    ids = {"Uid": f"{os.geteuid()}\t" * 4, "Gid": f"{os.getegid()}\t" * 4}
    monkeypatch.setattr(rights, "YAMA_SCOPE", tmp_path / "scope")
    monkeypatch.setattr(rights, "read_status", lambda pid: {"CapEff": "0", "CapPrm": "0", **ids})
    refusal = rights.explain_denial(1)
    assert (refusal.obstacle, "Yama" in refusal.reason, fix in refusal.fix) == (obstacle, True, True)
