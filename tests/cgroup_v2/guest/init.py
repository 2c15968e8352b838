"""The guest's first process. It mounts the file systems, and then runs what the host asks for on the serial line."""

import fcntl
import json
import os
import socket
import struct
import traceback
import tty

from jobs import run_job
from linux import CGROUPS, mount
from pods import run_pod

FUNCTIONS = {"run_job": run_job, "run_pod": run_pod}
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def main():
    for kind, point in ("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("tmpfs", "/dev/shm"):
        mount(kind, point, kind)
    mount("cgroup2", CGROUPS, "cgroup2", options="nsdelegate")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    os.makedirs("/tmp", exist_ok=True)
    os.environ["PATH"] = "/usr/bin"
    line = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(line)
    with open(line, closefd=False) as requests, open(line, "w") as answers:
        print("{}", file=answers, flush=True)
        for number, function, arguments in map(json.loads, requests):
            try:
                answer = {"result": FUNCTIONS[function](**arguments)}
            except Exception:
                answer = {"error": traceback.format_exc()}
            print(json.dumps({"request": number, **answer}), file=answers, flush=True)
