"""Gathers what goes on the HTML page, and renders page.html.jinja with it."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from memslope import __version__
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Severity
from memslope.model.samples import Basis, Resource, Scope
from memslope.reports import diagnosis, ordering, phrases
from memslope.reports.html import chart
from memslope.text import printable
from memslope.units import format_duration

_MAX_CURVES, _MAX_ROWS = 40, 200


def render_page(runs: Iterable[tuple[str | None, Findings]], outcome: str | None = None) -> str:
    """The whole page. Each run comes with the file that it was read from, or None."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
    described = [_describe(source, findings) for source, findings in runs]
    modules = {"frame": chart, "phrases": phrases, "words": diagnosis}
    return template.render(runs=described, outcome=outcome, version=__version__, **modules)


def _describe(source: str | None, findings: Findings) -> dict[str, Any]:
    """The template's variables for one run."""
    ordered = ordering.suspects_first(f for f in findings.shown if f.run_summary and ordering.is_worth_a_row(f))
    ordered.sort(key=lambda finding: not finding.reading.own)
    worst = ordered[0] if ordered and ordered[0].reading.own and ordered[0].grows else None
    serious = (issue for issue in findings.issues if issue.severity in (Severity.FAILING, Severity.LIMITED))
    issues = [f"{phrases.issue_message(issue, findings)} {issue.fix}" for issue in serious]
    return {
        "source": source and printable(source),
        "verdict": findings.verdict,
        "headline": _headline(worst, findings),
        "details": phrases.details(worst) if worst else [],
        "causes": ordering.diagnosed(ordered),
        "length": format_duration(findings.time),
        "sustain": format_duration(findings.sustain or 0),
        "host": _charts(ordered, Resource.HOST, findings.time) + _charts(ordered, Resource.SHM, findings.time),
        "gpu": _charts(ordered, Resource.GPU, findings.time),
        "rows": ordered[:_MAX_ROWS],
        "left_out": len(ordered[_MAX_ROWS:]) + len(findings.folded),
        "notes": [*issues, *(f"{note[0].upper()}{note[1:]}." for note in findings.notes)],
    }


def _headline(worst: Finding | None, findings: Findings) -> str:
    if worst is None:
        return f"The verdict is {phrases.headline(findings)}."
    leaks, owner, memory = worst.leaks, phrases.owner(worst), phrases.memory(worst)
    text = f"{owner} {'leaks' if leaks else 'gains'} {memory}"
    # A column's title is not always the name of something that can leak.
    if worst.is_imported:
        text = f"{memory[0].upper()}{memory[1:]} (“{owner}”) {'leaks' if leaks else 'grows'}"
    text += f" at {phrases.rate(worst).lstrip('+')} {phrases.since(worst)}"
    if prediction := phrases.forecast(worst):
        text += f", and is {prediction}" if phrases.is_at_limit(worst) else f", and will meet the {prediction}"
    return f"{text}." if leaks else f"{text}. The verdict is {phrases.headline(findings)}."


def _charts(findings: list[Finding], resource: Resource, length: float) -> list[chart.Chart]:
    """Totals and their parts differ too much in size to share a chart, and percentages cannot share one with sizes."""
    panels: dict[str, list[Finding]] = {}
    for finding in findings:
        reading = finding.reading
        if reading.subject.resource is resource:
            title = "By process" if reading.subject.scope in (Scope.PROCESS, Scope.GROUP) else "Totals"
            title = "/dev/shm" if resource is Resource.SHM else title
            panels.setdefault(f"{title}, in percent" if reading.basis == Basis.PERCENT else title, []).append(finding)
    return [chart.draw_chart(title, panels[title][:_MAX_CURVES], length) for title in sorted(panels, reverse=True)]
