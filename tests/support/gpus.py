"""Builds the stand-in NVML library, and tells it what to act out."""

import importlib.metadata
import subprocess
from pathlib import Path

from tests.support import needs

MIB, GIB = 2**20, 2**30
TOTAL, RESERVED = 80 * GIB, 512 * MIB
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = 3, 4, 9, 15, 18

PROPRIETARY = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu Jan 23 23:23:10 UTC 2025\n"


def open_module(version):
    return f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build  (builder@host)\n"


def in_container(module):
    needs.namespaces()
    script = 'mount -t tmpfs none /proc/driver && mkdir /proc/driver/nvidia && echo "$0" > /proc/driver/nvidia/version'
    return [*needs.NEW_PID_NAMESPACE, "sh", "-c", f'{script} && exec "$@"', module]


def build_library(directory, *flags):
    """Against NVIDIA's own header, so that the compiler checks each signature and struct."""
    header = next(file for file in importlib.metadata.files("nvidia-nvml-dev") if file.name == "nvml.h").locate()
    source = Path(__file__).with_name("stand_in_nvml.c")
    command = [needs.program("cc"), "-shared", "-fPIC", "-Wall", *flags, f"-I{header.parent}", source]
    subprocess.run([*command, "-o", directory / "libnvidia-ml.so.1"], check=True)
    return directory


def device(index, used, total=TOTAL):
    return f"device {index} {total} {used} {RESERVED}"


def mig(index, slot):
    return 100 * (index + 1) + slot


def process(index, pid, size, kind="Compute"):
    return f"process {index} {kind} {pid} {-1 if size is None else size}"


def fault(action, call, index=-1, code=0):
    return f"{action} {call} {index} {code}"


class Driver:
    def __init__(self, library, directory):
        self._state = directory / "nvml-state"
        self.env = {"LD_LIBRARY_PATH": str(library), "STAND_IN_NVML": str(self._state)}
        self.act(device(0, 0))

    def act(self, *lines):
        draft = self._state.with_suffix(".new")
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.replace(self._state)

    def clients(self):
        """The PID behind each nvmlInit so far."""
        return [pid for pid, _ in self._log(".inits")]

    def attached(self, pid):
        """The GPUs that a client holds. Unless it asks not to, that is all of them."""
        flags = [flags for client, flags in self._log(".inits") if client == pid][-1]
        return {index for client, index in self._log(".handles") if client == pid} if flags else "all"

    def _log(self, suffix):
        log = self._state.with_suffix(suffix)
        return [tuple(map(int, line.split())) for line in log.read_text().splitlines()] if log.exists() else []
