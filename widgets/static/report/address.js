// The place on show, kept in the page's address, so that a link, a reload and Back lead to it.

/** A drag of the slider or a held key is one entry of the history, made once it has rested for this long. */
const REST = 300; // milliseconds

export class Address {
  #place = null;
  #written = null;
  #due = null;

  /** `arrive` is called when the user changes the address. */
  constructor(arrive) {
    addEventListener("hashchange", () => {
      if (location.hash === this.#written) return;
      clearTimeout(this.#due);
      arrive();
    });
  }

  /** Its `step`, `view`, `node` and `tab`, any of which may be absent. */
  read() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  }

  /** The address led here. It stays as it is, or Back could never get past it. */
  ledTo(place) {
    [this.#place, this.#written] = [spelled(place), null];
  }

  write(place, isPassing) {
    if (spelled(place) === this.#place) return;
    this.#place = spelled(place);
    // Unlike `pushState`, this works in a sandboxed frame, which is how notebooks and build servers show a file.
    const write = () => (location.hash = this.#written = this.#place);
    clearTimeout(this.#due);
    if (isPassing) this.#due = setTimeout(write, REST);
    else write();
  }
}

function spelled(place) {
  const given = Object.entries(place).filter(([, value]) => value);
  return `#${given.map((pair) => pair.join("=")).join("&")}`;
}
