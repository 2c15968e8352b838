"""The terminal summary of a finished run: its verdict, a table of its series, and what explains their growth."""

from collections import Counter
from math import inf

from memslope.console import Console, Line
from memslope.detector.assessment import Verdict
from memslope.detector.replay_buffer import DownsampledSeries, fitted_sustain
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason
from memslope.model.samples import Resource
from memslope.reports import death_phrases, ordering, phrases, risk_phrases
from memslope.reports.diagnosis import explanation
from memslope.reports.limit_phrases import limit_sentences
from memslope.reports.tense import tense_of
from memslope.units import MIB

_MAX_ROWS = 12
_MAX_LEAK_LINES = _MAX_DEATHS = 3
_SPARK_CELLS = 20
_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_MIN_RANGE_SHARE, _MIN_RANGE_BYTES = 0.05, 4 * MIB  # So that a sparkline does not stretch noise to full height.
_LATE_SHARE = 0.6
_IMPORTS_SECONDS = 60.0  # A short run is judged anew at its end, and its imports then pass for a leak for a moment.
_COLOURS = {Verdict.LEAKING: "red", Verdict.GROWING: "yellow"}


def print_summary(console: Console, findings: Findings, outcome: str) -> None:
    """Write the summary. `outcome` says how the run ended, such as `exited with status 0 after 3 h`."""
    console.write(summary_lines(console, findings, outcome))


def summary_lines(console: Console, findings: Findings, outcome: str) -> list[Line]:
    """The summary, in the width and the characters that a console has."""
    verdict = findings.verdict
    own = ordering.suspects_first(finding for finding in findings.shown if finding.reading.own)
    blocks = _BLOCKS if "utf" in console.encoding.lower() else _PLAIN_BLOCKS
    blind = findings.blind_spots
    colour = "red" if findings.deaths else _COLOURS.get(verdict, "yellow" if blind else None)
    lines: list[Line] = [(f"memslope: {outcome}. Verdict: {phrases.headline(findings)}.", colour)]
    lines += _deaths(findings)
    if findings.time:
        lines += _table(own, findings, blocks, console.width)
        lines += [] if phrases.rise_is_no_leak(findings) else _explanations(own, findings)
    if findings.time and not (findings.joined_late or findings.deaths) and (caveat := _short_run_caveat(own, findings)):
        lines.append((f"  {caveat}", None))
    if caught := death_phrases.caught_errors(findings):
        lines.append((f"  {caught}", "yellow"))
    if findings.suggested_limit:
        lines.append((f"  {' '.join(limit_sentences(findings.suggested_limit))}", None))
    issues = [
        issue
        for issue in findings.issues
        if issue in blind or issue.reason is Reason.NOT_ATTACHED or issue.is_unsupported_gpu
    ]
    lines += [(f"  {phrases.issue_message(issue, findings)} {issue.fix}".rstrip(), "yellow") for issue in issues]
    if findings.joined_late:
        lines += [(f"  {note[0].upper()}{note[1:]}.", None) for note in findings.notes]
    return lines


def _deaths(findings: Findings) -> list[Line]:
    earlier = len(findings.deaths) - _MAX_DEATHS
    lines: list[Line] = [(f"  Of {len(findings.deaths)} deaths, the last {_MAX_DEATHS}:", "red")] * (earlier > 0)
    for death in findings.deaths[-_MAX_DEATHS:]:
        who, *rest = death_phrases.describe(death, findings)
        lines += [(f"  {who}", "red"), *((f"    {text}", None) for text in rest)]
    return lines


def _short_run_caveat(own: list[Finding], findings: Findings) -> str | None:
    """What the verdict on a short run may have wrong, as a start-up and a leak both climb for most of it."""
    sustain, length = findings.sustain or 0, findings.time
    if findings.verdict is Verdict.LEAKING and sustain == fitted_sustain(inf, length):
        lasting = phrases.run_span(findings, sustain)
        return f"The run was short, so {lasting} of growth counts as a leak. A start-up that lasts to its end does too."
    is_short = sustain in (fitted_sustain(inf, length), fitted_sustain(inf, length - (findings.work_began or 0)))
    if findings.verdict is Verdict.STABLE and is_short and any(map(_climbed_until_late, own)):
        return "Memory rose for most of this short run, which is taken for its start-up. A longer run would tell."
    return None


def _climbed_until_late(finding: Finding) -> bool:
    """Whether a series doubled, and was not near its last level until late in its run."""
    cells = finding.run_summary.downsampled.cells() if finding.run_summary else []
    level = finding.reading.bytes
    if not cells or finding.subject.pid is not None or level - cells[0].high < max(level / 2, _MIN_RANGE_BYTES):
        return False
    reached = next((cell.time for cell in cells if cell.high >= (1 - _MIN_RANGE_SHARE) * level), 0.0)
    return reached > _LATE_SHARE * cells[-1].time


