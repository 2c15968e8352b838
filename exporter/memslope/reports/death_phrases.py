"""Puts a death into words: what the memory had been doing, and what to do."""

import time
from collections.abc import Iterable, Mapping

from memslope.model.deaths import Course, Death, DeathSummary, Growth, Pattern, Spikes
from memslope.model.events import AllocationError, DeathKind
from memslope.model.findings import Findings
from memslope.model.samples import BYTES_PER_DESCRIPTOR, Role, Scope
from memslope.reports.death_summaries import headline
from memslope.reports.phrases import DESCRIPTOR_ADVICE, run_span
from memslope.units import format_duration, format_rate, format_size

_FRAGMENTED_SHARE = 0.15  # Of the reserve. With less unused, a better packing would not have helped much.
_SPIKE_ON_TOP_SHARE = 0.8
_HOURLY_RATE_SECONDS = 600  # Growth that lasted this long is given per hour, as in the alerts and dashboards.
_MEMORY = {
    DeathKind.OOM_KILL: "The job's host memory",
    DeathKind.GPU_OOM: "The job's GPU memory",
    DeathKind.SHM_FULL: "The job's use of /dev/shm",
    DeathKind.TOO_MANY_FILES: "Its number of open files",
}
_FIND_LEAK = "Find the leak in the next run: start it with the probe, or `memslope attach` to it while it grows."
_NEXT_STEPS: dict[DeathKind, dict[Pattern | None, str]] = {
    DeathKind.OOM_KILL: {
        Pattern.SPIKE: "Raise the memory limit, or shrink what ran then, such as an evaluation or a checkpoint.",
        Pattern.TOO_SMALL: "Raise the memory limit, or load less at once: fewer workers, or a memory-mapped data set.",
        Pattern.NEIGHBOUR: "Find what else took the memory. In a pod, reserve it: set the request to the limit.",
        None: "Look at the kernel's log (`dmesg`), which names the cgroup that ran out and what each process held.",
    },
    DeathKind.GPU_OOM: {
        Pattern.SPIKE: "Cap the size of a batch or a sequence, and evaluate under torch.no_grad() in small batches.",
        Pattern.TOO_SMALL: "Use a smaller batch, mixed precision, activation checkpointing, sharding or a larger GPU.",
        Pattern.NEIGHBOUR: "Find the GPU's other users with `nvidia-smi`, and give the job a GPU of its own.",
        None: "Use a smaller batch, and check with `nvidia-smi` that the job has the GPU to itself.",
    },
    DeathKind.SHM_FULL: {
        Pattern.NEIGHBOUR: "Find whose files fill /dev/shm, or give the job a /dev/shm of its own.",
        None: "Enlarge /dev/shm (--shm-size, or an emptyDir with medium: Memory), or use fewer DataLoader workers.",
    },
    DeathKind.TOO_MANY_FILES: {None: "Raise `ulimit -n`, or keep fewer files and shared tensors open at once."},
}


def summarize(death: Death, first_sample: float = 0.0) -> DeathSummary:
    """`first_sample` is the Unix time at which the death's own time begins."""
    if death.stored:
        return death.stored
    subject, limit = death.subject, death.course.limit
    return DeathSummary(
        first_sample + death.time,
        death.kind,
        death.pattern,
        death.certain,
        subject.container,
        process=subject.name if subject.scope is Scope.PROCESS else None,
        pid=subject.pid,
        rank=subject.rank,
        gpu=subject.gpu,
        explanation=" ".join(_explanation(death)),
        next_step=_next_step(death),
        limit_bytes=None if death.kind is DeathKind.TOO_MANY_FILES else limit,
        may_be_load=_may_be_load(death),
    )


def summarize_once(
    deaths: Iterable[Death], known: Mapping[Death, DeathSummary], now: float
) -> dict[Death, DeathSummary]:
    """The summaries of a live job's deaths, `now` seconds after its first sample. A known one keeps its Unix time."""
    return {death: known.get(death) or summarize(death, time.time() - now) for death in deaths}


def describe(death: Death, findings: Findings) -> list[str]:
    """Who died when, what the memory had been doing, any doubt, and the next step, as a paragraph each."""
    summary = summarize(death)
    when = f"{run_span(findings, death.time)} into the {'watch' if findings.joined_late else 'run'}"
    if death.stored:  # Its job may have had many runs.
        when = time.strftime("at %Y-%m-%d %H:%M UTC", time.gmtime(summary.time))
    pattern = f" Pattern: {death.pattern}." if death.pattern else ""
    step = summary.next_step and f"Next: {summary.next_step}"
    return list(filter(None, [f"{headline(summary)}, {when}.{pattern}", summary.explanation, doubt(death), step]))


def caught_errors(findings: Findings) -> str | None:
    if not (count := findings.caught_gpu_errors):
        return None
    return f"The job caught {count:,} GPU out-of-memory {'error' if count == 1 else 'errors'} and went on."


def _explanation(death: Death) -> list[str]:
    sentences = _course(death)
    if death.error and (error := _error(death.error)):
        sentences.append(error)
    if death.subject.role is Role.WORKER:
        sentences.append("The process was a worker, such as a DataLoader's.")
    if death.is_guess:
        sentences.append("Several processes ended together, and this was the largest.")
    return sentences


