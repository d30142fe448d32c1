// Stands in for the kernel: it answers the shell's events from the records.

import { Outline } from "./outline.js";
import { readRecord } from "./records.js";
import { hitsPage, searchReport } from "./search.js";
import { Viewport, regionHolding, stretched } from "./viewport.js";

export class Player {
  #mode = "split";
  #tab = "rewrite";
  #chart = "memory";
  #selected = null;
  #query = "";
  #found = [];
  #zoom = undefined;
  #shown = {};

  constructor(index, shell) {
    Object.assign(this, { index, shell });
    const drawn = new Set(index.stops.filter((stop) => stop !== "result").map(Number));
    this.outline = new Outline(index.rows, drawn, index.resultNodes);
    this.passStarts = this.outline.tops.filter((row) => row.kind === "pass").map((row) => row.first);
  }

  async open() {
    await this.#go(this.index.opensAt);
    await this.#showPanels();
    this.#showScenes();
  }

  async take([kind, ...rest] = []) {
    this.viewport.resize(...this.#size("canvas"));
    if (kind === "hover") return this.#hover(...rest);
    if (kind === "leave") return;
    if (kind === "do") await this.#do(...rest);
    if (kind === "click") await this.#click(...rest);
    if (kind === "deselect") this.#selected = null;
    if ((kind === "drag" || kind === "wheel") && rest[0] === "canvas") this.viewport.pan(rest[3], rest[4]);
    if (kind === "zoom") this.#zoomBy(rest[3], rest[1], rest[2]);
    if (["do", "click", "deselect"].includes(kind)) await this.#showPanels();
    this.#showScenes();
  }

  #do(command, argument) {
    const { stops } = this.index;
    const { step } = this.record;
    const at = stops.indexOf(this.stop);
    const modes = Object.keys(this.record.modes);
    const acts = {
      next_rewrite: () => this.#go(stops[at + 1]),
      previous_rewrite: () => this.#go(stops[at - 1]),
      next_pass: () => this.#go(this.passStarts.find((first) => first > step) ?? stops.at(-1)),
      previous_pass: () => this.#go(this.passStarts.findLast((first) => first < step) ?? 0),
      first: () => this.#go(0),
      last: () => this.#go(stops.at(-1)),
      seek: () => this.#go(nearest([...this.outline.drawn], Number(argument))),
      inspect_step: () => this.#go(argument, null, "rewrite"),
      visit: () => this.#visit(...argument.split(":")),
      hit: () => this.#go(...argument.split(" ")),
      activate_row: () => this.#activate(argument),
      extend_to_row: () => this.#activate(argument),
      toggle_row: () => this.outline.toggle(argument),
      reveal: () => this.#select(argument, "node"),
      live_at: () => this.#select(argument, argument === this.record.peak ? "live" : "node"),
      peak: () => this.#select(this.record.peak, "live"),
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
    return acts[command]?.();
  }

  get #modeHere() {
    return this.#mode in this.record.modes ? this.#mode : Object.keys(this.record.modes)[0];
  }

  #size(surface) {
    return this.shell.sizes[surface] ?? [1, 1];
  }

  async #go(stop = this.stop, pick = null, tab = this.#tab) {
    if (String(stop) !== this.stop) {
      this.record = await readRecord(`stop/${stop}`);
      [this.stop, this.#selected] = [String(stop), null];
      this.outline.forgetToggles();
      this.#setMode(this.#mode);
      await this.#look();
    }
    this.#tab = tab === "node" ? "rewrite" : tab;
    if (pick) this.#select(pick, tab === "hits" ? tab : "node");
  }

  #visit(at, id, step) {
    return this.#go(step, `${at === step ? 1 : 0}:${id}`);
  }

  #activate(key) {
    const row = this.outline.byKey.get(key);
    const stop = key === "result" ? key : row && this.outline.stepOf(row);
    if (stop === undefined) return this.outline.toggle(key);
    return this.#go(stop, null, row.kind === "pass" ? "pass" : this.#tab === "pass" ? "rewrite" : this.#tab);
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

  #select(pick, tab) {
    this.#selected = this.viewport.has(pick) ? pick : null;
    this.#tab = this.#selected || tab !== "node" ? tab : "rewrite";
    this.viewport.reveal(pick);
  }

  #regionAt(surface, x, y) {
    if (surface === "canvas") return this.viewport.regionAt(x, y);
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
    [this.#selected, this.#tab] = region ? [region.argument, "node"] : [null, "rewrite"];
  }

  async #search(query) {
    this.#query = query;
    this.#tab = query ? "hits" : "rewrite";
    await this.#look();
  }

  async #look() {
    this.#found = this.#query ? searchReport(this.#query, await readRecord("nodes"), this.stop, this.outline) : [];
  }

  #toHit(direction) {
    const hits = this.#found.map((section) => section.hits.filter((hit) => hit.stop)).find((some) => some.length) ?? [];
    const places = [...new Map(hits.map((hit) => [`${hit.stop} ${hit.pick}`, hit])).values()];
    const here = places.findIndex(({ stop, pick }) => stop === this.stop && (!pick || pick === this.#selected));
    const next = places.at(here < 0 ? Math.min(direction, 0) : (here + direction) % places.length);
    return next && this.#go(next.stop, next.pick, "hits");
  }

  async #inspector() {
    const { record, stop } = this;
    const isRewrite = !("graph" in record.modes);
    const pass = isRewrite && this.index.passes[this.passStarts.findLast((first) => first <= record.step)];
    const id = this.#selected?.split(":")[1];
    const node = id && (await readRecord(`pages/${stop}/${id % record.pageRecords}`))[this.#selected];
    const { rewrite, ...others } = record.pages;
    const pages = [
      ["node", "Node", node],
      ["rewrite", isRewrite ? rewrite.title : "Model", rewrite.html],
      ["pass", "Pass", pass],
      ...Object.entries(others).map(([name, { title, html }]) => [name, title, html]),
      ["hits", "Hits", this.#query && hitsPage(this.#found)],
    ].filter(([, , html]) => html);
    const [tab, , html] = pages.find(([name]) => name === this.#tab) ?? pages.find(([name]) => name === "rewrite");
    return { tabs: Object.fromEntries(pages), tab, html };
  }

  async #showPanels() {
    const { record, stop } = this;
    const panels = {
      tools: { headings: this.index.headings, length: this.index.length, step: record.step, query: this.#query },
      rows: this.outline.rows(stop).map(({ children, ...row }) => row),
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
    const { record, stop } = this;
    const hits = this.#found.flatMap((section) => section.hits).filter((hit) => hit.stop === stop);
    this.viewport.resize(...this.#size("canvas"));
    this.shell.show({
      canvas: this.viewport.scene(this.#selected, new Set(hits.map((hit) => hit.pick))),
      charts: stretched(record.charts[this.#chart].scene, ...this.#size("charts")),
      drawn: stop,
    });
  }
}

function nearest(numbers, wanted) {
  return numbers.reduce((best, each) => (Math.abs(each - wanted) < Math.abs(best - wanted) ? each : best));
}
