"""The backend for NVIDIA GPUs. It reads NVML through a helper process, and replaces one that hangs or crashes."""

import json
import logging
import os
import re
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuBackend, GpuReader, GpuState, Grant
from memslope.collectors.gpu.vendors._mps import read_limits
from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Attribution
from memslope.text import printable

SOURCE = "nvml"
HANG_SECONDS = 8.0
_RETRY_SECONDS = 8.0  # From the start of one helper to that of the next.
_NO_DRIVER_RETRY_SECONDS = 300.0
_MAX_UNKILLABLE = 2
_STARTING = GpuState(issues=(SourceIssue(SOURCE, Reason.STARTING, Severity.ABSENT, "NVML has not answered yet."),))
_BROKEN_PROCESS_LISTS = re.compile(r"535\.[4-8]\d\b")
"""From 535.43 to 535.86, a list's entries are wider than their version says, so all but the first are misread."""
_DRIVER_FIX = "Check that `nvidia-smi` works here, and the kernel log for Xid errors."
_NO_DRIVER_FIX = "If the job uses a GPU, make libnvidia-ml.so.1 visible here (the `utility` driver capability)."
_OPEN_MODULE = re.compile(rb"NVRM version: NVIDIA UNIX Open Kernel Module(?: for \S+)?\s+(\d+)\.(\d+)")
_FIRST_WITH_LOCAL_PIDS = (535, 113)
_FIRST_WITH_LOCAL_BYTES = (565, 0)

log = logging.getLogger(__name__)


class NvmlReader(GpuReader):
    """Queries the helper on a thread of its own, so that a slow driver never holds up a sample for long."""

    def __init__(self, on_change: Callable[[], None] = lambda: None, grant: Grant | None = None) -> None:
        """`on_change` is called, on another thread, when NVML starts or stops working."""
        self._on_change, self._grant = on_change, grant
        self._indexes: list[str] = []  # Of the granted GPUs, once a first helper has looked at them all.
        self._granted = False
        super().__init__(_STARTING)
        self._wanted, self._answered, self._closed = threading.Event(), threading.Event(), threading.Event()
        self._helper: _HelperProcess | None = None
        self._dying: list[_HelperProcess] = []
        self._busy = self._had_devices = False
        self._retry_at = 0.0
        self._spawning = threading.Lock()
        try:
            threading.Thread(target=self._serve, name="memslope-nvml", daemon=True).start()
        except RuntimeError:
            fix = "Raise the limit on processes or on virtual memory."
            self.state, self._busy = failed(Reason.ERROR, "The thread that reads NVML cannot start.", fix), True

    def read(self, timeout: float) -> GpuState:
        if not self._busy and time.monotonic() >= self._retry_at:
            self._answered.clear()
            self._wanted.set()
            self._answered.wait(timeout)
        return self.state

    def pids(self) -> set[int]:
        return {helper.process.pid for helper in (self._helper, *self._dying) if helper}

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        with self._spawning, suppress(PermissionError):
            if self._helper:
                self._helper.process.kill()

    def _serve(self) -> None:
        while self._wait_for_request():
            self._busy = True
            self._wanted.clear()
            before, self.state = self.state, self._query()
            self._busy = False
            self._answered.set()
            if before.issues != self.state.issues and not self._closed.is_set():
                self._on_change()
        self._stop_helper()

    def _wait_for_request(self) -> bool:
        # After a failure the retry keeps its own pace, however long the sampling interval is.
        retrying = self._retry_at and self._helper is None
        self._wanted.wait(max(0.0, self._retry_at - time.monotonic()) if retrying else None)
        return not self._closed.is_set()

    def _query(self) -> GpuState:
        try:
            helper = self._helper or self._spawn()
            state = self._narrow(parse_answer(helper.query()))
        except TimeoutError:
            state = failed(Reason.HANG, f"NVML has not answered for {HANG_SECONDS:.0f} s.")
        except (EOFError, BrokenPipeError, ValueError, LookupError, TypeError) as error:
            log.debug("The NVML helper gave no valid answer: %r", error)
            state = failed(Reason.CRASH, "The process that reads NVML crashed.")
        except OSError as error:
            fix = f"Check that this user may run {sys.executable}, and may start another process."
            state = failed(Reason.ERROR, f"The process that reads NVML cannot start: {error.strerror}.", fix)
        self._had_devices |= bool(state.devices)
        if self._had_devices and any(issue.severity is Severity.ABSENT for issue in state.issues):
            state = failed(Reason.ERROR, "The GPUs have gone from the NVIDIA driver, or the driver has.")
        if state.issues:
            self._plan_retry(state)
        return state

    def _narrow(self, state: GpuState) -> GpuState:
        """Keep the granted GPUs. Once their indexes are known, switch to a helper that attaches only to them."""
        if not self._grant or not (self._grant.uuids or self._grant.minors) or not state.devices:
            return state._replace(granted=self._grant is not None and self._grant.all_visible)
        state = self._grant.narrow(state, SOURCE)
        if self._indexes:
            return state._replace(granted=self._granted)
        if not state.issues:
            # The next read starts the helper that stays. Until then there is no failure to retry.
            self._retry_at = 0.0
            self._indexes = sorted({device.label.partition("/")[0] for device in state.devices})
            self._granted = state.granted
            self._stop_helper()
        return state

    def _plan_retry(self, state: GpuState) -> None:
        now = time.monotonic()
        due = (self._helper.started if self._helper else now) + _RETRY_SECONDS
        if not state.devices:
            lasting = any(i.severity is Severity.ABSENT or i.reason is Reason.NO_ACCESS for i in state.issues)
            self._retry_at = now + _NO_DRIVER_RETRY_SECONDS if lasting else due
            self._indexes = []
            self._stop_helper()
        elif now >= due:
            # Some devices still answer. One that was reset comes back only to a new client.
            self._stop_helper()
            self._retry_at = 0.0

    def _spawn(self) -> "_HelperProcess":
        self._dying = [helper for helper in self._dying if helper.process.poll() is None]
        if len(self._dying) >= _MAX_UNKILLABLE:
            raise TimeoutError
        with self._spawning:
            if self._closed.is_set():
                raise EOFError
            self._helper = _HelperProcess(self._indexes)
            return self._helper

    def _stop_helper(self) -> None:
        if helper := self._helper:
            self._dying = [*self._dying, helper]
            self._helper = None
            if helper.stop():
                self._dying = self._dying[:-1]


