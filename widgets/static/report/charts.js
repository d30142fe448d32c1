// The charts of a stop. Each plot is recorded at one width, and given the page's.

import { regionHolding } from "./viewport.js";

/** Under this many pixels plots do not lie side by side: each has a tab. */
const SIDE_BY_SIDE = 720;
const TEXT_GAP = 14; // pixels
const ruler = document.createElement("canvas").getContext("2d");

export class Charts {
  constructor({ chartTabs, charts }, wanted, width, isNarrow, font) {
    const apart = (name, plot, at) => [at ? `${name}.${at}` : name, at ? plot.shapes[0].text : chartTabs[name], [plot]];
    const tabs = Object.entries(charts).flatMap(([name, plots]) =>
      isNarrow ? plots.map((plot, at) => apart(name, plot, at)) : [[name, chartTabs[name], plots]],
    );
    this.tabs = Object.fromEntries(tabs);
    const [tab, , plots] = tabs.find(([name]) => name === wanted) ?? tabs[0];
    const [from, to] = [plots[0].span[0], plots.at(-1).span[1]];
    const placed = (x) => ((x - from) * width) / (to - from);
    Object.assign(this, { tab, width, font, plots: plots.map((plot) => [plot, mover(plot, plot.span.map(placed))]) });
  }

  static isNarrow(width) {
    return width < SIDE_BY_SIDE;
  }

  get layer() {
    const shapes = this.plots.flatMap(([plot, move]) => legible(plot.shapes.map(moved(move)), plot, move, this.font));
    return { clip: [0, 0, this.width, 1e5], shapes };
  }

  regionAt(x, y) {
    const regions = this.plots.flatMap(([plot, move]) => plot.regions.map(moved(move)));
    return regionHolding(regions, x, y);
  }
}

/** From an x of the recording to one of the page. The axes stretch, and the margins around them keep their width. */
function mover({ span, area }, [left, right]) {
  const [start, end] = [left + area[0] - span[0], right - (span[1] - area[1])];
  return (x) => {
    if (x < area[0]) return start - (area[0] - x);
    return x > area[1] ? end + (x - area[1]) : start + ((x - area[0]) * (end - start)) / (area[1] - area[0]);
  };
}

/** Dots keep their size. So does a remark with its ground, which keeps its distance from the right. */
function moved(move) {
  let ground = null;
  return (shape) => {
    if (shape.points) return { ...shape, points: shape.points.map(([x, y]) => [move(x), y]) };
    if (!shape.box) {
      const x = ground ? ground[0] + ground[2] / 2 : move(shape.x);
      ground = null;
      return { ...shape, x };
    }
    const [x, y, width, height] = shape.box;
    if (!shape.radius) return { ...shape, box: [move(x), y, move(x + width) - move(x), height] };
    if (width === height) return { ...shape, box: [move(x + width / 2) - width / 2, y, width, height] };
    ground = [move(x + width) - width, y, width, height];
    return { ...shape, box: ground };
  };
}

/** No text is printed over another. The title comes first, then the names of the axes; a note loses its last parts. */
function legible(shapes, { span }, move, font) {
  const taken = [];
  const room = move(span[1]) - move(span[0]) - 24;
  const place = (shape, text) => {
    ruler.font = `${shape.bold ? 600 : 400} ${shape.size ?? 12}px ${font}`;
    const width = Math.min(ruler.measureText(text).width, room);
    const left = shape.x - width * ({ middle: 0.5, end: 1 }[shape.anchor] ?? 0);
    const meets = (other) =>
      Math.abs(other.y - shape.y) < 9 && left < other.right + TEXT_GAP && other.left < left + width + TEXT_GAP;
    if (!taken.some(meets)) {
      taken.push({ y: shape.y, left, right: left + width });
      return [{ ...shape, text, width }];
    }
    return text.includes(" · ") ? place(shape, text.slice(0, text.lastIndexOf(" · "))) : [];
  };
  const rank = (shape) => (shape.anchor === "middle" && shape.fill === "muted" ? 1 : 0); // ticks come last
  const texts = shapes.filter((shape) => shape.type === "Text").sort((first, second) => rank(first) - rank(second));
  return [...shapes.filter((shape) => shape.type !== "Text"), ...texts.flatMap((shape) => place(shape, shape.text))];
}
