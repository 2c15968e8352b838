"""What goes on the page, and in which order."""

from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from memslope import __version__
from memslope.detector.assessment import Verdict
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Severity
from memslope.model.samples import Basis, Resource, Scope
from memslope.reports import phrases
from memslope.reports.html import chart
from memslope.text import printable
from memslope.units import format_duration

_MOST_CURVES, _MOST_ROWS = 40, 200


def render_page(runs: Iterable[tuple[str | None, Findings]], outcome: str | None = None) -> str:
    """Each run comes with the file that it was read from, or None."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
    described = [_describe(source, findings) for source, findings in runs]
    return template.render(runs=described, outcome=outcome, version=__version__, frame=chart, say=phrases)


def _describe(source: str | None, findings: Findings) -> dict[str, Any]:
    ordered = phrases.worst_first(
        finding for finding in findings.shown if finding.run_summary and phrases.is_telling(finding)
    )
    ordered.sort(key=lambda finding: not finding.reading.own)
    lead = ordered[0] if ordered and ordered[0].reading.own and ordered[0].assessment.peaks else None
    issues = [
        f"{issue.message} {issue.fix}"
        for issue in findings.issues
        if issue.severity in (Severity.FAILING, Severity.LIMITED)
    ]
    return {
        "source": source and printable(source),
        "verdict": findings.verdict,
        "sentence": _sentence(lead, findings),
        "details": phrases.details(lead) if lead else [],
        "causes": phrases.diagnosed(ordered),
        "length": format_duration(findings.time),
        "sustain": format_duration(findings.sustain or 0),
        "host": _charts(ordered, Resource.HOST, findings.time) + _charts(ordered, Resource.SHM, findings.time),
        "gpu": _charts(ordered, Resource.GPU, findings.time),
        "rows": ordered[:_MOST_ROWS],
        "left_out": len(ordered[_MOST_ROWS:]) + len(findings.folded),
        "notes": [*issues, *(f"{note[0].upper()}{note[1:]}." for note in findings.notes)],
    }


def _sentence(lead: Finding | None, findings: Findings) -> str:
    if lead is None:
        return f"The verdict is {phrases.headline(findings)}."
    leaks = lead.assessment.verdict is Verdict.LEAKING
    who, memory = phrases.who(lead.reading), phrases.which_memory(lead.reading.subject)
    text = f"{who} {'leaks' if leaks else 'gains'} {memory}"
    # A column's title is not always the name of something that can leak.
    if lead.reading.basis in (Basis.FILE, Basis.PERCENT):
        text = f"{memory[0].upper()}{memory[1:]} (“{who}”) {'leaks' if leaks else 'grows'}"
    text += f" at {phrases.rate(lead).lstrip('+')} {phrases.since(lead)}"
    if prediction := phrases.forecast(lead):
        text += f", and is {prediction}" if prediction.startswith("at ") else f", and will meet the {prediction}"
    return f"{text}." if leaks else f"{text}. The verdict is {phrases.headline(findings)}."


def _charts(findings: list[Finding], resource: Resource, length: float) -> list[chart.Chart]:
    """Totals and their parts differ too much in size to share a chart, and percentages cannot share one with sizes."""
    panels: dict[str, list[Finding]] = {}
    for finding in findings:
        reading = finding.reading
        if reading.subject.resource is resource:
            title = "By process" if reading.subject.scope in (Scope.PROCESS, Scope.GROUP) else "Totals"
            title = "/dev/shm" if resource is Resource.SHM else title
            panels.setdefault(title + ", in percent" * (reading.basis == Basis.PERCENT), []).append(finding)
    return [chart.draw_chart(title, panels[title][:_MOST_CURVES], length) for title in sorted(panels, reverse=True)]
