"""What happens to one job at each sample: measure, analyze, publish the findings, and tell the listeners."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from math import inf
from types import MappingProxyType
from typing import NamedTuple

from memslope.agent.listener import Listener
from memslope.agent.replay import Reanalysis, Restoration
from memslope.agent.settings import Labels, Settings
from memslope.agent.state import StateStore
from memslope.analysis.analyzer import Analyzer
from memslope.collectors.sampler import Sampler
from memslope.logs import Log, internal_errors
from memslope.model.deaths import Death, DeathSummary
from memslope.model.events import NO_EVENTS, JobExit
from memslope.model.findings import Findings
from memslope.model.issues import SourceIssue
from memslope.model.samples import Sample
from memslope.reports.death_phrases import summarize_once
from memslope.reports.notices import Announcer, Notice

_MAX_EXPORTED_DEATHS = 8
REPLAY_SECONDS = 2.0  # Of one step, so that a long history holds up neither the samples nor the agent's exit.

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
        self.settings, self.sampler, self._log, self._announcer = settings, sampler, log, Announcer()
        self.analyzer = self._new_analyzer()
        self.listeners: list[Listener] = []
        self.show_notices: Callable[[list[Notice]], None] = lambda notices: log_notices(log, notices)
        self.status = MonitorStatus(Findings(), None, sampler.sources, settings.labels, pod_uid)
        self._store: StateStore | None = None
        self._restoration: Restoration | None = None  # Until the first sample is analyzed.
        self._reanalysis: Reanalysis | None = None
        self._is_reanalysis_deferred = False
        self._analyzing, self._interrupted = threading.Lock(), False
        self._unseen_events = NO_EVENTS  # Those of samples that came too early or too late for the analyzer.
        self._stepping = threading.Lock()
        self._summaries: dict[Death, DeathSummary] = {}
        self.job_exit: JobExit | None = None  # Whoever has started the job sets it before `close`.

    def keep_state(self, store: StateStore) -> None:
        """Continue from the history in a store, and add to it. It is read before the first sample, on that thread."""
        self._store, self._restoration = store, Restoration(store, self.analyzer, self.sampler.clock)
        store.find_growth_starts = lambda keys: self.analyzer.growth_starts(keys)  # A reanalysis replaces the analyzer.
        self.listeners.append(store)

    def retune(self, settings: Settings) -> None:
        """Go on with other settings. Call it on the sampling thread, between two steps.

        If they bear on the verdict, the kept history is analyzed anew. Until that is done, the old analysis goes on.
        """
        before, self.settings = self.settings, settings
        self.sampler.retune(settings.sampling)
        for listener in self.listeners:
            listener.retune(settings)
        if settings.verdict_options != before.verdict_options:
            if self._history_has_all_growth(self.status.findings):
                self._begin_reanalysis()
            else:
                self._defer_reanalysis()

    @property
    def is_catching_up(self) -> bool:
        """Whether work on the history is left, so that the next step should come soon."""
        return bool(self._restoration or self._reanalysis)

    def step(self, agent_issues: Sequence[SourceIssue] = (), replay_until: float | None = None) -> None:
        """`replay_until` is when work on the history must pause, by the monotonic clock."""
        with self._stepping:
            # Before its first sample a lone monitor has nothing else to do.
            if not self._restoration or self._restoration.advance(inf if replay_until is None else replay_until):
                self._step(agent_issues, replay_until)

    def _new_analyzer(self) -> Analyzer:
        settings = self.settings
        cap, expected = settings.max_processes, settings.expect_growth
        return Analyzer(settings.sustain, cap, expected, will_finish=settings.will_finish, log=self._log)

    def _step(self, agent_issues: Sequence[SourceIssue], replay_until: float | None) -> None:
        sample = self.sampler.take()
        listener_issues = (listener.issue for listener in self.listeners if listener.issue)
        sample = sample._replace(issues=(*sample.issues, *agent_issues, *listener_issues))
        if self._unseen_events != NO_EVENTS:
            sample = sample._replace(events=self._unseen_events.then(sample.events))
        with self._analyzing:
            if self._interrupted or (self._restoration and self._restoration.awaits_sources(sample)):
                self._unseen_events = sample.events
                return
            self._restoration, self._unseen_events = None, NO_EVENTS
            findings = self.analyzer.add(sample)
        taken = time.time()
        findings = self._reanalyze(sample, findings, replay_until) or findings
        self._publish(findings, sample.time, taken=taken, durations=sample.durations)
        for listener in self.listeners:
            with internal_errors.caught(self._log, f"{type(listener).__name__} failed, and misses this sample"):
                listener(sample, findings)
        with internal_errors.caught(self._log, "Notices failed, so the log may lack a finding"):
            self.show_notices(self._announcer.notices(findings))
        with internal_errors.caught(self._log, "Planning heap snapshots failed, so a cause may stay unknown"):
            self.sampler.plan_snapshots(findings, self.analyzer.sustain_so_far())

    def _begin_reanalysis(self) -> None:
        self._reanalysis, self._is_reanalysis_deferred = Reanalysis(self._store, self._new_analyzer()), False

    def _defer_reanalysis(self) -> None:
        """Keep the analysis that has seen the growth, as one without those samples would give a false all-clear."""
        self._reanalysis, self._is_reanalysis_deferred = None, True
        self._log.warning("history is missing, so a changed sustain holds only once the present growth has ended")
        with self._analyzing:
            if not self._interrupted:
                self.analyzer.expect_growth(self.settings.expect_growth)

    def _history_has_all_growth(self, findings: Findings) -> bool:
        onsets = [f.assessment.onset for f in findings.shown if f.reading.own and f.assessment.onset is not None]
        return not onsets or bool(self._store and self._store.is_whole_since(min(onsets)))

    def _reanalyze(self, sample: Sample, findings: Findings, until: float | None) -> Findings | None:
        """The findings under changed settings, if their analysis catches up with this sample now."""
        if self._is_reanalysis_deferred and self._history_has_all_growth(findings):
            self._begin_reanalysis()
        if not (reanalysis := self._reanalysis):
            return None
        reanalysis.add(sample)
        if not reanalysis.advance(time.monotonic() + REPLAY_SECONDS if until is None else until):
            return None
        if not self._history_has_all_growth(findings):  # Damage shows only when it is read.
            self._defer_reanalysis()
            return None
        with self._analyzing:
            if self._interrupted:
                return None
            earlier, self.analyzer, self._reanalysis = self.analyzer, reanalysis.analyzer, None
            return self.analyzer.take_over(earlier)

    def _publish(self, findings: Findings, now: float, *, taken: float | None, durations: Mapping[str, float]) -> None:
        # Each is put into words once, so that its time does not wander from one scrape to the next.
        self._summaries = summarize_once(findings.deaths[-_MAX_EXPORTED_DEATHS:], self._summaries, now)
        summaries = tuple(self._summaries.values())
        self.status = self.status._replace(findings=findings, taken=taken, durations=durations, deaths=summaries)

    def _take_last_events(self) -> None:
        """The watch often ends because the job has, and before a sample has seen that."""
        sample = self.sampler.take_last_events(self.job_exit)
        sample = sample._replace(events=self._unseen_events.then(sample.events))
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
        # A step that is stuck still uses the collectors. Before the history is restored, the clock is not set.
        if not self._restoration and self._stepping.acquire(blocking=False):
            with internal_errors.caught(self._log, "The job's end could not be read, so a death may be missing"):
                self._take_last_events()
            self._unseen_events = NO_EVENTS
            self._stepping.release()
        for listener in self.listeners:
            with internal_errors.caught(self._log, f"{type(listener).__name__} failed to close"):
                listener.close()


def log_notices(log: Log, notices: list[Notice]) -> None:
    for notice in notices:
        log.log(notice.level, "%s", notice.text)
