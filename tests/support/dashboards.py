"""The committed dashboards, and what Grafana would ask and show for them."""

import json
import re
import subprocess

from tests.support import needs
from tests.support.chart import named
from tests.support.live import ROOT


def load(name):
    return json.loads((ROOT / f"grafana/memslope-{name}.json").read_text())


def provisioned(objects, name):
    """A dashboard as it is among the chart's rendered objects."""
    return json.loads(named(objects, "ConfigMap", "memslope-dashboards")["data"][f"memslope-{name}.json"])


def panels(name):
    return panels_of(load(name))


def panels_of(board):
    """By title, with those in collapsed rows."""
    return {panel["title"]: panel for entry in board["panels"] for panel in entry.get("panels", [entry])}


def constants(board):
    return {entry["name"]: entry["query"] for entry in board["templating"]["list"] if entry["type"] == "constant"}


def fill(expression, variables):
    """Unless they are given, the time range is 6 h, any job may have died, and the constants have their defaults."""
    values = {"__range": "21600s", "__range_s": "21600", "dead": ".*"} | constants(load("fleet")) | variables
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], expression)


def listed_by(variable):
    """The selector and the label whose values a query variable offers."""
    return re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()


def result_query(variable):
    """The expression of a variable that lists a query's result, or None for one that lists a label's values."""
    match = re.fullmatch(r"query_result\((.*)\)", variable["query"])
    return match and match[1]


def result_options(variable, result):
    """The text of each value that such a variable's regular expression finds in the series of `result`."""
    pattern = variable["regex"].removeprefix("/").removesuffix("/g").replace("(?<", "(?P<")
    options = {}
    for series in result:
        line = ",".join(f'{label}="{value}"' for label, value in series["metric"].items())
        groups = {match.lastgroup: match[match.lastgroup] for match in re.finditer(pattern, line)}
        options[groups["value"]] = groups["text"]
    return options


def through_grafana(panel, results):
    """`results` has the series of each query. Gives the `tables`, and the `units` that Grafana knows."""
    command = [needs.program("node"), ROOT / "tests/support/grafana/table.js"]
    done = subprocess.run(
        command, input=json.dumps({"panel": panel, "results": results}), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
