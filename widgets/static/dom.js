// Making elements. A string always becomes a text node, so nothing from a model is read as markup.

/** `h("button.pl-flat", {onclick}, "Fit")`. Properties with a dash, and `role`, are attributes. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  fill(element, ...children);
  return element;
}

/** Replace the children. Those that are false, null or undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

const madeFrom = new WeakMap();

/** One child for each item. A child whose item is unchanged stays, so that a click or a drag on it is not lost. */
export function patch(element, items, make) {
  while (element.children.length > items.length) element.lastChild.remove();
  items.forEach((item, at) => {
    const [old, source] = [element.children[at], JSON.stringify(item)];
    if (madeFrom.get(old) === source) return;
    const child = make(item);
    madeFrom.set(child, source);
    if (old) old.replaceWith(child);
    else element.append(child);
  });
}

export function button(label, onclick, kind = "flat", properties = {}) {
  return h(`button.pl-${kind}`, { type: "button", onclick, ...properties }, label);
}

export function actionButtons(ui, actions = []) {
  return actions.map(({ label, command, argument }) => button(label, () => ui.do(command, argument), "framed"));
}

export function tabs(titles, current, choose) {
  return Object.entries(titles).map(([name, title]) =>
    button(title, () => choose(name), "tab", { role: "tab", "aria-selected": name === current }),
  );
}

export function tinted({ text, role = "muted", bold }) {
  const span = h(bold ? "b" : "span", {}, text);
  span.style.color = `var(--pl-${role})`;
  return span;
}

/** Strokes on a 16 by 16 grid. */
export function icon(strokes) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.classList.add("pl-icon");
  path.setAttribute("d", strokes);
  svg.append(path);
  return svg;
}

/** Holds a page of the inspector, whose strings the engine has escaped. Its links are commands. */
export function pageView(ui) {
  const onclick = (event) => {
    const link = event.target.closest("a");
    if (!link) return;
    event.preventDefault();
    const [command, argument] = link.getAttribute("href").slice(1).split("/");
    ui.do(command, decodeURIComponent(argument));
  };
  return h(".pl-page", { onclick });
}
