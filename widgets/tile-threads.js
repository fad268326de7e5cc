// Which thread holds which element: a whole tile coloured by warp, and a part of it with each thread's number.

import { button, facts, fill, h, svgElement } from "./dom.js";

const WARP = 32;
/** The part that is shown close up, in elements. */
const [ROWS, COLUMNS] = [16, 32];
/** The most that the whole tile takes, in pixels. */
const [HEIGHT, WIDTH] = [128, 512];

/** Neighbours get hues that are far apart. @type {(n: number, alpha?: number) => string} */
export const hue = (n, alpha = 1) => `oklch(0.7 0.13 ${(255 + n * 135 + (n >> 3) * 22) % 360} / ${alpha})`;

/**
 * @param {{ tiles: Holding[] }} data
 * @param {{ name: string }} choice
 */
export function holdings({ tiles }, choice) {
  const element = h(".picture");
  function draw() {
    const chosen = tiles.find(({ names }) => names.includes(choice.name)) ?? tiles[0];
    const chips = tiles.map((tile) => {
      const { names } = tile;
      const label =
        names.length > 4 ? `${names.slice(0, 3).join(", ")} and ${names.length - 3} more` : names.join(", ");
      const chip = button(".chip", label, () => ((choice.name = names[0]), draw()), names.join(", "));
      chip.ariaPressed = String(tile === chosen);
      return chip;
    });
    fill(element, h(".choices", ...chips), ...holding(chosen));
  }
  draw();
  return element;
}

/** @param {Holding} tile */
function holding({ layout, axes, shape: [rows, columns], firstThread, origins, offsets, digits }) {
  /** For each element, the threads that hold it, and in which register. */
  const holders = Array.from({ length: rows * columns }, () => /** @type {number[]} */ ([]));
  const registers = new Uint16Array(rows * columns);
  origins.forEach(([top, left], thread) =>
    offsets.forEach(([down, across], register) => {
      const at = (top + down) * columns + left + across;
      holders[at].push(firstThread + thread);
      registers[at] = register;
    }),
  );
  const warpOf = (/** @type {number} */ thread) => Math.floor(thread / WARP);

  const warps = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const [overlay, dots] = [svgElement("svg"), svgElement("path")];
  overlay.setAttribute("viewBox", `0 0 ${columns} ${rows}`);
  overlay.setAttribute("preserveAspectRatio", "none");
  overlay.append(dots);
  const [frame, close, readout] = [h(".window"), h(".close-up"), h("p.readout")];
  const whole = h(".whole", warps, overlay, frame);
  const zoom = Math.min(HEIGHT / rows, WIDTH / columns, 12);
  Object.assign(whole.style, {
    width: `${Math.max(columns * zoom, 16)}px`,
    height: `${Math.max(rows * zoom, 16)}px`,
  });
  const paint = /** @type {CanvasRenderingContext2D} */ (warps.getContext("2d"));
  for (let at = 0, run = 1; at < holders.length; at += run) {
    const warp = warpOf(holders[at][0]);
    for (run = 1; (at + run) % columns && warpOf(holders[at + run][0]) === warp;) run++;
    paint.fillStyle = hue(warp, 0.6);
    paint.fillRect(at % columns, Math.floor(at / columns), run, 1);
  }

  const [tall, wide] = [Math.min(ROWS, rows), Math.min(COLUMNS, columns)];
  /** @type {Map<number, HTMLElement>} */
  const cells = new Map();

  /** Light up all that is held by the thread that has this element. @param {number} at */
  function point(at) {
    const [thread, ...others] = holders[at];
    const [top, left] = origins[thread - firstThread];
    dots.setAttribute(
      "d",
      offsets.map(([down, across]) => `M${left + across} ${top + down}h1v1h-1z`).join(""),
    );
    cells.forEach((cell, other) => cell.classList.toggle("xlab-lit", holders[other][0] === thread));
    const place = `${axes[0] && `${axes[0]}=${Math.floor(at / columns)}, `}${axes[1]}=${at % columns}`;
    fill(
      readout,
      h("b", `Thread ${thread}`),
      ` (warp ${warpOf(thread)}, lane ${thread % WARP}) holds [${place}]`,
      ` as element ${registers[at]} of its ${offsets.length}.`,
      others.length > 0 &&
        ` So ${others.length > 1 ? `do ${others.length} others` : `does thread ${others[0]}`}.`,
    );
  }

  /** Show close up the part that has this element. @param {number} at */
  function look(at) {
    const top = Math.min(Math.floor(at / columns / tall) * tall, rows - tall);
    const left = Math.min(Math.floor((at % columns) / wide) * wide, columns - wide);
    const percent = [top / rows, left / columns, tall / rows, wide / columns].map((x) => `${100 * x}%`);
    Object.assign(frame.style, { top: percent[0], left: percent[1], height: percent[2], width: percent[3] });
    cells.clear();
    const ticks = Array.from({ length: wide }, (_, n) => h("span.tick", n % 4 ? "" : `${left + n}`));
    const lines = Array.from({ length: tall }, (_, row) => [
      h("span.tick", axes[0] && `${top + row}`),
      ...Array.from({ length: wide }, (_, column) => {
        const own = (top + row) * columns + left + column;
        const [thread] = holders[own];
        const cell = h("span.element", `${thread}`);
        cell.style.setProperty("--hue", hue(warpOf(thread), thread % 2 ? 0.2 : 0.42));
        cell.addEventListener("pointerenter", () => point(own));
        cells.set(own, cell);
        return cell;
      }),
    ]);
    close.style.gridTemplateColumns = `auto repeat(${wide}, minmax(17px, 24px))`;
    fill(close, h("span.tick", axes.filter(Boolean).join("\\")), ...ticks, ...lines.flat());
    point(at);
  }

  /** @param {MouseEvent} event */
  function under(event) {
    const { top, left, height, width } = warps.getBoundingClientRect();
    const cell = (/** @type {number} */ share, /** @type {number} */ count) =>
      Math.min(Math.max(Math.floor(share * count), 0), count - 1);
    return (
      cell((event.clientY - top) / height, rows) * columns + cell((event.clientX - left) / width, columns)
    );
  }
  whole.addEventListener("pointermove", (event) => point(under(event)));
  whole.addEventListener("click", (event) => look(under(event)));
  look(0);

  const legend = [...new Set(holders.map(([thread]) => warpOf(thread)))].sort((a, b) => a - b);
  const swatches = legend.map((warp) => {
    const swatch = h("span.warp", `${warp}`);
    swatch.style.background = hue(warp, 0.6);
    return swatch;
  });
  const size = axes[0] ? `${axes[0]}=${rows}, ${axes[1]}=${columns}` : `${axes[1]}=${columns}`;
  const about = h(
    "div",
    facts([["tile", size], ["layout", layout], ...digits]),
    h(".choices", h("span.dim", "warps"), ...swatches),
    h("p.dim", "Point at an element to see its thread. Click the tile to look closer."),
  );
  return [h(".beside", whole, about), readout, close];
}
