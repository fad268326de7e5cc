// The Kernels view: inside one kernel, from its subgraphs and what a thread reads down to its PTX.

import { Lines } from "./assembly.js";
import { Canvas } from "./canvas.js";
import { DerivationView } from "./derivation.js";
import { barRow, facts, fill, h, key, markCurrent, numbered, scroller, tabs, term } from "./dom.js";
import { ProductView } from "./product.js";
import { ReadsView } from "./reads.js";
import { pick } from "./scene.js";
import { TilesView } from "./tiles.js";
import { trialTable } from "./tuning.js";

/** @import { Session } from "./session.js" */

/** @typedef {"graph" | "derivation" | "product" | "reads" | "tiles" | "tile_ir" | "llvm_ir" | "ptx" | "tuning"} Mode */
/** @type {[Mode, string][]} */
const MODES = [
  ["graph", "Graph"],
  ["derivation", "Derivation"],
  ["product", "Product"],
  ["reads", "Reads"],
  ["tiles", "Tile passes"],
  ["tile_ir", "Tile IR"],
  ["llvm_ir", "LLVM IR"],
  ["ptx", "PTX"],
  ["tuning", "Tuning"],
];

export class KernelsView {
  #list = h(".list");
  #title = h(".title");
  #facts = h(".aside");
  #stage = h(".stage");
  #body = h(".body");
  #code = scroller("pre.text.code");
  #trials = scroller(".sheet.trials");
  /** @type {Mode} */
  #mode = "graph";
  /** Whether any kernel shown so far was autotuned. The tab then stays. */
  #isTuned = false;
  /** @type {HTMLElement[]} */
  #rows = [];
  /** @type {Drawing | null} */
  #drawn = null;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.canvas = new Canvas(
      (target) => pick(session, target, session.outline.steps.length, session.state.edits),
      () => {},
    );
    this.product = new ProductView(session);
    this.derivation = new DerivationView(session);
    this.ptx = new Lines(session, this.#code);
    this.reads = new ReadsView(session);
    this.tiles = new TilesView(session);
    this.modes = tabs(MODES, (mode) => {
      this.#mode = mode;
      this.update(new Set());
    });
    this.#offerModes(null);
    if (session.state.tileStep !== null) this.modes.choose((this.#mode = "tiles"));
    const main = h(".main", h(".head", h(".line", this.#title, this.modes.element)), this.#body);
    this.element = h(".view", !session.outline.isFragment && h(".side", this.#list), main);
  }

  /** @param {number} by */
  step(by) {
    if (this.#mode === "tiles") return this.tiles.step(by);
    const next = this.session.outline.kernels[this.#position() + by];
    if (next) this.session.selectInstruction(next.id, { kernel: next.id });
  }

  /** Until one is chosen, the slowest kernel is shown. */
  #position() {
    const { outline, state } = this.session;
    const chosen = outline.kernels.findIndex(({ id }) => id === state.kernel);
    const slowest = outline.kernels.findIndex(({ share }) => share === 1);
    return chosen >= 0 ? chosen : Math.max(slowest, 0);
  }

  /** @param {Set<keyof State>} changed */
  update(changed) {
    const { session } = this;
    const { kernels, compiler, isTimed } = session.outline;
    const isOurs = compiler === "xlab";
    if (changed.has("tileStep") && session.state.tileStep !== null) this.modes.choose((this.#mode = "tiles"));
    if (changed.has("edits")) {
      this.#rows = kernels.map(({ id, name, emitter, time, share }) =>
        barRow(
          [
            numbered(name, !name.startsWith(emitter) && h("span.dim.name", `\u00a0${emitter}`)),
            h("span.figure", time),
          ],
          share,
          () => session.selectInstruction(id, { kernel: id }),
        ),
      );
      fill(
        this.#list,
        h(
          ".branch",
          isOurs
            ? "In launch order, predicted"
            : `XLA's kernels, and ${isTimed ? "recorded times" : "bytes moved"}`,
        ),
        ...this.#rows,
      );
    }
    const kernel = kernels[this.#position()];
    if (!kernel) {
      fill(this.#title, "There are no kernels.");
      session.claim(this.#body);
      return fill(this.#body);
    }
    markCurrent(this.#list, this.#rows[this.#position()]);
    fill(
      this.#title,
      h("b", kernel.name),
      h(
        "span.dim",
        term("span", kernel.emitter, kernel.help),
        ` · ${isOurs ? "predicted" : isTimed ? "recorded" : "moves"} ${kernel.time}`,
      ),
    );
    const shown = {
      graph: this.canvas.element,
      derivation: this.derivation.element,
      product: this.product.element,
      reads: this.reads.element,
      tiles: this.tiles.element,
      tile_ir: this.#code,
      llvm_ir: this.#code,
      ptx: this.#code,
      tuning: this.#trials,
    }[this.#mode];
    if (this.#stage.firstChild !== shown) fill(this.#stage, shown);
    session.load(this.#body, "kernel", { id: kernel.id }, (answer) => this.#show(kernel.id, answer));
  }

  /** Hide the tabs that have nothing for this kernel, except the open one. @param {Queries["kernel"][1] | null} kernel */
  #offerModes(kernel) {
    /** @type {Partial<Record<Mode, boolean>>} */
    const has = {
      derivation: !!kernel?.isChain,
      product: !!kernel?.hasProduct,
      tiles: !!kernel?.hasTiles,
      tile_ir: !!kernel?.hasTiles,
      tuning: (this.#isTuned ||= !!kernel?.trials),
    };
    for (const [mode] of MODES) this.modes.offer(mode, (has[mode] ?? true) || mode === this.#mode);
  }

  /**
   * @param {number} id
   * @param {Queries["kernel"][1]} kernel
   */
  #show(id, kernel) {
    const { session, canvas } = this;
    if (this.#body.firstChild !== this.#stage) fill(this.#body, this.#stage, this.#facts);
    const legend = kernel.legend.map(([style, text]) =>
      style.length > 1 ? key(style, "", text) : key("", style, text),
    );
    fill(this.#facts, facts(kernel.facts), ...(this.#mode === "graph" ? legend : []));
    this.#offerModes(kernel);
    if (this.#mode === "tiles") {
      this.tiles.show(id);
    } else if (this.#mode === "derivation") {
      this.derivation.show(id, kernel.isChain);
    } else if (this.#mode === "product") {
      this.product.show(id, kernel.hasProduct);
    } else if (this.#mode === "tuning") {
      fill(this.#trials, ...trialTable(kernel.trials));
    } else if (this.#mode === "graph") {
      if (this.#drawn !== kernel.drawing) canvas.show([(this.#drawn = kernel.drawing)]);
      canvas.highlight(session.state.focus);
      canvas.reveal(canvas.nodes(session.state.focus?.ids ?? []));
    } else if (this.#mode === "reads") {
      this.reads.show(id);
    } else if (!kernel.hasCode) {
      session.claim(this.#code);
      const ours = "This is left to a library or to other code, so it has no code of ours.";
      fill(
        this.#code,
        session.outline.compiler === "xlab" ? ours : "XLA's dump has no code for this kernel.",
      );
    } else if (this.#mode === "ptx") {
      session.load(this.#code, "assembly", { id }, (code) => {
        this.ptx.drawCode(code.markup || code.caption, code.origins);
        this.ptx.light(session.state.focus?.ids ?? []);
      });
    } else {
      session.load(this.#code, "code", { id, language: this.#mode }, (markup) => {
        if (this.#code.innerHTML !== markup) this.#code.innerHTML = markup; // escaped by Pygments
      });
    }
  }
}
