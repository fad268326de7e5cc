// The What-if view: the compilation beside a variant of it, and the Python that makes the variant.

import { button, figure, fill, h, input } from "./dom.js";
import { SceneView, toReveal } from "./scene.js";
import { isSame } from "./session.js";

/** @import { Session } from "./session.js" */

export class WhatIfView {
  #side = h(".list");
  #head = h(".head");
  #body = h(".body");
  #measured = h(".changes.progress");
  /** @type {Map<string, HTMLInputElement>} */
  #boxes = new Map();
  /** @type {Queries["comparison"][1] | null} */
  #drawn = null;
  #differences = h("div");
  /** Whether the two sides are from different compilers or programs. */
  #shareNoIds = false;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.scenes = [new SceneView(session), new SceneView(session)];
    this.scenes.forEach((scene, side) => (scene.lit = () => this.#focusOn(side)));
    this.element = h(".view", h(".side", this.#side), h(".main", this.#head, this.#body));
  }

  step() {}

  /** The focus as it shows on one side. @param {number} side */
  #focusOn(side) {
    const { focus, edits } = this.session.state;
    if (!focus || !this.#shareNoIds || !edits.length) return focus;
    if (focus.sides) return { ...focus, ids: focus.sides[side] };
    const focusSide = focus.edits.length ? 1 : 0;
    return focusSide === side ? focus : null;
  }

  /** @param {Set<keyof State>} changed */
  async update(changed) {
    const { session } = this;
    const base = await session.ask("outline", { edits: [] });
    const { edits } = session.state;
    const reveal = toReveal(session, changed);
    if (changed.has("edits")) {
      this.#drawn = null;
      fill(this.#body, !edits.length && this.scenes[0].element);
      this.#drawSide(base);
    }
    if (!edits.length) {
      const how =
        "Click an edge, then Split here or Fuse anyway; or untick a pass. The compiler runs again, and both variants appear here.";
      const offline = "Without a live compiler, only what-ifs that were worked out beforehand can be shown.";
      const theirs = "XLA's decisions cannot be changed here, but xlab can compile the same program.";
      session.claim(this.#head);
      fill(
        this.#head,
        base.canAskXlab
          ? h(".line", h("span.dim", theirs), askXlab(session, 0))
          : h("p.dim", base.canWhatIf ? how : offline),
      );
      return this.scenes[0].show(
        { snapshot: base.steps.length, edits },
        { title: base.compiler === "xlab" ? "As compiled" : base.compiler, reveal },
      );
    }
    session.load(this.#head, "comparison", {}, (comparison) => {
      this.#shareNoIds = comparison.titles.includes("XLA") || comparison.lines.length > 0;
      const isNew = !this.#drawn;
      if (isNew) fill(this.#body, ...this.scenes.map((each) => each.element));
      if (this.#drawn !== comparison) this.#drawComparison((this.#drawn = comparison));
      [[], edits].forEach((variant, side) => {
        const snapshot = (side ? session.outline : base).steps.length;
        const differing = comparison.ids.length
          ? comparison.ids
          : comparison.kernels[side].slice(0, 1).map(({ id }) => id);
        this.scenes[side].show(
          { snapshot, edits: variant },
          {
            title: comparison.titles[side],
            reveal: isNew ? differing : reveal.length ? (this.#focusOn(side)?.ids ?? []) : [],
          },
        );
      });
      if (isNew) this.#measure();
    });
  }

  /** @param {Queries["comparison"][1]} comparison */
  #drawComparison({ titles, notes, changes, refusals, kernels, lines, code }) {
    const { session } = this;
    const copy = button("", "Copy", async () => {
      getSelection()?.selectAllChildren(/** @type {Node} */ (copy.previousSibling));
      await navigator.clipboard?.writeText(code).then(
        () => fill(copy, "Copied"),
        () => {},
      );
    });
    fill(
      this.#head,
      // The explorer's header already has the notes of the side that it describes.
      ...notes
        .filter((text) => !session.outline.notes.some((shown) => text.endsWith(shown)))
        .map((text) => h("p.note", text)),
      ...refusals.map((text) => h("p.problem", text)),
      h(".changes", ...changes.map(figure)),
      this.#measured,
      code && h(".line", h("code.python", code), copy),
    );
    const lists = kernels.flatMap((only, side) => [
      only.length > 0 && h(".branch", `Only in: ${titles[side]}`),
      ...only.map(({ id, name, detail }) =>
        button(".item", [h("span.name", name), h("span.detail", detail)], () =>
          session.selectInstruction(id, { variant: side ? session.state.edits : [] }),
        ),
      ),
    ]);
    const byLine = lines.map(({ label, code, sides, ids }) => {
      const cells = [
        h("span.name", label),
        ...[code, ...sides].map((text) => text && h("span.detail", text)),
      ];
      const [id, edits] = ids[0].length ? [ids[0][0], []] : [ids[1][0], session.state.edits];
      return button(".item", cells, () =>
        session.select({ focus: { kind: "instruction", id, snapshot: null, ids: [id], edits, sides: ids } }),
      );
    });
    fill(
      this.#differences,
      byLine.length > 0 && h(".branch", "By source line"),
      ...byLine,
      ...lists,
      !kernels.flat().length && h(".branch", "Both have the same kernels."),
    );
  }

  #measure() {
    fill(this.#measured, this.session.outline.canMeasure && h("span.dim", "Measuring both on the GPU…"));
    this.session.load(this.#measured, "measurement", {}, (changes) => {
      const check = h("span.dim.progress", changes.length > 0 && "Comparing the outputs…");
      fill(this.#measured, ...changes.map(figure), check);
      this.session.load(check, "agreement", {}, (verdict) => fill(check, verdict));
    });
  }

  /** @param {Outline} base */
  #drawSide({ prepared, switchable }) {
    const { session } = this;
    this.#boxes.clear();
    const switches = switchable.map((name) => {
      const box = input({ type: "checkbox" });
      box.addEventListener("change", () =>
        session.edit(["disable", name], !box.checked).then(() => this.#tick()),
      );
      this.#boxes.set(name, box);
      return h("label.item", box, h("span.name", name));
    });
    this.#tick();
    fill(
      this.#side,
      fill(this.#differences),
      prepared.length > 0 && h(".branch", "Prepared variants"),
      ...prepared.map(({ label, edits }) =>
        button(".item", h("span.name", label), () => session.select({ edits })),
      ),
      switches.length > 0 && h(".branch", "Passes"),
      ...switches,
    );
  }

  /** The boxes show what was asked for, ahead of the compiler, and go back if it refuses. */
  #tick() {
    const { wantedEdits } = this.session;
    this.#boxes.forEach(
      (box, name) => (box.checked = !wantedEdits.some((x) => isSame(x, ["disable", name]))),
    );
  }
}

/**
 * A button that has xlab compile one of XLA's snapshots, and shows the two results side by side.
 * @param {Session} session
 * @param {number} snapshot
 */
export function askXlab(session, snapshot) {
  const ask = () => session.select({ edits: [["second opinion", String(snapshot)]], view: "what-if" });
  const isOffered = session.views.includes("what-if");
  return isOffered && button(".chip", "Second opinion", ask, "Compile this module with xlab, and compare");
}
