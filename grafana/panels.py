"""What the two dashboards share: the data source, variables, colours, and a builder for each type of panel."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = styles.DataSourceRef("prometheus", "${datasource}")
IN_NAMESPACES = 'namespace=~"$namespace"'
NEVER = 1e12  # The time left when there is no forecast, so that such a row sorts last.


def _named_values(*names_and_colours: tuple[str, str]) -> list[models.ValueMapping]:
    """Shows 0, 1 and so on as these names."""
    results = (models.ValueMappingResult(name, colour) for name, colour in names_and_colours)
    return [models.ValueMap({str(value): result for value, result in enumerate(results)})]


VERDICTS = _named_values(("unknown", "text"), ("stable", "green"), ("growing", "yellow"), ("leaking", "orange"))
RISKS = _named_values(("none", "green"), ("warning", "orange"), ("critical", "red"))
NO_FORECAST: list[models.ValueMapping] = [
    models.RangeMap(models.DashboardRangeMapOptions(NEVER / 2, 2 * NEVER, models.ValueMappingResult("none", "text")))
]

Panel = TypeVar("Panel", bound=Any)


class About(NamedTuple):
    """The title and help text of a panel or dashboard."""

    title: str
    description: str


def new_dashboard(uid: str, about: About) -> dashboard.Dashboard:
    return (
        dashboard.Dashboard(about.title)
        .uid(uid)
        .description(about.description)
        .tags(["memslope"])
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .refresh("1m")
        .link(dashboard.DashboardLink("memslope").type(models.DashboardLinkType.DASHBOARDS).tags(["memslope"]))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )


def variable(
    name: str, label: str, series: str, *, multiple: bool = False, of_label: str = ""
) -> dashboard.QueryVariable:
    """A drop-down list of the values of the label `name`, or else `of_label`, on `series`."""
    query = f"label_values({series}, {of_label or name})"
    built = dashboard.QueryVariable(name).label(label).datasource(DATASOURCE).query(query).definition(query)
    built.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(models.VariableSort.ALPHABETICAL_ASC)
    if multiple:
        built.multi(True).include_all(True).all_value(".*").current(models.VariableOption(True, "All", "$__all"))
    return built


def with_basics(panel: Panel, about: About, width: int, height: int = 8) -> Panel:
    """Set the title, help text, data source and size."""
    panel.title(about.title).description(about.description).datasource(DATASOURCE).span(width).height(height)
    return panel


def with_queries(panel: Panel, queries: Mapping[str, str]) -> Panel:
    """Add range queries, given as {legend: expression}."""
    for name, (legend, expression) in zip("ABCDEF", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend).range())
    return panel


def colours(base: str, steps: Mapping[float, str] | None = None) -> dashboard.ThresholdsConfig:
    """Colour thresholds: `base`, and from each value of `steps` on, its colour."""
    above = [models.Threshold(value, colour) for value, colour in (steps or {}).items()]
    return (
        dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps([models.Threshold(None, base), *above])
    )


LAST_VALUE = common.ReduceDataOptions().calcs(["lastNotNull"])


def stat_panel(about: About, width: int, unit: str, scale: dashboard.ThresholdsConfig) -> stat.Panel:
    """A single number. Without data it reads "no data", never zero."""
    panel = with_basics(stat.Panel(), about, width, 4).unit(unit).thresholds(scale).no_value("no data")
    return (
        panel.reduce_options(LAST_VALUE)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.VALUE)
    )


def graph(about: About, width: int, unit: str, queries: Mapping[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    panel = with_basics(timeseries.Panel(), about, width).unit(unit).show_points(styles.VisibilityMode.NEVER)
    return with_queries(panel.legend(legend.display_mode(styles.LegendDisplayMode.LIST)), queries)


def properties(values: Mapping[str, object]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in values.items()]


def table_panel(
    about: About, labels: Mapping[str, str], values: Mapping[str, str], *sort_by: str, values_at: int | None = None
) -> table.Panel:
    """A table with the columns `labels` ({label: title}) and `values` ({title: expression}), joined on the labels.

    It is sorted by the first title of `sort_by`, then by the next. A leading minus sorts in descending order.
    The values come after the labels, or after the first `values_at` of them.
    """
    panel = with_basics(table.Panel(), about, 24, 9).filterable(True)
    titles = dict(labels)
    for name, (title, expression) in zip("ABCDEF", values.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(expression).instant().format(PromQueryFormat.TABLE))
        titles[f"Value #{name}" if len(values) > 1 else "Value"] = title
    names, split = list(titles), len(labels) if values_at is None else values_at
    ordered = *names[:split], *names[len(labels) :], *names[split : len(labels)]
    order = {name: position for position, name in enumerate(ordered)}
    steps: list[tuple[str, object]] = [("merge", {})] if len(values) > 1 else []
    steps.append(("organize", {"excludeByName": {"Time": True}, "indexByName": order, "renameByName": titles}))
    # Grafana's sort takes one column, and keeps the order of equal rows.
    for title in reversed(sort_by):
        steps.append(("sortBy", {"sort": [{"field": title.removeprefix("-"), "desc": title.startswith("-")}]}))
    return panel.transformations([models.DataTransformerConfig(name, options=options) for name, options in steps])
