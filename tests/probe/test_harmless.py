"""What the probe must never do to a job, on each Python that is at hand."""

import os
import signal
import subprocess

import pytest

from memslope.collectors.probe.protocol import ProbeConnection
from tests.support import needs
from tests.support.live import wait_for
from tests.support.probed import BOOT, PYTHONS, Probed, version_of

pytestmark = pytest.mark.parametrize("python", PYTHONS, ids=range(len(PYTHONS)))

TRAPS = """
import collections, gc, os, signal, sys, threading, types, weakref
def note(what):
    with open("sprung", "a") as file:
        print(what, file=file)
def trap(name):
    def spring(*_, **__):
        note(name)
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
        self.me, self.payload = self, os.urandom(20_000)
    def __del__(self):
        note("del")
gc.collect(); gc.disable(); sys.setswitchinterval(0.003)
local = threading.local()
def hold():
    local.own = Doomed()
    local.own.me = None
    threading.Event().wait()
threading.Thread(target=hold, daemon=True).start()

os.register_at_fork(**{when: trap(when) for when in ("before", "after_in_parent", "after_in_child")})
signal.signal(signal.SIGCHLD, lambda *_: note("SIGCHLD"))
outside = __import__("ctypes").CDLL(None).strdup
def step():
    list.append(holder, classes[len(kept) % 8]())
    kept[f"hunter2-{len(kept)}"] = {"password": "hunter2", "hunter2": os.urandom(20_000)}
    Doomed()
    outside(b"x" * 200_000)
    try:
        note(os.waitpid(-1, os.WNOHANG))
    except ChildProcessError:
        pass
state = lambda: (gc.isenabled(), sys.getswitchinterval(), gc.get_stats(), gc.get_threshold(), sorted(sys.modules))
before = state()
"""


def test_it_runs_none_of_the_jobs_code_tells_no_value_and_changes_nothing(launch, tmp_path, python):
    """Nor does the job notice the child: not by `wait`, SIGCHLD or a fork handler, nor by a finalizer run there."""
    job = Probed(launch, python, TRAPS)
    found = job.inspect(host=10**7)
    last = found.diffs[-1]
    assert (last.whole, last.gains[0].holder, last.garbage.type) == (True, "kept", "Doomed")
    assert "hunter2" not in repr(found)
    assert job.run("print(state() == before, sys.gettrace())") == "True None"
    assert not (tmp_path / "sprung").exists(), (tmp_path / "sprung").read_text()


def test_busy_threads_keep_their_objects_and_their_collector(launch, python):
    """A half-built tuple that the probe held would crash `tuple()`. What it kept would be finalized on its thread."""
    code = """
    import gc, os, threading, time, weakref
    history, errors, busy, finalizers = [], [], True, set()
    class Batch:
        def __del__(self):
            finalizers.add(threading.get_ident())
    def tokenize():
        while busy:
            try:
                tuple(str(number) for number in range(3000))
                batch = Batch()
            except BaseException as error:
                errors.append(error)
    workers = [threading.Thread(target=tokenize) for _ in range(2)]
    [worker.start() for worker in workers]
    def step():
        history.append(os.urandom(100_000))
        gc.enable()
        gc.disable()
        time.sleep(0.005)
        errors.extend(["collector"] * gc.isenabled())
    """
    job = Probed(launch, python, code)
    assert job.inspect().diffs[-1].gains[0].holder == "history"
    job.run("busy = False; [worker.join() for worker in workers]")
    assert job.run("print(errors, finalizers == {worker.ident for worker in workers})") == "[] True"


def test_no_collection_runs_on_its_threads(launch, python):
    """A finalizer may need the thread that made its object. Here only the probe allocates what the collector counts."""
    code = """
    import gc, os
    kept, collections = [], []
    step = lambda: kept.append(os.urandom(100_000))
    """
    job = Probed(launch, python, code)
    job.run("gc.set_threshold(150); gc.collect(); gc.callbacks.append(lambda *_: collections.append(1))")
    job.inspect(spacing=0.25)
    assert job.run("print(collections, gc.get_threshold()[0])") == "[] 150"
    assert job.run("cells = [[] for _ in range(1000)]; print(bool(collections))") == "True"


def test_a_user_namespace_can_be_made(launch, python):
    """Before Python 3.12 that takes ctypes, and so is possible only in a fork."""
    needs.namespaces()
    job = Probed(launch, python, "import ctypes, os")
    job.ask("counters")
    if version_of(python) < (3, 12):
        assert job.run("os.fork() or os._exit(ctypes.CDLL(None).unshare(0x10000000)); print(os.wait()[1])") == "0"
        return
    job.run("os.unshare(os.CLONE_NEWUSER)")
    assert os.readlink(f"/proc/{job.process.pid}/ns/user") != os.readlink("/proc/self/ns/user")
    ProbeConnection(job.process.pid).close()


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


def test_agents_that_vanish_or_talk_nonsense(launch, python):
    job = Probed(launch, python)
    assert [job.ask(word).is_inspecting for word in ("nonsense", " ", "stop room=x", "inspect spacing=9")] == [
        0,
        0,
        0,
        1,
    ]
    job.link.close()
    job.link = ProbeConnection(job.process.pid)
    wait_for(lambda: not job.ask("counters").is_inspecting)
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
    (tmp_path / "helpers").mkdir()
    for name in "dis", "json", "math":
        (tmp_path / f"helpers/{name}.py").write_text("MINE = True")
    (tmp_path / "torch.py").write_text("raise SystemExit('imported')")
    code = """
    import importlib.util as util, sys
    sys.path.insert(0, "helpers")
    import dis, json, math
    spec = util.find_spec("torch")
    spec.loader = util.LazyLoader(spec.loader)
    sys.modules["torch"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["torch"])
    """
    job = Probed(launch, python, code)
    job.ask("counters")
    assert (
        job.run("print(dis.MINE, json.MINE, hasattr(math, 'MINE') or 'math' in sys.builtin_module_names)")
        == "True True True"
    )
    assert job.run("print(type(sys.modules['torch']).__name__)") == "_LazyModule"


def test_it_leaves_no_import_behind_but_built_in_modules(python):
    code = (
        "import sys; print(*{name.partition('.')[0] for name in sys.modules if name not in sys.builtin_module_names})"
    )
    with_probe, without = (
        set(subprocess.check_output([python, "-c", code], env=os.environ | {"PYTHONPATH": path}, text=True).split())
        for path in (str(BOOT), "")
    )
    assert with_probe - without - {"sitecustomize"} == {"_memslope_probe"}
