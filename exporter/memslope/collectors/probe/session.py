"""The agent's dealings with one process's probe."""

from contextlib import suppress

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.probe.errors import ErrorReport
from memslope.collectors.probe.fields import MessageError
from memslope.collectors.probe.protocol import COUNTERS, Answer, Pool, ProbeConnection, ProgressReport, make_request
from memslope.collectors.probe.released_schedule import SnapshotSchedule
from memslope.collectors.probe.runtime import find_runtime
from memslope.collectors.probe.schedule import InspectionSchedule, RecentRise
from memslope.collectors.process.identity import is_data_worker
from memslope.collectors.process.process import Process
from memslope.model.heap import Inspection, Refusal, RefusalReason
from memslope.model.samples import ProbeResult, Role

NO_RESULT = ProbeResult()
_MAX_RETRY_SECONDS = 30.0
INSPECT, _STOP = "inspect", "stop"


class ProbeSession:
    """The connection to one process's probe, if it has one, and what has been learnt of that process."""

    def __init__(self, process: Process, now: float) -> None:
        self.process, self.result = process, NO_RESULT
        self.first_seen = self.connect_at = self.check_runtime_at = self.answered_at = now
        self.connection: ProbeConnection | None = None
        self.idle_connection: ProbeConnection | None = None  # To a worker that is asked nothing, for its last word.
        self.schedule, self.recent_rise = InspectionSchedule(), RecentRise()
        self.released_schedule: SnapshotSchedule | None = None  # For a probe of release 0.1.0.
        self.is_inspecting = False
        self.exiting_since: float | None = None
        self.room: float | None = None  # Under the host memory limit.
        self.pools: tuple[Pool, ...] = ()
        self.progress: ProgressReport | None = None
        self.error: str | None = None  # Why its last answer was refused.
        self.allocation_errors: list[ErrorReport] = []  # Until the collector takes them.
        self._size_at_snapshot = 0
        self._taken: float | None = None  # The time of the last inspection, by the probe's clock.

    @property
    def is_worker(self) -> bool:
        """A worker is asked only while it grows, and only for inspections. Its counters would be its parent's."""
        traits = self.process.identity.traits
        return traits.forked or is_data_worker(traits)

    @property
    def is_needed(self) -> bool:
        """Whether the connection is worth keeping."""
        return not self.is_worker or self.schedule.still_grows or self.is_inspecting

    def connect(self, now: float) -> None:
        """Try to connect, less often as the process ages."""
        if self.process.identity.role is Role.LAUNCHER or (self.is_worker and not self.schedule.wanted):
            return
        self._plan_next_try(now)
        with suppress(OSError):
            self.connection, self.answered_at = self.idle_connection or ProbeConnection(self.process.pid), now
            self.idle_connection = None

    def connect_idly(self, now: float) -> None:
        """Try to connect to a forked worker, only to hear of its death. A DataLoader's passes errors to its parent."""
        identity = self.process.identity
        if identity.traits.forked and not is_data_worker(identity.traits) and identity.role is not Role.LAUNCHER:
            try:
                self.idle_connection = ProbeConnection(self.process.pid)
            except OSError:
                self._plan_next_try(now)

    def _plan_next_try(self, now: float) -> None:
        self.connect_at = now + min((now - self.first_seen) / 2, _MAX_RETRY_SECONDS)

    def receive(self, now: float) -> None:
        """Take the answer to the last request, if it has come."""
        assert self.connection
        request = (self.connection.waiting_for or "").partition(" ")[0]
        try:
            # The news of an exit may follow an answer.
            for _ in range(2):
                answer = self.connection.receive(now)
                if answer and answer.error:
                    self.allocation_errors.append(answer.error)
                if answer and answer.is_exiting:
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
            request, self.is_inspecting = make_request(INSPECT, room=self.room, **wanted._asdict()), True
            self.schedule.note_start()
        elif self.is_inspecting:
            request = make_request(COUNTERS if self.schedule.lets_inspection_go_on else _STOP, room=self.room)
        else:
            request = COUNTERS
        try:
            self.connection.send(request)
        except OSError:
            self.disconnect()

    def look_up_runtime(self, procfs: Procfs) -> None:
        """Note what the process's mapped files tell of it. A runtime that is known stays if they tell none."""
        with suppress(OSError):
            runtime, has_tensors = find_runtime(procfs, self.process.pid)
            self.result = self.result._replace(runtime=runtime or self.result.runtime, has_tensors=has_tensors)

    def read_unread_errors(self) -> None:
        """Take the errors out of all that the probe has sent. Any other news in it is lost."""
        for connection in filter(None, (self.connection, self.idle_connection)):
            self.allocation_errors += connection.unread_errors()

    def disconnect(self) -> None:
        self.read_unread_errors()
        for connection in filter(None, (self.connection, self.idle_connection)):
            connection.close()
        self.idle_connection = None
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
