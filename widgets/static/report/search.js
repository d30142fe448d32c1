// Search in a report: the nodes of this picture, of the model and of the result, and every rewrite.

import { h } from "../dom.js";
import { readItem } from "./records.js";

const MOST_LISTED = 100;
const SEARCH_HELP = "text, /regex/, op:Conv, idx:41 or rule:fuse";

/** Sections of hits. Each hit has a `label` and a `note`, and if it can be shown a `stop` and perhaps a `pick`. */
export async function searchReport(query, addresses, stop, outline) {
  const tests = (query.toLowerCase().match(/\/(?:\\.|[^/\\])+\/(?=\s|$)|\S+/g) ?? []).map((term) =>
    testFor(term, query),
  );
  const fits = (subject) => tests.length > 0 && tests.every((test) => test(subject));
  const places = new Map([
    ["0", "In the model as loaded"],
    ["result", "In the result"],
  ]);
  const section = async (place) => ({
    title: places.get(place) ?? "In this picture",
    hits: (await readItem(addresses[place]))
      .filter(([, op, index, name]) => fits({ op, index, texts: [op, name] }))
      .map(([pick, op, index, name]) => ({ label: `${op} ${index ?? ""}`, note: name, stop: pick && place, pick })),
  });
  const searched = [...new Set([stop, ...places.keys()])].filter((place) => place in addresses);
  const sections = await Promise.all(searched.map(section));
  const rewrites = outline.rewrites
    .filter(([row, group, pass]) =>
      fits({ rule: `${group.tip} ${pass.title}`, texts: [row.tip ?? "", group.tip, pass.title] }),
    )
    .map(([{ first, stops }, group]) => ({ label: `#${first}`, note: group.title, stop: stops[0] }));
  return [...sections, { title: "Rewrites", hits: rewrites }].filter(({ hits }) => hits.length);
}

function testFor(term, query) {
  const [, field, value] = term.match(/^(op|idx|rule):(.*)$/) ?? [];
  if (field === "op") return ({ op }) => op?.toLowerCase() === value;
  if (field === "idx") return ({ index }) => String(index) === value;
  if (field === "rule") return ({ rule }) => rule?.toLowerCase().includes(value);
  if (!/^\/.+\/$/.test(term)) return ({ texts }) => texts.some((text) => text.toLowerCase().includes(term));
  try {
    const pattern = new RegExp(query.substr(query.toLowerCase().indexOf(term) + 1, term.length - 2), "i");
    return ({ texts }) => texts.some((text) => pattern.test(text));
  } catch {
    return () => false; // it is still being typed
  }
}

export function hitsPage(sections) {
  const counted = (hits) => hits.length.toLocaleString("en");
  const line = ({ label, note, stop, pick = "" }) => {
    const link = stop ? h("a", { href: `#hit/${encodeURIComponent(`${stop} ${pick}`)}` }, label) : label;
    return h(".pl-hit", { title: note }, link, h("span.pl-name", {}, h("bdi", {}, note)));
  };
  const section = ({ title, hits }) =>
    h(
      "div",
      {},
      h(".pl-section", {}, `${title}: ${counted(hits)}`),
      hits.slice(0, MOST_LISTED).map(line),
      hits.length > MOST_LISTED && h(".pl-note", {}, `The first ${MOST_LISTED} are listed.`),
    );
  const [title, note] = sections.length ? ["Hits", "Enter goes to the next."] : ["No hits", `Try ${SEARCH_HELP}.`];
  return h("div", {}, h(".pl-page-title", {}, title), h(".pl-note", {}, note), sections.map(section)).innerHTML;
}
