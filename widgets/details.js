// The detail pane: an instruction and its story, the verdict on an edge, a rule's firings, or a place's costs.

import { button, facts, fill, h, key } from "./dom.js";
import { kernelRows, openKernel, partsOf, placeSummary } from "./parts.js";
import { arrayOnMesh } from "./pieces.js";
import { isSame } from "./session.js";

/** @import { Session } from "./session.js" */

/** What the graphs' marks mean: a style, its sign, a word for it, and more for where the pane has room. */
const KEY = [
  ["key-added", "+", "added", " by this step"],
  ["key-removed", "−", "removed", ", or replaced by another value"],
  ["key-rewritten", "~", "rewritten", ": the same value, computed another way"],
  ["key-elementwise", "", "elementwise", " arithmetic"],
  ["key-memory", "", "reduction, or edge through memory", ""],
  ["key-product", "", "matrix product", " or convolution"],
  ["key-control", "", "control flow", " and tuples"],
  ["key-movement", "", "data movement", ""],
  ["key-exposed", "", "collective", ", between devices"],
];

export class Details {
  element = h(".details");

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
  }

  update() {
    const { focus } = this.session.state;
    if (focus?.kind === "instruction") return this.#instruction(focus);
    if (focus?.kind === "edge") return this.#edge(focus);
    if (focus?.kind === "rule") return this.#rule(focus);
    if (focus?.kind === "place") return this.#place(focus);
    this.session.claim(this.element);
    const hint =
      "Click a node for its details, or an edge to ask why. Drag to pan, scroll to zoom, and step with the arrow keys.";
    const known = KEY.filter(([, , word]) => word !== "collective" || this.session.outline.isSharded);
    const keys = known.map(([style, sign, word, more]) => key(style, sign, word, h("span.at-length", more)));
    fill(this.element, h("p.dim.hint", hint), h("section.legend", ...keys));
  }

  /** @param {Focus & { kind: "instruction" }} focus */
  #instruction({ id, snapshot, edits }) {
    const { session } = this;
    session.load(
      this.element,
      "instruction",
      { id, snapshot, edits },
      ({ name, opcode, text, source, kernel, facts: rows, arrays }) => {
        const story = h("section");
        const inKernel = kernel && session.views.includes("kernels") && !session.outline.isFragment;
        const open =
          inKernel &&
          button(".chip", `kernel ${kernel.name}`, () =>
            session.select({ edits, view: "kernels", kernel: kernel.id }),
          );
        fill(
          this.element,
          h(
            "section",
            h(".title", h("b", name), h("span.dim", opcode), open),
            h("code.hlo", text),
            sourceLine(source),
          ),
          h("section", facts(rows)),
          h("section", ...arrays.map((each) => arrayOnMesh(session, each, edits))),
          story,
        );
        if (kernel && isSame(edits, session.state.edits)) session.select({ kernel: kernel.id });
        if (!session.outline.isFragment) this.#story(story, id, edits);
      },
    );
  }

  /**
   * @param {HTMLElement} place
   * @param {number} id
   * @param {Edit[]} edits
   */
  #story(place, id, edits) {
    this.session.load(place, "story", { id, edits }, (moments) => {
      const rows = moments.map(({ snapshot, id, step, text }) =>
        button(".moment", [h("span.dim", step), h("span", text)], () =>
          this.session.selectInstruction(id, { view: "steps", snapshot, edits, variant: edits }),
        ),
      );
      fill(place, h(".branch", "Across steps"), ...rows);
    });
  }

  /** @param {Focus & { kind: "edge" }} focus */
  #edge({ value, reader, within, edits }) {
    const { session } = this;
    session.load(this.element, "edge", { value, reader, within, edits }, (edge) => {
      const { edit, move, blocker } = edge;
      const tryIt = () => edit && session.edit(edit, true, { view: "what-if" });
      const actions = h(
        ".line",
        edit &&
          button(
            ".primary",
            edit[0] === "fuse" ? "Fuse anyway" : "Split here",
            tryIt,
            "Compile again, with this edge decided by you",
          ),
        blocker &&
          button(".chip", `blocked by ${blocker.name}`, () =>
            session.selectInstruction(blocker.id, { variant: edits }),
          ),
        move !== null &&
          session.views.includes("fusion") &&
          button(".chip", `replay move ${move + 1}`, () => session.select({ edits, view: "fusion", move })),
      );
      fill(
        this.element,
        h(
          "section",
          h(".title", h("b", edge.headline)),
          h("p", edge.reason),
          edge.remedy && h("p.dim", edge.remedy),
          actions,
        ),
        h("section", facts(edge.facts), sourceLine(edge.source)),
      );
    });
  }

  /** @param {Focus & { kind: "place" }} focus */
  #place({ place, edits }) {
    this.session.load(this.element, "attribution", { edits }, (costs) => {
      const parts = partsOf(costs, place);
      const { caption, rows } = kernelRows(costs, parts, (id) => openKernel(this.session, id));
      const summary = h("section", placeSummary(costs, place.label, parts));
      fill(this.element, summary, h("section", h("div", caption, ...rows.values())));
    });
  }

  /** @param {Focus & { kind: "rule" }} focus */
  #rule({ snapshot, rule, edits }) {
    const { session } = this;
    const mention = (/** @type {Mention} */ { id, name }) =>
      button(".mention", name, () => session.selectInstruction(id));
    session.load(this.element, "firings", { snapshot, rule, edits }, (firings) => {
      const rows = firings.map((each) =>
        h(
          "p",
          ...each.old.map(mention),
          each.new.length > 0 && "→ ",
          ...each.new.map(mention),
          h("span.dim", each.reason),
        ),
      );
      fill(this.element, h("section.wide", h(".title", h("b", rule)), ...rows));
    });
  }
}

/** @param {Fact | null} source */
function sourceLine(source) {
  return source && h(".source", h("span.dim", source[0]), source[1] && h("code.python", source[1]));
}
