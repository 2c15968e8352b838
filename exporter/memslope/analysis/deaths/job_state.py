"""A job as its last sample showed it, in the terms that explaining a death needs."""

from collections.abc import Callable, Mapping
from functools import cached_property

from memslope.analysis.deaths.patterns import END_SECONDS, START_UP_SECONDS, Circumstances
from memslope.analysis.outlook import Outlook
from memslope.analysis.series import Series
from memslope.analysis.usage_history import GrowthSeen
from memslope.model.deaths import RESOURCES
from memslope.model.events import DeathKind
from memslope.model.findings import Diagnosis, Finding
from memslope.model.samples import Resource, Scope, Subject

_MIN_STEPS = 2  # The first step creates the optimizer's state, so a job that dies in it was still starting.


class JobState:
    """Finds the series that a death is of. `conclude` gives the findings, and is called only if they are needed."""

    def __init__(
        self, series: Mapping[str, Series], outlook: Outlook, sustain: float, conclude: Callable[[], list[Finding]]
    ) -> None:
        self.series, self._outlook, self._sustain, self._conclude = series, outlook, sustain, conclude

    @cached_property
    def findings(self) -> list[Finding]:
        return self._conclude()

    def gpus_of(self, process: Subject) -> list[str]:
        """The GPUs that a process is on. Where the driver does not tell, those that are the job's own."""
        on_gpus = [each.reading for each in self.series.values() if each.reading.subject.resource is Resource.GPU]
        if any(reading.subject.pid for reading in on_gpus):
            return [r.subject.gpu for r in on_gpus if r.subject.pid == process.pid and r.subject.gpu]
        return [r.subject.gpu for r in on_gpus if r.own and r.subject.scope is Scope.DEVICE and r.subject.gpu]

    def find(self, kind: DeathKind, process: Series | None, who: Subject, gpu: str | None = None) -> Series | None:
        """The series of the memory that has run out: the container's part of it, or else the whole GPU."""
        if kind is DeathKind.TOO_MANY_FILES:
            return process and process.descriptors

        def fit(series: Series) -> int:
            reading = series.reading
            if reading.subject.scope is Scope.DEVICE:
                return 1
            return 2 * (reading.own and reading.subject.container == who.container)

        alike = (s for s in self.series.values() if s.history and s.reading.subject.resource is RESOURCES[kind])
        return max((s for s in alike if s.reading.subject.gpu == gpu and fit(s)), key=fit, default=None)

    def circumstances(self, time: float, series: Series | None) -> Circumstances:
        schedule, progress = self._outlook.schedule, self._outlook.progress(time)
        age, is_starting = time - schedule.started, None
        if progress and progress.step >= _MIN_STEPS:
            is_starting = False
        elif age < schedule.warmup or (progress and age < START_UP_SECONDS):
            is_starting = True
        elif schedule.warmup:
            is_starting = False
        facts = Circumstances(time, age, self._sustain, [], None, is_starting=is_starting)
        if not series or not (history := series.history):
            return facts
        return facts._replace(
            cells=history.cells(),
            limit=history.limit,
            is_count=series.reading.subject.resource is Resource.FDS,
            usual_others=history.usual_others,
            last_others=history.others_since(time - END_SECONDS),
            growths=(history.growth,) if history.growth else (),
        )

    def pool_growth(self, series: Series) -> GrowthSeen | None:
        """The growth of live tensors in a reserved pool, which the series itself does not show."""
        finding = next((f for f in self.findings if f.reading.key == series.reading.key and f.inside_pool), None)
        return finding and GrowthSeen(series.last_seen, finding.reading.bytes, finding.assessment)

    def size_at_end(self, time: float, size: float, slope: float) -> int | None:
        """What growth would have come to by the job's last step or its deadline."""
        end = self._outlook.ends_at(time)
        return None if end is None else round(size + slope * (end - time))


def best_diagnosis(findings: list[Finding], resource: Resource, victim: Subject) -> Diagnosis | None:
    """The diagnosis with a cause for that memory of the victim's container, preferably the victim's own."""
    alike = [f for f in findings if f.subject.resource is resource and f.subject.container in (victim.container, None)]
    diagnosed = [f for f in alike if f.diagnosis and f.diagnosis.cause and victim.gpu in (f.subject.gpu, None)]
    best = max(diagnosed, key=lambda f: (f.subject.pid == victim.pid, f.slope), default=None)
    return best and best.diagnosis
