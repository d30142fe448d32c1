// Search in a report. Its terms are those of engine/view/steps/query.py, and widgets/report/catalogue.py has its nodes.

import { readItem, readRecord, summed } from "./records.js";

class Unanswerable extends Error {}

/** For each form of term that widgets/report/subset.py offers: given its value, a test of a node. */
export const NODE_TESTS = {
  text: (text) => (node) => node.text.includes(text.toLowerCase()),
  regex(source, { language }) {
    const pattern = portableRegex(source, language);
    return (node) => node.words.some((word) => pattern.test(word));
  },
  op(typed, { operators }) {
    const name = typed.toLowerCase();
    if (operators.includes(name)) return (node) => node.label.toLowerCase() === name;
    return (node) => name === "*" || (name !== "" && node.words[0].toLowerCase().startsWith(name));
  },
  idx: (number) => (_, index) => String(index) === number,
  rule(name, { made }) {
    const ofRules = Object.entries(made).filter(([rule]) => rule.toLowerCase().includes(name.toLowerCase()));
    return among(ofRules.flatMap(([, ids]) => ids));
  },
  is(typed, { states, language }) {
    const state = typed.toLowerCase();
    if (language.states.includes(state)) return among(states[state]);
    const known = language.states.map((each) => `is:${each}`).join(", ");
    throw new Unanswerable(`is:${state} is not a search term; try ${known}`);
  },
};

/**
 * What the app finds at this stop: `nodes` with their `index`, the `removed` nodes, and the `steps` of rewrites.
 * A query that a report cannot answer has a `refusal` and no hits.
 */
export async function searchReport(query, language, address) {
  const [catalogue, here] = await Promise.all([readCatalogue(), readItem(address)]);
  try {
    const tidied = query.replace(new RegExp(language.ignored, "giu"), "$1");
    const terms = (tidied.match(new RegExp(language.term, "gu")) ?? []).map((term) => parsedTerm(term, language));
    const tests = terms.map(({ name, value }) => NODE_TESTS[name](value, { ...catalogue, ...here, language }));
    const fits = (node, index) => tests.every((test) => test(node, index));
    const nodes = here.entries.flatMap((number, at) => {
      const [node, index] = [catalogue.nodes[number], here.indices[at]];
      return fits(node, index) ? [{ ...node, index }] : [];
    });
    const gone = terms.every((term) => term.findsRemoved) ? catalogue.removed : [];
    const rewrites = terms.every((term) => term.findsRewrites) ? catalogue.rewrites : [];
    const holdsAll = (words) => words && terms.every(({ value }) => words.toLowerCase().includes(value.toLowerCase()));
    return {
      nodes,
      removed: gone.filter((node) => node.removedAt <= here.step && fits(node)),
      steps: rewrites.flatMap((words, step) => (holdsAll(words) ? [step] : [])),
    };
  } catch (error) {
    if (error instanceof Unanswerable) return { ...NO_HITS, refusal: error.message };
    throw error;
  }
}

export const NO_HITS = { nodes: [], removed: [], steps: [] };

function parsedTerm(term, { forms, examples }) {
  for (const form of forms) {
    const found = term.match(new RegExp(`^(?:${form.pattern})$`, "is"));
    if (!found) continue;
    if (form.isOffered) return { ...form, value: found[1] };
    throw new Unanswerable(`A report cannot search for ${term}; the app and the widget can. Try ${examples}.`);
  }
}

function portableRegex(source, { foreignRegex }) {
  const [foreign] = source.match(new RegExp(foreignRegex, "i")) ?? [];
  if (foreign) throw new Unanswerable(`A report cannot search with ${foreign} in a regex; the app and the widget can.`);
  try {
    return new RegExp(source, "iu");
  } catch {
    throw new Unanswerable(`/${source}/ is not a regular expression that a report can read.`);
  }
}

function among(ids) {
  const members = new Set(ids);
  return (node) => members.has(node.id);
}

let keptCatalogue;

function readCatalogue() {
  return (keptCatalogue ??= readRecord("catalogue").then((table) => {
    const nodes = summed(table.ids).map((id, at) => ({
      id,
      label: table.labels[at],
      words: table.words[at],
      text: table.words[at].join("\n").toLowerCase(),
      removedAt: table.removedAt[at],
      rule: table.rules[table.removedAt[at]],
      homes: table.homes[at],
    }));
    const hosts = summed(table.hosts);
    summed(table.guests).forEach((number, at) => (nodes[number].host = nodes[hosts[at]]));
    return { ...table, nodes, removed: summed(table.removed).map((number) => nodes[number]) };
  }));
}
