// An array on the mesh: its pieces, and the devices that hold them. Python draws both.

import { fill, h, svgOf } from "./dom.js";

/** @import { Session } from "./session.js" */

/**
 * Pointing at a piece or at a device lights up the piece and all its holders.
 * @param {Session} session
 * @param {ShardedArray} array
 * @param {Edit[]} edits
 */
export function arrayOnMesh(session, { name, shape, sharding, summary, pieces }, edits) {
  const drawing = h(".pieces");
  session.load(drawing, "pieces", { ...pieces, edits }, (answer) => fill(drawing, svgOf(answer)));
  /** @param {string | null} piece */
  const light = (piece) =>
    drawing
      .querySelectorAll("[data-piece]")
      .forEach((each) => each.classList.toggle("xlab-held", each.getAttribute("data-piece") === piece));
  drawing.addEventListener("pointerover", ({ target }) =>
    light(/** @type {Element} */ (target).getAttribute("data-piece")),
  );
  drawing.addEventListener("pointerleave", () => light(null));
  const title = h("div", h("b", name), " ", h("code", `${shape} ${sharding}`));
  return h("figure.on-mesh", title, drawing, h("span.dim", summary));
}
