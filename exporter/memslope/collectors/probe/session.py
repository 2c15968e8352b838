"""The agent's dealings with one process's probe."""

from contextlib import suppress

from memslope.collectors.probe.fields import MessageError
from memslope.collectors.probe.protocol import COUNTERS, Answer, Pool, ProbeConnection, ProgressReport, make_request
from memslope.collectors.probe.released_schedule import SnapshotSchedule
from memslope.collectors.probe.schedule import InspectionSchedule, RecentRise
from memslope.collectors.process.identity import is_data_worker
from memslope.collectors.process.process import Process
from memslope.model.heap import Inspection, Refusal, RefusalReason
from memslope.model.samples import ProbeResult, Role

NO_RESULT = ProbeResult()
_MAX_RETRY_SECONDS = 30.0
_INSPECT, _STOP = "inspect", "stop"


class ProbeSession:
    """The connection to one process's probe, if it has one, and what has been learnt of that process."""

    def __init__(self, process: Process, now: float) -> None:
        self.process, self.result = process, NO_RESULT
        self.first_seen = self.connect_at = self.check_runtime_at = self.answered_at = now
        self.connection: ProbeConnection | None = None
        self.schedule, self.recent_rise = InspectionSchedule(), RecentRise()
        self.released_schedule: SnapshotSchedule | None = None  # For a probe of release 0.1.0.
        self.is_inspecting = False
        self.exiting_since: float | None = None
        self.room: float | None = None  # Under the host memory limit.
        self.pools: tuple[Pool, ...] = ()
        self.progress: ProgressReport | None = None
        self.error: str | None = None  # Why its last answer was refused.
        self._size_at_snapshot = 0
        self._taken: float | None = None  # The time of the last inspection, by the probe's clock.

    @property
    def is_worker(self) -> bool:
        """A worker is asked only while it grows, and only for inspections. Its counters would be its parent's."""
        traits = self.process.identity.traits
        return traits.forked or is_data_worker(traits)

    def connect(self, now: float) -> None:
        """Try to connect, less often as the process ages."""
        if self.process.identity.role is Role.LAUNCHER or (self.is_worker and not self.schedule.wanted):
            return
        self.connect_at = now + min((now - self.first_seen) / 2, _MAX_RETRY_SECONDS)
        with suppress(OSError):
            self.connection, self.answered_at = ProbeConnection(self.process.pid), now

    def receive(self, now: float) -> None:
        """Take the answer to the last request, if it has come."""
        assert self.connection
        request = (self.connection.waiting_for or "").partition(" ")[0]
        try:
            # The news of an exit may follow an answer.
            for _ in range(2):
                if (answer := self.connection.receive(now)) and answer.is_exiting:
                    self.exiting_since = now
                elif answer and request:
                    self._note_answer(request, answer, now)
                    request = ""
        except MessageError as error:
            self.error, self.connect_at = str(error), now + _MAX_RETRY_SECONDS
            self.disconnect()
        except OSError:
            self.disconnect()

    def send(self, now: float, *, may_inspect: bool, has_forks: bool) -> None:
        """Send the next request, unless the last is still unanswered."""
        if not self.connection or self.connection.waiting_for:
            return
        if self.released_schedule:
            request = self.released_schedule.next_request(now)
            request = f"{request} shared" if has_forks and request != COUNTERS else request
        elif may_inspect and (wanted := self.schedule.wanted):
            request, self.is_inspecting = make_request(_INSPECT, room=self.room, **wanted._asdict()), True
            self.schedule.note_start()
        elif self.is_inspecting:
            request = make_request(COUNTERS if self.schedule.still_grows else _STOP, room=self.room)
        else:
            request = COUNTERS
        try:
            self.connection.send(request)
        except OSError:
            self.disconnect()

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection, self.pools, self.progress, self.released_schedule = None, (), None, None
        self.is_inspecting = False

    def _note_answer(self, request: str, answer: Answer, now: float) -> None:
        self.answered_at, self.error = now, None
        if not self.is_worker:
            self.pools, self.progress = answer.pools, answer.progress
        if not self.result.has_probe:
            self.result = self.result._replace(has_probe=True)
        if answer.is_inspecting is None:
            self._note_released_answer(request, answer, now)
            return
        if inspection := answer.inspection:
            if answer.taken == self._taken:  # It is the last one again, now with its lines.
                inspection = inspection._replace(time=self.result.inspections[-1].time)
            self._taken, self.result = answer.taken, self.result._replace(inspections=(inspection,), refusal=None)
        elif refusal := Refusal(RefusalReason.UNKNOWN_PYTHON) if answer.counters_only else answer.refusal:
            self.result = self.result._replace(refusal=refusal)
        if self.is_inspecting and not answer.is_inspecting:
            self.schedule.note_end(now, found_line=any(each.has_line for each in self.result.inspections))
        self.is_inspecting = answer.is_inspecting

    def _note_released_answer(self, request: str, answer: Answer, now: float) -> None:
        # Such a probe takes its snapshots inside the process, which in a worker would copy the pages that it shares.
        self.released_schedule = self.released_schedule or SnapshotSchedule(is_allowed=not self.is_worker)
        size, self.is_inspecting = self.process.memory.held, False
        if diffs := self.released_schedule.note_answer(request, answer, now):
            inspection = Inspection(diffs, now, max(0, size - self._size_at_snapshot), has_paths=False)
            self.result = self.result._replace(inspections=(inspection,))
        if answer.took_snapshot:
            self._size_at_snapshot = size
