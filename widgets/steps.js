// The Steps view: the pipeline as a tree, and what the chosen pass did. Its first stop is the whole compilation.

import { barRow, button, figure, fill, h, markCurrent, paragraphs, scroller, slider, tabs } from "./dom.js";
import { SceneView, toReveal } from "./scene.js";
import { askXlab } from "./whatif.js";

/** @import { Session } from "./session.js" */

/** Past this many instructions, nothing is worked out before it is asked for: the kernel has cells to run. */
const HUGE = 10_000;

export class StepsView {
  #list = h(".list");
  #title = h(".title");
  #summary = h("span.dim");
  #changes = h(".changes");
  #rules = h(".rules");
  #body = h(".body");
  #text = scroller("pre.text");
  #slider = slider("Step", (stop) => this.session.select({ snapshot: this.#stops()[stop] }));
  /** @type {"graph" | "text" | "help"} */
  #mode = "graph";
  #showsAll = false;
  #isHuge = false;
  /** @type {Map<number, HTMLElement>} */
  #rows = new Map();

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.scenes = [new SceneView(session), new SceneView(session), new SceneView(session)];
    const modes = tabs(
      [
        ["graph", "Graph"],
        ["text", "Text"],
        ["help", "About"],
      ],
      (mode) => {
        this.#mode = mode;
        this.update(new Set());
      },
    );
    const head = h(".head", h(".line", this.#title, modes.element), this.#changes, this.#rules);
    const side = !session.outline.isFragment && h(".side", h(".line", this.#slider), this.#list);
    this.element = h(".view", side, h(".main", head, this.#body));
  }

  /** @param {number} by */
  step(by) {
    const { snapshot } = this.session.state;
    const stops = this.#stops();
    const next = by > 0 ? stops.find((each) => each > snapshot) : stops.findLast((each) => each < snapshot);
    if (next !== undefined && !this.session.outline.isFragment) this.session.select({ snapshot: next });
  }

  /** @param {Set<keyof State>} changed */
  update(changed) {
    const { session } = this;
    const { snapshot } = session.state;
    const step = session.outline.steps[snapshot - 1];
    fill(
      this.#title,
      step ? h("b", step.name) : h("b", "Whole compilation"),
      h("span.dim.path", step?.path.join(" › ")),
      this.#summary,
      session.outline.canAskXlab && askXlab(session, snapshot),
    );
    if (changed.has("snapshot")) [this.#summary, this.#changes].forEach((each) => fill(each));
    this.#drawBody(snapshot, toReveal(session, changed));
    session.load(this.#rules, "step", { snapshot }, ({ summary, rules }) => {
      fill(this.#summary, summary).title = summary;
      const { focus, edits } = session.state;
      const chips = rules.map(({ rule, count, ids }) => {
        const select = () => session.select({ focus: { kind: "rule", snapshot, rule, ids, edits } });
        const chip = button(
          ".chip",
          [rule, h("span.dim", `×${count}`)],
          select,
          "Select what this rule changed",
        );
        chip.ariaPressed = String(
          focus?.kind === "rule" && focus.rule === rule && focus.snapshot === snapshot,
        );
        return chip;
      });
      fill(this.#rules, ...chips);
    });
    this.#rules.hidden = !snapshot;
    session.load(this.#changes, "changes", { snapshot }, (changes) =>
      fill(this.#changes, ...changes.map(figure)),
    );
    if (changed.has("edits") || !this.#rows.has(snapshot)) this.#drawList();
    markCurrent(this.#list, this.#rows.get(snapshot));
    const stops = this.#stops();
    Object.assign(this.#slider, { max: stops.length - 1, value: stops.indexOf(snapshot) });
    if (!session.outline.isFragment) this.#prepare(stops[stops.indexOf(snapshot) + 1]);
  }

  /**
   * Fetch the step that is likely to come next, while the user reads this one.
   * @param {number | undefined} snapshot
   */
  #prepare(snapshot) {
    if (snapshot === undefined || this.#isHuge) return;
    const { session } = this;
    const how = { isWanted: session.claim(this.#slider), urgent: false };
    const paired = session.outline.steps[snapshot - 1].changed;
    Promise.allSettled([
      session.ask("scene", { snapshot, paired }, how),
      session.ask("step", { snapshot }, how),
      session.ask("changes", { snapshot }, how),
    ]);
  }

  /**
   * @param {number} snapshot
   * @param {number[]} reveal
   */
  #drawBody(snapshot, reveal) {
    const { session } = this;
    const { steps, failure, compiler, fusionSnapshot } = session.outline;
    const [own, input, result] = this.scenes;
    // XLA's fusion clones all that it touches, so its two sides have too little in common to share a layout.
    const isRecast = compiler !== "xlab" && snapshot - 1 === fusionSnapshot;
    const graphs = snapshot && !isRecast ? [own.element] : [input.element, result.element];
    const shown = this.#mode === "graph" ? graphs : [this.#text];
    if (this.#body.firstChild !== shown[0]) fill(this.#body, ...shown);
    if (this.#mode === "help") {
      session.load(this.#text, "step", { snapshot }, ({ help }) =>
        fill(this.#text, ...paragraphs(help || "This pass has no description.")),
      );
    } else if (this.#mode === "text") {
      /** @type {Record<string, string>} */
      const styles = { "+": "div.plus", "-": "div.minus", "@": "div.dim" };
      session.load(this.#text, "text", { snapshot }, (lines) =>
        fill(this.#text, ...lines.map((line) => h(styles[line[0]] ?? "div", line))),
      );
    } else if (isRecast) {
      input.show({ snapshot: snapshot - 1 }, { title: "Before", reveal });
      result.show({ snapshot }, { title: "After", reveal });
    } else if (snapshot) {
      own.show({ snapshot, paired: steps[snapshot - 1].changed }, { reveal });
    } else {
      input.show({ snapshot: 0 }, { title: "Input", reveal });
      result.show({ snapshot: steps.length }, { title: failure ? "Where it stopped" : "Result", reveal });
    }
  }

  /** The snapshots that the list, the slider and the arrow keys visit. */
  #stops() {
    const { outline, state } = this.session;
    const isStop = (/** @type {number} */ n) =>
      this.#showsAll || outline.steps[n].changed || n + 1 === state.snapshot;
    return [0, ...outline.steps.flatMap((_, n) => (isStop(n) ? [n + 1] : []))];
  }

  #drawList() {
    const { steps } = this.session.outline;
    const stops = this.#stops();
    this.#rows.clear();
    /** @type {string[]} */
    let above = [];
    const lines = stops.flatMap((snapshot) => {
      const { name, path, changed } = steps[snapshot - 1] ?? {
        name: "Whole compilation",
        path: [],
        changed: true,
      };
      const shared = path.findIndex((part, depth) => part !== above[depth]);
      const headings =
        shared < 0 ? [] : path.slice(shared).map((part, n) => indent(h(".branch", part), shared + n));
      const cells = [h(changed ? "span.name" : "span.name.dim", name), h("span.figure")];
      const row = barRow(cells, 0, () => this.session.select({ snapshot }));
      this.#rows.set(snapshot, row);
      above = path;
      return [...headings, indent(row, path.length)];
    });
    const idle = steps.filter((each) => !each.changed).length;
    const toggle = () => ((this.#showsAll = !this.#showsAll), this.#drawList(), this.update(new Set()));
    const label = `${this.#showsAll ? "Hide" : "Show"} ${idle} that changed nothing`;
    fill(this.#list, ...lines, idle > 0 && button(".more", label, toggle));
    if (!this.session.outline.isFragment) this.#fillInCosts([...this.#rows]);
  }

  /**
   * Pricing a snapshot takes a while, so the list's bars arrive one by one, when nothing else is asked for.
   * @param {[number, HTMLElement][]} rows
   */
  async #fillInCosts(rows) {
    const isWanted = this.session.claim(this.#list);
    let longest = 0;
    for (const [snapshot, row] of rows) {
      const metrics = await this.session
        .ask("metrics", { snapshot }, { isWanted, urgent: false })
        .catch(() => null);
      if (!metrics || !isWanted() || (this.#isHuge = metrics.instructions > HUGE)) return;
      fill(/** @type {HTMLElement} */ (row.lastChild), metrics.instructions.toLocaleString("en"));
      row.title = `The number is instructions${metrics.predicted_us === null ? "" : "; the bar is predicted time"}.`;
      row.style.setProperty("--share", `calc(100% * ${metrics.predicted_us ?? 0} / var(--longest))`);
      this.#list.style.setProperty(
        "--longest",
        String((longest = Math.max(longest, metrics.predicted_us ?? 0, 1e-9))),
      );
    }
  }
}

/** @type {(element: HTMLElement, depth: number) => HTMLElement} */
function indent(element, depth) {
  element.style.paddingLeft = `${8 + 8 * depth}px`;
  return element;
}
