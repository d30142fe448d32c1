// The strips across the debugger: tools, the notice, and the status.

import { actionButtons, button, fill, h, icon, patch } from "./dom.js";
import { chordOf } from "./focus.js";

const STEP_ICONS = {
  first: "M12 3.5 7.5 8l4.5 4.5M4 3v10",
  previous_pass: "M12.5 3.5 8 8l4.5 4.5M7.5 3.5 3 8l4.5 4.5",
  previous_rewrite: "M10 3.5 5.5 8l4.5 4.5",
  next_rewrite: "M6 3.5 10.5 8 6 12.5",
  next_pass: "M3.5 3.5 8 8l-4.5 4.5M8.5 3.5 13 8l-4.5 4.5",
  last: "M4 3.5 8.5 8 4 12.5M12 3v10",
};
/** The slider's keys are sent as commands, since each answer to an earlier key would reset its own value. */
const SLIDER_KEYS = {
  ArrowRight: "next_rewrite",
  ArrowUp: "next_rewrite",
  ArrowLeft: "previous_rewrite",
  ArrowDown: "previous_rewrite",
  PageUp: "next_pass",
  PageDown: "previous_pass",
};
const DRAWER_ICONS = { passes: "M2 3h12v10H2zM6 3v10", inspector: "M2 3h12v10H2zM10 3v10" };

export function toolBar(ui) {
  const headings = h(".pl-headings");
  const steps = Object.entries(STEP_ICONS).map(([name, strokes]) => {
    const { title, keys } = ui.commands[name];
    return button(icon(strokes), () => ui.do(name), "step", { "aria-label": title, title: `${title} (${keys})` });
  });
  const slider = h("input.pl-slider", { type: "range", min: 0, "aria-label": "Step" });
  const shade = () => slider.style.setProperty("--done", `${(100 * slider.value) / (Number(slider.max) || 1)}%`);
  slider.oninput = () => {
    shade();
    ui.do("seek", slider.value, "seek");
  };
  slider.onpointerup = () => ui.focus();
  slider.onkeydown = (event) => {
    const command = SLIDER_KEYS[chordOf(event)];
    if (!command) return;
    ui.claim(event);
    ui.do(command, "", event.repeat ? command : undefined);
  };
  const number = stepNumber(ui);
  const search = searchBox(ui);
  ui.watch("tools", (tools) => {
    const named = Object.entries(tools.headings).filter(([, text]) => text);
    const heading = ([name, text]) =>
      ui.commands[name] && name !== "open"
        ? button(text, () => ui.do(name), "framed", { title: `${text}\n${ui.commands[name].title}` })
        : h(`span.pl-of-${name}`, { title: text }, text);
    patch(headings, named, heading);
    slider.max = tools.length;
    if (!slider.matches(":active")) slider.value = tools.step;
    shade();
    if (!search.matches(":focus")) search.value = tools.query;
  });
  const verify = ui.commands.verify && button("Verify", () => ui.do("verify"), "primary");
  const [left, right] = [drawerButton(ui, "passes", "Passes"), drawerButton(ui, "inspector", "Inspector")];
  return h(".pl-bar.pl-tools", {}, left, headings, h(".pl-steps", {}, steps), slider, number, verify, search, right);
}

function stepNumber(ui) {
  if (!ui.commands.go_to_step) return null;
  const { title, keys } = ui.commands.go_to_step;
  const number = button("", () => ui.do("go_to_step"), "step-number", { title: `${title} (${keys})` });
  ui.watch("tools", ({ step }) => (number.textContent = `#${step}`));
  return number;
}

function drawerButton(ui, name, title) {
  const toggle = (event) => {
    const panel = ui.root.querySelector(`.pl-${name}`);
    ui.setDrawer(name, !panel.clientWidth);
    const isByKey = event.detail === 0;
    if (isByKey) panel.querySelector("[role=tree], [role=tab]")?.focus({ preventScroll: true });
  };
  return button(icon(DRAWER_ICONS[name]), toggle, "step", { "aria-label": title, title: `Show or hide: ${title}` });
}

function searchBox(ui) {
  const box = h("input.pl-search", { type: "search", placeholder: "Search  /", "aria-label": "Search" });
  box.spellcheck = false;
  box.oninput = () => {
    ui.setDrawer("inspector", true);
    ui.do("search", box.value, "search");
  };
  box.onkeydown = (event) => {
    if (event.key === "Enter") ui.do(event.shiftKey ? "previous_hit" : "next_hit");
    if (event.key !== "Escape") return;
    event.stopPropagation();
    box.value = "";
    ui.do("search", "");
    ui.focus();
  };
  ui.watch("find", () => {
    box.focus();
    box.select();
  });
  return box;
}

export function noticeBar(ui) {
  const bar = h(".pl-notice", { hidden: true, role: "status" });
  ui.watch("notice", (notice) => {
    bar.hidden = !notice;
    if (!notice) return;
    bar.dataset.level = notice.level ?? "accent";
    bar.style.setProperty("--level", `var(--pl-${bar.dataset.level})`);
    const dismiss = button("×", () => ui.do("dismiss"), "flat", { "aria-label": "Dismiss" });
    fill(bar, h("span.pl-grows", {}, notice.text), actionButtons(ui, notice.actions), dismiss);
  });
  return bar;
}

export function statusBar(ui) {
  const [summary, phase, progress] = [h("span.pl-summary.pl-grows"), h("span"), h("progress")];
  const cancel = button("Cancel", () => ui.do("stop"));
  const working = h(".pl-work", { hidden: true }, phase, progress, cancel);
  ui.watch("status", ({ summary: text, work }) => {
    summary.textContent = text;
    working.hidden = !work;
    cancel.hidden = work?.can_cancel === false;
    phase.textContent = work?.text ?? "";
    if (typeof work?.share === "number") progress.value = work.share;
    else progress.removeAttribute("value");
  });
  const palette = ui.commands.stop && button("Commands", () => ui.do("palette"));
  const help = button("Keys", () => ui.do("help"));
  return h(".pl-status", {}, summary, working, palette, help);
}
