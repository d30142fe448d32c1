// The notebook around a widget. Only JupyterLab and Notebook 7 let a widget reach it.

import { chordOf } from "../focus.js";

/** A busy kernel does not hold up saving for longer. */
const SAVES_WITHIN = 700; // milliseconds

/** The open notebook's model, or undefined in any other front end. */
export function notebookOf(model) {
  return model.widget_manager?.context?.model;
}

/** Replace the output that holds the widget's picture. A page that was reloaded ignores the kernel's updates of it. */
export function writeStill(notebook, className, data) {
  for (const { outputs } of notebook.cells) {
    for (let at = 0; at < (outputs?.length ?? 0); at++) {
      const html = outputs.get(at).data["text/html"];
      if (html?.includes(className) && html !== data["text/html"]) {
        outputs.set(at, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

/** Jupyter's shortcuts are kept out of the widget, so Ctrl+S is passed on, once `refreshed()` has settled. */
export function passOnSaving(root, refreshed) {
  const onkeydown = async (event) => {
    if (chordOf(event) !== "Ctrl+S") return;
    event.preventDefault();
    event.stopPropagation();
    await Promise.race([refreshed(), new Promise((resolve) => setTimeout(resolve, SAVES_WITHIN))]);
    root.parentElement.dispatchEvent(new KeyboardEvent("keydown", event));
  };
  root.addEventListener("keydown", onkeydown, true);
}
