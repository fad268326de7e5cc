// A chain's kernel: the rules that derive it, each with what it saves, and the tiles that it skips.

import { button, fill, h, input, scroller } from "./dom.js";
import { isSame } from "./session.js";

/** @import { Session } from "./session.js" */

/** @type {Record<TileKind, string>} */
const TILES = {
  whole: "whole, with no mask to apply",
  masked: "masked, element by element",
  skipped: "skipped",
  unknown: "decided at run time",
};
/** With more tiles than this along a side, the lines between them would hide them. */
const MOST_RULED = 64;

export class DerivationView {
  #stages = h(".stages");
  #map = h("figure.tile-map");
  element = scroller(".sheet.derivation");

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
  }

  /**
   * @param {number} id
   * @param {boolean} isChain
   */
  show(id, isChain) {
    const { session, element } = this;
    if (!isChain) return void fill(element, h("p.dim", "This kernel is not a chain of products."));
    if (element.firstChild !== this.#stages) fill(element, this.#stages, this.#map);
    session.load(this.#stages, "derivation", { id }, ({ caption, stages }) =>
      fill(this.#stages, h("p.dim", caption), ...stages.map((each) => this.#stage(each))),
    );
    session.load(this.#map, "tile_map", { id }, (map) => fill(this.#map, ...tileMap(map)));
  }

  /** @param {Stage} stage */
  #stage(stage) {
    const { name, state, equation, text, letters, kernels, figures } = stage;
    const meanings = letters.map(([letter, instructions]) =>
      h(
        "span.meaning",
        h("span.dim", ...typeset(letter), " is "),
        ...instructions.map((each) => this.#mention(".mention", each.name, each)),
      ),
    );
    const loops = kernels.filter((each) => each.loops.length).map((each) => this.#loops(each));
    return h(
      `section.stage-row.${state}`,
      this.#switch(stage) ?? h("span"),
      h(
        ".account",
        h(".rule", h("b", name), equation && h("span.equation", ...typeset(equation))),
        h("p.dim", text),
      ),
      figures && savings(figures, kernels),
      loops.length + meanings.length > 0 && h(".loops", ...loops, ...meanings),
    );
  }

  /** @param {Stage["kernels"][number]} kernel */
  #loops({ isCurrent, loops }) {
    const boxes = loops.map((folds) =>
      h(
        "span.loop",
        "↻",
        ...folds.map((each) => this.#mention(`.fold-of.fold-of-${each.kind}`, each.kind, each)),
      ),
    );
    const title = isCurrent ? "This kernel's loops" : "The loops of another of the chain's kernels";
    return Object.assign(h(isCurrent ? "span.own-loops" : "span.other-loops", ...boxes), { title });
  }

  /** @type {(spec: string, text: string, instruction: Mention) => HTMLElement} */
  #mention(spec, text, { id, name }) {
    return button(spec, text, () => this.session.selectInstruction(id), name);
  }

  /** A page with no compiler behind it can switch only to a variant that it has. @param {Stage} stage */
  #switch({ name, pass, state }) {
    if (!pass) return null;
    const { session } = this;
    const { switchable, prepared } = session.outline;
    const [edit, isOn] = [["disable", pass], state !== "off"];
    const isPrepared = prepared.some(({ edits }) => isSame(edits, [...session.state.edits, edit]));
    const canChange = isOn
      ? session.views.includes("what-if") && (switchable.includes(pass) || isPrepared)
      : session.state.edits.some((each) => isSame(each, edit));
    const box = input({
      type: "checkbox",
      role: "switch",
      ariaLabel: name,
      checked: isOn,
      disabled: !canChange,
      title: !canChange ? "" : isOn ? "See what happens without this rule" : "Switch it on again",
    });
    box.addEventListener("change", async () => {
      await session.edit(edit, isOn, isOn ? { view: "what-if" } : {});
      box.checked = isOn; // it is drawn anew, unless the compiler refused
    });
    return box;
  }
}

/** "P_ij" as P with its subscript, and a minus for a hyphen. @param {string} text */
function typeset(text) {
  return text.split(/_(\w+)/).map((part, n) => (n % 2 ? h("sub", part) : part.replaceAll(" - ", " − ")));
}

/** @type {(figures: NonNullable<Stage["figures"]>, kernels: Stage["kernels"]) => HTMLElement} */
function savings({ flops, time, share, saving, trend }, kernels) {
  const bar = h("span.time-bar");
  bar.style.width = `${100 * share}%`;
  const count = kernels.flatMap(({ loops }) => loops).length;
  const loops = count ? `${count} loop${count > 1 ? "s" : ""} · ` : "";
  const work = Object.assign(h("span.dim", `${loops}${flops} flops`), {
    title: "Flops of the products, over whole tiles",
  });
  return h(
    ".savings",
    h(".line", h("b", time), h(trend > 0 ? "span.worse" : "span.better", saving)),
    bar,
    work,
  );
}

/** @param {TileMap} map */
function tileMap({ caption, columns, axes, rows, shares, notes }) {
  const remarks = notes.map((each) => h("p.dim", each));
  if (!axes) return remarks;
  const runs = rows.flat().map(([kind, length]) => {
    const run = Object.assign(h(`span.tile-${kind}`), { title: TILES[kind] });
    run.style.width = `${(100 * length) / columns}%`;
    return run;
  });
  const lines = rows.map(({ length }) => h("div", ...runs.splice(0, length)));
  const grid = h(Math.max(columns, rows.length) > MOST_RULED ? ".tile-grid" : ".tile-grid.ruled", ...lines);
  grid.style.setProperty("--columns", `${columns}`);
  grid.style.setProperty("--rows", `${rows.length}`);
  const keys = shares.map(([kind, share]) =>
    h(".key", h(`span.swatch.tile-${kind}`), h("b", share), TILES[kind]),
  );
  return [
    h(".tile-plot", h("span"), h("span.dim", `${axes[1]} →`), h("span.dim.down", `${axes[0]} →`), grid),
    h("figcaption", h("b", caption), ...keys, ...remarks),
  ];
}
