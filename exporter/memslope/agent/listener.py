"""The interface of what consumes each sample and its findings: the recording, the state, the termination message."""

from abc import ABC, abstractmethod

from memslope.agent.settings import Settings
from memslope.logs import Log
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Sample


class Listener(ABC):
    """Is called on the sampling thread after each sample. One that raises does not keep the others from running."""

    issue: SourceIssue | None = None  # Its own trouble, which is reported with the next sample.

    @abstractmethod
    def __call__(self, sample: Sample, findings: Findings) -> None: ...

    def add_last_events(self, sample: Sample, findings: Findings) -> None:  # noqa: B027
        """Is called before `close`, if anything has happened since the last sample. This one has only events."""

    def retune(self, settings: Settings) -> None:  # noqa: B027
        """Is called when the job's settings have changed."""

    def close(self) -> None:  # noqa: B027
        """Is called once, when the job is no longer watched."""

    def _write_failed(self, log: Log, source: Source, message: str) -> None:
        """Report that a file cannot be written. It is logged only the first time."""
        if not self.issue:
            log.warning("%s", message)
        self.issue = SourceIssue(source, Reason.UNWRITABLE, Severity.LIMITED, message)

    def _write_succeeded(self, log: Log, recovery_message: str) -> None:
        if self.issue:
            log.info("%s", recovery_message)
        self.issue = None
