// Drawings that pan and zoom together. Python writes their SVG; the camera is a CSS transform.

import { button, fill, h, svgElement, svgOf } from "./dom.js";

/** Below this scale text is too small to read, so a large drawing opens on one part of itself. */
const READABLE = 0.72;
const SAVED_STYLES =
  `fill fill-opacity stroke stroke-width stroke-dasharray stroke-linecap stroke-linejoin opacity
  font-family font-size font-weight text-anchor paint-order`.split(/\s+/);

/** @typedef {{ x: number, y: number, width: number, height: number }} Area */

export class Canvas {
  element = h(".canvas");
  /** @type {SVGSVGElement[]} */
  drawings = [];
  #camera = { x: 0, y: 0, scale: 1 };
  #size = { width: 1, height: 1 };
  /** What the camera was pointed at, until the user moves it. @type {Element[] | null} */
  #subject = [];
  /** @type {number | null} */
  #chosenScale = null;
  #tools = h(
    ".zoom",
    button("", "+", () => this.#zoom(1.3), "Zoom in"),
    button("", "−", () => this.#zoom(1 / 1.3), "Zoom out"),
    button("", "Fit", () => this.#fit(), "Show the whole graph"),
    button("", "SVG", () => this.#save(), "Save as SVG"),
  );

  /**
   * @param {(target: SVGElement | null) => void} onPick a click on a node, link or frame, or beside them
   * @param {(target: SVGElement) => void} onOpen a double click on something that leads further
   */
  constructor(onPick, onOpen) {
    this.element.tabIndex = 0;
    this.element.addEventListener("pointerdown", (event) => this.#drag(event, onPick));
    this.element.addEventListener("dblclick", (event) => {
      const target = /** @type {Element} */ (event.target).closest("[data-opens]");
      if (target instanceof SVGElement) onOpen(target);
    });
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    const keepInSight = () =>
      this.#subject ? this.lookAt(this.#subject) : this.reveal(this.find(".xlab-selected"));
    new ResizeObserver(keepInSight).observe(this.element);
  }

  /** @param {Drawing[]} drawings */
  show(drawings) {
    this.#size = drawings[0];
    this.drawings = drawings.map((each) => {
      const svg = svgOf(each);
      Object.assign(svg.style, { width: `${each.width}px`, height: `${each.height}px` });
      return svg;
    });
    const panes = drawings.map(({ title }, n) =>
      h(".pane", this.drawings[n], title && h(".pane-title", title)),
    );
    fill(this.element, ...panes, this.#tools);
    this.lookAt(this.find(".xlab-added, .xlab-removed, .xlab-rewritten, .xlab-moved"));
  }

  /**
   * @param {string} selector
   * @returns {SVGGraphicsElement[]}
   */
  find(selector) {
    return this.drawings.flatMap((svg) =>
      [...svg.querySelectorAll(selector)].map((x) => /** @type {any} */ (x)),
    );
  }

  /** The nodes and frames that stand for any of some instructions. @param {number[]} ids */
  nodes(ids) {
    const wanted = new Set(ids.map(String));
    return this.find("[data-ids]").filter((each) =>
      each.dataset.ids?.split(" ").some((id) => wanted.has(id)),
    );
  }

  /** @param {Focus | null} focus */
  highlight(focus) {
    this.find(".xlab-selected, .xlab-near").forEach((each) =>
      each.classList.remove("xlab-selected", "xlab-near"),
    );
    if (!focus) return;
    const nodes = this.nodes(focus.ids);
    if (focus.kind === "edge") {
      const reader = `:is([data-reader="${focus.reader}"], [data-within="${focus.within}"])`;
      this.find(`[data-value="${focus.value}"]${reader}`).forEach((each) =>
        each.classList.add("xlab-selected"),
      );
      nodes.forEach((each) => each.classList.add("xlab-near"));
      return;
    }
    const keys = new Set(nodes.map((each) => each.dataset.key));
    const touching = this.find(".xlab-link").filter(
      ({ dataset }) => keys.has(dataset.source) || keys.has(dataset.target),
    );
    nodes.forEach((each) => each.classList.add("xlab-selected"));
    touching.forEach((each) => each.classList.add("xlab-near"));
  }

  /** Move the camera, but only if none of `targets` is in sight. @param {Element[]} targets */
  reveal(targets) {
    const { x, y, scale } = this.#camera;
    const [width, height] = this.#viewport();
    const isInSight = (/** @type {Area} */ area) => {
      const [left, top] = [x + area.x * scale, y + area.y * scale];
      return (
        left + area.width * scale > 20 &&
        left < width - 20 &&
        top + area.height * scale > 20 &&
        top < height - 20
      );
    };
    if (!width || !targets.length || targets.map(areaOf).some(isInSight)) {
      this.#subject &&= targets.length ? targets : this.#subject;
    } else {
      this.lookAt(targets);
    }
  }

  /** Show everything if it is readable so; else `targets`, or as many of the first as fit. @param {Element[]} targets */
  lookAt(targets) {
    this.#subject = targets;
    const [width, height] = this.#viewport();
    if (!width || !this.drawings.length) return;
    const scale = this.#chosenScale ?? Math.max(Math.min(this.#fittingScale(), 1), READABLE);
    const all = (targets.length ? targets : this.find(".xlab-node")).map(areaOf).sort((a, b) => a.y - b.y);
    const first = all.filter(({ y }) => (y - all[0].y) * scale < height - 60).sort((a, b) => a.x - b.x);
    // Of the first screenful from the top, take the stretch across that holds the most.
    const stretches = first.map((left, n) =>
      first.slice(n).filter((each) => each === left || (each.x + each.width - left.x) * scale < width - 16),
    );
    const [fullest = [{ x: 0, y: 0, width: 0, height: 0 }]] = stretches.sort((a, b) => b.length - a.length);
    const area = fullest.reduce(around);
    const x = offset(area.x + area.width / 2, this.#size.width, width, scale, 0);
    const isNearTop =
      targets.length > 1 ? area.y * scale < height / 4 : (area.y + area.height) * scale < height / 2;
    const y = offset(isNearTop ? 0 : area.y + area.height / 2, this.#size.height, height, scale, 20);
    this.#move({ x, y, scale });
  }

  #viewport() {
    const pane = this.drawings[0]?.parentElement;
    return [pane?.clientWidth ?? 0, pane?.clientHeight ?? 0];
  }

  #fittingScale() {
    const [width, height] = this.#viewport();
    return Math.min(width / this.#size.width, (height - 20) / this.#size.height);
  }

  #fit() {
    const [width, height] = this.#viewport();
    const scale = Math.min(this.#fittingScale(), 1);
    this.#subject = this.#chosenScale = null;
    this.#move({
      x: (width - this.#size.width * scale) / 2,
      y: (height + 20 - this.#size.height * scale) / 2,
      scale,
    });
  }

  /** @param {{ x: number, y: number, scale: number }} camera */
  #move(camera) {
    this.#camera = camera;
    const transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
    this.drawings.forEach((svg) => (svg.style.transform = transform));
  }

  /**
   * @param {number} factor
   * @param {number[]} [fixed] the point of the pane that stays where it is
   */
  #zoom(factor, [px, py] = this.#viewport().map((side) => side / 2)) {
    const { x, y, scale } = this.#camera;
    const next = Math.min(Math.max(scale * factor, 0.05), 4);
    [this.#subject, this.#chosenScale] = [null, next];
    this.#move({ x: px - ((px - x) * next) / scale, y: py - ((py - y) * next) / scale, scale: next });
  }

  /** The wheel scrolls the notebook, until the canvas has been clicked. @param {WheelEvent} event */
  #wheel(event) {
    const pane = /** @type {Element} */ (event.target).closest(".xlab-pane");
    if (!pane || !(event.ctrlKey || event.metaKey || this.element.matches(":focus-within"))) return;
    event.preventDefault();
    const { left, top } = pane.getBoundingClientRect();
    const factor = Math.exp(-Math.max(-40, Math.min(event.deltaY, 40)) / 200);
    this.#zoom(factor, [event.clientX - left, event.clientY - top]);
  }

  /**
   * @param {PointerEvent} start
   * @param {(target: SVGElement | null) => void} onPick
   */
  #drag(start, onPick) {
    const target = /** @type {Element} */ (start.target);
    if (start.button !== 0 || !target.closest(".xlab-pane")) return;
    const [from, done] = [this.#camera, new AbortController()];
    let hasMoved = false;
    this.#subject = null;
    const follow = (/** @type {PointerEvent} */ event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (!(hasMoved ||= Math.hypot(dx, dy) > 4)) return;
      this.#move({ ...from, x: from.x + dx, y: from.y + dy });
    };
    const finish = () => {
      done.abort();
      if (!hasMoved) onPick(target.closest("[data-ids], [data-value]"));
    };
    window.addEventListener("pointermove", follow, done);
    window.addEventListener("pointerup", finish, done);
    window.addEventListener("pointercancel", () => done.abort(), done);
  }

  /** The file has its looks written out on each element, so that any program shows it as it is here. */
  #save() {
    const { width, height } = this.#size;
    const file = svgElement("svg");
    file.setAttribute("viewBox", `0 0 ${width * this.drawings.length} ${height}`);
    file.style.background = getComputedStyle(this.element).backgroundColor;
    this.drawings.forEach((svg, n) => {
      const group = file.appendChild(svgElement("g"));
      group.setAttribute("transform", `translate(${n * width} 0)`);
      group.append(...svg.cloneNode(true).childNodes);
      const copies = group.querySelectorAll("*");
      svg.querySelectorAll("*").forEach((original, index) => {
        const style = getComputedStyle(original);
        SAVED_STYLES.forEach((name) => copies[index].setAttribute(name, style.getPropertyValue(name)));
      });
    });
    const href = URL.createObjectURL(
      new Blob([new XMLSerializer().serializeToString(file)], { type: "image/svg+xml" }),
    );
    Object.assign(document.createElement("a"), { href, download: "graph.svg" }).click();
    URL.revokeObjectURL(href);
  }
}

/**
 * Where something is in its drawing.
 * @param {Element} element
 * @returns {Area}
 */
function areaOf(element) {
  const shape = /** @type {SVGGraphicsElement} */ (element);
  const { x, y, width, height } = shape.getBBox();
  const { e = 0, f = 0 } = shape.transform.baseVal.consolidate()?.matrix ?? {};
  return { x: x + e, y: y + f, width, height };
}

/** @type {(a: Area, b: Area) => Area} */
function around(a, b) {
  const [x, y] = [Math.min(a.x, b.x), Math.min(a.y, b.y)];
  const [right, bottom] = [Math.max(a.x + a.width, b.x + b.width), Math.max(a.y + a.height, b.y + b.height)];
  return { x, y, width: right - x, height: bottom - y };
}

/**
 * Along one axis: centre a point of a drawing, without showing past its ends. One that fits is centred, or
 * with a margin starts there, so that it stays put when the detail pane opens below it.
 * @type {(centre: number, extent: number, room: number, scale: number, margin: number) => number}
 */
function offset(centre, extent, room, scale, margin) {
  const spare = room - extent * scale;
  if (spare >= margin) return margin || spare / 2;
  return Math.max(Math.min(room / 2 - centre * scale, margin), spare);
}
