"""The history of past jobs for a terminal: the totals, then the deaths, the leaks and the limits, the worst first."""

import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from memslope.console import Line
from memslope.model.deaths import LimitBasis
from memslope.model.history import ContainerLimit, History, Job, JobHistory, LeakOutcome, PastDeath, PastLeak, gpu_hours
from memslope.model.samples import Resource
from memslope.reports.death_summaries import headline
from memslope.reports.diagnosis import next_step, stable_evidence
from memslope.reports.limit_phrases import limit_sentences, quantity
from memslope.reports.phrases import name_memory
from memslope.units import format_duration, format_rate, format_size

_DEATHS_PER_JOB = 3
_TOGETHER_SECONDS = 30.0
_MIN_WIDTH, _MAX_WIDTH, _PLAIN_WIDTH = 60, 120, 100
_MIN_NAME_WIDTH = 16
_SAMPLED = "The peak is sampled, so the true one may be higher."


def caveats(history: History) -> list[str]:
    """What the answer does not cover, in sentences."""
    found = []
    if history.retention:
        asked = format_duration(history.end - history.start)
        found.append(
            f"Prometheus keeps {format_duration(history.retention)}, which is less than the {asked} asked for."
        )
    if history.data_start:
        found.append(
            f"memslope's series begin shortly before {_moment(history.data_start)} UTC. Nothing earlier is known."
        )
    if sampled := sum(any(limit.peak.sampled for limit in job.limits) for job in history.jobs):
        found.append(
            f"{_count(sampled, 'job')} had agents of release 0.1.0, which tell only OOM kills and sampled peaks."
        )
    return [*found, *history.notes]


def history_lines(history: History, place: str, width: int, top: int | None) -> list[Line]:
    """`place` is such as `namespace ml`, `width` is 0 if unknown, and `top` is the most jobs that a section lists."""
    page = _Page(min(max(width, _MIN_WIDTH), _MAX_WIDTH) if width else _PLAIN_WIDTH, top)
    span = f"the {format_duration(history.end - history.start)} up to {_moment(history.end)} UTC"
    jobs = history.jobs
    if jobs:
        pods = _count(sum(job.pods for job in jobs), "pod")
        page.say(f"memslope: {_count(len(jobs), 'job')} with {pods} watched in {place}, in {span}.", hanging=2)
        page.say(_totals(jobs), 2, "red" if any(job.deaths for job in jobs) else None)
    else:
        page.say(f"memslope: this Prometheus has no memslope data for {place}, in {span}.", 0, "yellow", hanging=2)
        page.say(
            "So it is not known whether anything died. Check the URL, the namespace, and that it scrapes the agents.", 2
        )
    for caveat in caveats(history):
        page.say(caveat, 2, "yellow")
    _add_deaths(page, [job for job in jobs if job.deaths])
    _add_leaks(page, [job for job in jobs if job.leaks])
    _add_limits(page, [job for job in jobs if job.limits])
    if any(job.deaths or job.leaks for job in jobs):
        page.say("")
        page.say("For one job's curves: memslope analyze --prometheus URL --job NAMESPACE/NAME")
    return page.lines


