// The Fusion view: the kernels with the edges left between them, and a replay of the moves that made them.

import { barRow, button, fill, h, markCurrent, slider, svgElement, tabs } from "./dom.js";
import { SceneView, toReveal } from "./scene.js";

/** @import { Session } from "./session.js" */

const COLOURS = 8;
/** The list of moves shows this many on either side of the current one. */
const MOVES_LISTED = 80;

export class FusionView {
  #list = h(".list");
  #card = h(".card");
  #body = h(".body");
  #slider = slider("Move", (move) => this.#goTo(move));
  #count = h("span.figure");
  /** @type {"edges" | "lines" | "moves"} */
  #mode = "edges";
  /** @type {Move[]} */
  #moves = [];

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.result = new SceneView(session);
    this.replay = new SceneView(session);
    this.replay.onDrawn = () => this.#paintGroups();
    this.modes = tabs(
      [
        ["edges", "Edges"],
        ["lines", "Lines"],
        ["moves", "Replay"],
      ],
      (mode) => {
        this.#mode = mode;
        session.select({ move: mode === "moves" ? (session.state.move ?? 0) : null });
        this.update(new Set());
      },
    );
    const side = h(".side", h(".line", this.modes.element), this.#list);
    this.element = h(".view", side, h(".main", h(".head", this.#card), this.#body));
  }

  /** @param {number} by */
  step(by) {
    this.#goTo((this.session.state.move ?? -1) + by);
  }

  /** @param {number} move */
  #goTo(move) {
    this.session.select({ move: Math.max(Math.min(move, this.#moves.length - 1), 0) });
  }

  /** @param {Set<keyof State>} changed */
  update(changed) {
    const { session } = this;
    const { move } = session.state;
    this.#mode = move !== null ? "moves" : this.#mode === "moves" ? "edges" : this.#mode;
    this.modes.choose(this.#mode);
    const scene = move === null ? this.result : this.replay;
    if (this.#body.firstChild !== scene.element) fill(this.#body, scene.element);
    if (move !== null)
      return session.load(this.#list, "moves", {}, (moves) => this.#showMove(moves, move, changed));
    this.result.show({ snapshot: session.outline.steps.length }, { reveal: toReveal(session, changed) });
    fill(
      this.#card,
      h(
        "span.dim",
        "An orange edge is an array that one kernel writes to memory and another reads. Click one to ask why.",
      ),
    );
    session.load(this.#list, "traffic", {}, (traffic) => this.#listTraffic(traffic));
  }

  /** @param {Queries["traffic"][1]} traffic */
  #listTraffic({ edges, lines }) {
    const { session } = this;
    const { focus } = session.state;
    /** @type {(label: string, bytes: string, detail: string) => HTMLElement[]} */
    const cells = (label, bytes, detail) => [
      h("span.name", label),
      h("span.figure", bytes),
      h("span.detail", detail),
    ];
    if (this.#mode === "edges") {
      const rows = edges.map((edge) =>
        barRow(cells(edge.label, edge.bytes, edge.rule), edge.share, () => session.selectEdge(edge)),
      );
      const { compiler, failure } = session.outline;
      const costliest =
        compiler === "xlab" ? "Costliest unfused edges" : `Costliest edges left by ${compiler}`;
      const none = failure ? "There are no kernels yet." : "No array passes between two kernels.";
      const caption = rows.length ? costliest : none;
      fill(this.#list, h(".branch", caption), ...rows);
      const isFocus = (/** @type {EdgeIds} */ edge) =>
        focus?.kind === "edge" &&
        edge.value === focus.value &&
        (edge.within ?? edge.reader) === (focus.within ?? focus.reader);
      markCurrent(this.#list, rows[edges.findIndex(isFocus)]);
    } else {
      const rows = lines.map(({ label, bytes, code, share, ids }) =>
        barRow(cells(label, bytes, code), share, () =>
          session.select({
            focus: { kind: "instruction", id: ids[0], snapshot: null, ids, edits: session.state.edits },
          }),
        ),
      );
      fill(this.#list, h(".branch", "Bytes written, by source line"), ...rows);
      markCurrent(
        this.#list,
        rows[lines.findIndex(({ ids }) => focus?.kind === "instruction" && ids.includes(focus.id))],
      );
    }
  }

  /**
   * @param {Move[]} moves
   * @param {number} at
   * @param {Set<keyof State>} changed
   */
  async #showMove(moves, at, changed) {
    const { session } = this;
    const [move, first] = [moves[at], Math.max(at - MOVES_LISTED, 0)];
    const captions =
      session.outline.compiler === "xlab"
        ? ["Moves, and the predicted time saved", "Fusion made no move."]
        : ["XLA's moves, and its predicted saving", "XLA logged no move."];
    this.#moves = moves;
    const rows = moves
      .slice(first, at + MOVES_LISTED)
      .map(({ short, gain }, n) =>
        barRow([h("span.name", short), h("span.figure", gain)], 0, () => this.#goTo(first + n)),
      );
    fill(this.#list, h(".branch", captions[move ? 0 : 1]), ...rows);
    markCurrent(this.#list, rows[at - first]);
    if (move) this.#describe(move, at);
    const reveal =
      changed.has("move") || !changed.has("focus") ? (move?.ids ?? []) : toReveal(session, changed);
    await this.replay.show({ snapshot: session.outline.fusionSnapshot ?? 0 }, { reveal });
    this.#paintGroups();
  }

  /**
   * @param {Move} move
   * @param {number} at
   */
  #describe({ text, times, queue }, at) {
    if (!this.#slider.isConnected) {
      const [back, next] = [
        button("", "‹", () => this.step(-1), "Previous move"),
        button("", "›", () => this.step(1), "Next move"),
      ];
      fill(this.#card, h(".line", back, this.#slider, next, this.#count), h("div"));
    }
    Object.assign(this.#slider, { max: this.#moves.length - 1, value: at });
    fill(this.#count, `${at + 1} / ${this.#moves.length}`);
    const inferred = this.session.outline.compiler === "xlab" ? "" : " (inferred from the log)";
    const waiting = queue.map(([what, gain]) => h("span.chip", what, h("span.dim", gain)));
    fill(
      /** @type {HTMLElement} */ (this.#card.lastChild),
      h("p.sentence", text, " ", h("span.dim", times)),
      h(
        ".rules",
        h(
          "span.dim",
          (waiting.length ? "Next in the queue" : "No other move was ranked against this one") + inferred,
        ),
        ...waiting,
      ),
    );
  }

  /** Each group is a wash of colour under its nodes and links, so a copied instruction can lie in several. */
  #paintGroups() {
    const { canvas } = this.replay;
    const at = this.session.state.move ?? -1;
    /** @type {Map<number, { members: number[], colour: number, born: number }>} */
    const groups = new Map();
    this.#moves.slice(0, at + 1).forEach(({ dissolves, forms }, born) => {
      const old = dissolves
        .flatMap((number) => groups.get(number) ?? [])
        .sort((a, b) => b.members.length - a.members.length);
      dissolves.forEach((number) => groups.delete(number));
      forms.forEach(([number, members], n) => {
        const earlier = old.find((each) => each.members.every((id) => members.includes(id)));
        groups.set(number, { members, born, colour: earlier?.colour ?? (born + n) % COLOURS });
      });
    });
    canvas.find(".xlab-wash").forEach((each) => each.remove());
    const nodes = new Map(canvas.find(".xlab-node:not(.xlab-stub)").map((each) => [each.dataset.key, each]));
    const links = canvas.find(".xlab-link");
    for (const { members, colour, born } of groups.values()) {
      const keys = new Set(members.map(String).filter((key) => nodes.has(key)));
      if (members.length < 2 || !keys.size) continue;
      const wash = svgElement("g");
      wash.classList.add("xlab-wash", `xlab-colour-${colour}`, born === at ? "xlab-newest" : "xlab-older");
      for (const key of keys) {
        const node = /** @type {SVGElement} */ (nodes.get(key));
        outline(wash, node.firstElementChild).setAttribute("transform", node.getAttribute("transform") ?? "");
      }
      const inside = links.filter(
        ({ dataset }) => keys.has(dataset.source ?? "") && keys.has(dataset.target ?? ""),
      );
      inside.forEach((link) => outline(wash, link.querySelector(".xlab-line")));
      canvas.drawings[0].prepend(wash);
    }
    const ids = this.#moves[at]?.ids ?? [];
    canvas.find(".xlab-moving").forEach((each) => each.classList.remove("xlab-moving"));
    canvas.nodes(ids).forEach((each) => each.classList.add("xlab-moving"));
  }
}

/**
 * Add a shape's bare geometry to a group.
 * @param {SVGElement} group
 * @param {Element | null} shape
 */
function outline(group, shape) {
  const copy = /** @type {SVGElement} */ (shape?.cloneNode());
  ["class", "stroke-width"].forEach((name) => copy.removeAttribute(name));
  return group.appendChild(copy);
}
