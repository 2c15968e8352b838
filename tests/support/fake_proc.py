"""A /proc tree in a directory, for the kernels, cgroups and sizes that a test machine does not have."""

import os
import shutil
from pathlib import Path

from memslope.collectors.gpu.backend import GpuReader, GpuState
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.process.collector import Target
from memslope.collectors.sampler import Sampler, SamplerSettings

MIB, GIB = 2**20, 2**30
OWN_PID = 9000


class FakeProc:
    def __init__(self, directory):
        self.root = directory / "proc"
        self.cgroups = directory / "cgroup"
        self.nvml = GpuReader(GpuState())
        self._samplers, self._settings = [], {}
        self.write(self.root / "meminfo", f"MemTotal: {64 * MIB} kB\nMemAvailable: {48 * MIB} kB\n")
        self.add(OWN_PID, "memslope", anonymous=20 * MIB)
        (self.root / "self").symlink_to(str(OWN_PID))
        self.procfs = Procfs(str(self.root))

    @staticmethod
    def write(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def add(self, pid, *arguments, **settings):
        self._settings[pid] = {"arguments": arguments, "comm": Path(arguments[0]).name[:15], "started": pid}
        self.set(pid, **settings)

    def set(self, pid, **changes):
        self._settings[pid] |= changes
        self._write_process(pid, **self._settings[pid])

    def _write_process(
        self, pid, arguments, comm, started, parent=0, forked=False, env=None, cgroup="0::/", mounts=(), faults=0,
        anonymous=10 * MIB, shared=0, file=0, swap=0, private=None, proportional=None, host_namespace=False, tgid=None,
    ):  # fmt: skip
        home = self.root / str(pid)
        flags = 0x40 if forked else 0
        self.write(home / "stat", f"{pid} ({comm}) S {parent} 0 0 0 0 {flags} {faults} {'0 ' * 11}{started} 0 0\n")
        self.write(
            home / "status",
            f"Name:\t{comm!r}\nTgid:\t{tgid or pid}\nUid:\t{os.geteuid()}\nGid:\t{os.getegid()}\n"
            f"RssAnon:\t{anonymous // 1024} kB\nRssFile:\t{file // 1024} kB\n"
            f"RssShmem:\t{shared // 1024} kB\nVmSwap:\t{swap // 1024} kB\n",
        )
        private = anonymous + shared if private is None else private
        proportional = private if proportional is None else proportional
        self.write(home / "smaps_rollup", f"Pss_Anon: {proportional // 1024} kB\nPrivate_Dirty: {private // 1024} kB\n")
        self.write(home / "cmdline", "\0".join(arguments) + "\0")
        self.write(home / "environ", "".join(f"{name}={value}\0" for name, value in (env or {}).items()))
        self.write(home / "cgroup", cgroup + "\n")
        self.write(home / "mountinfo", "".join(f"1 1 0:1 {r} {point} rw - {about}\n" for r, point, about in mounts))
        if not (home / "root").exists():
            (home / "root").symlink_to("/")
            (home / "ns").mkdir()
        (home / "ns/pid").unlink(missing_ok=True)
        (home / "ns/pid").symlink_to(f"pid:[{4026531836 if host_namespace else 4026532000}]")

    def kill(self, pid):
        # A status file that is held open must stop answering too.
        (self.root / f"{pid}/status").write_bytes(b"")
        shutil.rmtree(self.root / str(pid))
        del self._settings[pid]

    def cgroup(self, path, pids=(), **files):
        """`memory_max=1` writes memory.max, and a dict becomes lines of counters."""
        directory = self.cgroups / path.lstrip("/")
        self.write(directory / "cgroup.procs", "".join(f"{pid}\n" for pid in pids))
        for name, value in files.items():
            text = "".join(f"{key} {count}\n" for key, count in value.items()) if isinstance(value, dict) else value
            self.write(directory / name.replace("_", ".", 1).replace("swap_", "swap."), f"{text}\n")

    def cgroup_mount(self, version, root="/"):
        return root, self.cgroups, "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,memory"

    def sampler(self, pid=None, platform=Platform, **settings):
        self._samplers.append(
            Sampler(platform(self.procfs), Target(pid), self.nvml, SamplerSettings(**{"interval": 10.0} | settings))
        )
        return self._samplers[-1]

    def close(self):
        for sampler in self._samplers:
            sampler.close()


def readings(sample, **wanted):
    assert not [issue for issue in sample.issues if issue.reason == "error"], sample.issues
    return [r for r in sample.readings if all(getattr(r.subject, name) == value for name, value in wanted.items())]


def reading(sample, **wanted):
    [found] = readings(sample, **wanted)
    return found


def total(sample, **wanted):
    return reading(sample, scope="container", resource="host", **wanted)


def reasons(sample):
    return {issue.reason for issue in sample.issues}
