// The Mesh view: a timeline, the collectives with their causes, and the arrays, whose shardings can be changed.

import {
  button,
  figure,
  fill,
  h,
  input,
  markCurrent,
  menu,
  scroller,
  table,
  tabs,
  term,
  withShare,
} from "./dom.js";
import { DeviceTimeline } from "./lanes.js";
import { openKernel } from "./parts.js";
import { arrayOnMesh } from "./pieces.js";
import { askXlab } from "./whatif.js";

/** @import { Session } from "./session.js" */

/** The edits that still mean the same once the program is partitioned anew. */
const LASTING = ["second opinion", "advice", "history", "disable", "sharding", "mesh"];

export class MeshView {
  #head = h(".head");
  #sheet = h(".sheet.mesh-table");
  #chosen = scroller(".chosen.cause");
  #timeline = new DeviceTimeline(({ id, is_collective }) =>
    is_collective ? this.session.selectInstruction(id) : openKernel(this.session, id),
  );
  #tabs = tabs(
    [
      ["collectives", "Collectives"],
      ["arrays", "Arguments and results"],
    ],
    (table) => ((this.#table = table), this.#drawTable()),
  );
  #table = "collectives";
  #array = "";
  /** @type {Map<number | string, HTMLElement>} */
  #rows = new Map();
  /** @type {MeshAnswer | null} */
  #answer = null;
  #content = h(".main");

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.element = h(".view", this.#content);
  }

  /** @param {number} by */
  step(by) {
    const keys = [...this.#rows.keys()];
    const next = keys[keys.indexOf(this.#current() ?? "") + by];
    if (next !== undefined) this.#choose(next);
  }

  /** @param {Set<keyof State>} changed */
  update(changed) {
    if (this.#answer && !changed.has("edits")) return changed.has("focus") && this.#follow();
    this.#answer = null;
    this.session.load(this.#content, "mesh", {}, (answer) => {
      this.#answer = answer;
      const list = h(".main", h(".line.mesh-tabs", this.#tabs.element), this.#sheet);
      fill(this.#content, this.#head, this.#timeline.element, h(".body", list, this.#chosen));
      this.#drawHead(answer);
      this.#timeline.show(answer.lanes);
      this.#drawTable();
    });
  }

  /** The collective in focus, or else the costliest; or the chosen array. */
  #current() {
    const { collectives = [], arrays = [] } = this.#answer ?? {};
    if (this.#table === "arrays") return (arrays.find(({ name }) => name === this.#array) ?? arrays[0])?.name;
    const ids = this.session.state.focus?.ids ?? [];
    return (collectives.find(({ id }) => ids.includes(id)) ?? collectives[0])?.id;
  }

  /** @param {number | string} key */
  #choose(key) {
    if (typeof key === "number") return this.session.selectInstruction(key);
    this.#array = key;
    this.#drawChosen();
  }

  #follow() {
    const ids = this.session.state.focus?.ids ?? [];
    if (this.#table === "collectives" || !this.#answer?.collectives.some(({ id }) => ids.includes(id)))
      return this.#drawChosen();
    this.#table = "collectives";
    this.#tabs.choose("collectives");
    this.#drawTable();
  }

  /** One edit takes the place of an earlier one of the same thing. @param {Edit} edit */
  async #edit(edit) {
    const isKept = (/** @type {Edit} */ [kind, name]) =>
      LASTING.includes(kind) && !(kind === edit[0] && name === edit[1]);
    await this.session.select({ edits: [...this.session.state.edits.filter(isKept), edit] });
    if (this.#answer) (this.#drawHead(this.#answer), this.#drawChosen()); // it may have been refused
  }

  /** @param {MeshAnswer} answer */
  #drawHead({ axes, isFixed, figures }) {
    const { session } = this;
    const sizes = axes.flatMap(([name, size], n) => {
      const field = input({ type: "number", min: "1", value: String(size), ariaLabel: `Size of ${name}` });
      field.addEventListener("change", () =>
        field.value && field.reportValidity()
          ? this.#edit(["mesh", name, String(field.valueAsNumber)])
          : (field.value = String(size)),
      );
      // A notebook takes Enter for itself, so the browser would not commit the number.
      field.addEventListener("keydown", ({ key }) => key === "Enter" && field.blur());
      const shown = session.outline.canWhatIf && !isFixed ? field : String(size);
      return [n > 0 && h("span.dim", "×"), h("b", name), h("span", shown)];
    });
    const devices = axes.reduce((product, [, size]) => product * size, 1);
    const changes = h(".changes");
    fill(
      this.#head,
      h(
        ".line.axes",
        h("span.dim", "Mesh"),
        ...sizes,
        h("span.dim", `= ${devices.toLocaleString("en")} devices`),
        session.outline.canAskXlab && askXlab(session, 0),
        h(
          ".changes",
          ...figures.map(([label, text]) => h("span", term("span.dim", label), " ", h("b", text))),
        ),
      ),
      session.state.edits.length > 0 && changes,
    );
    if (session.state.edits.length)
      session.load(changes, "comparison", {}, (comparison) =>
        fill(
          changes,
          h("b", comparison.titles.join(" → ")),
          ...comparison.changes.filter((x) => x.before !== x.after).map(figure),
        ),
      );
  }

  #drawTable() {
    if (!this.#answer) return;
    const { collectives, arrays } = this.#answer;
    /** @type {(key: number | string, share: number, measured: number, cells: string[]) => [number | string, HTMLElement]} */
    const row = (key, share, measured, [first, ...rest]) => {
      const cells = rest.map((text, n) => h(n + 1 === measured ? "td.measured" : "td", text));
      const element = withShare(h("tr.costed", h("td", h("button.mention", first)), ...cells), share);
      element.addEventListener("click", () => this.#choose(key));
      return [key, element];
    };
    const isTimed = collectives.some(({ time }) => time !== null);
    const isArrays = this.#table === "arrays";
    this.#rows = new Map(
      isArrays
        ? arrays.map(({ name, bytes, share, arrays: [{ shape, sharding }] }) =>
            row(name, share, 3, [name, shape, sharding, bytes]),
          )
        : collectives.map(({ id, kind, axes, bytes, time, exposed, share, cause }) => {
            const times = isTimed ? [time ?? "", exposed ?? ""] : [];
            return row(id, share, isTimed ? 3 : 2, [kind, axes, bytes, ...times, cause]);
          }),
    );
    const labels = isArrays
      ? ["array", "shape", "sharding", "on each device"]
      : ["collective", "along", "result", ...(isTimed ? ["predicted", "exposed"] : []), "forced by"];
    const none = isArrays
      ? "This record has only one device's share, and not the whole arrays."
      : "There are no collectives: each device works alone.";
    fill(this.#sheet, this.#rows.size ? table(labels, [...this.#rows.values()]) : h("p.empty", none));
    this.#drawChosen();
  }

  #drawChosen() {
    const { session } = this;
    const key = this.#current();
    markCurrent(this.#sheet, key === undefined ? undefined : this.#rows.get(key));
    this.#timeline.mark(typeof key === "number" ? key : undefined);
    const collective = this.#answer?.collectives.find(({ id }) => id === key);
    const array = this.#answer?.arrays.find(({ name }) => name === key);
    const drawn =
      (collective ?? array)?.arrays.map((x) => arrayOnMesh(session, x, session.state.edits)) ?? [];
    if (!collective) return fill(this.#chosen, ...drawn, array && this.#editor(array));
    const { id, headline, source, code, reason } = collective;
    const snapshot = session.outline.steps.length;
    const showInGraph = () => session.selectInstruction(id, { view: "steps", snapshot });
    fill(
      this.#chosen,
      h("b", headline),
      h(
        ".line",
        h("span.dim", source),
        session.views.includes("steps") && button(".chip", "Show in the graph", showInGraph),
      ),
      code && h("code.python", code),
      h("p", reason),
      h(".on-meshes", ...drawn),
    );
  }

  /** A menu for each dimension. An axis that is chosen for one leaves the others. @param {MeshArray} array */
  #editor({ name, spec, arrays: [{ pieces }] }) {
    if (!this.session.outline.canWhatIf) return null;
    const names = this.#answer?.axes.map(([axis]) => axis) ?? [];
    const pairs = names.flatMap((a) => names.filter((b) => b !== a).map((b) => [a, b]));
    const menus = spec.map((own, dimension) => {
      const choices = [[], ...names.map((each) => [each]), ...pairs, names, own];
      const options = new Map(choices.map((each) => [JSON.stringify(each), each.join(", ") || "whole"]));
      const change = (/** @type {string} */ value) => {
        const chosen = JSON.parse(value);
        const next = spec.map((axes, n) =>
          n === dimension ? chosen : axes.filter((x) => !chosen.includes(x)),
        );
        this.#edit(["sharding", name, spelled(next)]);
      };
      const choice = menu(`Dimension ${dimension}`, [...options], JSON.stringify(own), change);
      return h("label", h("span.dim", `${pieces.sizes[dimension]} by `), choice);
    });
    return spec.length > 0 && h(".resharding", h("span.dim", "What if it were split another way?"), ...menus);
  }
}

/** As a PartitionSpec. @param {string[][]} spec */
function spelled(spec) {
  const entry = (/** @type {string[]} */ names) => {
    const quoted = names.map((name) => `'${name}'`).join(", ");
    return names.length > 1 ? `(${quoted})` : quoted || "None";
  };
  return `P(${spec.map(entry).join(", ")})`;
}
