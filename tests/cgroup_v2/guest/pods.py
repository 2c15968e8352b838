"""A pod of runc containers with the sidecar, shaped as the kubelet and containerd make one under cgroup v2.

Each container has a cgroup namespace of its own and `memory.oom.group`, and all share the pause container's PIDs.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from linux import BIND, CGROUPS, MIB, Cgroup, mount, wait_for
from steps import command

_PORT = 9847
_DEFAULT_CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT"""
_CAPABILITIES = [f"CAP_{name}" for name in _DEFAULT_CAPABILITIES.split()]
_SYSTEM_MOUNTS = [
    {"destination": "/proc", "type": "proc", "source": "proc"},
    {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
    {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
    {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
]


class Pod:
    def __init__(self, limits_mib):
        self.uid = str(uuid.uuid4())
        self.directory = Path("/var/lib/kubelet/pods", self.uid)
        self.cgroup = Cgroup(CGROUPS).child(f"kubepods-pod{self.uid}.slice")
        self.limits_mib = limits_mib
        mount("/", self.directory / "rootfs", flags=BIND)
        facts = {f"limits/{name}": limit * MIB for name, limit in limits_mib.items()}
        for name, value in {"name": "train-0", "uid": self.uid, "labels": "", **facts}.items():
            _write(self.directory / "downward-api" / name, str(value))
        (self.directory / "state").mkdir()
        self.pause = None
        self.pause = Container(self, "pause", command("import signal; signal.pause()", "pause.py"), user=65535)


class Container:
    """A running one. Its first process is a child of ours, as it is of containerd's shim."""

    def __init__(self, pod, name, arguments, *, user=0, variables=(), volumes=()):
        self._id, bundle = secrets.token_hex(32), pod.directory / "bundles" / name
        self.termination_log = _write(pod.directory / "containers" / name / "0", "")
        self.termination_log.chmod(0o666)
        self._cgroup = Cgroup(pod.cgroup.directory / f"cri-containerd-{self._id}.scope")
        binds = {"/dev/termination-log": self.termination_log, **dict(volumes)}
        pids = {"path": f"/proc/{pod.pause.pid}/ns/pid"} if pod.pause else {}
        limit = {"memory": {"limit": pod.limits_mib[name] * MIB}} if name in pod.limits_mib else {}
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": str(pod.directory / "rootfs")},
            "process": {
                "args": arguments,
                "cwd": "/",
                "env": [f"PYTHONPATH={os.environ['PYTHONPATH']}", *variables],
                "user": {"uid": user, "gid": user},
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), _CAPABILITIES),
            },
            "mounts": _SYSTEM_MOUNTS
            + [{"destination": point, "source": str(source), "options": ["rbind"]} for point, source in binds.items()],
            "linux": {
                "namespaces": [{"type": "mount"}, {"type": "cgroup"}, {"type": "pid", **pids}],
                "cgroupsPath": f"/{self._cgroup.directory.relative_to(CGROUPS)}",
                "resources": {**limit, "unified": {"memory.oom.group": "1"}},
            },
        }
        _write(bundle / "config.json", json.dumps(spec))
        # The initial file system cannot be pivoted away from.
        _runc("run", "--detach", "--no-pivot", f"--bundle={bundle}", f"--pid-file={bundle}/pid", self._id)
        self.pid = int((bundle / "pid").read_text())

    def wait(self):
        """Its exit status and the kernel's figures. Like containerd, it then deletes the cgroup at once."""
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        figures = self._cgroup.figures()
        _runc("delete", "--force", self._id)
        return status, figures


def run_pod(program, limit_mib, options, user, scrape_after=None, elsewhere=None):
    """The sidecar gets SIGTERM when the trainer has ended, or if `scrape_after` is given, a scrape so much later.

    `elsewhere` is a program that starts with the trainer, under a like limit in a cgroup outside the pod.
    """
    pod = Pod({"trainer": limit_mib})
    agent = ["agent", "--sidecar=/pod", f"--listen=127.0.0.1:{_PORT}", "--state=/state/history"]
    agent += ["--termination-log=/dev/termination-log", *options]
    with pod.cgroup, Cgroup(CGROUPS).child(f"beside-{pod.uid}", limit_mib) as outside:
        sidecar = Container(
            pod,
            "memslope",
            [sys.executable, "-m", "memslope", *agent],
            variables=["MEMSLOPE_CONTAINER=trainer", "MEMSLOPE_GPU_ACCESS=none"],
            volumes={"/pod": pod.directory / "downward-api", "/state": pod.directory / "state"},
        )
        wait_for(_scrape, "the sidecar's metrics")
        trainer = Container(pod, "trainer", command(program), user=user)
        if elsewhere:
            subprocess.Popen(command(elsewhere, "other.py"), preexec_fn=outside.join)
        status, figures = trainer.wait()
        ended, metrics = time.time(), None
        if scrape_after is not None:
            time.sleep(scrape_after)
            metrics = _scrape()
        os.kill(sidecar.pid, signal.SIGTERM)
        sidecar_status, _ = sidecar.wait()
    return {
        "status": status,
        "ended": ended,
        "kernel": figures,
        "elsewhere": outside.figures(),
        "metrics": metrics,
        "sidecar_status": sidecar_status,
        "termination_message": sidecar.termination_log.read_text(),
    }


def _scrape():
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", _PORT)) as connection:
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2].decode()
    return None


def _runc(*arguments):
    subprocess.run(["runc", *arguments], stdin=subprocess.DEVNULL, check=True)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
