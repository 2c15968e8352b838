"""What happens to one job at each sample: measure, analyze, publish the findings, and tell the listeners."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from memslope.agent.listener import Listener
from memslope.agent.settings import Labels, Settings
from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.sampler import Sampler
from memslope.logs import Log, internal_errors
from memslope.model.deaths import Death, DeathSummary
from memslope.model.events import NO_EVENTS, JobExit
from memslope.model.findings import Findings
from memslope.model.issues import SourceIssue
from memslope.reports.death_phrases import summarize_once
from memslope.reports.notices import Announcer, Notice

_MAX_EXPORTED_DEATHS = 8

_log = logging.getLogger(__name__)


class MonitorStatus(NamedTuple):
    """The latest findings of a monitor, and all else that /metrics and /report show."""

    findings: Findings
    taken: float | None  # When the sample was taken, as Unix time. None before the first.
    sources: tuple[str, ...]  # Those that have a `memslope_source_up`.
    labels: Labels = ()  # For all its series.
    pod_uid: str | None = None
    durations: Mapping[str, float] = MappingProxyType({})  # Of each collector, in that sample.
    pods: Sequence["MonitorStatus"] = ()  # The status of each pod, for a node.
    stalled: bool = False  # No sample has been completed for too long, so the findings are out of date.
    deaths: Sequence[DeathSummary] = ()  # Those that /metrics shows.


class JobMonitor:
    """Watches one job: a command under `run`, the processes that an agent sees, or one pod."""

    def __init__(self, sampler: Sampler, settings: Settings, pod_uid: str | None = None, log: Log = _log) -> None:
        cap, expected = settings.max_processes, settings.expect_growth
        self.analyzer = Analyzer(settings.sustain, cap, expected, will_finish=settings.will_finish, log=log)
        self.listeners: list[Listener] = []
        self.show_notices: Callable[[list[Notice]], None] = lambda notices: log_notices(log, notices)
        self.status = MonitorStatus(Findings(), None, sampler.sources, settings.labels, pod_uid)
        self.sampler, self._log, self._announcer = sampler, log, Announcer()
        self._state_to_restore: StateStore | None = None
        self._analyzing, self._interrupted = threading.Lock(), False
        self._interrupted_events = NO_EVENTS  # Those of a sample that came too late for the analyzer.
        self._stepping = threading.Lock()
        self._summaries: dict[Death, DeathSummary] = {}
        self.job_exit: JobExit | None = None  # Whoever has started the job sets it before `close`.

    def keep_state(self, store: StateStore) -> None:
        """Continue from the history in a store, and add to it. It is read before the first sample, on that thread."""
        self._state_to_restore = store
        self.listeners.append(store)

    def step(self, agent_issues: Sequence[SourceIssue] = ()) -> None:
        with self._stepping:
            self._step(agent_issues)

    def _step(self, agent_issues: Sequence[SourceIssue]) -> None:
        if store := self._state_to_restore:
            self._state_to_restore = None
            store.restore(self.analyzer, self.sampler.clock)
        sample = self.sampler.take()
        listener_issues = (listener.issue for listener in self.listeners if listener.issue)
        sample = sample._replace(issues=(*sample.issues, *agent_issues, *listener_issues))
        with self._analyzing:
            if self._interrupted:
                self._interrupted_events = sample.events
                return
            findings = self.analyzer.add(sample)
        self._publish(findings, sample.time, taken=time.time(), durations=sample.durations)
        for listener in self.listeners:
            with internal_errors.caught(self._log, f"{type(listener).__name__} failed, and misses this sample"):
                listener(sample, findings)
        with internal_errors.caught(self._log, "Notices failed, so the log may lack a finding"):
            self.show_notices(self._announcer.notices(findings))
        with internal_errors.caught(self._log, "Planning heap snapshots failed, so a cause may stay unknown"):
            self.sampler.plan_snapshots(findings, self.analyzer.sustain_so_far())

    def _publish(self, findings: Findings, now: float, *, taken: float | None, durations: Mapping[str, float]) -> None:
        # Each is put into words once, so that its time does not wander from one scrape to the next.
        self._summaries = summarize_once(findings.deaths[-_MAX_EXPORTED_DEATHS:], self._summaries, now)
        summaries = tuple(self._summaries.values())
        self.status = self.status._replace(findings=findings, taken=taken, durations=durations, deaths=summaries)

    def _take_last_events(self) -> None:
        """The watch often ends because the job has, and before a sample has seen that."""
        sample = self.sampler.take_last_events(self.job_exit)
        sample = sample._replace(events=self._interrupted_events.then(sample.events))
        if sample.events == NO_EVENTS:
            return
        self.analyzer.feed(sample)
        findings = self.status.findings._replace(deaths=self.analyzer.deaths)
        self._publish(findings, sample.time, taken=self.status.taken, durations=self.status.durations)
        for listener in self.listeners:
            listener.add_last_events(sample, findings)

    def interrupt(self) -> None:
        """Afterwards the analyzer gets no more samples, so another thread may use it."""
        with self._analyzing:
            self._interrupted = True
        self.sampler.interrupt()

    def close(self) -> None:
        # A step that is stuck still uses the collectors.
        if self._stepping.acquire(blocking=False):
            with internal_errors.caught(self._log, "The job's end could not be read, so a death may be missing"):
                self._take_last_events()
            self._interrupted_events = NO_EVENTS
            self._stepping.release()
        for listener in self.listeners:
            with internal_errors.caught(self._log, f"{type(listener).__name__} failed to close"):
                listener.close()


def log_notices(log: Log, notices: list[Notice]) -> None:
    for notice in notices:
        log.log(notice.level, "%s", notice.text)
