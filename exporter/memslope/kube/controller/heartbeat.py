"""How the controller is doing, as it writes on its Lease and as `memslope status` reads there."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from memslope.kube.controller.times import format_time, parse_time
from memslope.kube.names import PREFIX


class Heartbeat(NamedTuple):
    last_pass: float
    interval: float
    namespaces: Collection[str]
    """Empty for all."""
    watched_jobs: int | None
    trouble: str | None

    def annotations(self) -> dict[str, str | None]:
        jobs = None if self.watched_jobs is None else str(self.watched_jobs)
        values = (
            format_time(self.last_pass),
            f"{self.interval:g}",
            ",".join(self.namespaces) or None,
            jobs,
            self.trouble,
        )
        return dict(zip(_NAMES, values, strict=True))


def read_heartbeat(annotations: Mapping[str, str]) -> Heartbeat | None:
    last_pass, interval, namespaces, jobs, trouble = (annotations.get(name, "") for name in _NAMES)
    with suppress(ValueError):
        covered = namespaces.split(",") if namespaces else ()
        return Heartbeat(parse_time(last_pass), float(interval), covered, int(jobs) if jobs else None, trouble or None)
    return None


_NAMES = [PREFIX + name.replace("_", "-") for name in Heartbeat._fields]
