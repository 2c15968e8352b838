"""Finds the code in a report's sentences, for a view that can set it apart.

The sentences are plain text, as terminals, metrics and alerts show them too. Some code in them has backticks, and the
rest is known by its form. What a job has named is recognized first, so that it is never taken for either.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memslope.model.deaths import DeathSummary
from memslope.model.evidence import StoredText
from memslope.model.heap import Location
from memslope.model.issues import SourceIssue
from memslope.reports.advice import local_path

_OWN_WORDS = (StoredText, DeathSummary, SourceIssue)  # Records whose text is memslope's, and not the job's.
_OPTION = r"--[a-z][a-z-]*(?:=[\w:]+| (?:\d\w*|[A-Z]{3,})\b)?"
_FORMS = (
    rf"(?:kubectl memslope|memslope (?:run|agent|attach|analyze))(?: {_OPTION}| [A-Z]{{3,}}\b)*",
    rf"compute-sanitizer {_OPTION} full|memray {_OPTION}|{_OPTION}",
    r"[A-Za-z_]\w*=[\w:]*\w",  # A setting, such as num_workers=0
    r"[\w.]+\([\w=]*\)",  # A call
    r"[A-Z]+(?:_[A-Z]+)+\b",  # An environment variable
    r"/proc/PID/\w+|__getitem__|preprocess_logits_for_metrics|itertools\.cycle|jax\.jit|medium: Memory",
)
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)|“[^”]*”"""  # As notes give the names of columns and files.
_CODE = re.compile(rf"{_QUOTED}|`(?P<marked>[^`]+)`|(?<![\w./-])(?P<bare>{'|'.join(_FORMS)})")


class Span(NamedTuple):
    """A part of a sentence."""

    text: str
    is_code: bool = False


def code_spans(sentence: str, *records: object) -> list[Span]:
    """Split a sentence into text and code. `records` are what it was made from, and hold all of the job's text."""
    known = dict(_job_text(records))
    # The longest goes first, as a holder's path may begin with a name.
    literals = "|".join(re.escape(text) for text in sorted(known, key=len, reverse=True) if text in sentence)
    spans, position = [], 0
    for match in re.finditer(f"(?P<known>{literals or '(?!)'})|{_CODE.pattern}", sentence):
        code = match["marked"] or match["bare"]
        span = known[match[0]] if match["known"] else Span(code or match[0], is_code=bool(code))
        spans += [Span(sentence[position : match.start()]), span]
        position = match.end()
    return [span for span in (*spans, Span(sentence[position:])) if span.text]


def _job_text(records: Iterable[object]) -> Iterator[tuple[str, Span]]:
    """Each text in these records that could be misread, as a sentence would have it and as it is to be shown."""
    for record in records:
        if isinstance(record, Location):
            yield str(record), Span(str(record), is_code=True)
        elif isinstance(record, tuple) and not isinstance(record, _OWN_WORDS):
            yield from _job_text(record)
        elif isinstance(record, str) and ("`" in record or _CODE.search(record)):
            yield record, Span(record)
            yield from ((f"`{path}`", Span(path, is_code=True)) for path in (record, local_path(record)))
