"""Real memslope processes, and the jobs that they watch."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
MEMSLOPE = [sys.executable, "-m", "memslope"]
FAST = ["--interval", "0.1", "--sustain", "3"]
LISTEN = ["--listen", "127.0.0.1:0"]
MIB, GIB = 2**20, 2**30

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def job(*arguments):
    return [sys.executable, str(ROOT / "tests/programs/job.py"), *map(str, arguments)]


def memslope(*arguments, **settings):
    return subprocess.run([*MEMSLOPE, *map(str, arguments)], capture_output=True, text=True, timeout=120, **settings)


def wait_for(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.05)
    return result


def select(series, **wanted):
    return [entry for entry in series if all(entry.get(name) == value for name, value in wanted.items())]


def the(series, **wanted):
    [found] = select(series, **wanted)
    return found


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def all(self, name, **labels):
        wanted = {label: str(value) for label, value in labels.items()}
        return [s for s in self.samples if s.name == f"memslope_{name}" and wanted.items() <= s.labels.items()]

    def value(self, name, **labels):
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class Running(subprocess.Popen):
    log: Path

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for_output(self, pattern):
        return wait_for(lambda: re.search(pattern, self.output()))

    @property
    def url(self):
        return self.wait_for_output(r"serving (http://\S+)/metrics")[1]

    def get(self, path):
        with _direct.open(self.url + path, timeout=20) as response:
            return response.read().decode()

    def metrics(self):
        return Metrics(self.get("/metrics"))

    def report(self):
        return json.loads(self.get("/report"))

    def wait_for_metrics(self, condition):
        return wait_for(lambda: (metrics := self.metrics()) and condition(metrics) and metrics)


class Launcher:
    """Each process gets a session of its own, so that all that it starts ends with the test."""

    def __init__(self, directory):
        self.directory, self._started = directory, []

    def __call__(self, *command, env=None, **settings):
        log = self.directory / f"output-{len(self._started)}.log"
        with log.open("ab") as file:
            settings = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "cwd": self.directory} | settings
            # A test run in the background has SIGINT ignored, which its children would inherit.
            settings.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            process = Running(list(map(str, command)), env=os.environ | (env or {}), start_new_session=True, **settings)
        process.log = log
        self._started.append(process)
        return process

    def run(self, *command, options=(), prefix=(), **settings):
        return self(*prefix, *MEMSLOPE, "run", *FAST, *LISTEN, *options, "--", *command, **settings)

    def agent(self, *options, prefix=(), **settings):
        return self(*prefix, *MEMSLOPE, "agent", *FAST, *LISTEN, *options, **settings)

    def end_all(self, quietly=False):
        for process in self._started:
            if not quietly:
                print(process.output())
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if process.stdin:
                process.stdin.close()
