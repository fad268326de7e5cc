// The Advice view: findings, best first, which arrive as their experiments end.

import { button, fill, h, problem, scroller, withCode, withShare } from "./dom.js";
import { isSame } from "./session.js";

/** @import { Session } from "./session.js" */

export class AdviceView {
  #progress = h(".trying");
  #cards = h(".findings");
  /** How many times Python has been asked for the next step. */
  #turn = 0;
  #isAsking = false;
  /** @type {Advice | null} */
  #shown = null;
  /** @type {State["sibling"]} */
  #sibling = null;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.element = h(".view", fill(scroller(".advice"), this.#progress, this.#cards));
  }

  step() {}

  /** Experiments run only while this view is in sight, and whatever else the user asks goes first. */
  async update() {
    if (this.#sibling !== this.session.state.sibling) {
      [this.#sibling, this.#shown, this.#turn] = [this.session.state.sibling, null, 0];
      fill(this.#cards);
    }
    if (this.#isAsking) return;
    this.#isAsking = true;
    try {
      if (this.#shown?.isDone) await this.#ask(); // a measurement may have come since
      while (!this.#shown?.isDone && this.session.state.view === "advice") await this.#ask();
    } catch (error) {
      fill(this.#progress, problem(error));
    }
    this.#isAsking = false;
  }

  async #ask() {
    if (this.#shown?.isDone && !this.session.outline.canMeasure) return;
    const sibling = this.#sibling;
    const advice = await this.session.ask("advice", { turn: this.#turn++, edits: [] }, { urgent: false });
    if (sibling !== this.#sibling) return;
    const bar = Object.assign(document.createElement("progress"), { value: advice.share });
    fill(this.#progress, ...(advice.isDone ? [] : [bar, h("span.dim", `${advice.doing}…`)]));
    if (!isSame([advice.findings, advice.notes], [this.#shown?.findings, this.#shown?.notes]))
      fill(
        this.#cards,
        ...advice.findings.map((each) => this.#card(each)),
        ...advice.notes.map((text) => h("p.dim", text)),
      );
    this.#shown = advice;
  }

  /** @param {Finding} finding */
  #card({ title, where, code, problem, change, evidence, figure, caption, share, id, edit }) {
    const { session } = this;
    const tryIt = () => edit && session.select({ edits: [edit], view: "what-if" });
    const select = () => id !== null && session.selectInstruction(id, { variant: [] });
    return h(
      "article.finding",
      h(
        ".stake",
        h(share === null ? "b" : "b.better", figure),
        share !== null && withShare(h(".meter"), share),
        h("span.dim", caption),
      ),
      h(
        ".telling",
        h(
          ".line",
          h("b", title),
          where && (id === null ? h("span.dim", where) : button(".mention", where, select, "Select it")),
        ),
        code && h("code.python", code),
        h("p", ...withCode(problem)),
        h("p.change", ...withCode(change)),
        h("p.dim", evidence),
      ),
      edit &&
        session.views.includes("what-if") &&
        button(".primary", "Try it", tryIt, "Open the changed program beside this one"),
    );
  }
}
