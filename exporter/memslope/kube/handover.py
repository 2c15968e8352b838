"""The file by which a sidecar that cannot reach its pod's GPUs tells the node agent to take them over."""

import os
from contextlib import suppress

from memslope.agent.listener import Listener
from memslope.collectors.kernel.procfs import Procfs
from memslope.kube.names import SIDECAR_STATE
from memslope.model.findings import Findings
from memslope.model.issues import Reason
from memslope.model.samples import Basis, Resource, Sample

_FILE = "no-gpu-access"


class Handover(Listener):
    """The sidecar's side: keeps the file while it has no access, and removes it once it sees a GPU."""

    def __init__(self, state: str) -> None:
        self._path = os.path.join(state, _FILE)
        self._asked: bool | None = None

    def __call__(self, sample: Sample, _: Findings) -> None:
        sees_gpus = any(r.subject.resource is Resource.GPU and r.basis != Basis.PROBE for r in sample.readings)
        asks = not sees_gpus and any(issue.reason == Reason.NO_ACCESS for issue in sample.issues)
        if (asks or sees_gpus) and asks is not self._asked:
            # One that fails is tried again at the next sample.
            with suppress(OSError):
                if asks:
                    os.close(os.open(self._path, os.O_CREAT, 0o644))
                else:
                    with suppress(FileNotFoundError):
                        os.unlink(self._path)
                self._asked = asks


def is_handed_over(procfs: Procfs, sidecar_pid: int) -> bool:
    return os.path.lexists(procfs.path(sidecar_pid, f"root{SIDECAR_STATE}/{_FILE}"))
