"""Does for a dashboard what Grafana does before it draws: fills in variables, repeats panels and runs their queries."""

import math

from tests.support import dashboards

WIDTH = 1600
HEADING_HEIGHT = 52
ROW_HEIGHT, GAP, COLUMNS = 38, 8, 24
"""Of Grafana's grid."""
STEPS = 15, 30, 60, 120, 300
"""Seconds between a graph's points. Grafana rounds to such a value."""
DESCENDING = 2
"""Of a variable's `sort`."""


def _time(text, now):
    """Of a time such as `now-6h`."""
    return now + 3600 * int(text.removeprefix("now").removesuffix("h") or 0)


class View:
    """A dashboard as it would be opened at `now`, with the variables in `chosen` set."""

    def __init__(self, api, board, now, chosen):
        self._api, self._board, self._now = api, board, now
        self._start, self._end = (_time(board["time"][side], now) for side in ("from", "to"))
        seconds = self._end - self._start
        self._values = dashboards.constants(board) | {"__range": f"{seconds}s", "__range_s": str(seconds)}
        self._options, self._pickers = {}, {}
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                self._choose(variable, chosen.get(variable["name"]))

    def describe(self, *, open_rows):
        """What page.jsx draws."""
        entries = []
        for entry in self._board["panels"]:
            is_opened = open_rows and entry["type"] == "row"
            entries += [entry | {"collapsed": False}, *entry["panels"]] if is_opened else [entry]
        panels = [copy for panel in entries for copy in self._copies(panel)]
        height = max(panel["box"]["top"] + panel["box"]["height"] for panel in panels) + GAP
        times = {"start": self._start, "end": self._end, "now": self._now}
        return {"title": self._board["title"], "pickers": self._pickers, "panels": panels, "height": height, **times}

    def _choose(self, variable, value):
        name = variable["name"]
        options = sorted(
            self._list(variable).items(), key=lambda option: option[1], reverse=variable["sort"] == DESCENDING
        )
        self._options[name] = dict(options)
        self._values[name] = value or variable.get("allValue") or "|".join(self._options[name])
        if not variable.get("hide"):
            self._pickers[variable["label"]] = value or "All"

    def _list(self, variable):
        """The text of each of its values."""
        if expression := dashboards.result_query(variable):
            result = self._ask({"expr": expression, "instant": True}, self._values, step=None)
            return dashboards.result_options(variable, result)
        selector, label = dashboards.listed_by(variable)
        span = {"match[]": dashboards.fill(selector, self._values), "start": self._start, "end": self._end}
        return {value: value for value in self._api.ask(f"label/{label}/values", span)["data"]}

    def _copies(self, panel):
        """The panel, or one copy for each value of the variable that it is repeated over, side by side."""
        name, grid = panel.get("repeat"), panel["gridPos"]
        # Grafana draws one copy even if the variable has no value.
        scopes = [{name: value} for value in self._options[name] or [""]] if name else [{}]
        column, columns = (WIDTH - GAP) / COLUMNS, grid["w"] / len(scopes)
        for position, scope in enumerate(scopes):
            values = self._values | scope
            box = {
                "left": round(GAP + column * (grid["x"] + position * columns)),
                "top": HEADING_HEIGHT + ROW_HEIGHT * grid["y"],
                "width": round(column * columns - GAP),
                "height": ROW_HEIGHT * grid["h"] - GAP,
            }
            seconds = (self._end - self._start) / panel.get("maxDataPoints", box["width"])
            step = min(STEPS, key=lambda step: abs(math.log(step / seconds)))
            results = {target["refId"]: self._ask(target, values, step) for target in panel.get("targets", ())}
            texts = {name: self._options[name].get(value, "All") for name, value in scope.items()}
            titled = panel | {"title": dashboards.fill(panel["title"], texts)}
            yield {"panel": titled, "results": results, "step": step, "box": box}

    def _ask(self, target, values, step):
        span = {"start": self._start, "end": self._end, "step": step}
        endpoint, when = ("query", {"time": self._end}) if target.get("instant") else ("query_range", span)
        answer = self._api.ask(endpoint, {"query": dashboards.fill(target["expr"], values), **when}, post=True)
        assert answer["status"] == "success", answer
        return answer["data"]["result"]
