"""Groups the workers or children of a process, so that their memory is one series that outlives each of them."""

from collections.abc import Collection
from typing import NamedTuple

from memslope.collectors.process.process import Process
from memslope.model.samples import CHILDREN, WORKERS, Role


class Group(NamedTuple):
    """The processes that work for `owner`. `kind` is WORKERS or CHILDREN."""

    owner: Process
    kind: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.owner.key}"


class GroupTracker:
    def __init__(self) -> None:
        self._known: set[Group] = set()

    def update(self, processes: Collection[Process]) -> dict[Group, list[Process]]:
        """Each group's members, from a list with parents first. A group stays, even empty, while its owner lives."""
        members: dict[Group, list[Process]] = {group: [] for group in self._known if group.owner.alive}
        group_of: dict[Process, Group] = {}
        for process in processes:
            if group := _group_for(process, group_of):
                group_of[process] = group
                members.setdefault(group, []).append(process)
        # A single child is not a group. Two at once may be the start of a pile-up.
        self._known = {g for g, found in members.items() if g in self._known or g.kind == WORKERS or len(found) > 1}
        return {group: found for group, found in members.items() if group in self._known}


def _group_for(process: Process, group_of: dict[Process, Group]) -> Group | None:
    parent, role = process.parent, process.identity.role
    if parent is None or role not in (Role.WORKER, Role.OTHER) or parent.container_id != process.container_id:
        return None
    if parent in group_of:
        return group_of[parent]
    if parent.identity.role is Role.LAUNCHER:
        return None
    return Group(parent, WORKERS if role is Role.WORKER else CHILDREN)
