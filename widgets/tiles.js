// A kernel's tile passes: each one's diff and help, pictures of the program it leaves, and a what-if.

import { button, fill, h, input, markCurrent, paragraphs, scroller, tabs } from "./dom.js";
import { memoryMap } from "./tile-memory.js";
import { holdings } from "./tile-threads.js";
import { timeline } from "./tile-timeline.js";

/** @import { Session } from "./session.js" */

/** How each picture is drawn, and what to say of a program that has nothing for it.
 * @type {Record<TilePicture, [(data: any, choice: { name: string }) => HTMLElement, string]>} */
const PICTURES = {
  threads: [holdings, "No tile has a layout yet, so each belongs to the block as a whole."],
  memory: [memoryMap, "The program uses no shared memory at this step."],
  timeline: [timeline, "This program has no product to draw."],
};

export class TilesView {
  #list = h(".list");
  #form = h("div");
  #title = h(".title");
  #summary = h("span.dim");
  #body = h(".body");
  #text = scroller("pre.text.code.tile-text");
  #help = scroller("pre.text");
  #sheet = scroller(".sheet.pictures");
  /** @type {"diff" | "help" | TilePicture} */
  #mode = "diff";
  /** The tile and the ring that were last chosen, which stay chosen from step to step. */
  #choices = { threads: { name: "" }, memory: { name: "" }, timeline: { name: "" } };
  /** @type {Queries["tile_steps"][1] | null} */
  #listed = null;
  /** @type {unknown} */
  #drawn = null;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    const modes = tabs(
      [
        ["diff", "Diff"],
        ["threads", "Threads"],
        ["memory", "Shared memory"],
        ["timeline", "Timeline"],
        ["help", "About"],
      ],
      (mode) => {
        this.#mode = mode;
        this.show(this.id);
      },
    );
    this.id = -1;
    const head = h(".head", h(".line", this.#title), modes.element);
    this.element = h(".view.tiles", h(".side", this.#list, this.#form), h(".main", head, this.#body));
  }

  /** Until one is chosen, the last step is shown. */
  get #position() {
    const last = (this.#listed?.steps.length ?? 0) - 1;
    return Math.min(this.session.state.tileStep ?? last, last);
  }

  /** @param {number} by */
  step(by) {
    const tileStep = this.#position + by;
    if (this.#listed?.steps[tileStep]) this.session.select({ tileStep });
  }

  /** @param {number} id */
  show(id) {
    const { session } = this;
    this.id = id;
    session.load(this.#body, "tile_steps", { id }, (listed) => {
      if (listed !== this.#listed) this.#drawList((this.#listed = listed));
      const step = this.#position;
      if (step < 0) {
        fill(this.#title);
        return fill(this.#body, h("p.dim.sheet", "This kernel does not go through the tile IR."));
      }
      markCurrent(this.#list, /** @type {HTMLElement} */ (this.#list.children[step + 1]));
      const { name, changed } = listed.steps[step];
      fill(this.#title, h("b", name), !changed && h("span.chip", "no change"), this.#summary);
      this.#drawStep(id, step);
    });
  }

  /** @param {Queries["tile_steps"][1]} listed */
  #drawList({ steps, wish }) {
    const rows = steps.map(({ name, changed }, tileStep) =>
      button(".item", h(changed ? "span.name" : "span.name.dim", name), () =>
        this.session.select({ tileStep }),
      ),
    );
    fill(this.#list, h(".branch", "Tile passes"), ...rows);
    fill(this.#form, wishForm(this.session, wish));
  }

  /**
   * @param {number} id
   * @param {number} step
   */
  #drawStep(id, step) {
    const { session } = this;
    const mode = this.#mode;
    const shown = mode === "diff" ? this.#text : mode === "help" ? this.#help : this.#sheet;
    if (this.#body.firstChild !== shown) fill(this.#body, shown);
    session.load(this.#text, "tile_step", { id, step }, ({ summary, help, lines }) => {
      fill(this.#summary, summary).title = summary;
      fill(this.#help, ...paragraphs(help));
      fill(this.#text, ...lines.map(([sign, markup]) => line(sign, markup)));
    });
    if (mode === "diff" || mode === "help") return;
    const [draw, nothing] = PICTURES[mode];
    session.load(this.#sheet, "tile_picture", { id, step, picture: mode }, (launches) => {
      // What the user has pointed at stays, unless there is something else to draw.
      if (this.#drawn === launches && this.#sheet.querySelector(".xlab-picture")) return;
      this.#drawn = launches;
      const pictures = launches.flatMap((each) => [
        launches.length > 1 && h(".branch", `The launch '${each.launch}'`),
        draw(each, this.#choices[mode]),
      ]);
      fill(this.#sheet, ...pictures, !launches.length && h("p.dim", nothing));
    });
  }
}

/** One line of a program. If it is too long, it wraps under its own indentation.
 * @type {(sign: string, markup: string) => HTMLElement} */
function line(sign, markup) {
  const code = h("span");
  code.innerHTML = markup; // escaped by Pygments
  code.style.setProperty("--indent", `${(code.textContent ?? "").search(/\S|$/) + 4}ch`);
  return h({ "+": "div.plus", "-": "div.minus" }[sign] ?? "div", h("span.dim", sign), code);
}

/**
 * Compile again with another tile or number of stages. The planner chooses what is left blank.
 * @param {Session} session
 * @param {Wish | null} wish
 */
export function wishForm(session, wish) {
  if (!wish || !session.outline.canWhatIf || !session.views.includes("what-if")) return null;
  const { product } = wish;
  const fields = /** @type {const} */ (["tile", "stages"]).map((name) =>
    input({ name, value: wish[name], spellcheck: false }),
  );
  function compile() {
    const given = fields.filter(({ value }) => value.trim());
    const edit = ["tuning", product, ...given.map(({ name, value }) => `${name}=${value.trim()}`)];
    session.edit(edit, true, { view: "what-if", kernel: session.state.kernel });
  }
  // JupyterLab keeps Enter from submitting a real form.
  fields.forEach((each) => each.addEventListener("keydown", ({ key }) => key === "Enter" && compile()));
  return h(
    ".wish",
    h("b", "What if it had"),
    h("label", h("span.dim", "Tile, m × n × k"), fields[0]),
    h("label", h("span.dim", "Stages"), fields[1]),
    button(".primary", "Compile again", compile),
  );
}
