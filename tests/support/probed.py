"""A Python with the probe in it, which runs what it is sent, and the agent's end of the line to it."""

import os
import re
import subprocess
import sys
import textwrap
import time

from memslope.collectors.probe.protocol import ProbeConnection, make_request
from tests.support.live import MIB, ROOT, wait_for

BOOT = ROOT / "exporter/memslope/probe/boot"
PYTHONS = [sys.executable, *os.environ.get("PROBE_PYTHONS", "").split()]
"""CI adds every other release that the probe supports."""
OBEY = """
import select as _select, sys as _sys
def _obey(step=None):
    while True:
        while step and not _select.select([_sys.stdin], [], [], 0.02)[0]:
            step()
        if not (_line := _sys.stdin.readline()):
            return
        exec(eval(_line), globals())
        print("done", flush=True)
"""
LIMITS = "import resource as _r, signal as _s; _r.setrlimit(_r.RLIMIT_DATA, (12 << 30,) * 2); _s.alarm(230)"


def version_of(python):
    text = subprocess.check_output([python, "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


class Probed:
    """If `code` defines `step`, that is called every 20 ms, between the commands."""

    def __init__(
        self, launch, python, code="", main="_obey(globals().get('step'))", prefix=(), env=None, limits=LIMITS
    ):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.program = f"{limits}\n{OBEY}{textwrap.dedent(code)}\n{main}\n"
        variables = {"PYTHONPATH": str(BOOT), "OMP_NUM_THREADS": "1", **(env or {})}
        self.process = launch(*prefix, python, "-c", self.program, env=variables, **pipes)
        self.run("")
        self.link = ProbeConnection(self.process.pid)

    def run(self, code):
        """Returns what it printed."""
        print(repr(textwrap.dedent(code)), file=self.process.stdin, flush=True)
        lines = []
        while (line := self.process.stdout.readline()) != "done\n":
            assert line, self.process.output()
            lines.append(line)
        return "".join(lines).strip()

    def ask(self, request):
        self.link.send(request)
        return wait_for(self.link.receive)

    def inspect(self, meanwhile=lambda: None, **figures):
        return inspect(self.link, meanwhile, **figures)

    @property
    def marked_line(self):
        """The number of the line that ends in `# here`."""
        [number] = [n for n, line in enumerate(self.program.splitlines(), 1) if line.endswith("# here")]
        return number

    def children(self):
        """The PIDs of the probe's copies of the job."""
        return children_of(self.process.pid)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(30), self.process.output()


def inspect(link, meanwhile=lambda: None, **figures):
    """One whole inspection, or the refusal of it. By default, 5 MiB a second of host memory are to be explained."""

    def ask(word):
        link.send(make_request(word, **{"spacing": 0.5, "age": 10, "host": 5 * MIB} | figures))
        return wait_for(link.receive)

    answer = wait_for(lambda: (first := ask("inspect")) and (first.is_inspecting or first.refusal) and first)
    found = answer.refusal
    while answer.is_inspecting:
        time.sleep(0.02)
        meanwhile()
        answer = ask("counters")
        found = answer.inspection or answer.refusal or found
    return found


def children_of(pid):
    found = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        try:
            with open(f"/proc/{pid}/task/{thread}/comm") as name, open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split()) if name.read() == "memslope-probe\n" else ()
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found
