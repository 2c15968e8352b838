"""The HTML report: one file, with no script and nothing to fetch. This gathers its text."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from memslope import __version__
from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Severity
from memslope.model.samples import Resource
from memslope.reports import death_phrases, diagnosis, ordering, phrases, risk_phrases
from memslope.reports.charts import draw_charts
from memslope.reports.code_spans import code_spans
from memslope.reports.limit_phrases import limit_sentences
from memslope.reports.tense import Tense, tense_of
from memslope.text import printable

_MAX_ROWS = 200
_MAX_OPEN_ROWS = 12  # Beyond these, stable series are folded away.


def render_page(runs: Iterable[tuple[str | None, Findings]], outcome: str | None = None) -> str:
    """The whole page. Each run comes with the file that it was read from, or None."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("html_report.jinja").read_text(encoding="utf-8"))
    described = [_describe(source, findings) for source, findings in runs]
    helpers = {"phrases": phrases, "words": diagnosis, "code_spans": code_spans, "tense_of": tense_of}
    return template.render(runs=described, outcome=outcome, version=__version__, **helpers)


def _describe(source: str | None, findings: Findings) -> dict[str, Any]:
    """The template's variables for one run."""
    ordered = ordering.suspects_first(f for f in findings.shown if f.run_summary and ordering.is_worth_a_row(f))
    ordered.sort(key=lambda finding: not finding.reading.own)
    worst = ordered[0] if ordered and ordered[0].reading.own and ordered[0].grows else None
    worst = None if phrases.rise_is_no_leak(findings) else worst
    headline, charts = _headline(worst, findings), draw_charts(ordered, findings)
    causes = [] if phrases.rise_is_no_leak(findings) else ordering.diagnosed(ordered)
    outlook = _outlook(worst, findings) if worst else []
    said = {*outlook, *(line for f, found in causes for line in diagnosis.evidence_lines(found, tense_of(f)))}
    rows = [(f, [line for line in risk_phrases.evidence(f) if line not in said]) for f in ordered[:_MAX_ROWS]]
    return {
        "source": source and printable(source),
        "verdict": findings.verdict,
        "headline": headline,
        "subjects": tuple(finding.subject for finding in findings.shown),
        **_remarks(findings, headline),
        "deaths": [(death, death_phrases.describe(death, findings)) for death in findings.deaths],
        "caught": death_phrases.caught_errors(findings),
        "limit": limit_sentences(findings.suggested_limit) if findings.suggested_limit else [],
        "outlook": outlook,
        "causes": causes,
        "length": phrases.run_span(findings, findings.time),
        "sustain": phrases.run_span(findings, findings.sustain or 0),
        "host": [chart for chart in charts if chart.resource is not Resource.GPU],
        "gpu": [chart for chart in charts if chart.resource is Resource.GPU],
        "rows": [row for number, row in enumerate(rows) if not _is_folded(number, row[0])],
        "folded_rows": [row for number, row in enumerate(rows) if _is_folded(number, row[0])],
        "left_out": len(ordered[_MAX_ROWS:]) + len(findings.folded),
    }


def _outlook(worst: Finding, findings: Findings) -> list[str]:
    """Whether the run would finish, and the job's risk, which may be of other memory than the headline is."""
    riskiest, lines = ordering.riskiest(findings.shown) or worst, [risk_phrases.by_steps(worst)]
    if (risk := risk_phrases.risk(riskiest)) and phrases.memory(riskiest) != phrases.memory(worst):
        lines.append(f"most at risk: {phrases.growth(riskiest)}")
    return list(filter(None, [*lines, risk]))


def _is_folded(row_number: int, finding: Finding) -> bool:
    is_part = finding.subject.pid is not None
    return row_number >= _MAX_OPEN_ROWS and is_part and finding.assessment.verdict is Verdict.STABLE


def _remarks(findings: Findings, headline: str) -> dict[str, list[str]]:
    """`caveats` qualify the verdict, and stand below it. `notes` end the page."""
    caveats, notes = [], []
    for issue in findings.issues:
        message = phrases.issue_message(issue, findings)
        if issue.is_blind_spot:
            caveats.append(issue.fix if message.rstrip(".") in headline else f"{message} {issue.fix}")
        elif issue.severity is Severity.LIMITED or issue.is_unsupported_gpu:
            notes.append(f"{message} {issue.fix}")
    # What a brief look cannot tell belongs with its verdict.
    (caveats if findings.joined_late else notes).extend(f"{_capitalized(note)}." for note in findings.notes)
    return {"caveats": list(filter(None, caveats)), "notes": notes}


def _headline(worst: Finding | None, findings: Findings) -> str:
    verdict = phrases.headline(findings)
    if findings.deaths:
        death = verdict.removeprefix(phrases.LEAKING_AND)
        if death == verdict:
            return f"{_capitalized(death)}."
        return f"{_growth(worst) if worst and worst.leaks else 'Memory leaked'}, and {death}."
    if worst is None:
        return f"The verdict is {verdict}."
    text = _growth(worst)
    if prediction := phrases.forecast(worst):
        verb = "is " if phrases.is_at_limit(worst) else "at that rate would meet the "
        text += f", and {prediction}" if tense_of(worst) is Tense.PAST else f", and {verb}{prediction}"
    return f"{text}." if worst.leaks else f"{text}. The verdict is {verdict}."


def _growth(finding: Finding) -> str:
    """Such as `train.py (pid 7) leaked host memory at 2.5 GiB/h from the start`."""
    owner, memory, render = phrases.owner(finding), phrases.memory(finding), tense_of(finding).render
    text = f"{owner} {render('[leaks/leaked]' if finding.leaks else '[gains/gained]')} {memory}"
    # A column's title is not always the name of something that can leak.
    if finding.is_imported:
        text = f"{_capitalized(memory)} (“{owner}”) {render('[leaks/leaked]' if finding.leaks else '[grows/grew]')}"
    return f"{text} at {phrases.rate(finding).lstrip('+')} {phrases.since(finding)}"


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