class _Page:
    """Lines that fit a width."""

    def __init__(self, width: int, top: int | None) -> None:
        self.width, self.top, self.lines = width, top, list[Line]()

    def say(self, text: str, indent: int = 0, colour: str | None = None, *, hanging: int = 0) -> None:
        first, later = " " * indent, " " * (indent + hanging)
        wrapped = textwrap.wrap(text, self.width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
        self.lines += [(line, colour) for line in wrapped or [""]]

    def section(self, title: str, jobs: Sequence[JobHistory]) -> Iterator[JobHistory]:
        """Write a title, yield the jobs that are listed under it, and then count the rest."""
        if jobs:
            self.say("")
            self.say(title)
            listed = jobs[: self.top]
            yield from listed
            self.count_rest(len(jobs) - len(listed))

    def count_rest(self, rest: int) -> None:
        if rest:
            self.say(f"And {_count(rest, 'more job')}. --top 0 and --json list all.", 2)


def _totals(jobs: Sequence[JobHistory]) -> str:
    deaths = [death for job in jobs for death in job.deaths]
    sentences = ["Nothing died of memory."]
    if deaths:
        patterns = Counter(death.summary.pattern or "of no known pattern" for death in deaths).most_common()
        tally = ", ".join(f"{count:,} {pattern}" for pattern, count in patterns)
        died = _count(sum(bool(job.deaths) for job in jobs), "job")
        sentences = [f"{_count(len(deaths), 'death')} by memory in {died}: {tally}."]
        if known := [hours for job in jobs if (hours := gpu_hours(job.deaths)) is not None]:
            unknown = sum(death.gpu_hours is None for death in deaths)
            but = f", not counting {_count(unknown, 'death')} with no known GPUs" if unknown else ""
            sentences.append(f"{_hours(sum(known))} were running{but}.")
    leaked, leaking = sum(bool(job.leaks) for job in jobs), sum(map(_leaks_now, jobs))
    still = f", {leaking:,} of them to the end of that time" if leaking else ""
    return " ".join([*sentences, f"{_count(leaked, 'job')} leaked{still}." if leaked else "Nothing leaked."])


def _add_deaths(page: _Page, jobs: list[JobHistory]) -> None:
    jobs.sort(key=lambda job: (gpu_hours(job.deaths) or 0, job.deaths[-1].summary.time), reverse=True)
    for job in page.section("DEATHS, the most GPU hours first (times in UTC)", jobs):
        hours = gpu_hours(job.deaths)
        cost = "" if hours is None else f", {_hours(hours)}"
        page.say(f"{_title(job.job)}: {_count(len(job.deaths), 'death')}{cost}", 2, "red", hanging=2)
        groups, said = _together(job.deaths)[::-1], set()
        costliest = max(groups, key=lambda group: group[0].gpu_hours or 0)
        listed = groups[: _DEATHS_PER_JOB if page.top else None]
        listed = listed if costliest in listed else [*listed[:-1], costliest]
        for death, *others in listed:
            more = f" So did {len(others):,} more at that time." if others else ""
            page.say(_death_sentence(death) + more, 4, hanging=2)
            summary = death.summary
            for text in summary.explanation, summary.next_step and f"Next: {summary.next_step}":
                if text and text not in said:
                    page.say(text, 6)
                    said.add(text)
        if rest := len(job.deaths) - sum(map(len, listed)):
            page.say(f"And {rest:,} more, since {_moment(job.deaths[0].summary.time)}.", 4)
        _add_suggestion(page, job)


def _together(deaths: Sequence[PastDeath]) -> list[list[PastDeath]]:
    """Ranks that die alike at one moment, as one group."""
    groups: list[list[PastDeath]] = []
    for death in deaths:
        new, first = death.summary, groups[-1][0].summary if groups else None
        is_alike = first and (first.kind, first.pattern) == (new.kind, new.pattern) and first.rank != new.rank
        if first and is_alike and new.time - first.time <= _TOGETHER_SECONDS:
            groups[-1].append(death)
        else:
            groups.append([death])
    return groups


def _death_sentence(death: PastDeath) -> str:
    summary, pod = death.summary, death.container.pod
    when = f"{'about ' if death.approximate else ''}{_moment(summary.time)}"
    text = f"{when}{f', pod {pod}' if pod else ''}: {headline(summary)} ({summary.pattern or 'pattern unknown'})."
    hours = death.gpu_hours
    return text if hours is None else f"{text} {_hours(hours)} on {_count(death.gpus or 0, 'GPU')}."


def _add_suggestion(page: _Page, job: JobHistory) -> None:
    """That for the containers that were killed or leaked, which need not be the job's largest."""
    if not job.limits:
        return
    largest = job.limits[0]
    troubled = (each for each in job.limits if each.suggestion.basis is not LimitBasis.PEAK or each.suggestion.leaks)
    limit = next(troubled, largest)
    sentences = [*limit_sentences(limit.suggestion), _SAMPLED if limit.peak.sampled else ""]
    if limit is not largest and limit.peak.container.name == largest.peak.container.name:
        sentences.append(
            f"Under another limit, pod {largest.peak.container.pod} reached {format_size(largest.peak.bytes)}."
        )
    page.say(" ".join(filter(None, sentences)), 4)


def _leaks_now(job: JobHistory) -> bool:
    return any(leak.outcome is LeakOutcome.ONGOING for leak in job.leaks)


def _add_leaks(page: _Page, jobs: list[JobHistory]) -> None:
    def urgency(job: JobHistory) -> tuple[bool, float]:
        return _leaks_now(job), max(leak.slope or 0 for leak in job.leaks)

    jobs.sort(key=urgency, reverse=True)
    for job in page.section("LEAKS, the ongoing and then the fastest first (times in UTC)", jobs):
        page.say(_title(job.job), 2, "yellow", hanging=2)
        for leak in job.leaks:
            page.say(_leak_sentence(leak), 4, hanging=2)
            for text in _cause_sentences(leak):
                page.say(text, 6)
        if not job.deaths and any(leak.resource is Resource.HOST for leak in job.leaks):
            _add_suggestion(page, job)


def _leak_sentence(leak: PastLeak) -> str:
    container, last = leak.container, _moment(leak.last_seen)
    text = name_memory(leak.resource, leak.gpu) + (f" of {container.name}" if container.name else "")
    if container.pod:
        text += f" in pod {container.pod}" + (f" and {leak.pods - 1:,} more" if leak.pods > 1 else "")
    text += ": leaking" if leak.outcome is LeakOutcome.ONGOING else ": leaked"
    if leak.slope is not None:
        text += (
            f" at {3600 * leak.slope:+,.0f}/h" if leak.resource is Resource.FDS else f" at {format_rate(leak.slope)}"
        )
    if leak.onset is not None:
        text += f" for {format_duration(leak.last_seen - leak.onset)}"
    endings = {
        LeakOutcome.ONGOING: " so far.",
        LeakOutcome.LEVELLED_OFF: f", and levelled off at {last}.",
        LeakOutcome.CONTAINER_ENDED: f", until it ended at {last}.",
    }
    return text + endings[leak.outcome]


def _cause_sentences(leak: PastLeak) -> Iterator[str]:
    if not (diagnosis := leak.diagnosis):
        return
    evidence = stable_evidence(diagnosis)
    if diagnosis.cause:
        parts = [f"Cause: {diagnosis.cause}{f': {evidence}' if evidence else ''}."]
    else:
        parts = [f"Likely causes: {', '.join(diagnosis.likely)}."]
    if diagnosis.holder and diagnosis.holder not in evidence:
        parts.append(f"Holder: {diagnosis.holder}.")
    if diagnosis.location and str(diagnosis.location) not in evidence:
        parts.append(f"Line: {diagnosis.location}.")
    yield " ".join(parts)
    if step := next_step(diagnosis):
        yield f"Next: {step}"


def _add_limits(page: _Page, jobs: list[JobHistory]) -> None:
    def need_of_change(job: JobHistory) -> tuple[bool, int, int, bool, int]:
        own = [limit.suggestion for limit in job.limits]
        unused = sum((each.limit or 0) - each.bytes for each in own if each.oversized) * job.pods
        killed = any(each.basis is LimitBasis.MORE_THAN for each in own)
        return killed, sum(each.close_peaks for each in own), unused, bool(job.deaths or job.leaks), own[0].bytes

    if not jobs:
        return
    listed = sorted(jobs, key=need_of_change, reverse=True)[: page.top]
    rows = [("JOB", "PEAK", "LIMIT", "SUGGESTED", "NOTE")]
    rows += [_limit_row(job, limit) for job in listed for limit in job.limits]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[0] = max(_MIN_NAME_WIDTH, min(widths[0], page.width - sum(widths[1:]) - 2 * len(widths)))
    page.say("")
    page.say("HOST MEMORY LIMITS, kills, near misses and then the most unused first")
    for name, *figures, note in rows:
        cells = [_cut(name, widths[0]).ljust(widths[0]), *map(str.rjust, figures, widths[1:]), note]
        page.lines.append((f"  {'  '.join(cells)}".rstrip(), None))
    page.count_rest(len(jobs) - len(listed))


def _limit_row(job: JobHistory, limit: ContainerLimit) -> tuple[str, str, str, str, str]:
    peak, suggestion = limit
    name = _name(job.job) + (
        f" [{peak.container.name}]" if len({each.peak.container.name for each in job.limits}) > 1 else ""
    )
    killed = suggestion.basis is LimitBasis.MORE_THAN
    notes = {
        "killed": killed,
        "leak, to its end": suggestion.basis is LimitBasis.LEAK_TO_END,
        "leaks": suggestion.leaks,
        "cut short": suggestion.cut_short,
        f"{suggestion.close_peaks:,} near misses": suggestion.close_peaks,
        "far above use": suggestion.oversized,
        "starting": peak.starting and not killed,
        "sampled": peak.sampled,
    }
    return (
        name,
        format_size(peak.bytes),
        format_size(suggestion.limit) if suggestion.limit else "-",
        f"> {format_size(suggestion.need)}" if killed else quantity(suggestion.bytes),
        ", ".join(note for note, applies in notes.items() if applies),
    )


def _cut(name: str, width: int) -> str:
    """From the middle, as the jobs of one team differ at their ends."""
    head = (width - 2) // 2
    return name if len(name) <= width else f"{name[:head]}..{name[head + 2 - width :]}"


def _name(job: Job) -> str:
    return "/".join(filter(None, (job.cluster, job.namespace, job.name)))


def _title(job: Job) -> str:
    return _name(job) + (f" ({job.kind})" if job.kind else "")


def _moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(unix_time))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _hours(hours: float) -> str:
    return f"{hours:,.0f} GPU hours" if hours >= 10 else f"{hours:.2g} GPU hours"
