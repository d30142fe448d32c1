// Painting a scene on a canvas. The shapes and their defaults are those of engine/view/scene.py.

const ALIGNMENTS = { start: "left", middle: "center", end: "right" };
/** Browsers cap the size of a font, and the labels of a long graph seen from afar are thousands of units high. */
const LARGEST_FONT = 100;

export function paintScene(canvas, scene) {
  const style = getComputedStyle(canvas);
  const found = {};
  const look = (name) => (found[name] ??= style.getPropertyValue(`--pl-${name}`));
  const ratio = window.devicePixelRatio;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * ratio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const pen = canvas.getContext("2d");
  pen.resetTransform();
  pen.fillStyle = look(scene.background ?? "canvas");
  pen.fillRect(0, 0, width, height);
  pen.scale(ratio, ratio);
  pen.lineJoin = "round";
  pen.textRendering = "geometricPrecision";
  for (const { clip, shapes, offset = [0, 0], zoom = 1 } of scene.layers ?? []) {
    pen.save();
    pen.beginPath();
    pen.rect(...clip);
    pen.clip();
    pen.translate(...offset);
    pen.scale(zoom, zoom);
    for (const shape of shapes) (shape.type === "Text" ? paintText : paintOutline)(pen, shape, look);
    pen.restore();
  }
}

function paintText(pen, { x, y, text, width, size = 12, fill = "text", anchor = "start", bold }, look) {
  const scale = size > LARGEST_FONT ? size / 12 : 1;
  pen.globalAlpha = 1;
  pen.font = `${bold ? 600 : 400} ${size / scale}px ${look("font")}`;
  pen.textAlign = ALIGNMENTS[anchor];
  pen.fillStyle = look(fill);
  pen.scale(scale, scale);
  pen.fillText(text, x / scale, (y + size * 0.35) / scale, Math.max(width / scale, 1));
  pen.scale(1 / scale, 1 / scale);
}

function paintOutline(pen, { box, radius = 0, points, curved, fill, stroke, line = 1, dash = [], opacity = 1 }, look) {
  pen.beginPath();
  if (box) pen.roundRect(...box, radius);
  else trace(pen, points, curved);
  pen.globalAlpha = opacity;
  if (fill) {
    pen.fillStyle = look(fill);
    pen.fill();
  }
  if (stroke) {
    pen.strokeStyle = look(stroke);
    pen.lineWidth = line;
    pen.setLineDash(dash);
    pen.stroke();
  }
}

function trace(pen, [start, ...rest], curved) {
  pen.moveTo(...start);
  if (!curved) for (const point of rest) pen.lineTo(...point);
  else for (let at = 0; at + 2 < rest.length; at += 3) pen.bezierCurveTo(...rest.slice(at, at + 3).flat());
}
