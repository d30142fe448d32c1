// Stands in for the kernel: it answers the shell's events from the records.

import { Charts } from "./charts.js";
import { Hits } from "./hits.js";
import { Outline } from "./outline.js";
import { readItem } from "./records.js";
import { NO_HITS, searchReport } from "./search.js";
import { heightAt, minimapLayer } from "./strips.js";
import { Viewport } from "./viewport.js";

/** Under this many pixels, two panes are too narrow to read. */
const ROOM_FOR_TWO_PANES = 520;

export class Player {
  /** The address of the group that is open, in the Groups view. */
  #level = undefined;
  /** The view that the user chose, if any. */
  #mode = undefined;
  #tab = "rewrite";
  #chart = "memory";
  #selected = null;
  #lit = [];
  #query = "";
  #found = NO_HITS;
  #zoom = undefined;
  #shown = {};

  constructor(index, shell) {
    Object.assign(this, { index, shell, outline: new Outline(index.rows) });
  }

  /** What the address holds. A tab is left out where it is the one that would open anyway. */
  get place() {
    const tab = this.#shownTab;
    return {
      step: this.stop,
      view: this.#mode,
      node: this.#selected,
      tab: ![this.#selected ? "node" : "rewrite", "hits"].includes(tab) && tab,
    };
  }

  /** Show a `place`, which anyone may have typed. */
  async open({ step = this.index.opensAt, view, node, tab }) {
    const { order, opensAt, notice } = this.index;
    const stop = order.includes(step) ? step : /^\d+$/.test(step) ? nearest(order, Number(step)) : opensAt;
    const lack = `This report has no picture of step ${step.slice(0, 20)}. It shows ${stop} instead.`;
    const text = notice ? `${notice.text} · ${lack}` : lack; // a verdict or a failure stays in view
    this.#showNews({ notice: stop === step ? notice : { ...notice, text } });
    this.#mode = ["split", "overlay"].includes(view) ? view : undefined;
    this.stop = undefined;
    await this.#go(stop, node, "node");
    this.#tab = tab ?? this.#tab;
    await this.#showPanels();
    this.#showScenes();
  }

  async take([kind, ...rest] = []) {
    const [surface, x, y, ...amounts] = rest;
    this.viewport.resize(...this.#size("canvas"), this.#selected);
    if (kind === "hover") return this.#hover(surface, x, y);
    if (kind === "leave") return;
    if (kind === "do") await this.#do(...rest);
    if (kind === "deselect") this.#select(null, this.#tab === "hits" ? "hits" : "node");
    if (surface === "minimap") this.#scrollTo(y);
    else if (kind === "click") await this.#click(surface, x, y);
    if ((kind === "drag" || kind === "wheel") && surface === "canvas") this.viewport.pan(...amounts);
    if (kind === "zoom") this.#zoomBy(...amounts, x, y);
    if (["do", "click", "deselect", undefined].includes(kind)) await this.#showPanels();
    this.#showScenes();
  }

  /** One for each command that widgets/report/subset.py declares. */
  acts(argument) {
    const { leads, peak } = this.record;
    const modes = Object.keys(this.record.modes);
    return {
      ...Object.fromEntries(Object.entries(leads).map(([command, stop]) => [command, () => this.#go(stop)])),
      seek: () => this.#go(argument),
      inspect_step: () => this.#go(argument, null, "rewrite"),
      visit: () => this.#visit(...argument.split(":")),
      activate_row: () => this.#activate(argument),
      extend_to_row: () => this.#activate(argument),
      toggle_row: () => this.outline.toggle(argument),
      reveal: () => this.#select(argument, "node"),
      live_at: () => this.#select(argument, argument === peak ? "live" : "node"),
      peak: () => this.#select(peak, "live"),
      why: () => (this.#tab = "why"),
      tab: () => (this.#tab = argument),
      chart: () => (this.#chart = argument),
      next_view: () => this.#setMode(modes[(modes.indexOf(this.#modeHere) + 1) % modes.length]),
      view_graph: () => this.#setMode("graph"),
      view_split: () => this.#setMode("split"),
      view_overlay: () => this.#setMode("overlay"),
      view_groups: () => this.#setMode("groups"),
      groups: () => this.#setMode(this.#level ? this.#mode : "groups"),
      group_up: () => this.#level && this.#openGroup(this.#level.slice(0, this.#level.lastIndexOf("/")) || "/"),
      open_group: () => this.#openGroup(argument),
      fit: () => this.#fit(),
      zoom_in: () => this.#zoomBy(1.25),
      zoom_out: () => this.#zoomBy(0.8),
      search: () => this.#search(argument.trim()),
      next_hit: () => this.#toHit(1),
      previous_hit: () => this.#toHit(-1),
      dismiss: () => this.shell.show({ notice: null }),
      find: () => this.shell.show({ find: "" }),
      help: () => this.shell.show({ dialog: this.index.help }),
    };
  }

  #do(command, argument) {
    if (!this.index.carriedOut.includes(command)) throw new Error(`a report has no command ${command}`);
    return this.acts(argument)[command]();
  }

  get #modeHere() {
    if (this.#level) return "groups";
    const mode = this.#mode ?? (this.shell.root.clientWidth < ROOM_FOR_TWO_PANES ? "overlay" : "split");
    return mode in this.record.modes ? mode : Object.keys(this.record.modes)[0];
  }

  get #hits() {
    return new Hits(this.#found, this.stop, this.viewport, this.index);
  }

  get #charts() {
    const { root } = this.shell;
    const [isNarrow, font] = [Charts.isNarrow(root.clientWidth), getComputedStyle(root).fontFamily];
    return new Charts(this.record, this.#chart, this.#size("charts")[0], isNarrow, font);
  }

  get #minimap() {
    return this.viewport.picture.minimap;
  }

  #size(surface) {
    return this.shell.sizes[surface] ?? [1, 1];
  }

  async #go(stop, pick = null, tab = this.#tab) {
    if (stop !== this.stop) {
      this.record = await readItem(this.index.stops[stop]);
      [this.stop, this.#selected] = [stop, null];
      this.outline.forgetToggles();
      this.#setMode(this.#mode);
      await this.#look();
    }
    this.#tab = tab === "node" && !this.#selected ? "rewrite" : tab;
    if (pick) this.#select(pick, tab === "hits" ? tab : "node");
  }

  #visit(at, id, step) {
    return this.#go(step, `${at === step ? 1 : 0}:${id}`);
  }

  #activate(key) {
    const { kind, stops } = this.outline.row(key);
    if (!stops.length) return this.outline.toggle(key);
    return this.#go(stops[0], null, kind === "pass" ? "pass" : this.#tab === "pass" ? "rewrite" : this.#tab);
  }

  #setMode(mode) {
    if (mode === "groups") return this.#openGroup("/");
    this.#level = undefined;
    this.#mode = mode === "graph" ? this.#mode : mode;
    this.viewport = new Viewport(this.record.pictures[this.#modeHere], this.#size("canvas"), this.#zoom);
    this.#selected = this.viewport.boxOf(this.#selected) ? this.#selected : null;
  }

  #openGroup(address) {
    if (!Object.hasOwn(this.record.levels, address)) return;
    this.#level = address;
    this.viewport = new Viewport(this.record.levels[address], this.#size("canvas"));
    this.#selected = this.viewport.boxOf(this.#selected) ? this.#selected : null;
  }

  #zoomBy(...how) {
    this.viewport.zoomBy(...how);
    this.#zoom = this.viewport.lastingZoom;
  }

  #fit() {
    this.viewport.fit();
    this.#zoom = undefined;
  }

  #scrollTo(y) {
    if (this.#minimap.landmarks.length) this.viewport.scrollTo(heightAt(this.#minimap, y / this.#size("minimap")[1]));
  }

  #select(pick, tab) {
    if (pick && this.#level && !this.viewport.boxOf(pick)) this.#setMode(this.#mode);
    this.#selected = this.viewport.boxOf(pick) ? pick : null;
    this.#tab = this.#selected || tab !== "node" ? tab : "rewrite";
    this.viewport.reveal(pick);
  }

  #regionAt(surface, x, y) {
    if (surface === "canvas") return this.viewport.regionAt(x, y);
    if (surface === "minimap") {
      const command = this.#minimap.landmarks.length > 0;
      return { command, tip: `The whole graph in post-dfs order.${command ? " Click to go there." : ""}` };
    }
    return this.#charts.regionAt(x, y);
  }

  #hover(surface, x, y) {
    const region = this.#regionAt(surface, x, y);
    this.shell.show({ pointer: { surface, tip: region?.tip, acts: !!region?.command } });
  }

