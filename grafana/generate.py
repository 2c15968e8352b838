"""Writes what is generated: the dashboards, here and in the chart, and the chart's rules as a plain file."""

import json
import subprocess
import textwrap
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana import fleet, job

ROOT = Path(__file__).parents[1]
_HEADING = (
    "# Written by `make generate` from the chart's rules and default values. docs/alerts.md tells how to use others.\n"
)


def dashboards() -> dict[Path, str]:
    files = {}
    for builder in fleet.build(), job.build():
        board = json.loads(JSONEncoder().encode(builder.build()))
        for number, panel in enumerate(board["panels"], 1):
            panel["id"] = number
        # The SDK would put these into a menu, out of sight.
        for control in *board["links"], *board.get("annotations", {}).get("list", ()):
            control.pop("placement", None)
        for directory in "grafana", "helm/memslope/dashboards":
            files[ROOT / directory / f"{board['uid']}.json"] = json.dumps(board, indent=2, sort_keys=True) + "\n"
    return files


def rules() -> dict[Path, str]:
    command = ["helm", "template", "memslope", str(ROOT / "helm/memslope"), "--kube-version=1.29.0"]
    command += ["--set=prometheusRule.enabled=true", "--show-only=templates/rules/prometheusrule.yaml"]
    rendered = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {ROOT / "examples/prometheus/rules.yml": _HEADING + textwrap.dedent(rendered.partition("\nspec:\n")[2])}


if __name__ == "__main__":
    for path, text in dashboards().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    for path, text in rules().items():
        path.write_text(text)
