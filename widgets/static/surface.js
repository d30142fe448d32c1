// The canvas of a surface: the graph, the minimap or a chart. It paints scenes and forwards gestures.

import { h } from "./dom.js";
import { fadeBetweenSteps } from "./fade.js";
import { paintScene } from "./painting.js";

const DRAG_AFTER = 4; // pixels
const PIXELS_PER_LINE = 32;

export function surfaceView(ui, name, label) {
  const canvas = h(`canvas.pl-${name}`, { role: "img", "aria-label": label });
  let scene = { background: "panel" };
  const paint = () => paintScene(canvas, scene);
  ui.watch(name, (next) => {
    scene = next;
    paint();
  });
  ui.watch("theme", paint);
  ui.watch("pointer", ({ surface, tip, acts }) => {
    if (surface !== name) return;
    canvas.title = tip ?? "";
    canvas.style.cursor = acts ? "pointer" : "";
  });
  ui.measure(name, canvas, paint);
  forwardPointer(ui, name, canvas);
  return h(`.pl-surface.pl-of-${name}`, {}, canvas);
}

/** The graph's surface also pans, zooms, fades and can be saved. */
export function graphView(ui) {
  const view = surfaceView(ui, "canvas", "Graph");
  const canvas = view.firstChild;
  forwardGraphGestures(ui, canvas);
  view.append(fadeBetweenSteps(ui, canvas));
  ui.watch("save_png", (path) => ui.send(["captured", path, canvas.toDataURL("image/png").split(",")[1]]));
  return view;
}

function forwardPointer(ui, name, canvas) {
  /** Where each finger, or the mouse, was last heard of. */
  const pressed = new Map();
  const placeOf = (event) => [event.offsetX, event.offsetY];
  let dragging = false;
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    pressed.set(event.pointerId, placeOf(event));
    dragging = pressed.size > 1;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const [was, now] = [pressed.get(event.pointerId), placeOf(event)];
    if (!was) return ui.send(["hover", name, ...now], `hover ${name}`);
    const moved = [now[0] - was[0], now[1] - was[1]];
    if (!dragging && Math.abs(moved[0]) + Math.abs(moved[1]) <= DRAG_AFTER) return;
    pressed.set(event.pointerId, now);
    dragging = true;
    canvas.style.cursor = "grabbing";
    // A pinch zooms about the finger that holds still, so that both keep their places on the picture.
    const other = [...pressed.values()].find((place) => place !== now);
    const apart = (place) => Math.max(Math.hypot(place[0] - other[0], place[1] - other[1]), 1);
    if (!other) ui.send(["drag", name, ...now, ...moved]);
    else if (name === "canvas") ui.send(["zoom", name, ...other, apart(now) / apart(was)]);
  };
  canvas.onpointerup = (event) => {
    const extend = event.shiftKey || event.ctrlKey || event.metaKey;
    if (pressed.delete(event.pointerId) && !dragging) ui.send(["click", name, ...placeOf(event), extend]);
    canvas.style.cursor = "";
  };
  canvas.onpointercancel = (event) => pressed.delete(event.pointerId);
  canvas.onpointerleave = () => ui.send(["leave"]);
}

function forwardGraphGestures(ui, canvas) {
  const onwheel = (event) => {
    const zooms = event.ctrlKey || event.metaKey; // a pinch comes with ctrlKey too
    if (!zooms && !ui.root.matches(":focus-within")) return; // the page scrolls past
    event.preventDefault();
    const scale = event.deltaMode ? -PIXELS_PER_LINE : -1;
    const moved = [event.deltaX * scale, event.deltaY * scale];
    const at = ["canvas", event.offsetX, event.offsetY];
    if (zooms) ui.send(["zoom", ...at, Math.exp(Math.max(-24, Math.min(moved[1], 24)) / 130)]);
    else ui.send(["wheel", ...at, ...(event.shiftKey && moved[1] ? moved.reverse() : moved)]);
  };
  canvas.addEventListener("wheel", onwheel, { passive: false });
  canvas.oncontextmenu = (event) => {
    if (!ui.commands.new_rule) return; // a report has no menu
    ui.claim(event);
    ui.send(["offer", "canvas", event.offsetX, event.offsetY]);
  };
}