def _course(death: Death) -> list[str]:
    course, kind = death.course, death.kind
    starting = f"The job was still starting, at an age of {format_duration(course.age or 0)}"
    if not course.limit:
        return [f"{starting}." if death.pattern is Pattern.TOO_SMALL else "No sample shows it coming."]
    memory, limit, peak = _MEMORY[kind], _amount(kind, course.limit), _amount(kind, course.peak or 0)
    level = None if course.level is None else _amount(kind, course.level)
    others = _amount(kind, course.others) if course.others and _others_matter(course) else None
    shared = f", of which others held {others}" if others else ""
    if death.pattern is Pattern.LEAK and course.growth:
        growth = course.growth
        sentences = [f"{memory} had grown {_growth(kind, growth)}, to {peak} of {limit}{shared}{_holder(growth)}."]
        if (course.level or 0) + growth.slope * growth.seconds / 10 < _SPIKE_ON_TOP_SHARE * (course.peak or 0):
            sentences.append(f"Between spikes it was at {level}, so a spike on top of the leak was fatal.")
        if _may_be_load(death):
            sentences.append("As that was from its start, a load that does not fit would look the same.")
        return sentences
    if death.pattern is Pattern.TOO_SMALL:
        return [f"{starting}, and never levelled off. The limit was {limit}{shared}."]
    if death.pattern is Pattern.NEIGHBOUR:
        own = f"{memory} was level at {level}" if level else f"{memory} came to {peak}"
        if others:
            return [f"{own}. Others held {others} or more of the {limit} that they shared."]
        return [f"{own}, of a limit of {limit}. Something else in a shared cgroup, or on the node, took the memory."]
    if death.pattern is None:
        return [f"{memory} was level at {level} of {limit}{shared}. No figure tells if it or a neighbour spiked."]
    within = format_duration(max(0.1, course.rise_seconds or 0))
    if death.error and death.error.requested and (course.peak or 0) < _SPIKE_ON_TOP_SHARE * course.limit:
        sentences = [f"{memory} was level at {level} of {limit}{shared}, until one allocation did not fit."]
    else:
        sentences = [f"{memory} was level at {level}, and met the limit of {limit} within {within}{shared}."]
    return sentences + _before_the_spike(kind, course)


def _before_the_spike(kind: DeathKind, course: Course) -> list[str]:
    sentences = [_spikes(kind, course.spikes)] if course.spikes else []
    if course.growth:
        return [*sentences, f"It had also grown {_growth(kind, course.growth)}, which was not the most of it."]
    if course.drift:
        return [*sentences, f"Its level had also risen by {_amount(kind, course.drift)}, too unevenly to call a leak."]
    return [*sentences, "Not a leak."]


def _may_be_load(death: Death) -> bool:
    growth = death.course.growth
    return bool(growth and growth.may_be_load and not growth.cause)


def _others_matter(course: Course) -> bool:
    return (course.others or 0) >= 0.1 * (course.limit or 0)


def _amount(kind: DeathKind, size: float) -> str:
    return f"{size / BYTES_PER_DESCRIPTOR:,.0f}" if kind is DeathKind.TOO_MANY_FILES else format_size(size)


def _growth(kind: DeathKind, growth: Growth) -> str:
    rate = format_rate(growth.slope).lstrip("+")
    if growth.seconds >= _HOURLY_RATE_SECONDS:
        rate = f"{format_size(growth.slope * 3600)}/h"
    if kind is DeathKind.TOO_MANY_FILES:
        count = growth.slope / BYTES_PER_DESCRIPTOR
        rate = f"{count:,.0f} a second" if count >= 2 else f"{count * 3600:,.0f} an hour"
    return f"by {rate} for {format_duration(growth.seconds)}"


def _holder(growth: Growth) -> str:
    text = f", held by `{growth.holder}`" if growth.holder else f", as {growth.cause}" if growth.cause else ""
    return f"{text} ({growth.location})" if growth.location else text


def _spikes(kind: DeathKind, spikes: Spikes) -> str:
    height = _amount(kind, spikes.last_height)
    if spikes.period:
        return f"Like spikes came every {format_duration(spikes.period)}, the last to {height}."
    if spikes.number == 1:
        return f"One spike before it went to {height}."
    return f"{spikes.number} spikes came before it, the last to {height}."


def _error(error: AllocationError) -> str | None:
    where = f" at {error.location}" if error.location else ""
    if error.requested is None and error.allocated is None:
        return f"The error was raised{where}." if where else None
    text = f"It asked for {format_size(error.requested) if error.requested else 'more'}{where}"
    if error.allocated is not None:
        text += f", with {format_size(error.allocated)} allocated"
        text += f" of {format_size(error.reserved)} reserved" if error.reserved else ""
    return text + ("." if error.free is None else f", and {format_size(error.free)} free on the GPU.")


def doubt(death: Death) -> str | None:
    """Why a death is only likely."""
    if death.certain or death.stored:
        return None
    if death.kind is DeathKind.OOM_KILL:
        return "The kernel counted an OOM kill at that moment, which may have been another program's."
    if death.error:
        return "The job caught that error, and failed soon after."
    return "It ended just as that was full. Its own error, which only the probe can see, was not seen."


def _next_step(death: Death) -> str:
    growth, error = death.course.growth, death.error
    if death.pattern is Pattern.LEAK and growth:
        if growth.holder or growth.location:
            return f"Fix the leak at {growth.location or f'`{growth.holder}`'}. More room only buys time."
        if growth.cause:
            return f"Fix the leak, whose cause is {growth.cause}. More room only buys time."
        return DESCRIPTOR_ADVICE if death.kind is DeathKind.TOO_MANY_FILES else _FIND_LEAK
    steps = _NEXT_STEPS[death.kind]
    step = steps.get(death.pattern, steps[None])
    if error and error.reserved and error.allocated is not None and death.pattern is not Pattern.NEIGHBOUR:
        unused = error.reserved - error.allocated
        if unused >= max(error.requested or 0, _FRAGMENTED_SHARE * error.reserved):
            return f"The unused reserve is in pieces: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. Or: {step}"
    return step
