"""The line watch runs on the job's own threads. What it must leave alone there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from memslope.collectors.probe.protocol import ProbeConnection
from tests.support import needs
from tests.support.live import wait_for
from tests.support.probed import BOOT, PYTHONS, Probed, inspect, version_of

TRACING = [python for python in PYTHONS if version_of(python) >= (3, 11)]
OLDEST_AND_NEWEST = list(dict.fromkeys(sorted(TRACING, key=version_of)[:: max(1, len(TRACING) - 1)]))
"""One that is watched through each thread's tracer, and one through sys.monitoring."""
each_tracer = pytest.mark.parametrize("python", OLDEST_AND_NEWEST, ids=range(len(OLDEST_AND_NEWEST)))
KEEPS = """
import os, sys
kept = []
add = kept.append
def step():
    add(os.urandom(100_000))  # here
"""


@each_tracer
def test_it_gives_way_to_a_debugger(launch, python):
    code = f"""{KEEPS}
lines = []
def debugger(frame, event, argument):
    lines.extend([frame.f_lineno] * (frame.f_code is step.__code__ and event == "line"))
    return debugger
sys.settrace(debugger)
"""
    job = Probed(launch, python, code)
    gain = job.inspect(spacing=0.25).diffs[-1].gains[0]
    assert (gain.holder, gain.location) == ("kept", None)
    assert job.run("print(sys.gettrace() is debugger, len(lines) == len(kept))") == "True True"


@each_tracer
def test_coverage_sees_all_of_the_job_and_none_of_the_probe(launch, tmp_path, python):
    needs.module("coverage")
    import coverage

    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/coverage").symlink_to(Path(coverage.__file__).parent)
    script = "import os, time\nkept = []\nwhile not os.path.exists('end'):\n"
    script += "    kept.append(os.urandom(100_000))\n    time.sleep(0.02)\n"
    script += "try:\n    import absent\nexcept ImportError:\n    pass\n"
    (tmp_path / "job.py").write_text(f"import signal; signal.alarm(120); print('ready', flush=True)\n{script}")
    variables = {"PYTHONPATH": f"{BOOT}:{tmp_path}/tools"}
    job = launch(python, "-m", "coverage", "run", "job.py", env=variables)
    job.wait_for_output("ready")
    gain = inspect(ProbeConnection(job.pid)).diffs[-1].gains[0]
    assert (gain.holder, gain.location.line) == ("kept", 5)
    (tmp_path / "end").touch()
    assert job.wait(30) == 0
    files = json.loads(subprocess.check_output([sys.executable, "-m", "coverage", "json", "-qo", "-"], cwd=tmp_path))[
        "files"
    ]
    assert {name: found["summary"]["percent_covered"] for name, found in files.items()} == {"job.py": 100}


@each_tracer
def test_what_a_signal_handler_raises_reaches_the_job(launch, python):
    code = """
    import os, signal, time
    kept, raised, caught, is_timed = [], 0, 0, False
    add = kept.append
    def on_signal(*_):
        global raised, is_timed
        if is_timed:
            raised, is_timed = raised + 1, False
            raise TimeoutError
    signal.signal(signal.SIGUSR1, on_signal)
    def step():
        global caught, is_timed
        add(os.urandom(100_000))  # here
        try:
            is_timed = True
            for number in range(3000):
                number += 1
            is_timed = False
        except TimeoutError:
            caught += 1
    """
    job = Probed(launch, python, code)
    sender = launch(
        sys.executable, "-c", f"import os, time\nwhile True: os.kill({job.process.pid}, 10); time.sleep(0.0005)"
    )
    assert job.inspect().diffs[-1].gains[0].holder == "kept"
    wait_for(lambda: job.run("print(raised > 0)") == "True")
    sender.kill()
    assert job.run("print(raised == caught)") == "True"


@each_tracer
def test_it_keeps_nothing_alive_and_leaves_no_tracer(launch, python):
    """With the collector off, so that a cycle of the probe's would keep what it has touched."""
    code = """
    import gc, os, sys, weakref
    class Batch: pass
    class State:
        data = b""
    state, alive = State(), weakref.WeakSet()
    def grow():
        batch = Batch()
        alive.add(batch)
        state.data = b"".join([state.data, os.urandom(100_000)])  # here
        __import__("time").sleep(0.02)
    step = lambda: grow()
    gc.disable()
    """
    job = Probed(launch, python, code)
    assert job.inspect().diffs[-1].gains[0].location.line == job.marked_line
    tools = "[*map(sys.monitoring.get_tool, range(6))] if hasattr(sys, 'monitoring') else [None] * 6"
    assert job.run(f"print(len(alive), sys.gettrace(), ({tools}) == [None] * 6)") == "0 None True"


def test_torch_compile_does_not_take_on_the_watch(launch):
    needs.torch()
    code = """
    import torch
    kept = []
    add = kept.append
    @torch.compile(backend="eager")
    def model(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()
    def step():
        add(model(torch.ones(25_000)))  # here
    step()
    frames = lambda: dict(torch._dynamo.utils.counters["frames"])
    before = frames()
    """
    job = Probed(launch, sys.executable, code)
    assert job.inspect().diffs[-1].gains[0].location.line == job.marked_line
    assert (job.run("print(frames() == before)"), job.finish()) == ("True", (0, ""))


@pytest.mark.parametrize(
    "hazard",
    ["sys.addaudithook(lambda *_: None)", "signal.signal(signal.SIGALRM, lambda *_: 1)", "def grow(a): a.resize(9)"],
)
def test_where_tracing_is_not_safe_the_line_comes_from_the_bytecode(launch, hazard):
    code = f"""
    import os, signal, sys
    kept, tracers = [], set()
    {hazard}
    def step():
        kept.append(os.urandom(100_000))  # here
        tracers.add(sys.gettrace())
    """
    job = Probed(launch, sys.executable, code)
    assert job.inspect().diffs[-1].gains[0].location.line == job.marked_line
    assert job.run("print(tracers)") == "{None}"