def _table(own: list[Finding], findings: Findings, blocks: str, width: int) -> list[Line]:
    candidates = [finding for finding in own if ordering.is_worth_a_row(finding)]
    folded = [finding for finding in findings.folded if ordering.is_worth_a_row(finding)]
    # The totals always get a row. The worst and the largest of the rest fill the table.
    totals = [finding for finding in candidates if finding.subject.pid is None][: _MAX_ROWS // 2]
    parts = [finding for finding in candidates if finding not in totals][: _MAX_ROWS - len(totals)]
    listed = ordering.worst_first([*totals, *parts])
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
    rest = Counter(f.assessment.verdict for f in (*candidates, *folded) if f.reading.key not in keys)
    if rest:
        lines.append(("  and " + ", ".join(f"{count} more {verdict}" for verdict, count in rest.items()), None))
    return lines


def _row(finding: Finding, length: float, blocks: str) -> tuple[str, ...]:
    memory = f"gpu {finding.subject.gpu}" if finding.subject.gpu else finding.subject.resource
    curve = sparkline(finding.run_summary.downsampled, length, blocks) if finding.run_summary else ""
    rate = phrases.rate(finding) if finding.grows else ""
    return phrases.owner(finding), memory, curve, phrases.size(finding), rate, finding.assessment.verdict


def _explanations(own: list[Finding], findings: Findings) -> list[Line]:
    """The worst growth and its causes, leaks that are over, and GPUs that fill through no known process."""
    worst = ordering.without_members([f for f in own if f.grows and f.assessment.verdict is findings.verdict])
    texts = [f"{risk_phrases.growth_and_outlook(finding)}." for finding in worst[:_MAX_LEAK_LINES]]
    if worst:
        texts.insert(1, f"  ({'; '.join(phrases.details(worst[0]))})")
    riskiest = ordering.riskiest(own)
    if riskiest and (risk := risk_phrases.risk(riskiest)):
        texts.append(f"{risk[0].upper()}{risk[1:]}.")
    diagnosed = ordering.diagnosed(own)[:_MAX_LEAK_LINES]
    if any(finding.counts_descriptors for finding in worst) and not any(found.cause for _, found in diagnosed):
        texts.append(f"Next: {phrases.DESCRIPTOR_ADVICE}")
    for finding, diagnosis in diagnosed:
        if len(diagnosed) > 1:
            texts.append(f"{phrases.owner(finding)}, {phrases.memory(finding)}:")
        texts += [f"  {line}" if len(diagnosed) > 1 else line for line in explanation(diagnosis, tense_of(finding))]
    if findings.verdict is not Verdict.LEAKING:
        past = [f for f in own if phrases.former_leak(f) or (f.assessment.first_leaking or 0) > _IMPORTS_SECONDS]
        former = [f"{phrases.owner(f)}: {phrases.memory(f)} {text}." for f in past if (text := phrases.history(f))]
        texts += former[:_MAX_LEAK_LINES]
    lines: list[Line] = [(f"  {text}", None) for text in texts]
    attributed = {finding.subject.gpu for finding in worst}
    for finding in findings.shown:
        if finding.reading.own or not finding.leaks:
            continue
        filling = tense_of(finding).render("[is/was] filling up, but that may [be/have been]")
        if finding.subject.resource is Resource.SHM:
            text = f"  /dev/shm {filling} another program's files ({phrases.growth(finding)})."
            lines.append((text, "yellow"))
        elif (gpu := finding.subject.gpu) not in attributed:
            text = f"  GPU {gpu} {filling} another job's memory ({phrases.growth(finding)})."
            lines.append((f"{text} If the GPU is the job's own, pass --own-gpus {gpu}.", "yellow"))
    return lines


def sparkline(downsampled: DownsampledSeries, length: float, blocks: str = _BLOCKS) -> str:
    """A series as one row of blocks, whose width stands for the whole run."""
    peaks: dict[int, float] = {}
    for cell in downsampled.cells():
        place = min(_SPARK_CELLS - 1, int(cell.time / length * _SPARK_CELLS))
        peaks[place] = max(peaks.get(place, 0.0), cell.high)
    low, high = min(peaks.values()), max(peaks.values())
    scale = (len(blocks) - 1) / max(high - low, _MIN_RANGE_SHARE * high, _MIN_RANGE_BYTES)
    text, peak = " " * min(peaks), 0.0
    for place in range(min(peaks), max(peaks) + 1):
        peak = peaks.get(place, peak)
        text += blocks[round((peak - low) * scale)]
    return text.ljust(_SPARK_CELLS)


def _shorten(text: str, width: int) -> str:
    """Cut text to a width in its middle, as its end has the rank and the PID."""
    return text if len(text) <= width else f"{text[: width // 4]}~{text[-(width - width // 4 - 1) :]}"
