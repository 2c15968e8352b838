"""Reconciles the agents' accounts of a pod's deaths with what the kubelet says of its containers. It does no I/O.

An agent knows the process and what its memory had been doing, but may not learn how it ended: a container's cgroup
goes with it. The kubelet knows how each container ended, and nothing else. The result is exported and written on the
pod, and so comes back as an account. That changes nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memslope.kube.deaths.evidence import ContainerRun, PodEvidence
from memslope.model.deaths import DeathSummary, Pattern
from memslope.model.events import DeathKind
from memslope.units import format_duration

MAX_DEATHS = 8  # Of one pod. The latest are kept.
WAIT_SECONDS = 45.0  # For the other source, which takes a sample and a scrape, or the kubelet's next status.
_NOTICE_SECONDS = 35.0  # An agent dates a death at most this long after it.
_TEARDOWN_SECONDS = 120.0  # A container that ends this soon after a death in it has ended of that.
_STARTING_SECONDS = 60.0
_ROUNDING_SECONDS = 2.0
_MAX_CLOCK_SKEW = 300.0
_SIGKILLED, _SIGTERMINATED = 137, 143


class PodDeaths(NamedTuple):
    """A pod's deaths, oldest first."""

    settled: tuple[DeathSummary, ...]
    pending: tuple[DeathSummary, ...] = ()  # Only one source has told of these so far, and the other soon may.

    @property
    def all(self) -> list[DeathSummary]:
        return sorted((*self.settled, *self.pending), key=lambda death: death.time)


def find_deaths(
    pod: PodEvidence, now: float, accounts: Iterable[DeathSummary] = (), *, hears_agent: bool = False
) -> PodDeaths:
    """The deaths of a pod that memslope watches.

    `accounts` are from its agents, by the pod's name. `hears_agent`: they would include those of one that still runs.
    """
    own = (death for death in (*pod.recorded, *pod.reported) if death.time >= pod.created - _MAX_CLOCK_SKEW)
    # An earlier pod of this name may have died seconds before this one was made, so these get no allowance.
    by_name = (death for death in accounts if death.time >= pod.created)
    told = [death for death in (*own, *by_name) if death.time <= now + _MAX_CLOCK_SKEW]
    checked = (_check(death, pod) for death in distinct(death for death in told if not death.from_kubelet))
    seen = list(filter(None, checked))
    from_kubelet = [
        *(death for death in told if death.from_kubelet),
        *_from_status(pod, hears_agent or not pod.sidecar_runs),
    ]
    unseen = [death for death in distinct(from_kubelet) if not _is_covered(death, seen, pod)]
    deaths = sorted([*seen, *unseen], key=lambda death: death.time)[-MAX_DEATHS:]
    pending = tuple(death for death in deaths if _is_pending(death, pod, now))
    return PodDeaths(tuple(death for death in deaths if death not in pending), pending)


def distinct(deaths: Iterable[DeathSummary]) -> list[DeathSummary]:
    """One account of each death: the fullest, or else the first. It is certain if any of them is."""
    kept: list[DeathSummary] = []
    for death in deaths:
        position = next((position for position, other in enumerate(kept) if _is_same(death, other)), None)
        if position is None:
            kept.append(death)
        else:
            both = kept[position], death
            certain, limit = any(one.certain for one in both), kept[position].limit_bytes or death.limit_bytes
            kept[position] = max(both, key=_fullness)._replace(certain=certain, limit_bytes=limit)
    return kept


def is_news(death: DeathSummary, pod: PodEvidence) -> bool:
    """Whether the pod's annotation lacks this death, in these or in other words."""
    if any(_is_same(death, known) for known in pod.recorded):
        return False
    return not any(known.from_kubelet and _is_covered(known, [death], pod) for known in pod.recorded)


def in_container(death: DeathSummary, container: str | None) -> bool:
    """Whether it was in this container, as far as both are known."""
    return None in (death.container, container) or death.container == container


def _fullness(death: DeathSummary) -> tuple[bool, ...]:
    return death.process is not None, death.pattern is not None, death.pattern is Pattern.LEAK, death.certain


def _is_same(one: DeathSummary, other: DeathSummary) -> bool:
    if one.kind is not other.kind or not in_container(one, other.container):
        return False
    apart = abs(one.time - other.time)
    if one.pid is None or other.pid is None:
        return apart <= _ROUNDING_SECONDS
    # The node agent may see the GPU fill and the sidecar's probe the error, each with a PID of its own namespace.
    two_agents = one.kind is DeathKind.GPU_OOM and one.certain != other.certain and one.rank == other.rank
    return (one.pid == other.pid or two_agents) and apart <= _NOTICE_SECONDS


