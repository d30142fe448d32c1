// The debugger in a page. It shows the parts that it is given and sends on what the user does; it decides nothing.

import { noticeBar, statusBar, toolBar } from "./bars.js";
import { h } from "./dom.js";
import { MENU_KEYS, chordOf, keepingFocus } from "./focus.js";
import { chartPanel, graphPanel, inspectorPanel } from "./panels.js";
import { passList } from "./pass_list.js";
import { popups } from "./popups.js";
import { followTheme } from "./theme.js";

/** Commands whose answer is in the inspector, which may be in a closed drawer. */
const INSPECTING = ["why", "peak", "find_culprit", "inspect_step", "values", "find_nan"];

export class Shell {
  #watchers = new Map();
  #surfaces = new Map();
  #cleanups = [];

  /**
   * `send(event, topic)` takes an event such as `["do", "seek", "3"]`, or none when only a size has changed.
   * An event may take the place of the one before it if they have the same topic.
   */
  constructor(host, { panels, commands, send }) {
    Object.assign(this, { commands, send });
    // The two data attributes keep JupyterLab's own keys and menu out.
    const root = h(".passlens", { tabIndex: 0, "data-lm-suppress-shortcuts": "", "data-jp-suppress-context-menu": "" });
    this.root = root;
    root.classList.toggle("pl-whole", panels.length > 1);
    const panel = (name, make) => panels.includes(name) && make(this);
    const middle = [panel("passes", passList), panel("graph", graphPanel), panel("inspector", inspectorPanel)];
    const parts = [
      panel("tools", toolBar),
      middle.some(Boolean) && h(".pl-middle", {}, middle),
      panel("charts", chartPanel),
      noticeBar(this),
      panel("status", statusBar),
      popups(this),
    ];
    root.append(...parts.filter(Boolean));
    root.onkeydown = (event) => this.#key(event);
    root.addEventListener("pointerdown", (event) => event.target.matches("input, select, option") || this.focus(), true);
    // Buttons are rebuilt at each change, and the focus would be lost with one that held it.
    root.onmousedown = (event) => event.target.closest("button, [type=checkbox]") && event.preventDefault();
    this.watch("drawn", (step) => (root.dataset.drawn = step ?? ""));
    host.append(root);
    this.observe(root, () => keepingFocus(root, () => {})); // a side panel may have become a closed drawer
    this.#cleanups.push(followTheme(host, (isDark) => this.#setTheme(isDark)));
  }

  /** The names of the parts that some panel shows. */
  get wanted() {
    return [...this.#watchers.keys()];
  }

  /** The width and height of each surface that can be seen. */
  get sizes() {
    const seen = [...this.#surfaces].filter(([, canvas]) => canvas.clientWidth && canvas.clientHeight);
    return Object.fromEntries(seen.map(([name, canvas]) => [name, [canvas.clientWidth, canvas.clientHeight]]));
  }

  watch(part, refresh) {
    this.#watchers.set(part, [...(this.#watchers.get(part) ?? []), refresh]);
  }

  show(parts) {
    keepingFocus(this.root, () => {
      for (const [part, value] of Object.entries(parts)) {
        for (const refresh of this.#watchers.get(part) ?? []) refresh(value);
      }
    });
  }

  do(command, argument = "", topic = undefined) {
    if (command === "theme") return this.#setTheme(!this.root.classList.contains("pl-dark"));
    if (INSPECTING.includes(command)) this.setDrawer("inspector", true);
    this.send(["do", command, argument], topic);
  }

  /** In a narrow page the two side panels are drawers, and only one is open at a time. */
  setDrawer(name, isOpen) {
    const { dataset } = this.root;
    keepingFocus(this.root, () => {
      for (const each of ["passes", "inspector"]) if (dataset[each] === "open") delete dataset[each];
      dataset[name] = isOpen ? "open" : "closed";
    });
  }

  observe(element, resized) {
    const observer = new ResizeObserver(resized);
    observer.observe(element);
    this.#cleanups.push(() => observer.disconnect());
  }

  measure(name, canvas, repaint) {
    this.#surfaces.set(name, canvas);
    this.observe(canvas, () => {
      repaint();
      this.send();
    });
  }

  focus() {
    this.root.focus({ preventScroll: true });
  }

  /** Keep an event from the browser and from the notebook. */
  claim(event) {
    event.preventDefault();
    event.stopPropagation();
  }

  close() {
    for (const cleanup of this.#cleanups) cleanup();
  }

  #setTheme(isDark) {
    this.root.classList.toggle("pl-dark", isDark);
    this.show({ theme: isDark });
  }

  #key(event) {
    if (event.target.matches("input:not([type=range])")) return event.stopPropagation();
    const pressed = chordOf(event);
    const [name] = Object.entries(this.commands).find(([, { key }]) => key === pressed) ?? [];
    if (name) this.do(name, "", event.repeat ? name : undefined);
    else if (MENU_KEYS.includes(pressed) && this.commands.new_rule) this.send(["offer"]);
    else if (pressed === "Escape") this.#escape();
    else return;
    this.claim(event);
  }

  /** The keys go back to the notebook's cell. Where there is none, the selection is cleared. */
  #escape() {
    const outer = this.root.parentElement.closest("[tabindex]");
    if (outer) outer.focus({ preventScroll: true });
    else this.send(["deselect"]);
  }
}
