"""Table panels: instant queries that Grafana joins on their labels, and then orders, names and formats."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from grafana_foundation_sdk.builders import prometheus, table
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, ValueMap, ValueMappingResult
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.panels import About, colours, properties, query_id, with_basics
from grafana.wording import MEMORIES

COLOURED = MappingProxyType({"custom.cellOptions": {"type": "color-text"}})
# Older releases of Grafana have this option under `cellOptions`.
WRAPPED = MappingProxyType({"custom.wrapText": True, "custom.cellOptions": {"type": "auto", "wrapText": True}})


class Column(NamedTuple):
    """It shows a label of the table's queries, or the value of a query of its own."""

    title: str
    label: str = ""
    query: str = ""
    width: int | None = None  # In pixels. Columns without one share what is left.
    look: Mapping[str, object] = MappingProxyType({})  # Grafana's field options.


_MEMORY_NAMES = ValueMap({name: ValueMappingResult(text) for name, text in (MEMORIES | {"fds": "open files"}).items()})
MEMORY_COLUMN = Column("Memory", "resource", width=90, look={"mappings": [_MEMORY_NAMES]})


def table_panel(
    about: About,
    columns: Sequence[Column],
    *,
    empty: str,
    sort_by: Sequence[str],
    hide: Sequence[str] = (),
    hide_zero: str | None = None,
) -> table.Panel:
    """A table in which any label that is in neither `columns` nor `hide` comes last, under its own name.

    It is sorted by the first title of `sort_by`, then by the next, and a leading minus reverses the order.
    Rows with 0 in the column `hide_zero` are left out. Without any row, it shows the text `empty`,
    under the columns that have a query. One of those needs to be without a width, for that text to be centred.
    """
    panel = with_basics(table.Panel(), about, 24, 7).thresholds(colours("text")).no_value(empty)
    # Grafana would also put the text for an empty table into each empty cell.
    panel.override_by_regexp(".*", properties({"noValue": "-", "custom.minWidth": 90}))
    queries = [column.query for column in columns if column.query]
    titles: dict[str, str] = {}
    for column in columns:
        field = column.label
        if column.query:
            name = query_id(queries.index(column.query))
            field = f"Value #{name}" if len(queries) > 1 else "Value"
            query = prometheus.Dataquery().ref_id(name).expr(column.query)
            panel.with_target(query.instant().format(PromQueryFormat.TABLE))
        titles[field] = column.title
        size = {"custom.width": column.width} if column.width else {}
        if look := {**size, **column.look}:
            panel.override_by_name(column.title, properties(look))

    order = {field: position for position, field in enumerate(titles)}
    steps: list[tuple[str, object]] = [("merge", {})] if len(queries) > 1 else []
    hidden = dict.fromkeys(("Time", *hide), True)
    steps.append(("organize", {"excludeByName": hidden, "indexByName": order, "renameByName": titles}))
    if hide_zero:
        is_zero = {"fieldName": hide_zero, "config": {"id": "equal", "options": {"value": 0}}}
        steps.append(("filterByValue", {"type": "exclude", "match": "any", "filters": [is_zero]}))
    # Grafana's sort takes one column, and keeps the order of equal rows.
    for title in reversed(sort_by):
        steps.append(("sortBy", {"sort": [{"field": title.removeprefix("-"), "desc": title.startswith("-")}]}))
    return panel.transformations([DataTransformerConfig(name, options=options) for name, options in steps])
