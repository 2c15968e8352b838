"""The options that `run` and `agent` share, as one record."""

import time
from typing import NamedTuple

from memslope.analysis.selection import DEFAULT_CAP
from memslope.collectors.sampler import SamplerSettings
from memslope.importers.recording import RecordingHeader
from memslope.units import MIB

DEFAULT_RECORD_LIMIT = 100 * MIB

Labels = tuple[tuple[str, str], ...]


class Settings(NamedTuple):
    """How to measure and analyze a job. Times are in seconds and sizes in bytes."""

    sampling: SamplerSettings
    sustain: float  # How long growth must last to be a leak.
    max_processes: int = DEFAULT_CAP  # How many processes get series of their own.
    expect_growth: int = 0
    labels: Labels = ()  # The user's, for every series of the job.
    will_finish: bool = False  # The job is analyzed as a whole at its end, which needs more of its history.
    record_limit: int = DEFAULT_RECORD_LIMIT  # The largest that the --record file may get.

    @property
    def verdict_options(self) -> tuple[object, ...]:
        """Those under which the same samples get another verdict."""
        return self.sustain, self.expect_growth, set(self.sampling.own_gpus)

    def recording_header(self, sample_time: float) -> RecordingHeader:
        """The header of a recording that begins now, `sample_time` seconds after the first sample."""
        started = round(time.time() - sample_time, 3)
        return RecordingHeader(started, self.sampling.interval, self.sustain, self.expect_growth)
