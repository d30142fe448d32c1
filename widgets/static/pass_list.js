// The pass list. Its rows are those of engine/view/panels/pass_list.py.

import { button, h, icon, patch, tinted } from "./dom.js";
import { rowCursor } from "./row_keys.js";

export function passList(ui) {
  const list = h(".pl-rows", { role: "tree", "aria-label": "Passes", tabIndex: 0 });
  const placeCursor = rowCursor(ui, list);
  const drag = { row: null };
  const names = new ResizeObserver((entries) => entries.forEach((entry) => cutStart(entry.target, entry.contentRect)));
  ui.watch("rows", (rows) => {
    patch(list, rows, (row) => rowElement(ui, row, drag));
    names.disconnect();
    for (const name of list.querySelectorAll(".pl-name")) names.observe(name);
    placeCursor(rows);
  });
  return h(".pl-passes", {}, h(".pl-bar.pl-heading", {}, "Passes"), list);
}

function rowElement(ui, row, drag) {
  const { key, kind, title, depth = 0, badges = [], details = [], open, on, menu } = row;
  const apart = (act) => (event) => {
    ui.claim(event); // a box changes when its row comes back changed
    act();
  };
  const arrow =
    open === undefined
      ? h("span.pl-arrow")
      : button(
          icon("M6.5 4.5 10 8l-3.5 3.5"),
          apart(() => ui.do("toggle_row", key)),
          "arrow",
          {
            tabIndex: -1,
            "aria-label": open ? "Close" : "Open",
          },
        );
  const box =
    on !== undefined && h("input", { type: "checkbox", checked: on, tabIndex: -1, "aria-label": `Run ${title}` });
  if (box) box.onclick = apart(() => ui.do(row.switch ?? "switch", row.name));
  // The end of a node's name tells it apart, so its start is what gets cut.
  const [, number, name] = (kind === "step" && title.match(/^(\S+) +(.*)$/s)) || [];
  const words = number
    ? [h("span", {}, number), h("span.pl-name", {}, h("bdi", {}, name))]
    : h("span.pl-title", {}, title);
  const element = h(
    `.pl-row.pl-is-${kind}`,
    {
      role: "treeitem",
      title: row.tip,
      "aria-selected": !!row.current,
      "aria-level": depth + 1,
      "aria-expanded": open,
      "aria-checked": on,
      "aria-disabled": row.undrawn,
    },
    h(
      ".pl-line",
      {},
      arrow,
      box,
      row.breakpoint && h("span.pl-dot", { title: "Breakpoint" }),
      words,
      badges.map(tinted),
    ),
    details.length > 0 && h(`.pl-details${box ? ".pl-past-box" : ""}`, {}, details.map(tinted)),
  );
  element.style.setProperty("--depth", depth);
  element.onclick = (event) => ui.do(event.shiftKey ? "extend_to_row" : "activate_row", key);
  if (menu) {
    element.oncontextmenu = (event) => {
      ui.claim(event);
      ui.show({ menu });
    };
  }
  if (row.turn !== undefined) allowReordering(ui, element, row, drag);
  return element;
}

/** Hide the start of a name that does not fit, up to a separator, as `wording.whole_parts` does. */
function cutStart(element, { width }) {
  const name = element.textContent;
  const { fontWeight, fontSize, fontFamily } = getComputedStyle(element);
  const ruler = (cutStart.ruler ??= h("canvas").getContext("2d"));
  ruler.font = `${fontWeight} ${fontSize} ${fontFamily}`;
  const fits = (text) => ruler.measureText(text).width <= width;
  let start = 0;
  if (!fits(name)) {
    start = name.length;
    while (start > 0 && fits(`…${name.slice(start - 1)}`)) start--;
    const end = name.slice(start);
    start += [/[/ ]/, /[.;:_]/].map((mark) => end.search(mark)).find((at) => at >= 0 && at < end.length * 0.7) ?? 0;
  }
  const hidden = start > 0 && h("span.pl-cut", {}, h("span", {}, name.slice(0, start)));
  element.replaceChildren(h("bdi", {}, hidden, name.slice(start)));
}

function allowReordering(ui, element, row, drag) {
  const isBelow = (event) => event.clientY > element.getBoundingClientRect().top + element.offsetHeight / 2;
  element.draggable = true;
  element.ondragstart = (event) => {
    drag.row = row;
    event.dataTransfer.setData("text/plain", row.name);
  };
  element.ondragend = () => (drag.row = null);
  element.ondragleave = () => delete element.dataset.drop;
  element.ondragover = (event) => {
    if (!drag.row || drag.row.key === row.key) return;
    ui.claim(event);
    element.dataset.drop = isBelow(event) ? "below" : "above";
  };
  element.ondrop = (event) => {
    ui.claim(event);
    delete element.dataset.drop;
    if (drag.row) ui.do("move_pass", `${drag.row.turn}:${row.turn + isBelow(event)}`);
  };
}
