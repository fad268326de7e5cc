// A timeline of one device: its kernels above its collectives, whose exposed parts are dark.

import { button, fill, h, key, placed, slider, withShare } from "./dom.js";

const MOST_ZOOM = 64;

export class DeviceTimeline {
  #caption = h("span.dim.sentence");
  #track = h(".track");
  #window = h(".track-window", this.#track);
  /** @type {Map<number, HTMLElement>} */
  #bars = new Map();

  /** @param {(bar: LaneBar) => void} onClick */
  constructor(onClick) {
    this.onClick = onClick;
    const zoom = slider("Zoom", (percent) => this.#zoom(MOST_ZOOM ** (percent / 100)));
    zoom.value = "0";
    const keys = [key("key-hidden", "", "beside kernels"), key("key-exposed", "", "exposed")];
    this.element = h(
      ".lanes",
      h(".line", this.#caption, ...keys, h("label.lane-zoom", h("span.dim", "zoom"), zoom)),
      h(".lane-names", h("span.dim", "compute"), h("span.dim", "communication")),
      this.#window,
    );
  }

  /** @param {Lanes} lanes */
  show({ caption, bars, loops }) {
    fill(this.#caption, caption);
    this.#bars = new Map(bars.map((each) => [each.id, this.#bar(each)]));
    const later = loops.map(([start, end, text]) =>
      placed(h(".later-trips.name", text), { left: start, width: end - start }),
    );
    fill(this.#track, ...later, ...this.#bars.values());
    // Collectives that are under way together are stacked.
    /** @type {number[]} */
    const ends = [];
    for (const { id, start, end } of bars.filter((each) => each.is_collective)) {
      const free = ends.findIndex((each) => each <= start + 1e-9);
      const row = free < 0 ? ends.length : free;
      ends[row] = end;
      this.#bars.get(id)?.style.setProperty("--row", String(row));
    }
    this.#track.style.setProperty("--rows", String(ends.length || 1));
  }

  /** @param {number | undefined} id */
  mark(id) {
    this.#bars.forEach((bar, own) => (bar.ariaPressed = String(own === id)));
    const bar = id === undefined ? undefined : this.#bars.get(id);
    const offset = (bar?.offsetLeft ?? this.#window.scrollLeft) - this.#window.scrollLeft;
    if (offset < 0 || offset > this.#window.clientWidth)
      this.#window.scrollLeft += offset - this.#window.clientWidth / 2;
  }

  /** @param {LaneBar} bar */
  #bar(bar) {
    const { name, tip, start, end, exposed, is_collective } = bar;
    const hint = tip ? `${name}: ${tip}` : name;
    const element = button(is_collective ? ".transfer" : ".launch", null, () => this.onClick(bar), hint);
    element.tabIndex = -1; // the table below reaches the same things
    return placed(withShare(element, exposed / (end - start || 1)), { left: start, width: end - start });
  }

  /** What is in the middle stays there. @param {number} factor */
  #zoom(factor) {
    const view = this.#window;
    const middle = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    this.#track.style.width = `${100 * factor}%`;
    view.scrollLeft = middle * view.scrollWidth - view.clientWidth / 2;
  }
}
