"""The few lines that end a run."""

from collections import Counter
from collections.abc import Sequence

from memslope.outputs import phrases
from memslope.outputs.console import Console
from memslope.sources.gap import Severity
from memslope.trend.assessment import Verdict
from memslope.units import MIB, format_duration, format_rate
from memslope.watch.findings import Finding, Findings
from memslope.watch.sample import Resource

_MAX_ROWS = 12
_MAX_LEAK_LINES = 3
_SPARK_CELLS = 20
_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_LEAST_RANGE_SHARE, _LEAST_RANGE_BYTES = 0.05, 4 * MIB
_COLOURS = {Verdict.LEAKING: "red", Verdict.GROWING: "yellow"}
_HEADLINES = {
    Verdict.UNKNOWN: "unknown, as there were too few samples",
    Verdict.STABLE: "stable, no leak found",
    Verdict.GROWING: "growing, but too briefly or too unevenly to call it a leak",
    Verdict.LEAKING: "leaking",
}

Line = tuple[str, str | None]


def print_summary(console: Console, findings: Findings, outcome: str) -> None:
    """`outcome` says how the run ended, such as `exited with status 0 after 3 h`."""
    verdict = findings.verdict
    own = phrases.worst_first(finding for finding in findings.shown if finding.reading.own)
    blocks = _BLOCKS if "utf" in console.encoding.lower() else _PLAIN_BLOCKS
    lines: list[Line] = [(f"memslope: {outcome}. Verdict: {_HEADLINES[verdict]}.", _COLOURS.get(verdict))]
    if verdict is not Verdict.UNKNOWN:
        lines += _table(own, findings, blocks, console.width)
        lines += _explanations(own, findings)
    blind = [gap for gap in findings.gaps if gap.severity is Severity.FAILING or gap.reason == "starting"]
    lines += [(f"  {gap.message}", "yellow") for gap in blind]
    console.write(lines)


def _table(own: list[Finding], findings: Findings, blocks: str, width: int) -> list[Line]:
    telling = [finding for finding in own if _is_telling(finding)]
    folded = [finding for finding in findings.folded if _is_telling(finding)]
    # The totals always get a row. The worst and the largest of the rest fill the table.
    totals = [finding for finding in telling if finding.reading.subject.pid is None][: _MAX_ROWS // 2]
    parts = [finding for finding in telling if finding.reading.subject.pid is not None][: _MAX_ROWS - len(totals)]
    listed = phrases.worst_first([*totals, *parts])
    rows = [_row(finding, findings.time, blocks) for finding in listed]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if rows and width:
        widths[0] = max(12, min(widths[0], width - sum(widths[1:]) - 2 * len(widths)))
    lines: list[Line] = []
    for finding, row in zip(listed, rows, strict=True):
        cells = zip((_shorten(row[0], widths[0]), *row[1:]), "<<<>><", widths, strict=True)
        text = "  ".join(f"{cell:{align}{size}}" for cell, align, size in cells)
        lines.append((f"  {text.rstrip()}", _COLOURS.get(finding.assessment.verdict)))
    keys = {finding.reading.key for finding in listed}
    rest = Counter(f.assessment.verdict for f in (*telling, *folded) if f.reading.key not in keys)
    if rest:
        lines.append(("  and " + ", ".join(f"{count} more {verdict}" for verdict, count in rest.items()), None))
    return lines


def _row(finding: Finding, length: float, blocks: str) -> tuple[str, ...]:
    subject, assessment = finding.reading.subject, finding.assessment
    return (
        phrases.who(subject),
        f"gpu {subject.gpu}" if subject.gpu else subject.resource,
        sparkline(finding.outline, finding.lifetime or (0, length), length, blocks),
        phrases.size(finding),
        "" if assessment.onset is None else format_rate(assessment.slope or 0),
        assessment.verdict,
    )


def _explanations(own: list[Finding], findings: Findings) -> list[Line]:
    top = [finding for finding in own if finding.assessment.verdict is findings.verdict and finding.assessment.peaks]
    keys = {finding.reading.key for finding in top}
    top = [finding for finding in top if finding.reading.member_of not in keys]
    lines: list[Line] = [(f"  {phrases.growth(finding)}.", None) for finding in top[:_MAX_LEAK_LINES]]
    for finding in own:
        if finding.assessment.first_leaking is not None and not top and finding.reading.subject.pid is None:
            when = format_duration(finding.assessment.first_leaking)
            memory = phrases.which_memory(finding.reading.subject)
            lines.append((f"  The {memory} looked like a leak {when} into the run, and then levelled off.", None))
    attributed = {finding.reading.subject.gpu for finding in top}
    for finding in findings.shown:
        gpu = finding.reading.subject.gpu
        if not finding.reading.own and finding.assessment.verdict is Verdict.LEAKING and gpu not in attributed:
            text = f"  GPU {gpu} is filling up, but not provably through this job ({phrases.growth(finding)})."
            lines.append((f"{text} If the GPU is the job's own, pass --own-gpus {gpu}.", "yellow"))
    return lines


def sparkline(outline: Sequence[float], lifetime: tuple[float, float], length: float, blocks: str = _BLOCKS) -> str:
    """The width stands for the whole run. A small wobble is not stretched to full height."""
    if not outline or not length:
        return " " * _SPARK_CELLS
    first = min(_SPARK_CELLS - 1, round(lifetime[0] / length * _SPARK_CELLS))
    count = max(1, round(lifetime[1] / length * _SPARK_CELLS) - first)
    edges = [cell * len(outline) // count for cell in range(count + 1)]
    peaks = [max(outline[edges[cell] : max(edges[cell + 1], edges[cell] + 1)]) for cell in range(count)]
    low, high = min(peaks), max(peaks)
    scale = (len(blocks) - 1) / max(high - low, _LEAST_RANGE_SHARE * high, _LEAST_RANGE_BYTES)
    return (" " * first + "".join(blocks[round((peak - low) * scale)] for peak in peaks)).ljust(_SPARK_CELLS)


def _is_telling(finding: Finding) -> bool:
    """A worker's RSS is mostly its parent's, so its group speaks for it unless it leaks."""
    if finding.reading.member_of:
        return finding.assessment.verdict is Verdict.LEAKING
    return finding.reading.subject.resource is not Resource.SHM or max(finding.outline, default=0) >= MIB


def _shorten(text: str, width: int) -> str:
    """The end has the rank and PID, so the cut is made in the name."""
    return text if len(text) <= width else f"{text[: width // 4]}~{text[-(width - width // 4 - 1) :]}"
