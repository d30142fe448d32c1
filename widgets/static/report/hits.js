// The hits of a search at one stop: where each leads, and the page that lists them.

import { h } from "../dom.js";

const MOST_LISTED = 150;

export class Hits {
  /** `found` is from `searchReport`. `picture` says which nodes can be selected at this `stop`. */
  constructor(found, stop, picture, index) {
    Object.assign(this, { found, stop, index });
    const isLast = index.order.slice(-2).includes(stop) && index.order.length > 2;
    const home = ({ homes }) => ["0", "result"].filter((each) => homes.includes(each)).at(isLast ? -1 : 0) ?? homes[0];
    const drawn = (node, at) => at && { stop: at, pick: `1:${node.id}` };
    // A node that this picture lacks is shown in a whole graph, or else where it was made.
    const place = (node) => drawn(node, picture.boxOf(`1:${node.id}`) ? stop : home(node));
    this.nodes = found.nodes.map((node) => place(node) ?? (node.host && drawn(node.host, home(node.host))));
    this.removed = found.removed.map((node) => this.#removal(node) || drawn(node, home(node)));
    this.steps = found.steps.map((step) => step in index.stops && { stop: String(step) });
  }

  /** The nodes to mark in this picture. */
  get picks() {
    const here = [...this.nodes, ...this.removed].filter((place) => place?.stop === this.stop);
    return new Set(here.map((place) => place.pick));
  }

  /** The place after the selected one, or before it. As in the app, nodes come first, then rewrites. */
  next(selected, direction) {
    const distinct = (all) => [...new Map(all.filter(Boolean).map((each) => [JSON.stringify(each), each])).values()];
    const places = [this.nodes, this.steps, this.removed].map(distinct).find((all) => all.length);
    if (!places) return undefined;
    const here = places.findIndex(({ stop, pick }) => stop === this.stop && (!pick || pick === selected));
    return places.at(here < 0 ? Math.min(direction, 0) : (here + direction) % places.length);
  }

  html(outline) {
    const { nodes, removed, steps, refusal } = this.found;
    const title = [counted(nodes, "node"), counted(removed, "removed node"), counted(steps, "rewrite")].filter(Boolean);
    const note = title.length ? "Enter goes to the next." : (refusal ?? `Try ${this.index.language.examples}.`);
    const effects = new Map(steps.length ? outline.rewrites.map(([row, group]) => [row.first, group.title]) : []);
    const remark = (words, link, name) => h(".pl-hit.pl-remark", { title: name }, words, link, h("span", {}, name));
    const node = (places, verb) => (each, at) => {
      const host = places[at]?.pick.endsWith(`:${each.id}`) ? undefined : each.host;
      return [
        hitLine(hitLink(`${each.label} ${each.index ?? ""}`, !host && places[at]), nameOf(each)),
        host && remark("shown on", hitLink(host.label, places[at]), nameOf(host)),
        each.removedAt > 0 && remark(`${verb} by`, hitLink(`#${each.removedAt}`, this.#removal(each)), each.rule),
      ];
    };
    return h(
      "div",
      {},
      h(".pl-page-title", {}, title.join(", ") || (refusal ? "Not searched" : "No hits")),
      h(".pl-note", {}, note),
      hitSection("Nodes", nodes, node(this.nodes, "to be removed")),
      hitSection("Removed by now", removed, node(this.removed, "removed")),
      hitSection("Rewrites", steps, (step, at) => hitLine(hitLink(`#${step}`, this.steps[at]), effects.get(step))),
    ).innerHTML;
  }

  #removal({ id, removedAt }) {
    return removedAt in this.index.stops && { stop: String(removedAt), pick: `0:${id}` };
  }
}

function nameOf({ words }) {
  return words[1] || words[2];
}

function counted({ length }, noun) {
  return length > 0 && `${length.toLocaleString("en")} ${noun}${length > 1 ? "s" : ""}`;
}

function hitSection(title, hits, lines) {
  if (!hits.length) return null;
  const more = hits.length > MOST_LISTED && h(".pl-note", {}, `The first ${MOST_LISTED} are listed.`);
  return h("div", {}, h(".pl-section", {}, title), hits.slice(0, MOST_LISTED).flatMap(lines), more);
}

function hitLine(link, name = "") {
  return h(".pl-hit", { title: name }, link, h("span.pl-name", {}, h("bdi", {}, name)));
}

function hitLink(label, place) {
  if (!place) return h("span.pl-undrawn", { title: "This report has no picture of it" }, label);
  const [side, id] = place.pick?.split(":") ?? [];
  const command = id ? `visit/${side === "1" ? place.stop : place.stop - 1}:${id}:${place.stop}` : `seek/${place.stop}`;
  return h("a", { href: `#${command}` }, label);
}
