// A camera on a recorded picture: the scene of what is in view, and the node under the pointer.

import { stretched } from "./strips.js";

const [LEAST_ZOOM, MOST_ZOOM, BRIEF_UNDER, READABLE] = [0.02, 3, 0.55, 0.8];
/** Under this zoom boxes are specks. A fitted graph is then an overview, and no later picture takes the zoom over. */
const SPECKS_UNDER = 0.15;
/** An overview gives way to the boxes once it is this much larger than the pane. */
const OVERVIEW_GROWS = 1.5;
const SMALLEST_TEXT = 4; // pixels
const MARGIN = 12;

export class Viewport {
  constructor(picture, [width, height], usersZoom) {
    Object.assign(this, { picture, width, height, ...picture.camera });
    this.zoom = usersZoom ?? this.zoom;
    this.isUsers = usersZoom !== undefined;
    this.boxes = new Map(picture.panes.flatMap((pane) => pane.regions).map(({ argument, box }) => [argument, box]));
    this.#takeInChanges();
  }

  /** The heights in the picture at the top and at the bottom of the view. */
  get seen() {
    const [, top, , height] = this.#view();
    return [top, top + height];
  }

  /** The width and height of one pane, in pixels. */
  get pane() {
    return [this.width / this.picture.panes.length, this.height - this.picture.top];
  }

  /** The user's zoom, if it suits other pictures too. */
  get lastingZoom() {
    return this.zoom < SPECKS_UNDER ? undefined : this.zoom;
  }

  /** A tap on a node opens the inspector, which takes room. So the `selected` node stays in view if it was. */
  resize(width, height, selected) {
    if (width === this.width && height === this.height) return;
    const kept = this.boxOf(selected);
    const wasSeen = kept && this.#holds([kept[0] + kept[2] / 2, kept[1] + kept[3] / 2, 0, 0]);
    Object.assign(this, { width, height });
    this.#takeInChanges();
    if (wasSeen) this.#slideTo(kept);
  }

  pan(dx, dy) {
    this.x -= dx / this.zoom;
    this.y -= dy / this.zoom;
    this.#keepNear();
  }