class _HelperProcess:
    def __init__(self, indexes: Sequence[str]) -> None:
        self.started = time.monotonic()
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        try:
            # -P keeps the job's directory off the import path. Its own session keeps the job's signals away.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "memslope.collectors.gpu.vendors._nvml_helper", *indexes],
                stdin=requests,
                stdout=answers,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            self._close_pipes()
            raise
        finally:
            os.close(requests)
            os.close(answers)
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)

    def query(self) -> Any:
        os.write(self._requests, b"\n")
        answer = b""
        while not answer.endswith(b"\n"):
            if not self._poll.poll(HANG_SECONDS * 1000):
                raise TimeoutError
            chunk = os.read(self._answers, 65536)
            if not chunk:
                raise EOFError
            answer = (answer + chunk).lstrip(b"\n")
        return json.loads(answer)

    def stop(self) -> bool:
        """Kill the helper. Returns False if it is stuck in the kernel, where not even SIGKILL ends it."""
        # The agent may have become another user since it killed this helper.
        with suppress(PermissionError):
            self.process.kill()
        self._close_pipes()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(0.2)
        return self.process.returncode is not None

    def _close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._answers)


def failed(reason: Reason, message: str, fix: str = _DRIVER_FIX) -> GpuState:
    """The state of a driver that should work and does not."""
    return GpuState(issues=(SourceIssue(SOURCE, reason, Severity.FAILING, message, fix),))


def _absent(reason: Reason, message: str) -> GpuState:
    return GpuState(issues=(SourceIssue(SOURCE, reason, Severity.ABSENT, message, _NO_DRIVER_FIX),))


def parse_answer(answer: dict[str, Any]) -> GpuState:
    if answer.get("no_driver"):
        return _absent(Reason.NO_DRIVER, "No NVIDIA driver, so only host memory is watched.")
    if "error" in answer:
        return failed(Reason.ERROR, f"NVML failed: {printable(answer['error'])}.")
    devices = tuple(_parse_device(entry) for entry in answer["devices"] if "error" not in entry)
    if _BROKEN_PROCESS_LISTS.match(answer["driver"]):
        devices = tuple(d._replace(processes=None) if len(d.processes or ()) > 1 else d for d in devices)
    broken = [entry for entry in answer["devices"] if "error" in entry and not (devices and entry["refused"])]
    issues: tuple[SourceIssue, ...] = ()
    if broken:
        details = "; ".join(f"GPU {entry['label']}: {printable(entry['error'])}" for entry in broken)
        issues = failed(Reason.DEVICE_ERROR, f"NVML cannot read {details}.").issues
    elif not devices:
        issues = _absent(Reason.NO_DEVICES, "The NVIDIA driver shows no GPU.").issues
    return GpuState(devices, issues, printable(answer["driver"]))


def _parse_device(entry: dict[str, Any]) -> Device:
    memory, processes = DeviceMemory(*entry["memory"]) if entry["memory"] else None, entry["processes"]
    return Device(
        label=entry["label"],
        uuid=printable(entry["uuid"]),
        model=printable(entry["model"]),
        memory=memory if memory and memory.total else None,
        processes=None if processes is None else [(pid, size) for pid, size in processes],
        minor=entry["minor"],
    )


def _find_attribution(procfs: Procfs, host_pids: bool) -> Attribution:
    """Outside the host's PID namespace, what NVML's process lists mean depends on the kernel module's version."""
    if procfs.in_host_pid_namespace():
        return Attribution.EXACT
    try:
        module = _OPEN_MODULE.search(read_bytes(f"{procfs.root}/driver/nvidia/version"))
    except OSError:
        # The node may itself be a container, as under kind.
        return Attribution.EXACT if host_pids else Attribution.NONE
    version = (int(module[1]), int(module[2])) if module else (0, 0)
    if version >= _FIRST_WITH_LOCAL_BYTES:
        return Attribution.EXACT
    return Attribution.PRESENCE if version >= _FIRST_WITH_LOCAL_PIDS else Attribution.NONE


BACKEND = GpuBackend(
    source=SOURCE,
    is_installed=lambda: os.path.exists("/proc/driver/nvidia"),
    open_reader=NvmlReader,
    attribution=_find_attribution,
    attribution_fix="Run in the host's PID namespace, or use the open kernel module 565 or later.",
    compute_nodes=("/dev/nvidia-uvm", "/dev/dxg"),
    device_node=re.compile(r"nvidia(\d+)", re.ASCII),
    grant_variable=b"NVIDIA_VISIBLE_DEVICES",
    uuid_prefixes=("GPU-", "MIG-"),
    resource_pattern=re.compile(r"nvidia\.com/(mig-.*|.*gpu.*)"),  # NVIDIA's network cards share the prefix.
    sidecar_variables={"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"},
    read_limits=read_limits,
    limit_fix="State its MPS share in CUDA_MPS_PINNED_DEVICE_MEM_LIMIT, such as 0=10G, or use the node agent.",
)
