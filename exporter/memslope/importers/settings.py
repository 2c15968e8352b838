"""The user's settings for the analysis of a saved run."""

from typing import NamedTuple

from memslope.model.samples import Schedule


class AnalysisSettings(NamedTuple):
    """The user's settings for an analysis. None leaves one to the file, or to its default."""

    sustain: float | None = None
    limit: int | None = None
    expect_growth: int | None = None
    warmup: float | None = None
    deadline: float | None = None

    def schedule(self, recorded: Schedule) -> Schedule:
        warmup = recorded.warmup if self.warmup is None else self.warmup
        return Schedule(recorded.started, warmup, self.deadline or recorded.deadline)