  zoomBy(factor, x = this.pane[0] / 2, y = this.picture.top + this.pane[1] / 2) {
    const before = this.#pointAt(x, y);
    this.isUsers = true;
    this.zoom = clamp(this.zoom * factor, Math.min(LEAST_ZOOM, this.#fitting, this.zoom), MOST_ZOOM);
    const after = this.#pointAt(x, y);
    this.pan((after[0] - before[0]) * this.zoom, (after[1] - before[1]) * this.zoom);
  }

  fit() {
    const [x, y, width, height] = this.#fitted;
    [this.x, this.y, this.zoom, this.isUsers] = [x + width / 2, y + height / 2, this.#fitting, true];
  }

  /** Go close to the start of a group of the overview. */
  zoomTo([, y]) {
    this.zoom = READABLE;
    this.scrollTo(y + this.pane[1] / 3 / READABLE);
  }

  /** Move to the box that lies nearest to a height, if there are boxes. */
  scrollTo(y) {
    const away = (box) => Math.abs(box[1] - y);
    const box = [...this.boxes.values()].reduce((best, each) => (best && away(best) < away(each) ? best : each), null);
    [this.x, this.y] = [box ? box[0] + box[2] / 2 : this.x, y];
    this.#keepNear();
  }

  /** Move only if the node is not in view already. */
  reveal(pick) {
    const box = this.boxOf(pick);
    if (!box || (this.#holds(box) && this.zoom >= BRIEF_UNDER)) return;
    [this.x, this.y, this.zoom] = [box[0] + box[2] / 2, box[1] + box[3] / 2, Math.max(this.zoom, READABLE)];
    this.#keepNear();
  }

  boxOf(pick) {
    return this.boxes.get(this.#drawnAs(pick));
  }

  regionAt(x, y) {
    const pane = this.#overview ?? this.picture.panes[Math.floor(x / this.pane[0])];
    if (y < this.picture.top) return regionHolding(this.picture.breadcrumb?.regions ?? [], x, y);
    return regionHolding(pane?.regions ?? [], ...this.#pointAt(x, y));
  }

  scene({ selected, lit, hits }) {
    const { picture, zoom } = this;
    const drawn = (picks) => new Set([...picks].map((pick) => this.#drawnAs(pick)));
    const look = { selected: this.#drawnAs(selected), lit: drawn(lit), hits: drawn(hits) };
    const overview = this.#overview?.shapes;
    const [left, top, , height] = this.#view();
    const isSeen = (shape) => {
      const [from, to] = (shape.reach ??= reachOf(shape));
      return from < top + height && to > top && (shape.type !== "Text" || (shape.size ?? 12) * zoom > SMALLEST_TEXT);
    };
    const layers = picture.panes.map(({ levels, regions }, number) => ({
      clip: [number * this.pane[0], picture.top, ...this.pane],
      shapes: (overview ?? levels.at(zoom < BRIEF_UNDER ? -1 : 0)).concat(marks(regions, look, zoom)).filter(isSeen),
      offset: [number * this.pane[0] - left * zoom, picture.top - top * zoom],
      zoom,
    }));
    if (picture.breadcrumb) layers.push({ clip: [0, 0, this.width, picture.top], shapes: picture.breadcrumb.shapes });
    return { layers: picture.headings ? [...layers, stretched(picture.headings, [this.width])] : layers };
  }

  /** A node in a closed box is drawn as that box. */
  #drawnAs(pick) {
    return Object.hasOwn(this.picture.enclosed, pick) ? this.picture.enclosed[pick] : pick;
  }

  /** What Fit fills the pane with. */
  get #fitted() {
    const { bounds, overview } = this.picture;
    return overview && this.#zoomFor(bounds) < SPECKS_UNDER ? overview.bounds : bounds;
  }

  get #fitting() {
    return this.#zoomFor(this.#fitted);
  }

  #zoomFor([, , width, height]) {
    return Math.min(this.pane[0] / width, this.pane[1] / height, 1);
  }

  get #overview() {
    const { overview } = this.picture;
    return this.#fitted === overview?.bounds && this.zoom < this.#fitting * OVERVIEW_GROWS ? overview : undefined;
  }

  #view() {
    const [width, height] = this.pane.map((size) => size / this.zoom);
    return [this.x - width / 2, this.y - height / 2, width, height];
  }

  #pointAt(x, y) {
    const [left, top] = this.#view();
    return [left + (x % this.pane[0]) / this.zoom, top + (y - this.picture.top) / this.zoom];
  }

  /** The camera was placed for a pane of one size, and in a smaller one the changes must still be seen. */
  #takeInChanges() {
    if (this.picture.changed) {
      const [, , width, height] = this.picture.changed;
      const fitting = Math.min(this.pane[0] / (width + 2 * MARGIN), this.pane[1] / (height + 2 * MARGIN));
      if (!this.isUsers && fitting >= BRIEF_UNDER) this.zoom = Math.min(fitting, this.picture.camera.zoom);
      this.#slideTo(this.picture.changed);
    }
    this.#keepNear();
  }

  /** Move no further than it takes to see a box. */
  #slideTo([x, y, width, height]) {
    const slid = (middle, start, length, seen) => {
      const slack = Math.max((seen - length) / 2 - MARGIN, 0);
      return clamp(middle, start + length / 2 - slack, start + length / 2 + slack);
    };
    const [, , across, down] = this.#view();
    [this.x, this.y] = [slid(this.x, x, width, across), slid(this.y, y, height, down)];
  }

  #holds(box) {
    const [left, top, width, height] = this.#view();
    return box[0] >= left && box[1] >= top && box[0] + box[2] <= left + width && box[1] + box[3] <= top + height;
  }

  /** No room is wasted above or below a picture that is taller than the view. */
  #keepNear() {
    const [x, y, width, height] = this.picture.bounds;
    const half = Math.min(this.#view()[3], height) / 2;
    [this.x, this.y] = [clamp(this.x, x, x + width), clamp(this.y, y + half, y + height - half)];
  }
}

export function regionHolding(regions, x, y) {
  return regions.findLast(({ box }) => x >= box[0] && x <= box[0] + box[2] && y >= box[1] && y <= box[1] + box[3]);
}

/** The selection's double ring, a glow on the nodes that the page speaks of, and the markers of search hits. */
function marks(regions, { selected, lit, hits }, zoom) {
  const size = 8 / Math.min(zoom, 1);
  return regions.flatMap(({ box: [x, y, width, height], argument }) => {
    const ring = (gap, stroke = "text", line = Math.max(1.3, 0.8 / zoom)) => {
      return { box: [x - gap, y - gap, width + 2 * gap, height + 2 * gap], stroke, line, radius: 6 + gap };
    };
    return [
      ...(lit.has(argument) ? [{ ...ring(5, "hit", 9), opacity: 0.3 }] : []),
      ...(argument === selected ? [ring(6.5), ring(9)] : []),
      ...(hits.has(argument) ? [{ box: [x + width + 12, y + 12 - size / 2, size, size], fill: "hit" }] : []),
    ];
  });
}

/** The top and the bottom of a shape. */
function reachOf({ box, points, y, size = 12 }) {
  const ys = box ? [box[1], box[1] + box[3]] : points ? points.map((point) => point[1]) : [y - size, y + size];
  return [Math.min(...ys) - 4, Math.max(...ys) + 4];
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
