"""An emulated machine with cgroup v2 alone, no disk and no network, and the serial line to its first process."""

import json
import subprocess

from tests.cgroup_v2.initramfs import LIBRARY

# With ERMS the kernel clears and copies pages byte by byte, which is slow to emulate.
_EMULATION = "-accel tcg -cpu max,erms=off,fsrm=off -m 1024 -nodefaults -display none -no-reboot"
_VIRTUAL_TIME = "-icount shift=0,sleep=off -rtc clock=vm"
"""The guest's clock counts a nanosecond for each instruction, and skips ahead when it is idle. So a job's timing is
the same however busy the host is, and its waits cost nothing."""
# From ramfs, unlike tmpfs, a program's code counts as file pages, as it does from a disk.
_KERNEL_OPTIONS = f"console=ttyS0 quiet panic=-1 rootfstype=ramfs mitigations=off PYTHONPATH={LIBRARY}"


class Machine:
    def __init__(self, qemu, kernel, initramfs, console):
        """`console` is the file for the kernel's log and the output of the guest's programs."""
        command = [qemu, *_EMULATION.split(), *_VIRTUAL_TIME.split(), "-serial", f"file:{console}", "-serial", "stdio"]
        command += ["-kernel", kernel, "-initrd", initramfs, "-append", _KERNEL_OPTIONS]
        self._qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._console, self._shown, self._requests = console, 0, 0

    def wait_until_up(self):
        self._receive()

    def call(self, function, **arguments):
        """The result of one of the functions that guest/init.py offers."""
        self._requests += 1
        print(json.dumps([self._requests, function, arguments]), file=self._qemu.stdin, flush=True)
        # The answer to a test that timed out may still be on its way.
        while (answer := self._receive())["request"] != self._requests:
            pass
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()

    def _receive(self):
        try:
            line = self._qemu.stdout.readline()
        finally:
            # pytest shows it if the test fails. It has the kernel's own account of each kill.
            log = self._console.read_bytes() if self._console.exists() else b""
            print(log[self._shown :].decode(errors="replace"))
            self._shown = len(log)
        assert line, "the guest has stopped"
        return json.loads(line)
