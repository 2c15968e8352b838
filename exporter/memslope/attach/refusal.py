"""Why the probe cannot be loaded into a process, and how the user can go on."""

from enum import Enum, auto

from memslope.collectors.kernel.procfs import ProcessOwner

RESTART_WITH_PROBE = "Start the next run with the probe: memslope run --probe, or in a pod, memslope.io/probe."


class Obstacle(Enum):
    """What kind of thing is in the way."""

    NOT_CPYTHON = auto()  # There is nothing to load a probe into, which is no fault.
    USER = auto()  # memslope would get in as the process's own user.
    RIGHTS = auto()  # It takes CAP_SYS_PTRACE.
    STATE = auto()  # The process is traced, stopped or being looked at already, which the user can end.
    UNSUPPORTED = auto()  # Nothing that the user can do now will help.


class AttachRefusedError(Exception):
    """The process has been left as it was. `reason` is a clause about it, and `fix` a sentence."""

    def __init__(self, obstacle: Obstacle, reason: str, fix: str = "", owner: ProcessOwner | None = None) -> None:
        super().__init__(reason)
        self.obstacle, self.reason, self.fix = obstacle, reason, fix
        self.owner = owner  # Whose it is, if the obstacle is USER.

    @property
    def can_be_lifted(self) -> bool:
        """Whether the same command would work after the user has followed the fix."""
        return self.obstacle in (Obstacle.USER, Obstacle.RIGHTS, Obstacle.STATE)


def unsupported(reason: str, fix: str = RESTART_WITH_PROBE) -> AttachRefusedError:
    return AttachRefusedError(Obstacle.UNSUPPORTED, reason, fix)