def _run_of(death: DeathSummary, pod: PodEvidence) -> ContainerRun | None:
    """The run that a death was in, if that has ended. An agent may notice a death only when the next run has begun."""
    ends = {
        run: (death.container is None and not run.oom_killed, abs(death.time - run.ended))
        for run in pod.runs
        if run.ended and in_container(death, run.container)
        if run.started - _ROUNDING_SECONDS <= death.time <= run.ended + _NOTICE_SECONDS
    }
    return min(ends, key=ends.__getitem__, default=None)


def _check(death: DeathSummary, pod: PodEvidence) -> DeathSummary | None:
    """An agent's account as the kubelet confirms it, or None if the kubelet refutes it."""
    run = _run_of(death, pod)
    if run and run.oom_killed and death.kind is DeathKind.OOM_KILL:
        return death._replace(certain=True, container=run.container)
    if death.certain:
        return death
    if not (run and run.ended):
        # The status no longer has its run, which may well have refuted it.
        starts = [run.started for run in pod.runs if in_container(death, run.container)]
        is_forgotten = starts and death.time < min(starts) - _ROUNDING_SECONDS
        return None if is_forgotten and death not in pod.recorded else death
    if death.kind is DeathKind.OOM_KILL:
        return None
    # The other kinds end a process with an exception or a SIGBUS.
    has_other_cause = pod.disrupted or run.oom_killed or run.exit_code in (0, _SIGKILLED, _SIGTERMINATED)
    return None if has_other_cause and run.ended - death.time <= _TEARDOWN_SECONDS else death


def _is_covered(death: DeathSummary, seen: Sequence[DeathSummary], pod: PodEvidence) -> bool:
    """Whether an agent has told of this death that the kubelet reports."""
    kills = [one for one in seen if one.kind is DeathKind.OOM_KILL and in_container(one, death.container)]
    run = _run_of(death, pod) if death.container else None
    if not run:
        return any(abs(one.time - death.time) <= _NOTICE_SECONDS for one in kills)
    # A container that lives on after the kill of a worker still ends as OOMKilled, however much later.
    earliest = death.time - _TEARDOWN_SECONDS if run.exit_code == _SIGKILLED else 0
    return any(_run_of(one, pod) == run and one.time >= earliest for one in kills)


def _is_pending(death: DeathSummary, pod: PodEvidence, now: float) -> bool:
    if pod.is_final or death in pod.recorded or now - death.time >= WAIT_SECONDS:
        return False
    return death.from_kubelet or not (death.certain or _run_of(death, pod))


def _from_status(pod: PodEvidence, hears_agent: bool) -> Iterator[DeathSummary]:
    """The deaths that the status shows by itself."""
    for run in pod.runs:
        # A sidecar that cannot be heard has exported the kill of a worker itself, and knows when that was.
        if run.ended and run.oom_killed and (hears_agent or run.exit_code == _SIGKILLED):
            pattern, explanation, next_step = _explain_kill(run, run.ended - run.started, hears_agent)
            death = DeathSummary(run.ended, DeathKind.OOM_KILL, pattern, container=run.container)
            yield death._replace(explanation=f"The kubelet {explanation}", next_step=next_step, from_kubelet=True)
    if pod.evicted:
        yield DeathSummary(
            pod.evicted,
            DeathKind.OOM_KILL,
            Pattern.NEIGHBOUR,
            certain=False,
            explanation="The kubelet evicted the pod, because its node was low on memory.",
            next_step="Raise the pod's memory request to what it uses: pods above their request are evicted first.",
            from_kubelet=True,
        )


def _explain_kill(run: ContainerRun, age: float, hears_agent: bool) -> tuple[Pattern | None, str, str]:
    """The pattern, the explanation and the next step of an OOM kill that no agent has told of."""
    if run.growth:
        return Pattern.LEAK, f"reported the kill, after this growth: {run.growth}.", "Find the leak before a retry."
    if hears_agent and age <= _STARTING_SECONDS:
        explanation = f"reported the kill {format_duration(age)} after its start, before it was seen to level off."
        return Pattern.TOO_SMALL, explanation, "Raise the container's memory limit, or load less at the start."
    explanation = f"reported it as OOMKilled after a run of {format_duration(age)}."
    return None, explanation, "See the job's dashboard or the agent's log for what its memory was doing."
