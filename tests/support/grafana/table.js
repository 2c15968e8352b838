// Reads {panel, results} and prints the table that Grafana's own code makes of it, as rows of displayed text.
const grafana = require("@grafana/data");
const panelData = require("./panel-data.js")(grafana, grafana.createTheme());

// It asks the browser for the language, and how to fill in variables, of which the transformations have none.
globalThis.window = {};
globalThis.navigator ??= { languages: ["en-US"] };

const { panel, results } = JSON.parse(require("fs").readFileSync(0, "utf8"));

function shown(field, table) {
  const cells = field.values.map((value) => grafana.formattedValueToString(field.display(value)));
  return [grafana.getFieldDisplayName(field, table), ...cells];
}

panelData(panel, results).then((tables) => {
  const rows = tables.map((table) => {
    const columns = table.fields.map((field) => shown(field, table));
    return columns[0].map((_, row) => columns.map((column) => column[row]));
  });
  const units = grafana.getValueFormats().flatMap((category) => category.submenu.map((unit) => unit.value));
  console.log(JSON.stringify({ tables: rows, units }));
});
