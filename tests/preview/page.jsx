// Draws `window.view`, which view.py makes of a dashboard, with the components of Grafana's own panels.
import "@fontsource/inter/latin-400.css";
import "@fontsource/inter/latin-500.css";
import * as grafana from "@grafana/data";
import { BigValue, GlobalStyles, PanelChrome, TimeSeries, VizRepeater } from "@grafana/ui";
import { TableNG } from "@grafana/ui/unstable";
import React from "react";
import { createRoot } from "react-dom/client";

import makePanelData from "../support/grafana/panel-data.js";

const { view } = window;
const theme = grafana.createTheme();
const panelData = makePanelData(grafana, theme);
const timeRange = { from: grafana.dateTime(1000 * view.start), to: grafana.dateTime(1000 * view.end), raw: {} };

// For texts such as "an hour ago".
Date.now = () => 1000 * view.now;

function Stat({ panel: { options, fieldConfig }, frames, width, height }) {
  const settings = { data: frames, fieldConfig, reduceOptions: options.reduceOptions, theme, timeZone: "utc" };
  const renderValue = ({ value, count, ...layout }) => (
    <BigValue {...options} {...layout} count={count} value={value.display} theme={theme} />
  );
  return (
    <VizRepeater
      getValues={() => grafana.getFieldDisplayValues({ ...settings, replaceVariables: (text) => text })}
      getAlignmentFactors={grafana.getDisplayValueAlignmentFactors}
      renderValue={renderValue}
      source={frames}
      {...{ width, height, orientation: options.orientation, itemSpacing: 3, renderCounter: 0, autoGrid: true }}
    />
  );
}

function NoData({ panel, height }) {
  const style = { height, display: "grid", placeItems: "center", fontSize: 18, color: theme.colors.text.secondary };
  return <div style={style}>{panel.fieldConfig.defaults.noValue ?? "No data"}</div>;
}

function Table({ panel, frames, width, height }) {
  if (!frames.length) {
    return <NoData panel={panel} height={height} />;
  }
  const { noValue } = panel.fieldConfig.defaults;
  return (
    <div style={{ width, height }}>
      <TableNG data={frames[0]} cellHeight={panel.options?.cellHeight ?? "sm"} {...{ width, height, noValue }} />
    </div>
  );
}

function Graph({ panel, frames, width, height }) {
  if (!frames.length) {
    return <NoData panel={panel} height={height} />;
  }
  const { options } = panel;
  const settings = { frames, width, height, timeRange, options };
  return <TimeSeries {...settings} legend={options.legend} timeZone="utc" structureRev={1} />;
}

const PANEL_TYPES = { stat: Stat, table: Table, timeseries: Graph };

async function drawPanel({ panel, results, step, box }, key) {
  const style = { position: "absolute", ...box };
  if (panel.type === "row") {
    return <h5 key={key} style={{ ...style, padding: 6 }}>{`${panel.collapsed ? "▸" : "▾"} ${panel.title}`}</h5>;
  }
  const Body = PANEL_TYPES[panel.type];
  if (!Body) {
    throw new Error(`The preview cannot draw a panel of type ${panel.type}`);
  }
  const frames = await panelData(panel, results, step);
  grafana.cacheFieldDisplayNames(frames);
  const padding = panel.type === "timeseries" ? "md" : "none";
  return (
    <div key={key} style={style}>
      <PanelChrome title={panel.title} width={box.width} height={box.height} padding={padding}>
        {(width, height) => <Body {...{ panel, frames, width, height }} />}
      </PanelChrome>
    </div>
  );
}

function Heading() {
  const pickers = Object.entries(view.pickers).map(([label, value]) => (
    <span key={label}>
      <span style={{ color: theme.colors.text.secondary }}>{label}</span> {value}
    </span>
  ));
  return (
    <div style={{ display: "flex", gap: 24, alignItems: "baseline", padding: "10px 12px" }}>
      <h4>{view.title}</h4>
      {pickers}
    </div>
  );
}

async function draw() {
  // The table measures its text, so the font must be there first.
  await Promise.all([400, 500].map((weight) => document.fonts.load(`${weight} 14px Inter`)));
  const panels = await Promise.all(view.panels.map(drawPanel));
  createRoot(document.getElementById("root")).render(
    <grafana.ThemeContext.Provider value={theme}>
      <GlobalStyles />
      <Heading />
      {panels}
    </grafana.ThemeContext.Provider>,
  );
}

draw();
