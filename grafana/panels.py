"""What the two dashboards share: the data source, variables, units, colours, and the stat and graph panels."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

DATASOURCE = styles.DataSourceRef("prometheus", "${datasource}")
IN_NAMESPACES = 'namespace=~"$namespace"'
NEVER = 1e12  # The time left when there is no forecast, so that such a row sorts last.
NONE_SEEN, UNKNOWN, DIED = -2, -1, 3  # Shown in place of the agent's risk, which is 0 to 2.
GIB_PER_HOUR, DAY_AND_TIME = "suffix:GiB/h", "time:MMM D, HH:mm"

Panel = TypeVar("Panel", bound=Any)


class About(NamedTuple):
    """The title and help text of a panel or dashboard."""

    title: str
    description: str


class Line(NamedTuple):
    """One query of a graph, and the look of its series. Colours are fixed, as Grafana's palettes include red."""

    legend: str
    expression: str
    colour: str
    width: int = 1
    dashed: bool = False
    in_legend: bool = True


def named_values(names_and_colours: Mapping[float, tuple[str, str]]) -> list[models.ValueMapping]:
    """Shows each of these values as a name in a colour."""
    results = {f"{value:.0f}": models.ValueMappingResult(*shown) for value, shown in names_and_colours.items()}
    return [models.ValueMap(results)]


RISKS = named_values(
    {
        NONE_SEEN: ("none seen", "text"),
        UNKNOWN: ("unknown", "text"),
        0: ("none", "green"),
        1: ("warning", "orange"),
        2: ("critical", "red"),
        DIED: ("died", "purple"),
    }
)
NO_FORECAST = named_values({NEVER: ("no forecast", "text")})


def in_gib_per_hour(bytes_per_second: str) -> str:
    return f"3600 / 2^30 * {bytes_per_second}"


def new_dashboard(uid: str, about: About) -> dashboard.Dashboard:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    # An alert's link names no data source. Grafana would take the first Prometheus by name, and not its default.
    source.current(models.VariableOption(True, "default", "default"))
    return (
        dashboard.Dashboard(about.title)
        .uid(uid)
        .description(about.description)
        .tags(["memslope"])
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .refresh("1m")
        .link(dashboard.DashboardLink("memslope").type(models.DashboardLinkType.DASHBOARDS).tags(["memslope"]))
        .with_variable(source)
    )


def variable(name: str, label: str, series: str) -> dashboard.QueryVariable:
    """A drop-down list of the values of the label `name` on `series`."""
    return _query_variable(name, label, f"label_values({series}, {name})")


def _query_variable(name: str, label: str, query: str) -> dashboard.QueryVariable:
    built = dashboard.QueryVariable(name).label(label).datasource(DATASOURCE).query(query).definition(query)
    return built.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(models.VariableSort.ALPHABETICAL_ASC)


def multiple_choice(name: str, label: str, series: str) -> dashboard.QueryVariable:
    """A `variable` of which any number of values can be chosen, and all are at first."""
    return _with_all_chosen(variable(name, label, series)).all_value(".*")


def hidden_list(name: str, label: str, query: str) -> dashboard.QueryVariable:
    """A variable that stands for all that `query` lists, for a query to name them or a panel to repeat over them."""
    return _with_all_chosen(_query_variable(name, label, query)).hide(models.VariableHide.HIDE_VARIABLE)


def _with_all_chosen(built: dashboard.QueryVariable) -> dashboard.QueryVariable:
    return built.multi(True).include_all(True).current(models.VariableOption(True, "All", "$__all"))


def setting(name: str, default: str, description: str) -> dashboard.ConstantVariable:
    """A constant that the chart sets from its values, in templates/dashboards.yaml."""
    return dashboard.ConstantVariable(name).value(default).description(description)


def with_basics(panel: Panel, about: About, width: int, height: int) -> Panel:
    """Set the title, help text, data source and size."""
    panel.title(about.title).description(about.description).datasource(DATASOURCE).span(width).height(height)
    return panel


def colours(base: str, steps: Mapping[float, str] | None = None) -> dashboard.ThresholdsConfig:
    """Colour thresholds: `base`, and from each value of `steps` on, its colour."""
    above = [models.Threshold(value, colour) for value, colour in (steps or {}).items()]
    return (
        dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps([models.Threshold(None, base), *above])
    )


def properties(values: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in values.items()]


def range_query(position: int, legend: str, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(query_id(position)).expr(expression).legend_format(legend).range()


def query_id(position: int) -> str:
    """Grafana calls a panel's queries A, B and so on."""
    return chr(ord("A") + position)


def stat_panel(about: About, width: int, unit: str, scale: dashboard.ThresholdsConfig) -> stat.Panel:
    """The last value of each query. Without data it reads "no data", never zero."""
    return (
        with_basics(stat.Panel(), about, width, 3)
        .unit(unit)
        .thresholds(scale)
        .no_value("no data")
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.VALUE)
    )


def graph(about: About, width: int, unit: str, *lines: Line, height: int = 8) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    panel = with_basics(timeseries.Panel(), about, width, height).unit(unit).max_data_points(400)
    panel.show_points(styles.VisibilityMode.NEVER).legend(legend.display_mode(styles.LegendDisplayMode.LIST))
    for position, line in enumerate(lines):
        look: dict[str, object] = {
            "color": {"mode": "fixed", "fixedColor": line.colour},
            "custom.lineWidth": line.width,
        }
        if line.dashed:
            look["custom.lineStyle"] = {"fill": "dash", "dash": [6, 6]}
        if not line.in_legend:
            look["custom.hideFrom"] = {"legend": True, "tooltip": False, "viz": False}
        panel.with_target(range_query(position, line.legend, line.expression))
        panel.override_by_query(query_id(position), properties(look))
    return panel
