// The autotuner's candidates for one kernel: each one's time, and the check of its outputs.

import { h, table, withShare } from "./dom.js";

/** @param {Trials | null} trials */
export function trialTable(trials) {
  if (!trials) return [h("p.dim", "This kernel was not autotuned.")];
  const labels = ["Choices", "Blocks × threads", "Predicted", "Measured", "Outputs"];
  const rows = trials.rows.map(({ choices, launch, predicted, measured, share, check, ...is }) => {
    return h(
      "tr",
      h("td", is.isChosen ? h("b", choices, h("span.better", " chosen")) : choices),
      h("td.dim", launch),
      h("td.dim", predicted),
      withShare(h("td.measured", measured), share),
      h(is.isRejected ? "td.worse" : "td", check),
    );
  });
  return [table(labels, rows), h("p.dim", trials.caption)];
}
