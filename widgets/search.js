// Search for scopes and their kernels, source lines, passes, and the instructions of any step.

import { button, fill, h, input } from "./dom.js";
import * as P from "./parts.js";

/** @import { Session } from "./session.js" */
/** @typedef {{ name: string, kind: string, figure?: string, detail?: string, isExact: boolean, open(): void }} Result */

const MOST_RESULTS = 40;
const MOST_OF_A_KIND = 8;

/** @param {Session} session */
export function search(session) {
  const results = h(".results");
  const box = input({
    type: "search",
    placeholder: "Scope, line, op, pass",
    ariaLabel: "Search",
  });
  const close = () => (session.claim(results), fill(results));
  let searching = Promise.resolve();
  box.addEventListener("input", () => {
    if (!box.value.trim()) return close();
    const query = new Query(box.value);
    searching = session.load(results, "catalogue", {}, async (catalogue) => {
      const isLatest = session.claim(results);
      const costs = await session.ask("attribution", {});
      if (!isLatest()) return;
      const kinds = [scopes(session, costs, query), lines(session, costs, query), passes(session, query)];
      const named = instructions(session, catalogue, query);
      const found = [
        ...kinds.flatMap((each) => each.slice(0, named.length ? MOST_OF_A_KIND : undefined)),
        ...named,
      ];
      found.sort((a, b) => Number(b.isExact) - Number(a.isExact));
      const rows = found
        .slice(0, MOST_RESULTS)
        .map(({ name, kind, figure, detail, open }) =>
          button(
            ".item",
            [
              h("span.name", name, h("span.dim", ` ${kind}`)),
              h("span.figure", figure),
              h("span.detail", detail),
            ],
            () => (close(), open()),
          ),
        );
      const count = kinds.flat().length + named.length;
      fill(
        results,
        h(".branch", count > rows.length ? `The first ${rows.length} of ${count}` : `${count} found`),
        ...rows,
      );
    });
  });
  box.addEventListener("keydown", async (event) => {
    if (event.key === "Enter") (await searching, results.querySelector("button")?.click());
    if (event.key === "Escape") close();
  });
  const element = h(".search", box, results);
  results.addEventListener("pointerdown", (event) => event.preventDefault()); // keeps the focus in the box
  element.addEventListener(
    "focusout",
    (event) => element.contains(/** @type {Node} */ (event.relatedTarget)) || close(),
  );
  return element;
}

/** What was typed: words, and perhaps a line, as in "line 8", "model.py:8" or "loss, line 8 of its cell". */
class Query {
  /** @param {string} typed */
  constructor(typed) {
    const text = typed.toLowerCase().trim();
    const line = /,?\s*\bline\s+(\d+)(?: of its cell)?|:(\d+)(?=\s|$)/.exec(text);
    this.line = line && Number(line[1] ?? line[2]);
    this.words = (line ? text.replace(line[0], " ") : text).split(/\s+/).filter(Boolean);
  }

  /** @param {string[]} fields */
  isIn(...fields) {
    /** A number is not found in a longer one. @type {(field: string, word: string) => boolean} */
    const has = (field, word) =>
      (/^\d+$/.test(word) ? field.split(/\D/) : field.toLowerCase()).includes(word);
    return this.words.every((word) => fields.some((each) => has(each, word)));
  }

  /** Whether a line, as the explorer spells it, is the one asked for, if any is. @param {string} label */
  allows(label) {
    return this.line === null || new RegExp(`(:|, line )${this.line}( of its cell)?$`).test(label);
  }
}

/**
 * A pattern for a scope's name that ignores how its number is attached, so "block 3" finds `blocks[3]`.
 * @param {string} word
 */
function namePattern(word) {
  const pieces = word.match(/\p{L}+|\d+/gu) ?? ["(?!)"];
  const patterns = pieces.map((each) => (/^\d/.test(each) ? `(?<!\\d)${each}(?!\\d)` : `${each}\\p{L}*`));
  return patterns.join("[^\\p{L}\\d]*");
}

/**
 * Each scope whose own name is asked for, and the costliest kernels of the best one. A word such as
 * "backward" asks for that phase's kernels alone.
 * @type {(session: Session, costs: Attribution, query: Query) => Result[]}
 */
