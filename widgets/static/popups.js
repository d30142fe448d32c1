// Menus and dialogs. They lie inside the debugger, and only one is open at a time.

import { button, fill, h, pageView } from "./dom.js";
import { chordOf, cycleFocus } from "./focus.js";
import { formElement } from "./form.js";

export function popups(ui) {
  const layer = h(".pl-popups", { hidden: true });
  // The last press of the pointer, unless a key came after it; and what had the focus before the popup.
  let [pointer, opener] = [null, ui.root];
  ui.root.addEventListener("pointerdown", (event) => (pointer = event), true);
  ui.root.addEventListener("keydown", () => (pointer = null), true);
  const close = () => {
    if (layer.querySelector(".pl-fields")) ui.do("close_form");
    hide();
  };
  const hide = () => {
    layer.hidden = true;
    ui.focus();
    opener.focus({ preventScroll: true }); // unless it has gone since
    fill(layer);
  };
  const open = (popup) => {
    if (layer.hidden) opener = ui.root.contains(document.activeElement) ? document.activeElement : ui.root;
    layer.hidden = false;
    fill(layer, popup);
    const first = popup.querySelector("input, select") ?? (!pointer && popup.querySelector("[role=menuitem]"));
    (first || popup).focus({ preventScroll: true });
  };
  const run = (command, argument) => {
    close();
    ui.do(command, argument);
  };
  layer.addEventListener("pointerdown", (event) => event.target === layer && close());
  layer.onkeydown = (event) => {
    event.stopPropagation();
    const [pressed, isMenu] = [chordOf(event), layer.firstChild?.matches(".pl-menu")];
    const by = { Tab: 1, "Shift+Tab": -1, ...(isMenu && { ArrowDown: 1, ArrowUp: -1 }) }[pressed];
    if (pressed === "Escape") close();
    else if (by) cycleFocus(layer, by);
    else if (isMenu && pressed === "Home") layer.firstChild.firstChild.focus();
    else if (isMenu && pressed === "End") layer.firstChild.lastChild.focus();
    else return;
    event.preventDefault();
  };
  layer.oncontextmenu = (event) => event.target.closest(".pl-dialog") || event.preventDefault();
  ui.watch("menu", (actions) => {
    const items = actions.map(({ label, command, argument }) =>
      command ? button(label, () => run(command, argument), "item", { role: "menuitem" }) : h("hr"),
    );
    const menu = h(".pl-menu", { role: "menu", tabIndex: -1 }, items);
    open(menu);
    const room = layer.getBoundingClientRect();
    const { clientX, clientY } = pointer ?? pointAt(opener.querySelector(":scope > .pl-cursor") ?? opener);
    menu.style.left = `${Math.max(Math.min(clientX - room.left, room.width - menu.offsetWidth - 4), 0)}px`;
    menu.style.top = `${Math.max(Math.min(clientY - room.top, room.height - menu.offsetHeight - 4), 0)}px`;
  });
  ui.watch("dialog", (dialog) => open(dialogElement(ui, dialog, run, close)));
  ui.watch("form", (form) => (form ? open(formElement(ui, form, close)) : hide()));
  ui.watch("copy", (text) => open(dialogElement(ui, { title: "Text to copy", code: text }, run, close)));
  return layer;
}

/** Where a menu that was opened by a key goes. */
function pointAt(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return { clientX: left + width / 2, clientY: top + Math.min(height, 100) };
}

/** The fields of a dialog are listed in widgets/live/dialogs.py. */
function dialogElement(ui, { title, note, html, code, field, actions = [], choices }, run, close) {
  const input = field !== undefined && h("input", { value: field, "aria-label": title, "data-field": "" });
  const act = ({ command, argument = "" }) => run(command, argument + (input ? input.value.trim() : ""));
  const buttons = actions.map((action, at) => button(action.label, () => act(action), at ? "framed" : "primary"));
  if (input) input.addEventListener("keydown", (event) => onEnter(event, () => act(actions[0])));
  if (input && !choices) input.select();
  // Browsers offer the clipboard only to pages on this machine or behind HTTPS.
  if (code && navigator.clipboard)
    buttons.push(button("Copy", () => navigator.clipboard.writeText(code).then(close), "primary"));
  const choose = ({ command, adds }) => {
    if (command) run(command);
    else input.value = [input.value.trim(), adds].filter(Boolean).join(",");
  };
  return h(
    ".pl-dialog",
    { role: "dialog", "aria-label": title, tabIndex: -1 },
    h(".pl-line", {}, h("b.pl-grows", {}, title), button("×", close, "flat", { "aria-label": "Close" })),
    note && h(".pl-note", {}, note),
    html && Object.assign(pageView(ui), { innerHTML: html }),
    code && h("pre.pl-code", {}, code),
    input,
    choices && chooser(choices, choose),
    buttons.length > 0 && h(".pl-actions", {}, buttons),
  );
}

/** The key must not go on to press the button that gets the focus back. */
function onEnter(event, act) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  act();
}

/** A list that is narrowed by typing, and walked with the arrows. */
function chooser(choices, choose) {
  const query = h("input", { placeholder: "Type to narrow the list", "aria-label": "Filter" });
  const list = h(".pl-choices", { role: "listbox" });
  let [listed, current] = [choices, 0];
  const draw = () => {
    const option = (choice, at) =>
      h(
        ".pl-item",
        { role: "option", "aria-selected": at === current, onclick: () => choose(choice) },
        h(
          ".pl-line",
          {},
          h("span.pl-grows", {}, choice.title),
          h("span.pl-note", { "data-label": choice.label }, choice.label),
        ),
        choice.summary && h(".pl-note", {}, choice.summary),
      );
    const heading = ({ heading }, at) =>
      !query.value && heading !== listed[at - 1]?.heading
        ? [h("div", { role: "presentation", style: "padding: 8px 8px 2px; font-weight: 600; color: var(--pl-accent)" }, heading)]
        : [];
    fill(
      list,
      listed.flatMap((choice, at) => [...heading(choice, at), option(choice, at)]),
    );
  };
  query.oninput = () => {
    const words = query.value.toLowerCase().split(/\s+/);
    const holds = (text) => words.every((word) => text.toLowerCase().includes(word));
    listed = choices.filter(({ title, summary = "" }) => holds(`${title} ${summary}`));
    const rank = ({ title }) => holds(title) + title.toLowerCase().startsWith(words[0]);
    listed.sort((first, second) => rank(second) - rank(first));
    current = 0;
    draw();
  };
  query.onkeydown = (event) => {
    if (listed.length) onEnter(event, () => choose(listed[current]));
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || !listed.length) return;
    event.preventDefault();
    current = (current + move + listed.length) % listed.length;
    draw();
    list.querySelector("[aria-selected=true]").scrollIntoView({ block: "nearest" });
  };
  draw();
  return [query, list];
}
