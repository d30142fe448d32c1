// The picture of the last step fades out over that of the next.

import { h } from "./dom.js";

const FADE = 150; // milliseconds

/** The canvas that lies on top. Any input ends a fade, and steps in quick succession have none. */
export function fadeBetweenSteps(ui, canvas) {
  const old = h("canvas.pl-fading", { "aria-hidden": true });
  let [caption, changed, fade] = [undefined, -Infinity, null];
  ui.watch("view", (view) => {
    if (view.caption === caption) return;
    const isCalm = caption && performance.now() - changed > FADE;
    [caption, changed] = [view.caption, performance.now()];
    fade?.cancel();
    if (!isCalm || !canvas.width || !canvas.height || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    Object.assign(old, { width: canvas.width, height: canvas.height });
    old.getContext("2d").drawImage(canvas, 0, 0);
    fade = old.animate({ opacity: [0.6, 0] }, FADE);
  });
  for (const input of ["keydown", "pointerdown", "wheel"]) {
    ui.root.addEventListener(input, () => fade?.cancel(), { capture: true, passive: true });
  }
  return old;
}