function scopes(session, costs, query) {
  const phase = P.PHASES.find((each) => each !== "other" && query.words.includes(each));
  const words = query.words
    .filter((each) => each !== phase)
    .join(" ")
    .replace(/ (?=\d)/g, "_")
    .split(" ")
    .filter(Boolean);
  if (query.line !== null || !(words.length || phase)) return [];
  const patterns = words.map((word) => new RegExp(namePattern(word), "iu"));
  const matches = (/** @type {string[]} */ path) => patterns.every((each) => each.test(path.join("/")));
  /** The outermost scopes that match. @type {(node: ScopeNode, depth: number) => CodePlace[]} */
  const outermost = (node, depth) => {
    if (matches(node.path)) return [P.placeOfNode(node)];
    const own = node.instances.filter((scope) => matches(scope) && !matches(scope.slice(0, depth)));
    const inner = node.children.flatMap((child) => outermost(child, node.path.length));
    return [...own.map((scope) => ({ label: scope.join("/"), scopes: [scope] })), ...inner];
  };
  const places = outermost(costs.tree, 0);
  const found = places.map((place) => ({ place, parts: P.partsOf(costs, place) }));
  found.sort((a, b) => P.total(b.parts) - P.total(a.parts));
  const last = new RegExp(`^${namePattern(words.at(-1) ?? "")}$`, "iu");
  const isExact = (/** @type {CodePlace} */ { label }) => label.split("/").some((name) => last.test(name));

  const kernels = (phase ? [phase] : P.PHASES).flatMap((own) => {
    const parts = (phase ? found : found.slice(0, 1))
      .flatMap((each) => each.parts)
      .filter((x) => x.phase === own);
    return P.ranked(parts, (part) => part.kernel)
      .slice(0, phase ? undefined : 1)
      .map(({ key, own: inside }) => ({
        name: costs.kernels[key],
        kind: own === "other" ? "kernel" : `${own} kernel`,
        figure: P.amount(costs, inside),
        detail: costs.scopes[P.ranked(inside, (part) => part.scope)[0].key].join("/"),
        isExact: Boolean(phase) || isExact(found[0].place),
        open: () => P.openKernel(session, key),
      }));
  });
  const own = found.map(({ place, parts }) => ({
    name: place.label,
    kind: "scope",
    figure: P.amount(costs, parts),
    isExact: isExact(place),
    open: () => P.selectPlace(session, costs, place, { view: "scopes" }),
  }));
  return phase ? [...kernels, ...own] : [...own.slice(0, 1), ...kernels, ...own.slice(1)];
}

/** @type {(session: Session, costs: Attribution, query: Query) => Result[]} */
function lines(session, costs, query) {
  return P.ranked(costs.parts, (part) => part.line).flatMap(({ key, own }) => {
    const { label, number, code, function: name } = costs.lines[key];
    const isFound = query.line === null ? query.isIn(label, name, code) : query.isIn(label, name);
    if (number === null || !isFound || !query.allows(label)) return [];
    const open = () => P.selectPlace(session, costs, P.placeOfLine(costs, key), { view: "source" });
    return [
      {
        name: label,
        kind: "line",
        figure: P.amount(costs, own),
        detail: code,
        isExact: query.line !== null,
        open,
      },
    ];
  });
}

/** The runs of a pass that changed something come first. @type {(session: Session, query: Query) => Result[]} */
function passes(session, query) {
  const spaced = (/** @type {string} */ name) => name.replace(/[-_]/g, " ");
  const words = query.words.flatMap((word) => spaced(word).split(" "));
  const steps = query.line === null && session.views.includes("steps") ? session.outline.steps : [];
  return steps
    .map((step, n) => ({ ...step, snapshot: n + 1 }))
    .filter(({ name }) => words.every((word) => spaced(name).toLowerCase().includes(word)))
    .sort((a, b) => Number(b.changed) - Number(a.changed))
    .map(({ name, path, changed, snapshot }) => ({
      name,
      kind: "pass",
      figure: changed ? `step ${snapshot}` : "changed nothing",
      detail: path.join(" › "),
      isExact: spaced(name) === words.join(" "),
      open: () => session.select({ view: "steps", snapshot }),
    }));
}

/** @type {(session: Session, catalogue: Queries["catalogue"][1], query: Query) => Result[]} */
function instructions(session, catalogue, query) {
  const rank = (/** @type {typeof catalogue[0]} */ [, name, opcode]) =>
    Number(query.words.includes(name.toLowerCase())) * 2 + Number(query.words.includes(opcode));
  return catalogue
    .filter(([, ...fields]) => query.isIn(...fields) && query.allows(fields[3]))
    .sort((a, b) => rank(b) - rank(a))
    .map((row) => {
      const [id, name, kind, figure, detail] = row;
      return { name, kind, figure, detail, isExact: rank(row) > 0, open: () => choose(session, id) };
    });
}

/**
 * Select an instruction. In the Steps view, go to a step that has it, unless this one does.
 * @param {Session} session
 * @param {number} id
 */
async function choose(session, id) {
  const { view, snapshot } = session.state;
  if (view !== "steps" || session.outline.isFragment) return session.selectInstruction(id);
  const own = (await session.ask("story", { id })).filter((moment) => moment.id === id);
  const [born, gone] = [own[0]?.snapshot ?? 0, own.findLast((moment) => moment.isLast)?.snapshot ?? Infinity];
  const isHere = snapshot ? born <= snapshot && snapshot <= gone : born === 0 || gone === Infinity;
  session.selectInstruction(id, { snapshot: isHere ? snapshot : born });
}
