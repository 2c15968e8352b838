// Turns Prometheus's answers into the data frames that a panel draws. The transformations and the field options are
// applied by Grafana's own code. `grafana` is @grafana/data, of which the tests and the preview each have a copy.

const STANDARD_OPTIONS = ["unit", "min", "max", "decimals", "noValue", "thresholds", "mappings", "links", "color"];
const unchanged = (value) => value;

// The shape in which the Prometheus data source hands over an instant query of format "table".
function tableOf(series, valueName) {
  const labels = [...new Set(series.flatMap((one) => Object.keys(one.metric).sort()))];
  return [
    { name: "Time", type: "time", values: series.map((one) => one.value[0] * 1000) },
    ...labels.map((name) => ({ name, type: "string", values: series.map((one) => one.metric[name] ?? "") })),
    { name: valueName, type: "number", values: series.map((one) => Number(one.value[1])) },
  ];
}

// And one series of any other query.
function timeSeriesOf({ metric, value, values = [value] }, legend, step) {
  const displayNameFromDS = legend?.replace(/{{(\w+)}}/g, (_, label) => metric[label] ?? "");
  return [
    { name: "Time", type: "time", config: { interval: step * 1000 }, values: values.map(([time]) => time * 1000) },
    { name: "Value", type: "number", labels: metric, config: { displayNameFromDS }, values: values.map(([, y]) => +y) },
  ];
}

function framesOf(grafana, panel, results, step) {
  return panel.targets.flatMap(({ refId, format, legendFormat }) => {
    const series = results[refId] ?? [];
    if (format !== "table") {
      return series.map((one) => grafana.toDataFrame({ refId, fields: timeSeriesOf(one, legendFormat, step) }));
    }
    const valueName = panel.targets.length > 1 ? `Value #${refId}` : "Value";
    // Among several queries, an empty answer is a table without rows or labels. That changes what `merge` joins on.
    const isKept = series.length || (panel.targets.length > 1 && refId in results);
    return isKept ? [grafana.toDataFrame({ refId, fields: tableOf(series, valueName) })] : [];
  });
}

// In Grafana each type of panel declares its options. Here they are those that the panel uses.
function optionsOf(grafana, { defaults, overrides = [] }) {
  const ids = new Set([
    ...STANDARD_OPTIONS,
    ...Object.keys(defaults.custom ?? {}).map((name) => `custom.${name}`),
    ...overrides.flatMap((override) => override.properties.map((property) => property.id)),
  ]);
  const options = [...ids].map((id) => ({
    id,
    name: id,
    path: id.replace("custom.", ""),
    isCustom: id.startsWith("custom."),
    process: unchanged,
    shouldApply: () => true,
  }));
  return new grafana.FieldConfigOptionsRegistry(() => options);
}

// Gives a function of a panel, the series of each of its queries, and the seconds between the points of a graph.
module.exports = function panelData(grafana, theme) {
  const transformers = new Map(Object.values(grafana.standardTransformers).map((one) => [one.id, one]));
  grafana.standardTransformersRegistry.setInit(() =>
    [...transformers.values()].map((one) => ({ ...one, transformation: () => Promise.resolve(one) })),
  );
  return async (panel, results, step) => {
    const frames = framesOf(grafana, panel, results, step);
    if (!frames.length) {
      return [];
    }
    const data = await new Promise((next, error) =>
      grafana.transformDataFrame(panel.transformations ?? [], frames).subscribe({ next, error }),
    );
    const { fieldConfig } = panel;
    const fieldConfigRegistry = optionsOf(grafana, fieldConfig);
    const settings = { fieldConfig, fieldConfigRegistry, theme, replaceVariables: unchanged, timeZone: "utc" };
    return grafana.applyFieldOverrides({ data, ...settings });
  };
};
