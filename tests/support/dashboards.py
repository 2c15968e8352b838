"""The committed dashboards, and what Grafana would ask and show for them."""

import json
import re
import subprocess

from tests.support import needs
from tests.support.live import ROOT


def load(name):
    return json.loads((ROOT / f"grafana/memslope-{name}.json").read_text())


def panels(name):
    return {panel["title"]: panel for panel in load(name)["panels"] if panel["type"] != "row"}


def fill(expression, variables):
    """Unless they are given, the time range is 6 h and any job may have died."""
    values = {"__range": "21600s", "__range_s": "21600", "dead": ".*"} | variables
    return re.sub(r"\$([a-z_]+)", lambda match: values[match[1]], expression)


def through_grafana(panel, results):
    """`results` has the series of each query. Gives the `tables`, and the `units` that Grafana knows."""
    command = [needs.program("node"), ROOT / "tests/support/grafana/table.js"]
    done = subprocess.run(
        command, input=json.dumps({"panel": panel, "results": results}), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
