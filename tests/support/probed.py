"""A Python with the probe in it, which runs what it is sent, and the agent's end of the line to it."""

import os
import subprocess
import sys
import textwrap

from memslope.collectors.probe.protocol import ProbeConnection
from tests.support.live import ROOT, wait_for

BOOT = ROOT / "exporter/memslope/probe/boot"
PYTHONS = [sys.executable, *os.environ.get("PROBE_PYTHONS", "").split()]
"""CI adds the oldest that the probe supports, and a newer one."""
OBEY = """
import sys as _sys
def _obey():
    for _line in _sys.stdin:
        exec(eval(_line), globals())
        print("done", flush=True)
"""


class Probed:
    def __init__(self, launch, python, code="", main="_obey()"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        program = OBEY + textwrap.dedent(code) + f"\n{main}\n"
        self.process = launch(python, "-c", program, env={"PYTHONPATH": str(BOOT)}, **pipes)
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

    def difference(self, grow, mode=""):
        """`grow` runs between two censuses. The probe refuses one that comes too soon, and then both are taken anew."""
        rest = 0.5
        while True:
            wait_for(lambda: self.ask(f"first {mode}".strip()).took_snapshot)
            self.run(f"{grow}\n__import__('sys').modules['time'].sleep({rest})")
            if found := self.ask(f"last {mode}".strip()).heap_diff:
                return found
            rest *= 2

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(30), self.process.output()
