"""Why a pod that asks for a restart does not get one."""

from enum import StrEnum
from typing import NamedTuple


class RefusalReason(StrEnum):
    """The values are released, and docs/restarts.md explains each."""

    UNKNOWN_ACTION = "unknown-action"
    DISABLED = "disabled"
    NO_LEDGER = "no-ledger"
    HALTED = "halted"
    NO_FRESH_DATA = "no-fresh-data"
    BREAKER = "breaker"
    NO_OWNER = "no-owner"
    UNKNOWN_OWNER = "unknown-owner"
    OWNER_WOULD_FAIL = "owner-would-fail"
    NOT_REPLACED = "not-replaced"
    IGNORED = "ignored"
    NOT_DUE = "not-due"
    NO_GRACE = "no-grace"
    TOO_LATE = "too-late"
    GANG_BUSY = "gang-busy"
    AWAITING_OUTCOME = "awaiting-outcome"
    COOLDOWN = "cooldown"
    JOB_CAP = "job-cap"
    CLUSTER_CAP = "cluster-cap"
    DISRUPTION_BUDGET = "disruption-budget"
    EVICTION_DENIED = "eviction-denied"
    DRY_RUN = "dry-run"


class Refusal(NamedTuple):
    """A decision not to evict. Its message must not vary from pass to pass, as each change rewrites the pod."""

    reason: RefusalReason
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"
