"""A job under `memslope run`, in a cgroup with a limit."""

import json
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from linux import CGROUPS, PATIENCE, Cgroup
from steps import command


def run_job(program, limit_mib, options, neighbour=None, parent_limit_mib=None):
    """`neighbour` is a program for another cgroup under the same parent."""
    report = Path(tempfile.mkdtemp(), "report.json")
    with Cgroup(CGROUPS).child(uuid.uuid4().hex, parent_limit_mib) as parent:
        cgroup = parent.child("job", limit_mib)
        if neighbour:
            subprocess.Popen(command(neighbour, "other.py"), preexec_fn=parent.child("neighbour").join)
        memslope = [sys.executable, "-m", "memslope", "run", f"--report={report}", *options, "--", *command(program)]
        ended = subprocess.run(memslope, preexec_fn=cgroup.join, capture_output=True, text=True, timeout=PATIENCE)
        print(ended.stdout, ended.stderr, flush=True)
        return {
            "status": ended.returncode,
            "output": ended.stdout,
            "summary": ended.stderr,
            "report": json.loads(report.read_text()),
            "kernel": cgroup.figures(),
            "parent": parent.figures(),
        }
