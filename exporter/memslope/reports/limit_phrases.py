"""A suggested limit in words and as JSON."""

from typing import Any

from memslope.analysis.limit_suggestion import CLOSE_SHARE, MARGIN, MIN_MARGIN_BYTES
from memslope.model.deaths import LimitBasis, LimitSuggestion
from memslope.units import GIB, MIB, format_size


def quantity(size: int) -> str:
    """A size as a manifest has it, such as `12Gi`."""
    return f"{size // GIB}Gi" if size % GIB == 0 else f"{-(-size // MIB)}Mi"


def limit_sentences(suggestion: LimitSuggestion) -> list[str]:
    """The suggestion with its reason, and then what is wrong with the present limit."""
    need, value = format_size(suggestion.need), quantity(suggestion.bytes)
    added = f"{MARGIN:.0%}" if MARGIN * suggestion.need >= MIN_MARGIN_BYTES else format_size(MIN_MARGIN_BYTES)
    margin = f"plus {added}, rounded up"
    text = {
        LimitBasis.PEAK: f"{value}, which is the peak of {need} {margin}",
        LimitBasis.LEAK_TO_END: f"{value}, which is the {need} that the leak would reach by the run's end, {margin}",
        LimitBasis.MORE_THAN: f"more than {need}, at which it was killed. Try {value}, which is that {margin}",
    }[suggestion.basis]
    sentences = [f"Suggested host memory limit: {text}."]
    if suggestion.leaks:
        sentences.append("As it leaked, a longer run needs more.")
    elif suggestion.cut_short:
        sentences.append("The run ended early, so a whole one may need more.")
    if suggestion.estimated:
        sentences.append("That peak fell between two samples, and is rough unless the job has a cgroup of its own.")
    limit = format_size(suggestion.limit or 0)
    if suggestion.close_peaks:
        sentences.append(f"{suggestion.close_peaks} peaks came within {1 - CLOSE_SHARE:.0%} of the limit of {limit}.")
    if suggestion.oversized and suggestion.limit:
        sentences.append(f"The limit of {limit} is {suggestion.limit / max(1, suggestion.need):.1f} times the peak.")
    return sentences


def limit_fields(suggestion: LimitSuggestion | None) -> dict[str, Any]:
    """The two keys that a JSON report has for it."""
    details = suggestion and {
        "basis": suggestion.basis,
        "need_bytes": suggestion.need,
        "margin_bytes": suggestion.bytes - suggestion.need,
        "limit_bytes": suggestion.limit,
        "close_peaks": suggestion.close_peaks,
        "oversized": suggestion.oversized,
        "text": " ".join(limit_sentences(suggestion)),
    }
    return {"suggested_limit_bytes": suggestion and suggestion.bytes, "suggested_limit": details}
