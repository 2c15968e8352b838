"""Source issues: what a source cannot measure, and why. Metrics, reports and recordings call one a `gap`."""

from enum import StrEnum
from typing import NamedTuple


class Source(StrEnum):
    """The part of memslope that reports an issue. Each GPU backend adds a name of its own, such as `nvml`."""

    PROCFS = "procfs"
    CGROUP = "cgroup"
    PROBE = "probe"
    KUBERNETES = "kubernetes"
    AGENT = "agent"
    HTTP = "http"
    RECORD = "record"
    STATE = "state"
    FILE = "file"


class Severity(StrEnum):
    """How much an issue takes away from the measurements."""

    NOTE = "note"  # Nothing is lost: another way gives the same answer.
    LIMITED = "limited"  # The source works, but some figures are missing or inexact.
    ABSENT = "absent"  # The source does not exist here, which is normal.
    FAILING = "failing"  # The source should work and does not.


class Reason(StrEnum):
    """Why a source has an issue. The values are released labels, and docs/metrics.md explains each."""

    ATTRIBUTION = "attribution"
    BLOCKED = "blocked"
    CRASH = "crash"
    CROWDED = "crowded"
    DEVICE_ERROR = "device-error"
    ELSEWHERE = "elsewhere"
    ENVIRONMENT_REFUSED = "environment-refused"
    ERROR = "error"
    GPU_UNJUDGED = "gpu-unjudged"
    HANG = "hang"
    KINDS_UNKNOWN = "kinds-unknown"
    LAGGING = "lagging"
    LEFT_TO_NODE = "left-to-node"
    LIMIT_UNKNOWN = "limit-unknown"
    NO_ACCESS = "no-access"
    NO_DEVICES = "no-devices"
    NO_DRIVER = "no-driver"
    NO_PROCESSES = "no-processes"
    NOT_ANALYZED = "not-analyzed"
    NOT_ATTACHED = "not-attached"
    NOT_FOUND = "not-found"
    OFF = "off"
    PAUSED = "paused"
    REFUSED = "refused"
    SHARED = "shared"
    SHM_MACHINE_WIDE = "shm-machine-wide"
    SHM_UNREADABLE = "shm-unreadable"
    SILENT = "silent"
    STARTING = "starting"
    UNREADABLE = "unreadable"
    UNSUPPORTED = "unsupported"
    UNWRITABLE = "unwritable"
    UPPER_BOUND = "upper-bound"
    WAITING = "waiting"


BLIND_REASONS = frozenset(
    {Reason.GPU_UNJUDGED, Reason.LAGGING, Reason.LEFT_TO_NODE, Reason.STARTING, Reason.UNREADABLE, Reason.UPPER_BOUND}
)
"""Why a leak could go unseen although no source fails. `make generate` copies these to the alerts and dashboards."""

UNSEEN_REASONS = frozenset({Reason.ELSEWHERE, Reason.NOT_ANALYZED})
"""Why the figures at hand may not be those of the job's memory."""


class SourceIssue(NamedTuple):
    """One thing that a source cannot measure. `message` and `fix` are for people: never branch on them."""

    source: str
    reason: Reason
    severity: Severity
    message: str
    fix: str = ""

    @property
    def key(self) -> tuple[str, Reason]:
        """What identifies the issue from one sample to the next, while its message may change."""
        return self.source, self.reason

    @property
    def source_is_down(self) -> bool:
        """Whether the source gives no figures at all."""
        return self.severity in (Severity.ABSENT, Severity.FAILING)

    @property
    def is_unsupported_gpu(self) -> bool:
        """Whether the job has an accelerator that memslope cannot read. Reports say so, but no alert does."""
        return self.reason is Reason.UNSUPPORTED and self.source_is_down

    @property
    def rules_out_stable(self) -> bool:
        """Whether the figures may not be the job's at all, so that their staying level proves nothing."""
        return self.reason in UNSEEN_REASONS and self.severity is Severity.FAILING

    @property
    def is_blind_spot(self) -> bool:
        """Whether a leak could go unseen because of this issue."""
        return self.severity is Severity.FAILING or self.reason in BLIND_REASONS


_BUG = "An internal error kept memslope from analyzing or exporting some samples."
AGENT_ERROR = SourceIssue(Source.AGENT, Reason.ERROR, Severity.FAILING, _BUG, "Its log has the traceback.")
