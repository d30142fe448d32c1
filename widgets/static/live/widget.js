// The anywidget module: a shell whose events go to the kernel, and whose parts come from there.

import { h } from "../dom.js";
import { Shell } from "../shell.js";
import { notebookOf, passOnSaving, writeStill } from "./notebook.js";

/** A request that has had no answer for this long is taken to be lost. */
const PATIENCE = 5000; // milliseconds
const NO_ANSWER = {
  level: "warning",
  text: "The kernel does not answer. It may be busy; if it was restarted, run the cell again.",
};

function render({ model, el }) {
  const { panels, commands, still } = model.get("_setup");
  const view = Math.random().toString(36).slice(2);
  // Events gather while the kernel works, so a fast hand never builds up a queue of pictures.
  let [events, lastTopic, isDue, lost] = [[], null, false, null];
  let [notice, isUnanswered] = [null, false];

  function flush() {
    if (lost || !isDue) return;
    const message = { wanted: shell.wanted, sizes: shell.sizes, events };
    [events, lastTopic, isDue, lost] = [[], null, false, setTimeout(giveUp, PATIENCE)];
    if (!post(message)) giveUp();
  }

  /** Jupyter throws once the kernel is gone. */
  function post(message) {
    try {
      model.send({ view, ...message });
      return true;
    } catch {
      return false;
    }
  }

  function giveUp() {
    if (!isUnanswered) shell.show({ notice: NO_ANSWER });
    isUnanswered = true;
    resume();
  }

  function resume() {
    clearTimeout(lost);
    lost = null;
    flush();
  }

  function send(event, topic) {
    if (topic && topic === lastTopic) events.pop();
    if (event) {
      events.push(event);
      lastTopic = topic;
    }
    isDue = true;
    queueMicrotask(flush);
  }

  // Until a kernel answers, the picture that was saved in the notebook stands in for the widget.
  const frame = h(".pl-frame.pl-waiting");
  const stillHider = h("style", {}, `.${still} { display: none }`);
  el.append(frame);
  const shell = new Shell(frame, { panels, commands, send });

  const notebook = notebookOf(model);
  let allowSaving = () => {};
  if (notebook) {
    passOnSaving(shell.root, () => {
      send(["saving"]);
      return new Promise((resolve) => (allowSaving = resolve));
    });
  }

  function receive(message) {
    if (message.still && notebook) return writeStill(notebook, still, message.still);
    if (message.maySave) return allowSaving();
    if (message.rollCall) return send();
    if (message.view !== view) return;
    frame.classList.remove("pl-waiting");
    if (!stillHider.isConnected) frame.append(stillHider);
    if ("notice" in message.parts) ({ notice } = message.parts);
    shell.show(isUnanswered ? { ...message.parts, notice } : message.parts);
    isUnanswered = false;
    if (message.answers) resume();
  }

  const resize = () => {
    shell.root.style.height = ""; // as the user has dragged it
    frame.style.setProperty("--pl-height", `${model.get("height")}px`);
  };
  resize();
  model.on("change:height", resize);
  model.on("msg:custom", receive);
  shell.observe(shell.root, () => send());
  return () => {
    clearTimeout(lost);
    shell.close();
    model.off("change:height", resize);
    model.off("msg:custom", receive);
    post({ gone: true });
  };
}

export default { render };
