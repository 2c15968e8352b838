"""The deaths that the controller and the node agent export. They outlast their pods, whose sidecars cannot."""

from collections import defaultdict
from collections.abc import Sequence

from memslope.agent.settings import Labels
from memslope.model.deaths import DeathSummary

EXPORT_SECONDS = 900.0  # After a death. The rules look as far back.


class RecentDeaths:
    """One thread writes, and any may read."""

    def __init__(self) -> None:
        self._pods: dict[str, tuple[Labels, Sequence[DeathSummary]]] = {}  # By UID.

    def update(self, uid: str, labels: Labels, deaths: Sequence[DeathSummary], now: float) -> None:
        """Replace all that is known of one pod's deaths."""
        if any(_is_recent(death, now) for death in deaths):
            self._pods[uid] = labels, deaths
        else:
            self._pods.pop(uid, None)

    def expire(self, now: float) -> None:
        for uid, (labels, deaths) in list(self._pods.items()):
            self.update(uid, labels, deaths, now)

    def by_labels(self, now: float) -> dict[Labels, list[DeathSummary]]:
        """Pods that followed each other under one name are one entry, as their series would collide."""
        found: dict[Labels, list[DeathSummary]] = defaultdict(list)
        for labels, deaths in list(self._pods.values()):
            found[labels] += [death for death in deaths if _is_recent(death, now)]
        return {labels: deaths for labels, deaths in found.items() if deaths}


def _is_recent(death: DeathSummary, now: float) -> bool:
    return now - death.time < EXPORT_SECONDS
