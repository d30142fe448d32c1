// The pass list of a report: widgets/report/outline.py records every row, and this says which are open.

export class Outline {
  #toggled = new Set();

  constructor(tops) {
    this.tops = tops;
  }

  toggle(key) {
    if (!this.#toggled.delete(key)) this.#toggled.add(key);
  }

  forgetToggles() {
    this.#toggled.clear();
  }

  row(key) {
    return opened(this.tops).find((row) => row.key === key);
  }

  /** Each rewrite with the group and the pass around it. */
  get rewrites() {
    const steps = (group) => opened(group.children).filter((row) => row.kind === "step");
    return this.tops.flatMap((pass) => pass.children.flatMap((group) => steps(group).map((row) => [row, group, pass])));
  }

  /** The rows that hold the stop on show are open. */
  rows(stop) {
    const isOpen = (row) => row.children.length > 0 && row.stops.includes(stop) !== this.#toggled.has(row.key);
    return opened(this.tops, isOpen).map((row) => ({
      ...row,
      children: undefined,
      open: row.children.length ? isOpen(row) : undefined,
      current: row.stops.includes(stop) && !isOpen(row),
    }));
  }
}

function opened(rows, isOpen = () => true) {
  return rows.flatMap((row) => [row, ...(isOpen(row) ? opened(row.children, isOpen) : [])]);
}
