"""The true peaks of a finished run, and the host memory limit that it needs."""

from memslope.analysis.limit_suggestion import HostUse, shows_need, suggest_limit
from memslope.model.deaths import Death, LimitSuggestion, Pattern
from memslope.model.events import DeathKind, JobExit
from memslope.model.findings import Finding, Findings
from memslope.model.samples import Basis, Resource, Scope

_MIN_SECONDS_LEFT = 1.0
_ESTIMATE_FACTOR = 1.2


def with_last_peaks(findings: list[Finding], deaths: tuple[Death, ...], job_exit: JobExit | None) -> list[Finding]:
    """Add the peaks that came after the last sample: at a kill, or as the kernel told the job's parent."""
    kills = [death for death in deaths if death.kind is DeathKind.OOM_KILL]
    processes = [finding for finding in findings if finding.subject.matches(Scope.PROCESS, Resource.HOST)]
    last = job_exit.peak if job_exit and job_exit.peak else 0
    # The kernel does not say whose peak that is.
    holder = next((f for f in processes if kills and f.subject.pid == kills[-1].subject.pid), None)
    holder = holder or max(processes, key=lambda finding: finding.reading.bytes, default=None)
    is_victim = bool(kills and holder and holder.subject.pid == kills[-1].subject.pid)
    # A child that no sample saw came on top of its parent.
    is_childs = bool(
        job_exit and holder and holder.subject.pid == job_exit.pid and 2 * job_exit.children_touched > last
    )
    is_childs &= not is_victim
    is_sure = is_victim or (len(processes) == 1 and not is_childs)

    def raised(finding: Finding) -> Finding:
        subject, peaks = finding.subject, [finding.peak or 0]
        if subject.matches(Scope.CONTAINER, Resource.HOST):
            peaks += [death.course.peak or 0 for death in kills if death.subject.container == subject.container]
            if last and holder and holder.subject.container == subject.container:
                rest = finding.reading.bytes - (0 if is_childs else holder.reading.bytes)
                # A cgroup's own mark has seen every child.
                is_known = is_childs and finding.reading.basis == Basis.CGROUP
                peaks.append(min(last + (0 if is_known else max(0, rest)), finding.limit or last))
        elif finding is holder and is_sure:
            peaks.append(last)
        return finding._replace(peak=max(peaks) or None)

    return list(map(raised, findings))


def suggest_for_run(findings: Findings, job_exit: JobExit | None = None) -> LimitSuggestion | None:
    """For the container that was OOM-killed, or else for the largest. None if no sample saw any, or only a launcher."""
    if any(issue.rules_out_stable for issue in findings.issues):
        return None
    kills = {death.subject.container: death for death in findings.deaths if shows_need(death)}
    totals = [f for f in findings.shown if f.subject.matches(Scope.CONTAINER, Resource.HOST) and f.peak]
    total = max(totals, key=lambda finding: (finding.subject.container in kills, finding.peak or 0), default=None)
    if total is None or total.peak is None:
        return None
    kill, size_at_end = kills.get(total.subject.container), None
    leaks = kill.pattern is Pattern.LEAK if kill else total.leaks
    if kill and kill.course.growth:
        size_at_end = kill.course.growth.size_at_end
    elif leaks and findings.ends_at is not None:
        seconds_left = findings.ends_at - findings.time
        size_at_end = total.peak + round(total.slope * seconds_left) * (seconds_left >= _MIN_SECONDS_LEFT)
    limit = total.reading.details.own_limit
    # A kill whose pattern is unknown was at the limit all the same.
    peak = max(total.peak, (kill.course.limit or 0) - (kill.course.others or 0)) if kill else total.peak
    cut_short = job_exit.status != 0 if job_exit else bool(findings.deaths)
    use = HostUse(peak, limit, kill is not None, leaks, size_at_end, total.close_peaks, cut_short)
    return suggest_limit(use)._replace(estimated=not kill and _is_estimate(total))


def _is_estimate(total: Finding) -> bool:
    """Whether a peak rests on the marks of single processes, and is well above every sample."""
    cells = total.run_summary.downsampled.cells() if total.run_summary else []
    sampled = max((cell.high for cell in cells), default=0)
    return total.reading.basis != Basis.CGROUP and (total.peak or 0) > _ESTIMATE_FACTOR * sampled
