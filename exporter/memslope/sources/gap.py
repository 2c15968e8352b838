"""How a source says what it cannot see, and why."""

from enum import StrEnum
from typing import NamedTuple

SOURCES = ("procfs", "cgroup", "nvml")
PROBE = "probe"
"""A source only where it is asked for or found."""
RIGHTS_ADVICE = "Run memslope with the job's user, group and capabilities."


class Severity(StrEnum):
    NOTE = "note"
    """Nothing is lost: another way gives the same answer."""
    LIMITED = "limited"
    """The source works, but some figures are missing or inexact."""
    ABSENT = "absent"
    """The source does not exist here, which is normal."""
    FAILING = "failing"
    """The source should work and does not."""


class Gap(NamedTuple):
    source: str
    reason: str
    """A word from a fixed list, fit for a label."""
    severity: Severity
    message: str
    fix: str = ""

    @property
    def blinds(self) -> bool:
        return self.severity in (Severity.ABSENT, Severity.FAILING)