  #click(surface, x, y) {
    const region = this.#regionAt(surface, x, y);
    if (surface !== "canvas") return region?.command && this.#do(region.command, region.argument);
    if (region?.command === "zoom_to") return this.viewport.zoomTo(region.box);
    if (region?.command === "open_group") return this.#openGroup(region.argument);
    this.#selected = region?.argument ?? null;
    if (this.#tab !== "why") this.#tab = region ? "node" : "rewrite";
  }

  async #search(query) {
    this.#query = query;
    this.#tab = query ? "hits" : "rewrite";
    await this.#look();
  }

  async #look() {
    const { language, nodes } = this.index;
    this.#found = this.#query ? await searchReport(this.#query, language, nodes[this.stop]) : NO_HITS;
  }

  #toHit(direction) {
    const next = this.#hits.next(this.#selected, direction);
    return next && this.#go(next.stop, next.pick, "hits");
  }

  /** The address of each tab's page. */
  get #pages() {
    const { tabs, nodeTabs } = this.record;
    const pages = Object.entries(tabs).map(([name, [, page]]) => [name, nodeTabs[name]?.[this.#selected] ?? page]);
    return new Map(pages.filter(([, page]) => page));
  }

  get #shownTab() {
    return this.#pages.has(this.#tab) || (this.#tab === "hits" && this.#query) ? this.#tab : "rewrite";
  }

  async #inspector() {
    const [pages, tab] = [this.#pages, this.#shownTab];
    const titles = Object.fromEntries([...pages.keys()].map((name) => [name, this.record.tabs[name][0]]));
    if (this.#query) titles.hits = "Hits";
    const [html, ...lit] = tab === "hits" ? [this.#hits.html(this.outline)] : await readItem(pages.get(tab));
    this.#lit = lit;
    return { tabs: titles, tab, html };
  }

  async #showPanels() {
    const { record, stop } = this;
    const { headings, order } = this.index;
    const { tabs, tab } = this.#charts;
    if (!this.#level && this.viewport.picture !== record.pictures[this.#modeHere]) this.#setMode(this.#mode);
    this.#showNews({
      tools: { headings, length: order.length - 1, step: order.indexOf(stop), query: this.#query },
      rows: this.outline.rows(stop),
      view: { modes: record.modes, mode: this.#modeHere, caption: record.caption },
      inspector: await this.#inspector(),
      chartTabs: { tabs, tab },
      status: { summary: record.summary },
    });
  }

  #showNews(parts) {
    const news = Object.entries(parts).filter(([name, part]) => JSON.stringify(part) !== this.#shown[name]);
    for (const [name, part] of news) this.#shown[name] = JSON.stringify(part);
    this.shell.show(Object.fromEntries(news));
  }

  #showScenes() {
    const { stop, viewport } = this;
    const { picks } = this.#hits;
    const heights = [...picks].flatMap((pick) => viewport.boxOf(pick)?.[1] ?? []);
    const strip = (layer) => ({ background: "panel", layers: [layer] });
    viewport.resize(...this.#size("canvas"), this.#selected);
    this.shell.show({
      canvas: viewport.scene({ selected: this.#selected, lit: this.#lit, hits: picks }),
      minimap: strip(minimapLayer(this.#minimap, this.#size("minimap"), viewport.seen, heights)),
      charts: strip(this.#charts.layer),
      drawn: stop,
    });
  }
}

/** The nearest of the stops that are steps. */
function nearest(stops, step) {
  return stops.reduce((best, each) => (Math.abs(each - step) < Math.abs(best - step) ? each : best));
}
