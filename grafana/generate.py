"""`make generate`: writes the dashboards, the chart's blind spot matchers, and the chart's rules as a plain file."""

import json
import subprocess
import textwrap
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import blind_spots, fleet, job

ROOT = Path(__file__).parents[1]
_HEADING = (
    "# Written by `make generate` from the chart's rules and default values. docs/alerts.md tells how to use others.\n"
)


def dashboards() -> dict[Path, str]:
    """Each dashboard's JSON, once for import by hand and once in the chart."""
    files = {}
    for builder in fleet.build(), job.build():
        board = json.loads(JSONEncoder().encode(builder.build()))
        in_rows = [panel for row in board["panels"] for panel in row.get("panels", ())]
        for number, panel in enumerate(board["panels"] + in_rows, 1):
            panel["id"] = number
        # The SDK would put these into a menu, out of sight.
        for control in *board["links"], *board.get("annotations", {}).get("list", ()):
            control.pop("placement", None)
        for directory in "grafana", "helm/memslope/dashboards":
            files[ROOT / directory / f"{board['uid']}.json"] = json.dumps(board, indent=2, sort_keys=True) + "\n"
    return files


def matchers() -> dict[Path, str]:
    """The definition of a blind spot, as Helm templates for the alert rules."""
    text = "{{/* Written by `make generate` from SourceIssue.is_blind_spot in exporter/memslope/model/issues.py. */}}\n"
    for name, matcher in ("bySeverity", blind_spots.BY_SEVERITY), ("byReason", blind_spots.BY_REASON):
        text += '{{- define "memslope.blindSpots.' + name + '" }}' + matcher + "{{ end }}\n"
    return {ROOT / "helm/memslope/templates/rules/_blind_spot_matchers.tpl": text}


def rules() -> dict[Path, str]:
    """The chart's rules with default values, for a Prometheus without the operator."""
    command = ["helm", "template", "memslope", str(ROOT / "helm/memslope"), "--kube-version=1.29.0"]
    command += ["--set=prometheusRule.enabled=true", "--show-only=templates/rules/prometheusrule.yaml"]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {ROOT / "examples/prometheus/rules.yml": _HEADING + textwrap.dedent(rendered.partition("\nspec:\n")[2])}


if __name__ == "__main__":
    # In this order: the rules are rendered from the matchers.
    for generate in dashboards, matchers, rules:
        for path, text in generate().items():
            path.write_text(text)
