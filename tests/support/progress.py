"""Runs a job that stops at each `look()`, and asks its probe for its progress there."""

import os
import subprocess
import sys
import textwrap
import time

from memslope.collectors.probe.protocol import ProbeConnection
from tests.support.live import wait_for
from tests.support.probed import BOOT

LOOK = """
import sys
def look():
    print("\\nlook", flush=True)
    sys.stdin.readline()
"""


def look_at(launch, folder, code, prelude="", python=sys.executable):
    """At each look, the step and total, or None before the first step, or "over" if nothing is being counted."""
    script = folder / "job.py"
    script.write_text(LOOK + prelude + textwrap.dedent(code))
    path = os.pathsep.join(filter(None, [str(BOOT), os.environ.get("PYTHONPATH") if python == sys.executable else ""]))
    job = launch(python, script, env={"PYTHONPATH": path}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    seen, link = [], None
    for line in job.stdout:
        if line == "look\n":
            link = link or ProbeConnection(job.pid)
            link.send("counters")
            found = wait_for(lambda link=link: time.sleep(0.003) or link.receive()).progress
            seen.append(found and ((found.step, found.total) if found.running else "over"))
            print(file=job.stdin, flush=True)
    if link:
        link.close()
    assert job.wait(30) == 0, job.output()
    return seen
