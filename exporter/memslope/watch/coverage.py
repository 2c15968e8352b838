"""Which gaps matter to a run as a whole. Its last sample is of the teardown, and says little."""

from memslope.sources.gap import Gap, Severity
from memslope.units import format_duration
from memslope.watch.sample import Sample

_TELLING_SHARE = 0.1


class Coverage:
    def __init__(self) -> None:
        self._seconds: dict[tuple[str, str], float] = {}
        self._latest: dict[tuple[str, str], Gap] = {}
        self._last = Sample(0.0, [])

    def add(self, sample: Sample) -> None:
        for gap in sample.gaps:
            key = gap.source, gap.reason
            self._seconds[key] = self._seconds.get(key, 0.0) + sample.time - self._last.time
            self._latest[key] = gap
        self._last = sample

    def gaps(self) -> tuple[Gap, ...]:
        """Every failure, with how long it lasted, and each other gap that covered a tenth of the run."""
        found = []
        for key, gap in self._latest.items():
            seconds = self._seconds[key]
            if gap.severity is Severity.FAILING:
                found.append(gap._replace(message=f"{gap.message} This lasted {format_duration(seconds)}."))
            elif seconds >= _TELLING_SHARE * self._last.time and (gap.reason != "starting" or gap in self._last.gaps):
                found.append(gap)
        return tuple(found)
