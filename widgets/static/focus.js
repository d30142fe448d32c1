// Keeping the keyboard's focus inside the debugger, whose elements come and go.

const TAB_STOPS = "button, input, select, a[href], [tabindex]";

const isShown = (element) => element.getClientRects().length > 0;

/** Make a change. If it replaces or hides the focused element, the one in its place gets the focus, or else `root`. */
export function keepingFocus(root, change) {
  const focused = root.contains(document.activeElement) && document.activeElement;
  const parent = focused && focused.parentElement;
  const place = focused && [...parent.children].indexOf(focused);
  // A tab passes the focus to the one in its place. Any other button may now mean something else.
  const hasSuccessor = focused && focused.matches("[role=tab], .pl-extras > *");
  change();
  if (!focused || (root.contains(document.activeElement) && isShown(document.activeElement))) return;
  const successor = hasSuccessor && parent.children[place];
  (successor && isShown(successor) ? successor : root).focus({ preventScroll: true });
}

/** Move the focus so many stops within `element`, and round at its ends. */
export function cycleFocus(element, by) {
  const stops = [...element.querySelectorAll(TAB_STOPS)].filter((each) => each.tabIndex >= 0 && isShown(each));
  const here = stops.indexOf(document.activeElement);
  stops.at(((here < 0 && by < 0 ? 0 : here) + by) % stops.length)?.focus({ preventScroll: true });
}

/** A key with its modifiers, as in `Ctrl+Shift+Z`. Shift alone is part of a character. */
export function chordOf({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const hasCtrl = ctrlKey || metaKey;
  const held = [hasCtrl && "Ctrl", altKey && "Alt", shiftKey && (hasCtrl || key.length > 1) && "Shift"];
  return [...held.filter(Boolean), hasCtrl && key.length === 1 ? key.toUpperCase() : key].join("+");
}

/** The keys that open a context menu. */
export const MENU_KEYS = ["ContextMenu", "Shift+F10"];
