// Reads {panel, results} and prints the table that Grafana's own code makes of it, as rows of displayed text.
const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

// It asks the browser for the language, and how to fill in variables, of which the transformations have none.
globalThis.window = {};
globalThis.navigator ??= { languages: ["en-US"] };

const { panel, results } = JSON.parse(require("fs").readFileSync(0, "utf8"));

// The shape in which the Prometheus data source hands over instant queries of format "table".
function frameOf(refId, series) {
  const labels = [...new Set(series.flatMap((one) => Object.keys(one.metric)))].sort();
  const value = Object.keys(results).length > 1 ? `Value #${refId}` : "Value";
  const fields = [
    { name: "Time", type: "time", values: series.map((one) => one.value[0] * 1000) },
    ...labels.map((name) => ({ name, type: "string", values: series.map((one) => one.metric[name] ?? "") })),
    { name: value, type: "number", values: series.map((one) => Number(one.value[1])) },
  ];
  return grafana.toDataFrame({ refId, fields });
}

function shown(field, frame) {
  const title = grafana.getFieldDisplayName(field, frame);
  const overrides = panel.fieldConfig.overrides.filter((override) => override.matcher.options === title);
  const config = Object.fromEntries(overrides.flatMap((override) => override.properties.map((p) => [p.id, p.value])));
  const display = grafana.getDisplayProcessor({ field: { ...field, config }, theme: grafana.createTheme() });
  return [title, ...field.values.map((value) => grafana.formattedValueToString(display(value)))];
}

const transformers = new Map(Object.values(grafana.standardTransformers).map((one) => [one.id, one]));
grafana.standardTransformersRegistry.setInit(() =>
  [...transformers.values()].map((one) => ({
    id: one.id,
    name: one.name,
    defaultOptions: one.defaultOptions,
    transformation: () => Promise.resolve(one),
  })),
);

const frames = Object.entries(results).flatMap(([refId, series]) => (series.length ? [frameOf(refId, series)] : []));
lastValueFrom(grafana.transformDataFrame(panel.transformations, frames)).then((tables) => {
  const rows = tables.map((table) => {
    const columns = table.fields.map((field) => shown(field, table));
    return columns[0].map((_, row) => columns.map((column) => column[row]));
  });
  const units = grafana.getValueFormats().flatMap((category) => category.submenu.map((unit) => unit.value));
  console.log(JSON.stringify({ tables: rows, units }));
});
