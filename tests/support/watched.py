"""A real Python process that runs what a test tells it, and a sampler of it whose clock the test moves."""

import subprocess
import sys

from memslope.collectors.gpu.backend import GpuReader, GpuState
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings

_OBEY = (
    "import mmap, os, sys\nprint(os.getpid(), flush=True)\nfor line in sys.stdin: exec(eval(line)); print(flush=True)"
)


class Watched:
    def __init__(self, prefix=()):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        # Detached, as a child of the process that samples would pass for one of memslope's own.
        self.process = subprocess.Popen(["setsid", "--fork", *prefix, sys.executable, "-c", _OBEY], text=True, **pipes)
        self._now = 0.0
        self.pid = int(self.process.stdout.readline())
        target, gpus = Target(self.pid), GpuReader(GpuState())
        self._sampler = Sampler(Platform(Procfs()), target, gpus, SamplerSettings(interval=1.0))
        self._sampler.clock.read = lambda: self._now

    def run(self, code):
        print(repr(code), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n"

    def sample(self, after=1.0):
        self._now += after
        return self._sampler.take()

    def close(self):
        self._sampler.close()
        self.process.communicate()
