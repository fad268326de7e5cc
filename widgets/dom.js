// Building elements. Strings always become text nodes, so a user's names are never read as markup.

import { GLOSSARY } from "./glossary.js";

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * An element, from a tag and the explorer's class names: "div.row.dim".
 * @param {string} spec
 * @param {...Child} children
 */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.map((name) => `xlab-${name}`));
  return fill(element, ...children);
}

/**
 * @param {HTMLElement} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return element;
}

/**
 * A name that is cut before its number where room is short, since the number tells it from its kind.
 * @param {string} name
 * @param {...Child} after
 */
export function numbered(name, ...after) {
  const stem = name.replace(/\.\d+$/, "");
  return Object.assign(h("span.numbered", h("span.name", stem), name.slice(stem.length), ...after), {
    title: name,
  });
}

/** @param {Record<string, string | number | boolean>} properties @returns {HTMLInputElement} */
export const input = (properties) => Object.assign(document.createElement("input"), properties);

/** @template {keyof SVGElementTagNameMap} Tag @param {Tag} tag */
export const svgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

/** A drawing whose SVG Python wrote. @param {{ width: number, height: number, markup: string }} drawing */
export function svgOf({ width, height, markup }) {
  const svg = svgElement("svg");
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.innerHTML = markup;
  return svg;
}

/** Put an element across its parent, in shares of that one's width.
 * @type {(element: HTMLElement, place: { left: number, width: number }) => HTMLElement} */
export function placed(element, { left, width }) {
  Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%` });
  return element;
}

/** Give an element the length of its bar, from 0 to 1.
 * @type {<E extends HTMLElement>(element: E, share: number) => E} */
export function withShare(element, share) {
  element.style.setProperty("--share", `${100 * share}%`);
  return element;
}

/** A pane of text or tables. Once it is clicked, the arrow keys scroll it. @param {string} spec */
export function scroller(spec) {
  return Object.assign(h(`${spec}.scrolls`), { tabIndex: 0 });
}

/** What stands in backticks is code. @param {string} text */
export function withCode(text) {
  return text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));
}

/** A pass's help. Prose wraps to the pane, and what is laid out by hand keeps its lines. @param {string} text */
export function paragraphs(text) {
  const isLaidOut = (/** @type {string} */ paragraph) => /^(\s|- |\d+\. )| {2}/m.test(paragraph);
  return text.split("\n\n").map((each) => (isLaidOut(each) ? h("p", each) : h("p.prose", ...withCode(each))));
}

/**
 * A label that explains itself when it is pointed at, if the glossary has it.
 * @param {string} spec
 * @param {string} text
 */
export function term(spec, text, meaning = GLOSSARY.get(text)) {
  return meaning ? Object.assign(h(`${spec}.term`, text), { title: meaning }) : h(spec, text);
}

/**
 * @param {string} spec
 * @param {Child | Child[]} content
 * @param {() => void} onClick
 * @param {string} [hint]
 */
export function button(spec, content, onClick, hint) {
  const element = /** @type {HTMLButtonElement} */ (h(`button${spec}`, ...[content].flat()));
  element.addEventListener("click", onClick);
  if (hint) element.title = hint;
  return element;
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} current
 * @param {(value: string) => void} onChange
 */
export function menu(label, options, current, onChange) {
  const element = document.createElement("select");
  element.ariaLabel = label;
  element.append(...options.map(([value, text]) => new Option(text, value, false, value === current)));
  element.addEventListener("change", () => onChange(element.value));
  return element;
}

/**
 * @param {string} label
 * @param {(value: number) => void} onInput
 */
export function slider(label, onInput) {
  const element = input({ type: "range", ariaLabel: label });
  element.addEventListener("input", () => onInput(element.valueAsNumber));
  return element;
}

/**
 * A row of tabs. `choose` marks one without calling `onChoose`, and `offer` shows or hides one.
 * @template {string} Name
 * @param {[name: Name, text: string][]} options
 * @param {(name: Name) => void} onChoose
 */
export function tabs(options, onChoose) {
  const buttons = options.map(([name, text]) =>
    button(".tab", text, () => (choose(name), onChoose(name)), GLOSSARY.get(text)),
  );
  buttons.forEach((each) => (each.role = "tab"));
  /** @param {Name} name */
  const choose = (name) => buttons.forEach((each, n) => (each.ariaSelected = String(options[n][0] === name)));
  /** @type {(name: Name, isOffered: boolean) => void} */
  const offer = (name, isOffered) =>
    buttons.forEach((each, n) => options[n][0] === name && (each.hidden = !isOffered));
  choose(options[0][0]);
  return { element: Object.assign(h(".tabs", ...buttons), { role: "tablist" }), choose, offer };
}

/** @param {Fact[]} rows */
export function facts(rows) {
  return h(".facts", ...rows.flatMap(([label, value]) => [term("span.dim", label), h("span", value)]));
}

/**
 * @param {string[]} labels
 * @param {HTMLElement[]} rows
 */
export function table(labels, rows) {
  return h("table", h("tr.dim", ...labels.map((each) => term("th", each))), ...rows);
}

/**
 * One line of a legend: a badge with a sign in it, or else a swatch of colour.
 * @param {string} style
 * @param {string} sign
 * @param {...Child} text
 */
export function key(style, sign, ...text) {
  return h(".key", h(`span.${sign ? "letter" : "swatch"}${style && `.${style}`}`, sign), h("span", ...text));
}

/**
 * A row of a list, over a bar that is `share` of its width.
 * @param {Child[]} cells
 * @param {number} share
 * @param {() => void} onClick
 */
export function barRow(cells, share, onClick) {
  return withShare(button(".item", cells, onClick), share);
}

/**
 * Mark one row of a list as the current one, and scroll the list, but not the page, to it.
 * @param {HTMLElement} list
 * @param {HTMLElement | undefined} row
 */
export function markCurrent(list, row) {
  list.querySelectorAll("[aria-current]").forEach((each) => each.removeAttribute("aria-current"));
  if (!row) return;
  row.ariaCurrent = "true";
  const offset = row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (offset < 0 || offset > list.clientHeight - row.offsetHeight)
    list.scrollTop += offset - list.clientHeight / 2;
}

/** A labelled figure, before and after. @param {Change} change */
export function figure({ label, before, after, trend }) {
  const now = h(before === after ? "span" : trend < 0 ? "b.better" : trend > 0 ? "b.worse" : "b", after);
  return h("span", term("span.dim", label), " ", before !== after && h("span.dim", `${before} → `), now);
}

/** @param {unknown} error */
export function problem(error) {
  return h("p.problem", error instanceof Error ? error.message : String(error));
}
