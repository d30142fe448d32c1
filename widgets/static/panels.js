// The panels of an open model: the graph with its caption, the inspector, and the charts.

import { actionButtons, button, fill, h, pageView, tabs } from "./dom.js";
import { graphView, surfaceView } from "./surface.js";

const CODE_LINE = 18; // pixels, as in the style sheet
const CODE_MARGIN = 36; // pixels, for the padding and a scroll bar

export function graphPanel(ui) {
  const [modes, caption, extras] = [h(".pl-tabs", { role: "tablist" }), h(".pl-caption.pl-grows"), h(".pl-extras")];
  const drawing = h(".pl-drawing", {}, graphView(ui), surfaceView(ui, "minimap", "Minimap"));
  const text = textView(ui);
  let wasHidden = [];
  ui.watch("view", (view) => {
    fill(
      modes,
      tabs(view.modes, view.mode, (mode) => ui.do(`view_${mode}`)),
    );
    const { hidden = [] } = view;
    for (const name of ["passes", "inspector"]) {
      const isHidden = hidden.includes(name);
      if (isHidden !== wasHidden.includes(name)) ui.root.dataset[name] = isHidden ? "closed" : "";
    }
    ui.root.classList.toggle("pl-charts-folded", hidden.includes("charts"));
    wasHidden = hidden;
    caption.textContent = caption.title = view.caption;
    const offerHeats = () => {
      const heats = Object.entries(view.heats);
      ui.show({ menu: heats.map(([kind, label]) => ({ label, command: `heat_${kind || "none"}` })) });
    };
    fill(
      extras,
      view.heats && button(view.heat ? `Heat: ${view.heats[view.heat]}` : "Heat", offerHeats),
      ui.commands.pin &&
        button("Pin", () => ui.do("pin"), "flat", { "aria-pressed": view.pinned, title: ui.commands.pin.title }),
      button("Fit", () => ui.do("fit")),
    );
    [drawing.hidden, text.hidden] = [view.mode === "text", view.mode !== "text"];
  });
  return h(".pl-graph", {}, h(".pl-bar", {}, modes, extras), caption, drawing, text);
}

/** It asks for the lines in view, and a screenful to each side. */
function textView(ui) {
  const lines = h(".pl-lines");
  const view = h(".pl-code", { hidden: true, "aria-label": "IR text" }, lines);
  const ask = () => {
    const room = Math.ceil(view.clientHeight / CODE_LINE);
    if (!room) return;
    const pen = document.createElement("canvas").getContext("2d");
    pen.font = `${getComputedStyle(view).fontSize} ${getComputedStyle(view).fontFamily}`;
    const columns = Math.floor((view.offsetWidth - CODE_MARGIN) / pen.measureText("0").width);
    ui.send(["scroll", Math.max(Math.floor(view.scrollTop / CODE_LINE) - room, 0), 3 * room, columns], "scroll");
  };
  view.onscroll = ask;
  ui.observe(view, ask);
  ui.watch("text", ({ total, first, lines: shown }) => {
    lines.style.height = `${total * CODE_LINE}px`;
    lines.style.paddingTop = `${first * CODE_LINE}px`;
    const run = ({ text, role = "text", fill: behind = "canvas", action }) => {
      const onclick = () => action && getSelection().isCollapsed && ui.do(action.command, action.argument);
      return h("span", { style: `color: var(--pl-${role}); background: var(--pl-${behind})`, onclick }, text);
    };
    const line = (runs) => h("div", {}, runs.map(run));
    fill(lines, shown.map(line));
  });
  return view;
}

export function inspectorPanel(ui) {
  const [strip, page, buttons] = [h(".pl-bar.pl-tabs", { role: "tablist" }), pageView(ui), h(".pl-actions")];
  let [shown, tab] = ["", "rewrite"];
  ui.watch("inspector", (inspector) => {
    // A page that was asked for comes out of its drawer, unless the user has shut that.
    const isNew = ![tab, "rewrite", "pass"].includes(inspector.tab);
    if (isNew && ui.root.dataset.inspector !== "closed") ui.setDrawer("inspector", true);
    ({ tab } = inspector);
    fill(
      strip,
      tabs(inspector.tabs, inspector.tab, (name) => ui.do("tab", name)),
    );
    fill(buttons, actionButtons(ui, inspector.actions));
    if (inspector.html === shown) return;
    // A page that keeps its title keeps its place.
    const [title, scrolled] = [page.firstChild?.textContent, page.scrollTop];
    page.innerHTML = shown = inspector.html;
    page.scrollTop = page.firstChild?.textContent === title ? scrolled : 0;
  });
  return h(".pl-inspector", {}, strip, page, buttons);
}

export function chartPanel(ui) {
  const [strip, log] = [h(".pl-chart-tabs", { role: "tablist" }), h("pre.pl-code", { hidden: true })];
  const chart = surfaceView(ui, "charts", "Charts");
  ui.watch("chartTabs", (charts) => {
    fill(
      strip,
      tabs(charts.tabs, charts.tab, (tab) => ui.do("chart", tab)),
    );
    [chart.hidden, log.hidden] = [charts.tab === "log", charts.tab !== "log"];
    log.textContent = charts.log?.join("\n") ?? "";
    log.scrollTop = log.scrollHeight;
  });
  return h(".pl-chart-panel", {}, strip, chart, log);
}
