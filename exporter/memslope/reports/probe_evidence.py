"""Puts what the probe has found into words: holders and what they gain, piles of threads, and why it declined."""

from typing import assert_never

from memslope.model import evidence as found
from memslope.model.heap import HolderGrowth, Refusal, RefusalReason
from memslope.reports.tense import Tense
from memslope.units import MIB, format_duration, format_size

_REFUSALS = {
    RefusalReason.HEADROOM: "there [is/was] too little room under the memory limit to take them safely",
    RefusalReason.PINNED: (
        "the job [has/had] pinned memory for a device, and before Linux 5.12 a copy of it is not safe"
    ),
    RefusalReason.REFUSED: "the kernel refused it a child process, as at a limit on PIDs or under strict overcommit",
    RefusalReason.BAD_SETTING: "MEMSLOPE_PROBE_MAX_PAUSE is not a number of seconds",
    RefusalReason.UNKNOWN_PYTHON: "it does not know this build of Python, and gives counters only",
    RefusalReason.UNSUPPORTED: "they need a 64-bit Python with ctypes, on x86-64 or Arm",
    RefusalReason.FAILED: "its last try failed",
}
_TYPES_NAMED_BY_ARRAYS = ("Tensor", "Parameter", "ArrayImpl", "ndarray", "list", "tuple", "dict", "OrderedDict", "int")


def describe(item: found.ProbeEvidence, tense: Tense = Tense.PRESENT) -> str:
    match item:
        case found.HolderGrew(conclusive=False):
            return f"{describe(item._replace(conclusive=True))}, which may not explain it"
        case found.HolderGrew(gain, seconds) | found.GarbageGrew(gain, seconds):
            return f"{_count_gain(gain)} in {format_duration(seconds)}, {_kept_by(item)}"
        case found.ThreadsGrew(pile_up, seconds):
            figures = f"+{pile_up.added:,} in {format_duration(seconds)}, to {pile_up.count:,}"
        case found.KeepsCompiling(compilations):
            figures = f"+{compilations.count:,} in the later half of the growth"
        case found.KeepsOpening(descriptors, seconds):
            figures = f"+{descriptors.count:,} in {format_duration(seconds)}"
        case _:
            return describe_without_figures(item, tense)
    return f"{describe_without_figures(item, tense)} ({figures})"


def describe_without_figures(item: found.ProbeEvidence, tense: Tense = Tense.PRESENT) -> str:
    match item:
        case found.HolderGrew() | found.GarbageGrew():
            return f"{_name_gain(item.gain)}, {_kept_by(item)}"
        case found.ThreadsGrew(pile_up):
            which = f"{pile_up.unit} that run `{pile_up.function}`" if pile_up.function else pile_up.unit
            return f"{which} {tense.render('[are/were] started and [do/did] not end')}"
        case found.KeepsCompiling(compilations):
            compiler = "JAX" if compilations.framework == "jax" else "torch.compile"
            return tense.render(f"{compiler} [compiles/compiled] ever more programs")
        case found.SecondHolder(gain, seconds):
            line = f", at {gain.location}" if gain.location else ""
            return f"also {describe(found.HolderGrew(gain, seconds, has_path=True))}{line}"
        case found.ProfilerIsOn(profiler):
            framework = "JAX" if profiler.framework == "jax" else "PyTorch"
            return tense.render(f"the {framework} profiler [is/was] on, and [keeps/kept] every event")
        case found.KeepsOpening():
            return tense.render("descriptors [are/were] opened and never closed")
        case found.InstancesGrew(name, added):
            return f"+{added:,} {name} objects, whose holder was not found"
        case found.ProbeDeclined(refusal):
            return f"the probe {tense.render('[takes/took]')} no heap snapshots, as {_why_declined(refusal, tense)}"
    assert_never(item)


def _why_declined(refusal: Refusal, tense: Tense) -> str:
    if refusal.reason is not RefusalReason.PAUSE:
        return tense.render(_REFUSALS[refusal.reason]) + (f" ({refusal.error})" if refusal.error else "")
    pause, cap = (f"{seconds or 0:.2g} s" for seconds in (refusal.pause, refusal.max_pause))
    stop = tense.render("[stop/have stopped]")
    return f"one would {stop} the job for about {pause}. MEMSLOPE_PROBE_MAX_PAUSE in its environment allows {cap}"


def _kept_by(item: found.HolderGrew | found.GarbageGrew) -> str:
    gain = item.gain
    if isinstance(item, found.HolderGrew):
        kind = "" if item.has_path and not gain.bounded else f"the {'bounded ' * gain.bounded}{gain.holder_type} "
        return f"held by {kind}`{gain.holder}`"
    through = f" through `{gain.holder}`" if gain.holder else ""
    condition = "" if item.collector_enabled else " while the collector is off"
    return f"unreachable, but kept by a reference cycle{through}{condition}"


def _name_gain(gain: HolderGrowth) -> str:
    """What was gained. The shape is left out, as it may differ from one snapshot to the next."""
    if gain.role == "traceback":
        return "the frames of an ever longer traceback"
    if gain.role == "rows":
        return "what its members have loaded"
    if gain.type == "size":
        return "one object that keeps getting larger"
    if gain.type == "graph":
        return "an undetached autograd graph"
    if not (arrays := gain.arrays):
        return f"{gain.type} objects"
    kind = "tensors" if arrays.type == "tensor" else "NumPy arrays"
    kind = f"views of larger {kind}" if 2 * gain.in_views > gain.host + gain.gpu else kind
    kind = f"{kind} in shared memory" if 2 * gain.in_shared > gain.host + gain.gpu else kind
    kind = f"{'scalar ' if arrays.shape == () else ''}{kind}{' with grad_fn' if arrays.grad_fn else ''}"
    return kind if gain.type in _TYPES_NAMED_BY_ARRAYS else f"{gain.type} objects with {kind}"


def _count_gain(gain: HolderGrowth) -> str:
    """Such as `+3,000 scalar tensors with grad_fn (float32, cuda:0, MseLossBackward0)`."""
    arrays, size = gain.arrays, gain.host + gain.gpu
    if gain.type == "size" or gain.role == "rows":
        return f"+{format_size(size)} in {_name_gain(gain) if gain.role in ('traceback', 'rows') else 'one object'}"
    if gain.type == "graph":
        return f"+{format_size(size)} in {_name_gain(gain)}"
    count = arrays.count if arrays and gain.type in _TYPES_NAMED_BY_ARRAYS else gain.count
    traits = []
    if arrays:
        traits = ["x".join(map(str, arrays.shape or ())), arrays.dtype, arrays.device, arrays.grad_fn]
    if size >= MIB and not gain.opaque:
        traits.append(f"{format_size(size)} in all")
    return f"+{count:,} {_name_gain(gain)}" + (f" ({known})" if (known := ", ".join(filter(None, traits))) else "")
