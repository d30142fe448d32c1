// A form of the engine, whose fields are listed in engine/view/forms/form.py. It stays open until the kernel closes it.

import { button, h } from "./dom.js";

export function formElement(ui, { title, note, fields, subject, problem }, close) {
  const makers = { list: listControl, choice: choiceControl };
  const controls = fields.map((field) => (makers[field.kind] ?? textControl)(field));
  const onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries(fields.map(({ name }, at) => [name, controls[at].read()]));
    ui.do("submit_form", JSON.stringify([subject, values]));
  };
  const rows = fields.flatMap(({ label }, at) => [h("span", {}, label), controls[at].element]);
  return h(
    "form.pl-dialog",
    { role: "dialog", "aria-label": title, tabIndex: -1, onsubmit },
    h(".pl-line", {}, h("b.pl-grows", {}, title), button("×", close, "flat", { "aria-label": "Close" })),
    h(".pl-note", {}, note),
    h(".pl-fields", {}, rows),
    problem && h(".pl-problem", { role: "alert" }, problem),
    h(".pl-actions", {}, button("Apply", undefined, "primary", { type: "submit" }), button("Cancel", close, "framed")),
  );
}

function textControl({ name, label, value = "", hint = "", choices = [] }) {
  const input = h("input", { name, value, placeholder: hint, spellcheck: false, "aria-label": label });
  const id = `pl-${Math.random().toString(36).slice(2)}`;
  const suggestions = choices.length > 0 && h("datalist", { id }, choices.map((value) => h("option", { value })));
  if (suggestions) input.setAttribute("list", id);
  return { element: h("div", {}, input, suggestions), read: () => input.value };
}

function choiceControl({ name, label, value, choices }) {
  const options = choices.map((each) => h("option", { value: each, selected: each === value }, each));
  const element = h("select", { name, "aria-label": label }, options);
  return { element, read: () => element.value };
}

/** Entries to tick and to put in order. */
function listControl({ name, label, value = [], choices = [], is_ordered }) {
  const entry = (text) => {
    const mover = (sign, word, move) => button(sign, move, "flat", { "aria-label": `Move ${text} ${word}` });
    const box = h("input", { type: "checkbox", value: text, checked: value.includes(text) });
    const row = h(
      ".pl-line",
      {},
      h("label.pl-grows", { title: text }, box, text),
      is_ordered && choices.length > 1 && [
        mover("↑", "up", () => row.previousSibling && row.after(row.previousSibling)),
        mover("↓", "down", () => row.nextSibling && row.before(row.nextSibling)),
      ],
    );
    return row;
  };
  const element = h(".pl-entries", { role: "group", "aria-label": label, "data-name": name }, choices.map(entry));
  return { element, read: () => [...element.querySelectorAll(":checked")].map((box) => box.value) };
}
