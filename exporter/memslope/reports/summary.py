"""The few lines that end a run."""

from collections import Counter
from math import inf

from memslope.console import Console, Line
from memslope.detector.assessment import Verdict
from memslope.detector.downsampled_series import DownsampledSeries
from memslope.detector.replay_buffer import fitted_sustain
from memslope.model.findings import Finding, Findings
from memslope.reports import phrases
from memslope.units import MIB, format_duration

_MAX_ROWS = 12
_MAX_LEAK_LINES = 3
_SPARK_CELLS = 20
_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_LEAST_RANGE_SHARE, _LEAST_RANGE_BYTES = 0.05, 4 * MIB
_COLOURS = {Verdict.LEAKING: "red", Verdict.GROWING: "yellow"}


def print_summary(console: Console, findings: Findings, outcome: str) -> None:
    """`outcome` says how the run ended, such as `exited with status 0 after 3 h`."""
    verdict = findings.verdict
    own = phrases.worst_first(finding for finding in findings.shown if finding.reading.own)
    blocks = _BLOCKS if "utf" in console.encoding.lower() else _PLAIN_BLOCKS
    blind = phrases.blind_spots(findings)
    colour = _COLOURS.get(verdict, "yellow" if blind else None)
    lines: list[Line] = [(f"memslope: {outcome}. Verdict: {phrases.headline(findings)}.", colour)]
    if findings.time:
        lines += _table(own, findings, blocks, console.width)
        lines += _explanations(own, findings)
    if verdict is Verdict.LEAKING and findings.sustain == fitted_sustain(inf, findings.time):
        lasting = format_duration(findings.sustain or 0)
        lines.append((f"  The run was short, so {lasting} of growth counts as a leak. A long start-up does too.", None))
    lines += [(f"  {issue.message} {issue.fix}".rstrip(), "yellow") for issue in blind]
    console.write(lines)


def _table(own: list[Finding], findings: Findings, blocks: str, width: int) -> list[Line]:
    telling = [finding for finding in own if phrases.is_telling(finding)]
    folded = [finding for finding in findings.folded if phrases.is_telling(finding)]
    # The totals always get a row. The worst and the largest of the rest fill the table.
    totals = [finding for finding in telling if finding.reading.subject.pid is None][: _MAX_ROWS // 2]
    parts = [finding for finding in telling if finding not in totals][: _MAX_ROWS - len(totals)]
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
        phrases.who(finding.reading),
        f"gpu {subject.gpu}" if subject.gpu else subject.resource,
        sparkline(finding.run_summary.downsampled, length, blocks) if finding.run_summary else "",
        phrases.size(finding),
        "" if assessment.onset is None else phrases.rate(finding),
        assessment.verdict,
    )


def _explanations(own: list[Finding], findings: Findings) -> list[Line]:
    top = [finding for finding in own if finding.assessment.verdict is findings.verdict and finding.assessment.peaks]
    keys = {finding.reading.key for finding in top}
    top = [finding for finding in top if finding.reading.member_of not in keys]
    lines: list[Line] = [(f"  {phrases.growth(finding)}.", None) for finding in top[:_MAX_LEAK_LINES]]
    if top:
        lines.insert(1, (f"    ({'; '.join(phrases.details(top[0]))})", None))
    lines += _causes(own)
    former = [
        (finding, text)
        for finding in own
        if findings.verdict is not Verdict.LEAKING and (text := phrases.history(finding))
    ]
    for finding, text in former[:_MAX_LEAK_LINES]:
        lines.append(
            (f"  {phrases.who(finding.reading)}: {phrases.which_memory(finding.reading.subject)} {text}.", None)
        )
    attributed = {finding.reading.subject.gpu for finding in top}
    for finding in findings.shown:
        gpu = finding.reading.subject.gpu
        if not finding.reading.own and finding.assessment.verdict is Verdict.LEAKING and gpu not in attributed:
            text = f"  GPU {gpu} is filling up, but not provably through this job ({phrases.growth(finding)})."
            lines.append((f"{text} If the GPU is the job's own, pass --own-gpus {gpu}.", "yellow"))
    return lines


def _causes(own: list[Finding]) -> list[Line]:
    told = phrases.diagnosed(own)[:_MAX_LEAK_LINES]
    lines: list[Line] = []
    for finding, diagnosis in told:
        if len(told) > 1:
            lines.append((f"  {phrases.who(finding.reading)}, {phrases.which_memory(finding.reading.subject)}:", None))
        lines += [(f"{'  ' * min(len(told), 2)}{line}", None) for line in phrases.explanation(diagnosis)]
    return lines


def sparkline(downsampled: DownsampledSeries, length: float, blocks: str = _BLOCKS) -> str:
    """The width stands for the whole run. A small wobble is not stretched to full height."""
    peaks: dict[int, float] = {}
    for cell in downsampled.cells():
        place = min(_SPARK_CELLS - 1, int(cell.time / length * _SPARK_CELLS))
        peaks[place] = max(peaks.get(place, 0.0), cell.high)
    low, high = min(peaks.values()), max(peaks.values())
    scale = (len(blocks) - 1) / max(high - low, _LEAST_RANGE_SHARE * high, _LEAST_RANGE_BYTES)
    text, peak = " " * min(peaks), 0.0
    for place in range(min(peaks), max(peaks) + 1):
        peak = peaks.get(place, peak)
        text += blocks[round((peak - low) * scale)]
    return text.ljust(_SPARK_CELLS)


def _shorten(text: str, width: int) -> str:
    """The end has the rank and PID, so the cut is made in the name."""
    return text if len(text) <= width else f"{text[: width // 4]}~{text[-(width - width // 4 - 1) :]}"
