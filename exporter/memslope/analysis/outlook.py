"""What is known of a job's course in time: its start, its warm-up, its progress, and when it will end."""

from math import inf

from memslope.model.findings import RunProgress
from memslope.model.samples import Progress, Schedule

_MAX_START_UP_SECONDS = 3600.0  # Steps that appear later may be a new phase of a job that had none to show.
_MAX_FIRST_STEP_SECONDS = 600.0  # A longer one is an epoch, and no part of the start-up.
_MIN_STEPS = 10  # So is the first step of a run that has fewer.
_MAX_GRACE_SECONDS, _GRACE_SHARE = 300.0, 0.1  # A job that has met its deadline takes some time to stop.
_MAX_POINTS = 64
_MIN_POINTS = 3  # Sightings of a new step, before the pace counts as known.
_STALL_PAUSES, _MIN_STALL_SECONDS = 3.0, 60.0  # A run has stalled after this many of its longest pauses.


class Outlook:
    """Follows one job's schedule and progress. All its series share it. Times are those of samples."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.start_up_ended: float | None = None  # When the first step began, and later when it was done.
        self.is_thinned = False  # Samples that lie far apart are the extremes of the time between them.
        self._has_stepped = False
        self._latest: Progress | None = None
        self._points: list[tuple[float, int]] = []  # When some steps were first seen, evenly spaced.
        self._spacing = self._longest_pause = 0.0
        self._advanced_at = -inf
        self._outlived_total = False  # The job has gone on after what seemed to be its last step.

    def add_progress(self, time: float, progress: Progress, *, has_long_leak: bool = False) -> None:
        """Take the latest progress. A first step that comes after a long leak does not make that a start-up."""
        before, self._latest = self._latest, progress
        if before and progress.step == before.step:
            return
        if not has_long_leak or time < self.schedule.started + self.schedule.warmup:
            self._note_start_up(time, progress, is_first_sighting=before is None)
        if before and progress.step < before.step:
            # Another run begins, as in a search over hyperparameters, so the end of a run is not the job's.
            self._outlived_total |= self._was_at_end(before, time)
            self._points, self._spacing = [], 0.0
        if progress.step < 1:
            return
        self._has_stepped = True
        if self._points:
            self._longest_pause = max(self._longest_pause, time - self._advanced_at)
        self._advanced_at = time
        if not self._points or time - self._points[-1][0] >= self._spacing:
            self._points.append((time, progress.step))
        if len(self._points) > _MAX_POINTS:
            del self._points[1::2]
            self._spacing = 2 * (time - self._points[0][0]) / _MAX_POINTS

    def progress(self, time: float) -> RunProgress | None:
        """The run's step and pace, and the time to its last step unless that is in doubt."""
        if self._latest is None:
            return None
        (step, total), pace = self._latest, self._pace()
        if total is not None and step > total:
            total = None
        longest_pause = 0.0 if step == total else self._longest_pause
        stalled = time - self._advanced_at > max(_MIN_STALL_SECONDS, _STALL_PAUSES * longest_pause)
        if not pace or total is None or stalled or self._outlived_total:
            return RunProgress(step, total, pace)
        into_step = min(time - self._advanced_at, 1 / pace)
        return RunProgress(step, total, pace, seconds_left=max(0.0, (total - step) / pace - into_step))

    def seconds_to_deadline(self, time: float) -> float | None:
        """0 while the job is being stopped, and None if it lives on after that, as its deadline was extended."""
        started, _, deadline = self.schedule
        if deadline is None:
            return None
        left = started + deadline - time
        return max(0.0, left) if -left <= min(_MAX_GRACE_SECONDS, _GRACE_SHARE * deadline) else None

    def ends_at(self, time: float) -> float | None:
        """The earlier of the deadline and the last step."""
        progress = self.progress(time)
        seconds = self.seconds_to_deadline(time), progress.seconds_left if progress else None
        return min((time + left for left in seconds if left is not None), default=None)

    def work_began(self) -> float | None:
        """The later of the first step and the end of a declared warm-up, which may be still to come."""
        started, warmup, _ = self.schedule
        return max(self.start_up_ended or -inf, started + warmup) if warmup else self.start_up_ended

    def _note_start_up(self, time: float, progress: Progress, *, is_first_sighting: bool) -> None:
        """The first step belongs to the start-up, as it compiles code and creates the optimizer's state."""
        if is_first_sighting:
            if time - self.schedule.started < max(_MAX_START_UP_SECONDS, self.schedule.warmup):
                self.start_up_ended = time
        elif (
            self.start_up_ended is not None
            and not self._has_stepped
            and time - self.start_up_ended < _MAX_FIRST_STEP_SECONDS
            and (progress.total or inf) >= _MIN_STEPS
        ):
            self.start_up_ended = time

    def _pace(self) -> float | None:
        """Steps a second in the later half of the run so far, with its evaluations. The first steps are not typical."""
        if len(self._points) < _MIN_POINTS or not self._latest:
            return None
        time, step = self._points[(len(self._points) - 1) // 2]
        return (self._latest.step - step) / (self._advanced_at - time)

    def _was_at_end(self, last: Progress, time: float) -> bool:
        """Whether a run could have done its last step by `time`. One that could not has crashed, and is resumed."""
        if last.total is None or len(self._points) < _MIN_POINTS:
            return last.total is not None
        first_time, first_step = self._points[0]
        pace = (last.step - first_step) / (self._advanced_at - first_time)
        return last.step + 2 * pace * (time - self._advanced_at) >= last.total
