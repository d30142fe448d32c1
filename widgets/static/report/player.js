// Stands in for the kernel: it answers the shell's events from the records.

import { Outline } from "./outline.js";
import { readItem } from "./records.js";
import { hitsPage, searchReport } from "./search.js";
import { heightAt, minimapLayer, stretched } from "./strips.js";
import { Viewport, regionHolding } from "./viewport.js";

export class Player {
  #mode = "split";
  #tab = "rewrite";
  #chart = "memory";
  #selected = null;
  #lit = [];
  #query = "";
  #found = [];
  #zoom = undefined;
  #shown = {};

  constructor(index, shell) {
    Object.assign(this, { index, shell, outline: new Outline(index.rows) });
  }

  async open() {
    await this.#go(this.index.opensAt);
    await this.#showPanels();
    this.#showScenes();
  }

  async take([kind, ...rest] = []) {
    const [surface, x, y, ...amounts] = rest;
    this.viewport.resize(...this.#size("canvas"));
    if (kind === "hover") return this.#hover(surface, x, y);
    if (kind === "leave") return;
    if (kind === "do") await this.#do(...rest);
    if (kind === "deselect") this.#select(null, "node");
    if (surface === "minimap") this.#scrollTo(y);
    else if (kind === "click") await this.#click(surface, x, y);
    if ((kind === "drag" || kind === "wheel") && surface === "canvas") this.viewport.pan(...amounts);
    if (kind === "zoom") this.#zoomBy(...amounts, x, y);
    if (["do", "click", "deselect"].includes(kind)) await this.#showPanels();
    this.#showScenes();
  }

  #do(command, argument) {
    const { leads, peak } = this.record;
    const modes = Object.keys(this.record.modes);
    const acts = {
      seek: () => this.#go(nearest(Object.keys(this.index.stops), Number(argument))),
      inspect_step: () => this.#go(argument, null, "rewrite"),
      visit: () => this.#visit(...argument.split(":")),
      hit: () => this.#go(...argument.split(" ")),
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
      view_split: () => this.#setMode("split"),
      view_overlay: () => this.#setMode("overlay"),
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
    return command in leads ? this.#go(leads[command]) : acts[command]?.();
  }

  get #modeHere() {
    return this.#mode in this.record.modes ? this.#mode : Object.keys(this.record.modes)[0];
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
    this.#mode = mode === "graph" ? this.#mode : mode;
    this.viewport = new Viewport(this.record.pictures[this.#modeHere], this.#size("canvas"), this.#zoom);
  }

  #zoomBy(...how) {
    this.viewport.zoomBy(...how);
    this.#zoom = this.viewport.zoom;
  }

  #fit() {
    this.viewport.fit();
    this.#zoom = undefined;
  }

  #scrollTo(y) {
    if (this.#minimap.landmarks.length) this.viewport.scrollTo(heightAt(this.#minimap, y / this.#size("minimap")[1]));
  }

  #select(pick, tab) {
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
    const { scene, regions } = this.record.charts[this.#chart];
    return regionHolding(regions, (x * scene.width) / this.#size("charts")[0], y);
  }

  #hover(surface, x, y) {
    const region = this.#regionAt(surface, x, y);
    this.shell.show({ pointer: { surface, tip: region?.tip, acts: !!region?.command } });
  }

  #click(surface, x, y) {
    const region = this.#regionAt(surface, x, y);
    if (surface !== "canvas") return region && this.#do(region.command, region.argument);
    this.#selected = region?.argument;
    if (this.#tab !== "why") this.#tab = region ? "node" : "rewrite";
  }

  async #search(query) {
    this.#query = query;
    this.#tab = query ? "hits" : "rewrite";
    await this.#look();
  }

  async #look() {
    this.#found = this.#query ? await searchReport(this.#query, this.index.nodes, this.stop, this.outline) : [];
  }

  #toHit(direction) {
    const hits = this.#found.map((section) => section.hits.filter((hit) => hit.stop)).find((some) => some.length) ?? [];
    const places = [...new Map(hits.map((hit) => [`${hit.stop} ${hit.pick}`, hit])).values()];
    const here = places.findIndex(({ stop, pick }) => stop === this.stop && (!pick || pick === this.#selected));
    const next = places.at(here < 0 ? Math.min(direction, 0) : (here + direction) % places.length);
    return next && this.#go(next.stop, next.pick, "hits");
  }

  async #inspector() {
    const { tabs, nodeTabs } = this.record;
    const addressOf = (name) => nodeTabs[name]?.[this.#selected] ?? tabs[name][1];
    const names = Object.keys(tabs).filter(addressOf);
    const titles = Object.fromEntries(names.map((name) => [name, tabs[name][0]]));
    if (this.#query) titles.hits = "Hits";
    const tab = this.#tab in titles ? this.#tab : "rewrite";
    const [html, ...lit] = tab === "hits" ? [hitsPage(this.#found)] : await readItem(addressOf(tab));
    this.#lit = lit;
    return { tabs: titles, tab, html };
  }

  async #showPanels() {
    const { record, stop } = this;
    const panels = {
      tools: { headings: this.index.headings, length: this.index.length, step: record.step, query: this.#query },
      rows: this.outline.rows(stop),
      view: { modes: record.modes, mode: this.#modeHere, caption: record.caption },
      inspector: await this.#inspector(),
      chartTabs: { tabs: record.chartTabs, tab: this.#chart },
      status: { summary: record.summary },
    };
    const news = Object.entries(panels).filter(([name, part]) => JSON.stringify(part) !== this.#shown[name]);
    for (const [name, part] of news) this.#shown[name] = JSON.stringify(part);
    this.shell.show(Object.fromEntries(news));
  }

  #showScenes() {
    const { record, stop, viewport } = this;
    const hits = this.#found.flatMap((section) => section.hits).filter((hit) => hit.stop === stop);
    const picks = new Set(hits.map((hit) => hit.pick).filter(Boolean));
    const heights = [...picks].flatMap((pick) => viewport.boxOf(pick)?.[1] ?? []);
    const strip = (layer) => ({ background: "panel", layers: [layer] });
    viewport.resize(...this.#size("canvas"));
    this.shell.show({
      canvas: viewport.scene({ selected: this.#selected, lit: this.#lit, hits: picks }),
      minimap: strip(minimapLayer(this.#minimap, this.#size("minimap"), viewport.seen, heights)),
      charts: strip(stretched(record.charts[this.#chart].scene, [this.#size("charts")[0]])),
      drawn: stop,
    });
  }
}

/** Of the stops that are steps. */
function nearest(stops, step) {
  return stops.reduce((best, each) => (Math.abs(each - step) < Math.abs(best - step) ? each : best));
}
