// One block's pipeline as a timeline: for each role, what its threads do and what goes on in the background.

import { h, placed } from "./dom.js";

/** @type {Record<TimelineSpan["kind"], string>} */
const KINDS = {
  load: "loading",
  held: "loaded, until its last read",
  product: "multiplying",
  arithmetic: "other arithmetic",
  store: "storing",
  wait: "waiting",
};
/** A span that is narrower than this share of the picture has no room for a number. */
const NARROW = 0.022;

/** @param {Timeline} data */
export function timeline({ roles, folds, goesOn, readsMask }) {
  /** @type {[HTMLElement, TimelineSpan][]} */
  const all = [];
  /** Keep bright only the spans of one step's stage. @param {number | null} position */
  const follow = (position) =>
    all.forEach(([bar, span]) =>
      bar.classList.toggle("xlab-faded", position !== null && span.position !== position),
    );

  /** @param {TimelineSpan} span */
  function bar(span) {
    const { kind, position, width } = span;
    const isNumbered = position !== null && width > NARROW && (kind === "load" || kind === "product");
    const element = placed(h(`span.span.is-${kind}`, isNumbered && `${position}`), span);
    element.title = span.text;
    element.style.setProperty("--row", `${span.row}`);
    element.addEventListener("pointerenter", () => follow(position));
    element.addEventListener("pointerleave", () => follow(null));
    all.push([element, span]);
    return element;
  }

  const rows = roles.flatMap(({ name, who, lanes }) => [
    h("p.role", h("b", name), h("span.dim", ` ${who}`)),
    ...lanes.flatMap(({ name, spans }) => {
      const track = h(".track", ...spans.map(bar), ...folds.map((each) => placed(h("span.fold"), each)));
      const count = Math.max(0, ...spans.map(({ row }) => row)) + 1;
      track.style.setProperty("--rows", `${count}`);
      track.style.setProperty("--height", count > 4 ? "13px" : count > 1 ? "16px" : "24px");
      return [h("span.dim.lane", name), track];
    }),
  ]);
  const captions = folds.map(({ left, width, text }) =>
    placed(h("span", text), { left: left + width / 2 - 0.15, width: 0.3 }),
  );
  const axis = h(".axis.dim", ...captions, h("span.onward", goesOn ? "and so on →" : "time →"));
  const keys = Object.entries(KINDS)
    .filter(([kind]) => all.some(([, span]) => span.kind === kind))
    .map(([kind, text]) => h("span.key", h(`span.swatch.is-${kind}`), text));
  return h(
    ".picture",
    h(
      "p",
      h("b", "A schematic of the first block."),
      h(
        "span.dim",
        " The order and the waits are this program's. The lengths are rough, and are no measurement.",
        readsMask && " The mask is read at run time, and is taken here to leave every tile whole.",
      ),
    ),
    h(".lanes", ...rows, h("span"), axis),
    h(".choices", ...keys),
    all.some(([, span]) => span.position !== null) &&
      h(
        "p.dim",
        "A ring has a row for each stage, and a number is a position in it. Point at one to follow it.",
      ),
  );
}
