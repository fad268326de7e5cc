// The explorer as an anywidget. Only the selection is synced; everything else is asked for by name.

import { mount } from "./explorer.js";
import { Session } from "./session.js";

const SYNC_DELAY_MS = 150;
const GONE = "The notebook's Python was restarted or is out of reach. Run this cell again.";

/** @typedef {{ ticket: string, answer?: unknown, error?: string }} Reply */

/**
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(name: string, value: unknown) => void} set
 * @property {() => void} save_changes
 * @property {(content: object) => void} send
 * @property {(event: string, callback: (...args: any[]) => void) => void} on
 */

/**
 * The queries of one moment travel in one message, since every message costs JupyterLab some tens of ms.
 * @param {Model} model
 * @returns {Transport}
 */
function throughKernel(model) {
  /** @type {Map<string, (reply: Reply, buffers: DataView[]) => void>} */
  const waiting = new Map();
  /** @type {{ ticket: string, name: string, args: object }[]} */
  const unsent = [];
  /** @type {(reply: Reply, buffers: DataView[]) => void} */
  const receive = (reply, buffers) => {
    waiting.get(reply.ticket)?.(reply, buffers);
    waiting.delete(reply.ticket);
  };
  const giveUp = () => [...waiting.keys()].forEach((ticket) => receive({ ticket, error: GONE }, []));
  const flush = () => {
    try {
      model.send(unsent.splice(0));
    } catch {
      giveUp();
    }
  };
  model.on("msg:custom", receive);
  model.on("comm_live_update", giveUp); // whatever was on its way when the link broke is lost
  /** @type {(name: string, args: object) => Promise<any>} */
  const ask = (name, args) =>
    new Promise((resolve, reject) => {
      const ticket = String(Math.random());
      waiting.set(ticket, ({ answer, error }, buffers) =>
        error === undefined ? resolve(answer ?? buffers[0]) : reject(new Error(error)),
      );
      if (unsent.push({ ticket, name, args }) === 1) queueMicrotask(flush);
    });
  return { ask, plotly: async () => new TextDecoder().decode(await ask("plotly", {})) };
}

/** @param {{ model: Model, el: HTMLElement }} widget */
export function render({ model, el }) {
  const { views, known } = model.get("_opening");
  const session = new Session(throughKernel(model), { views, selection: model.get("selection") }, known);
  let [isSending, timer] = [false, 0];
  const send = () => {
    isSending = true;
    model.set("selection", session.state);
    model.save_changes();
    isSending = false;
  };
  // A little later, so that it does not hold up the queries that the change sets off.
  session.watch(() => (clearTimeout(timer), (timer = setTimeout(send, SYNC_DELAY_MS))));
  model.on("change:selection", () => isSending || session.select({ ...model.get("selection") }));
  return mount(el, session);
}
