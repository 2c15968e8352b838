"""What the probe must never do to a job, on each Python that is at hand."""

import os
import signal
import subprocess
import sys

import pytest

from memslope.collectors.probe.protocol import ProbeConnection
from tests.support.live import wait_for
from tests.support.probed import BOOT, PYTHONS, Probed

pytestmark = pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))

TRAPS = """
import collections, gc, sys, types, weakref
sprung = []
def trap(name):
    def spring(*_, **__):
        sprung.append(name)
        raise RuntimeError(name)
    return spring
HOOKS = "repr str len bool iter reversed eq hash getattr getattribute sizeof dir getitem instancecheck".split()
traps = {f"__{name}__": trap(name) for name in HOOKS}
lies = {name: property(trap(name)) for name in ("__class__", "__dict__", "shape", "nbytes", "grad_fn", "values")}
Meta = type("Meta", (type,), {**traps, "__name__": property(trap("name")), "__mro__": property(trap("mro"))})
def trapped(base):
    return Meta("Trapped", (base,), {**traps, **lies})
classes = [trapped(base) for base in (object, list, dict, set, collections.OrderedDict, collections.deque, bytes, str)]
lazy = sys.modules["lazy"] = type("Lazy", (types.ModuleType,), traps)("lazy")
holder, kept = classes[1](), {}
class Doomed:
    def __init__(self):
        self.me, self.payload = self, bytes(100_000)
    def __del__(self):
        sprung.append("del")
gc.disable()
def grow():
    for number in range(300):
        list.append(holder, classes[number % 8]())
        kept[f"hunter2-{len(kept)}"] = {"password": "hunter2", "hunter2": bytes(5000)}
        Doomed()
grow()
"""


def test_it_runs_none_of_the_jobs_code_and_tells_no_value(launch, python):
    job = Probed(launch, python, TRAPS)
    found = job.difference("grow()")
    assert {gain.holder for gain in found.gains} >= {"holder", "kept"}
    assert (found.garbage.type, "hunter2" in repr(found)) == ("Doomed", False)
    assert job.run("print(sprung)") == "[]"


def test_it_keeps_nothing_alive_and_leaves_nothing_changed(launch, python):
    code = """
    import gc, sys, weakref
    class Thing: pass
    kept = [Thing()]
    def main():
        global watch
        batch = Thing()
        watch = weakref.ref(batch)
        for line in sys.stdin:
            run(line)
            if drop_batch:
                batch = None
            print("done", flush=True)
    def run(line):
        exec(eval(line), globals())
    drop_batch = False
    gc.collect(); gc.disable(); sys.setswitchinterval(0.003)
    state = lambda: (gc.isenabled(), sys.getswitchinterval(), gc.get_stats(), gc.get_threshold(), sorted(sys.modules))
    before = state()
    """
    job = Probed(launch, python, code, main="main()")
    job.difference("kept.append(Thing())")
    job.run("held = weakref.ref(kept[-1]); kept.clear(); drop_batch = True")
    assert job.run("print(state())") == job.run("print(before)")
    assert job.run("print(held(), watch(), gc.collect() < 20)") == "None None True"
    job.run("gc.enable()")
    job.difference("")
    assert job.run("print(gc.isenabled())") == "True"


def test_busy_threads_stand_still_during_a_census(launch, python):
    """Were they to run, the probe would be left with objects that they had dropped."""
    code = """
    import threading
    threads, busy = set(), True
    class Batch:
        def __del__(self):
            threads.add(threading.get_ident())
    def work():
        while busy:
            batch = Batch()
    workers = [threading.Thread(target=work) for _ in range(2)]
    [worker.start() for worker in workers]
    """
    job = Probed(launch, python, code)
    for _ in range(2):
        job.difference("")
    assert job.run("busy = False; print(threads == {worker.ident for worker in workers})") == "True"


def test_a_function_keeps_its_locals_even_under_a_tracer(launch, python):
    code = """
    import sys
    def tracer(frame, event, argument):
        if event == "c_call" and argument is len:
            del frame
            _obey()
    def main():
        precious = "intact"
        sys.setprofile(tracer)
        len(precious)
        sys.setprofile(None)
        print(precious, file=sys.stderr)
    """
    job = Probed(launch, python, code, main="main()")
    job.difference("")
    assert job.finish() == (0, "intact\n")


def test_signals_forks_and_closed_descriptors(launch, python):
    job = Probed(launch, python, "import os, signal, threading, warnings; warnings.simplefilter('ignore')")
    job.run("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])")
    job.process.send_signal(signal.SIGUSR1)
    assert job.run("print(signal.sigwait([signal.SIGUSR1]) == signal.SIGUSR1, threading.active_count())") == "True 1"
    job.ask("counters")
    in_fork = "if not os.fork(): print(len(os.listdir('/proc/self/fd')), flush=True); os._exit(0)\nos.wait()"
    assert job.run(in_fork) == "4"
    job.run("os.closerange(3, 64); pipes = [os.pipe() for _ in range(4)]; [os.write(w, b'mine') for _, w in pipes]")
    job.link.close()
    wait_for(lambda: len(os.listdir(f"/proc/{job.process.pid}/task")) == 1)
    assert job.run("print({os.read(r, 9) for r, _ in pipes})") == "{b'mine'}"
    assert job.finish() == (0, "")


def test_agents_that_vanish_or_pester(launch, python):
    job = Probed(launch, python)
    wait_for(lambda: job.ask("first").took_snapshot)
    assert [job.ask(word).took_snapshot for word in ("next", "first", "nonsense")] == [False] * 3
    job.link.send("first")
    job.link.close()
    job.link = ProbeConnection(job.process.pid)
    assert job.ask("counters").pools == ()
    assert job.finish() == (0, "")


def test_it_chains_to_the_jobs_own_sitecustomize(tmp_path, python):
    def run(code):
        variables = os.environ | {"PYTHONPATH": f"{BOOT}:{tmp_path}"}
        done = subprocess.run([python, "-Werror", "-c", code], env=variables, capture_output=True, text=True)
        return done.stdout.strip(), done.stderr

    assert run("import sys; print('_memslope_probe.server' in sys.modules)") == ("True", "")
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    assert run("import sitecustomize, sys; print(sitecustomize.MARK, any('boot' in p for p in sys.path))") == (
        "theirs False",
        "",
    )
    (tmp_path / "sitecustomize.py").write_text("import absent_module")
    assert "absent_module" in run("")[1]


def test_a_jobs_own_modules_keep_their_names_and_lazy_ones_stay_so(tmp_path, launch, python):
    (tmp_path / "select.py").write_text("MINE = True")
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    code = """
    import importlib.util as util, select, sys
    spec = util.find_spec("torch")
    spec.loader = util.LazyLoader(spec.loader)
    sys.modules["torch"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["torch"])
    """
    job = Probed(launch, python, code)
    job.difference("")
    is_builtin = job.run("print('select' in sys.builtin_module_names)") == "True"
    assert (
        job.run("print(hasattr(select, 'MINE'), type(sys.modules['torch']).__name__)")
        == f"{not is_builtin} _LazyModule"
    )


def test_it_imports_only_the_standard_library(python):
    code = "import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    with_probe, without = (
        set(subprocess.check_output([python, "-c", code], env=os.environ | {"PYTHONPATH": path}, text=True).split())
        for path in (str(BOOT), "")
    )
    assert with_probe - without - sys.stdlib_module_names - {"sitecustomize"} <= {
        "_memslope_probe",
        "_opcode_metadata",
        "sre_compile",
        "sre_constants",
        "sre_parse",
    }
