// Following the page's theme. The colours themselves are variables, written from engine/view/theme.py.

/** Calls `changed(isDark)` now and whenever that may have changed. Returns a function that stops it. */
export function followTheme(host, changed) {
  let known = null;
  const look = () => {
    const isDark = pageIsDark(host);
    if (isDark !== known) changed((known = isDark));
  };
  const observer = new MutationObserver(look);
  for (const element of [document.documentElement, document.body]) observer.observe(element, { attributes: true });
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", look);
  look();
  return () => {
    observer.disconnect();
    preference.removeEventListener("change", look);
  };
}

/** Jupyter says which it is. Any other page is dark if its text is light. */
function pageIsDark(host) {
  const declared = document.body.dataset.jpThemeLight;
  if (declared) return declared === "false";
  const [red, green, blue] = getComputedStyle(host.isConnected ? host : document.body).color.match(/[\d.]+/g);
  return 0.3 * red + 0.6 * green + 0.1 * blue > 140;
}
