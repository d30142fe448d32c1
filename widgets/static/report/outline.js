// The pass list of a report: every row is recorded, and this says which are open.

export class Outline {
  #toggled = new Set();

  /** `drawn` holds the steps that have a picture. */
  constructor(rows, drawn, resultNodes) {
    this.drawn = drawn;
    const result = { key: "result", kind: "start", title: "Result", badges: [{ text: resultNodes }] };
    this.tops = [];
    const parents = [];
    for (const recorded of drawn.size > 1 ? [...rows, result] : rows) {
      const row = { ...recorded, children: [] };
      const isIdlePass = row.kind === "idle" && row.open === undefined;
      const summary = this.tops.at(-1);
      const depth = row.depth ?? 0;
      if (isIdlePass && summary?.kind === "idle" && summary.open !== undefined) summary.children.push(row);
      else (depth ? parents[depth - 1].children : this.tops).push(row);
      parents[depth] = row;
    }
    this.byKey = new Map(this.#walk(this.tops, () => true).map((row) => [row.key, row]));
  }

  toggle(key) {
    if (!this.#toggled.delete(key)) this.#toggled.add(key);
  }

  forgetToggles() {
    this.#toggled.clear();
  }

  /** The first drawn step that a row holds. */
  stepOf(row) {
    return this.#walk([row], () => true).find((each) => !each.children.length && this.drawn.has(each.first))?.first;
  }

  /** Each rewrite with the group and the pass around it. */
  get rewrites() {
    return this.tops.flatMap((pass) =>
      pass.children.flatMap((group) => group.children.map((row) => [row, group, pass])),
    );
  }

  rows(stop) {
    const isHere = (row) =>
      row.key === "result" ? stop === "result" : String(row.first) === stop && !row.children.length;
    const holds = (row) => isHere(row) || row.children.some(holds);
    const isOpen = (row) => holds(row) !== this.#toggled.has(row.key);
    return this.#walk(this.tops, isOpen, true).map((row) => ({
      ...row,
      open: row.children.length ? isOpen(row) : undefined,
      current: holds(row) && !(row.children.length && isOpen(row)),
      undrawn: row.kind === "step" && !this.drawn.has(row.first),
    }));
  }

  #walk(rows, isOpen, foldUndrawn = false) {
    return rows.flatMap((row) => {
      const children = foldUndrawn && row.kind === "group" ? this.#folded(row) : row.children;
      return [row, ...(children.length && isOpen(row) ? this.#walk(children, isOpen, foldUndrawn) : [])];
    });
  }

  /** The drawn rewrites of a group, and one row that opens into the others. */
  #folded(group) {
    const rest = group.children.filter((row) => !this.drawn.has(row.first));
    const title = `${rest.length.toLocaleString("en")} more, listed only`;
    const more = { key: `${group.key}:rest`, kind: "more", title, depth: 2, children: rest };
    return [...group.children.filter((row) => this.drawn.has(row.first)), ...(rest.length ? [more] : [])];
  }
}
