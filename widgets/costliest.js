// The line above every view that names the costliest scope, line and collective.

import { button, fill, h } from "./dom.js";
import { placeOfLine, placeOfNode, selectPlace, walk } from "./parts.js";
import { isSame } from "./session.js";

/** @import { Session } from "./session.js" */

/** A program with fewer kernels is taken in at a glance. */
const MANY_KERNELS = 6;

/** Its room is taken at once, so that nothing moves when the answer comes. @param {Session} session */
export function costliest(session) {
  const element = h(".line.costliest");
  /** @type {(view: ViewName, find: (costs: Attribution) => CodePlace) => () => Promise<void>} */
  const opener = (view, find) => async () => {
    const costs = await session.ask("attribution", {});
    selectPlace(session, costs, find(costs), { view });
  };
  /** @type {(label: string, share: string, open: () => void) => HTMLElement} */
  const chip = (label, share, open) => button(".chip", [h("span.name", label), h("b", share)], open);
  /** @type {unknown} */
  let drawn = null;

  async function update() {
    const { outline, views } = session;
    element.hidden = !views.includes("scopes") || !outline.hasPlaces || outline.kernels.length < MANY_KERNELS;
    if (element.hidden) return;
    const isWanted = session.claim(element);
    const urgent = !session.state.edits.length; // a what-if's own figures come first
    const answer = await session.ask("costliest", {}, { isWanted, urgent }).catch(() => null);
    if (!answer || !isWanted() || answer === drawn) return;
    const { title, caption, scopes, line, collective } = (drawn = answer);
    const chips = scopes.flatMap(({ path, label, share }, n) => {
      const find = (/** @type {Attribution} */ { tree }) =>
        placeOfNode(walk(tree).find((node) => isSame(node.path, path)) ?? tree);
      return [n > 0 && h("span.dim", "›"), chip(label, share, opener("scopes", find))];
    });
    fill(
      element,
      h("span.dim", title),
      ...chips,
      line && scopes.length > 0 && h("span.dim", "and"),
      line &&
        chip(
          line.label,
          line.share,
          opener("source", (costs) => placeOfLine(costs, line.line)),
        ),
      collective && h("span.dim", "and of the collectives"),
      collective &&
        chip(collective.label, collective.size, () =>
          session.selectInstruction(collective.id, { view: "mesh" }),
        ),
    );
    element.title = caption;
  }
  return { element, update };
}
