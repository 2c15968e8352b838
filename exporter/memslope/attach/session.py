"""The dealings of `attach` with one process, which may have to be given its probe first."""

from contextlib import suppress

from memslope.attach.delivery import Delivery
from memslope.attach.refusal import RESTART_WITH_PROBE, AttachRefusedError, unsupported
from memslope.attach.schedule import AttachSchedule
from memslope.collectors.probe.protocol import Answer, ProbeConnection
from memslope.collectors.probe.schedule import RecentRise
from memslope.collectors.probe.session import INSPECT, ProbeSession
from memslope.collectors.process.process import Process
from memslope.model.samples import Role
from memslope.units import MIB, format_size

_MIN_ROOM = 64 * MIB  # Loading the probe takes a tenth of that.
_MAX_ENTRIES = 3


class AttachSession(ProbeSession):
    """It first tries the process's own probe."""

    schedule: AttachSchedule

    def __init__(self, process: Process, now: float, duration: float) -> None:
        super().__init__(process, now)
        self.schedule, self.recent_rise = AttachSchedule(duration), RecentRise(min_share=0)
        self.needs_probe = self.was_entered = self.knows_runtime = False
        self.delivery: Delivery | None = None  # Until its outcome has been taken over.
        self.refusal: AttachRefusedError | None = None
        self._entries = 0
        self._was_turned_away = False  # By the process's own probe, which serves only some users.

    @property
    def is_trainer(self) -> bool:
        return self.process.identity.role in (Role.MAIN, Role.RANK)

    @property
    def is_needed(self) -> bool:
        """Always, as a probe that was loaded leaves with its connection."""
        return True

    def connect(self, now: float) -> None:
        """Connect to a probe whose delivery has ended, or else to the process's own."""
        if self.delivery and not self.delivery.is_alive():
            delivery, self.delivery = self.delivery, None
            self.refusal = delivery.refusal
            if delivery.connection:
                self.connection, self.answered_at = ProbeConnection(self.process.pid, delivery.connection), now
        elif (self.needs_probe or not self.is_worker) and not (self.was_entered or self._was_turned_away):
            with suppress(OSError):
                self.connection, self.answered_at = ProbeConnection(self.process.pid), now

    def connect_idly(self, now: float) -> None:
        """Nothing: a brief watch leaves the workers alone that it does not inspect."""

    def disconnect(self) -> None:
        super().disconnect()
        self._was_turned_away = not self.result.has_probe
        # A process that lives on has lost its probe by an exec, or by closing all its descriptors.
        if self.result.has_probe and not self.exiting_since and not self.error and self._entries < _MAX_ENTRIES:
            self.was_entered = False

    def enter(self) -> None:
        """Begin to load the probe into the process."""
        self.was_entered, self._entries = True, self._entries + 1
        if self.room is not None and self.room < _MIN_ROOM:
            reason = f"it has only {format_size(max(0, self.room))} left under its memory limit"
            self.refusal = unsupported(reason, f"Attach earlier in its next run. {RESTART_WITH_PROBE}")
        else:
            self.delivery = Delivery(self.process.pid)
            self.delivery.start()

    def _note_answer(self, request: str, answer: Answer, now: float) -> None:
        # A probe rests for a moment after each inspection, another agent's too. It is then asked again.
        if request == INSPECT and answer.is_inspecting is False and not answer.refusal and not answer.counters_only:
            self.is_inspecting = False
        is_for_another_agent = answer.is_inspecting and not self.is_inspecting
        super()._note_answer(request, answer._replace(is_inspecting=False) if is_for_another_agent else answer, now)
