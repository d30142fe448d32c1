// The pass list by keyboard: a cursor that the arrows move, as in any tree.

import { MENU_KEYS, chordOf } from "./focus.js";

/** Returns a function to call with the rows whenever the list has been redrawn. */
export function rowCursor(ui, list) {
  const prefix = `pl-${Math.random().toString(36).slice(2)}`;
  let [rows, at, current] = [[], 0, undefined];
  // A pass's key is its place in the run, so one that has been moved or switched is found again by its name.
  let edited = null;

  function moveTo(place, scrolls = true) {
    at = Math.max(Math.min(place, rows.length - 1), 0);
    list.querySelector(".pl-cursor")?.classList.remove("pl-cursor");
    const element = list.children[at];
    if (!element) return;
    element.classList.add("pl-cursor");
    element.id = `${prefix}-${at}`;
    list.setAttribute("aria-activedescendant", element.id);
    if (scrolls) bringIntoView(list, element);
  }

  function walkTo(place) {
    edited = null;
    moveTo(place);
  }

  function edit(row, command, argument) {
    edited = row.name;
    ui.do(command, argument);
  }

  function reorder(row, by) {
    const turns = rows.map((each) => each.turn).filter((turn) => turn !== undefined);
    const other = row.turn === undefined ? undefined : turns[turns.indexOf(row.turn) + by];
    if (other !== undefined) edit(row, "move_pass", `${row.turn}:${other + (by > 0)}`);
  }

  function toParent({ depth = 0 }) {
    const parent = rows.findLastIndex((each, place) => place < at && (each.depth ?? 0) < depth);
    if (parent >= 0) walkTo(parent);
  }

  const offer = ({ menu }) => menu && ui.show({ menu });
  const keys = {
    ArrowDown: () => walkTo(at + 1),
    ArrowUp: () => walkTo(at - 1),
    ArrowRight: (row) => (row.open === false ? ui.do("toggle_row", row.key) : row.open && walkTo(at + 1)),
    ArrowLeft: (row) => (row.open ? ui.do("toggle_row", row.key) : toParent(row)),
    Enter: (row) => ui.do("activate_row", row.key),
    "Shift+Enter": (row) => ui.do("extend_to_row", row.key),
    " ": (row) => (row.on === undefined ? keys.Enter(row) : edit(row, row.switch ?? "switch", row.name)),
    "Alt+ArrowUp": (row) => reorder(row, -1),
    "Alt+ArrowDown": (row) => reorder(row, 1),
    ...Object.fromEntries(MENU_KEYS.map((key) => [key, offer])),
  };
  list.onkeydown = (event) => {
    const act = keys[chordOf(event)];
    if (!act || !rows[at]) return;
    ui.claim(event);
    act(rows[at]);
  };
  list.onpointerdown = (event) => {
    edited = null;
    const place = [...list.children].indexOf(event.target.closest(".pl-row"));
    if (place >= 0) moveTo(place, false);
  };
  ui.root.addEventListener("keydown", (event) => keys[chordOf(event)] || (edited = null), true);

  return (next) => {
    const [key, shown] = [rows[at]?.key, next.findIndex((row) => row.current)];
    const hasStepped = shown >= 0 && next[shown].key !== current;
    [rows, current] = [next, next[shown]?.key];
    const followed = edited ? rows.findIndex((row) => row.name === edited) : -1;
    const same = rows.findIndex((row) => row.key === key);
    if (followed >= 0) moveTo(followed);
    else if (hasStepped) moveTo(shown);
    else moveTo(same >= 0 ? same : at, false);
  };
}

/** `scrollIntoView` would scroll the notebook too. */
function bringIntoView(list, element) {
  const least = element.offsetTop + element.offsetHeight + 28 - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, least), element.offsetTop - 28);
}
