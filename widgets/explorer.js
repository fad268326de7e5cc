// The explorer: a bar of tabs, one view at a time, and a detail pane, all on one selection.

import { AdviceView } from "./advice.js";
import { CostView } from "./cost.js";
import { costliest } from "./costliest.js";
import { Details } from "./details.js";
import { DiffView } from "./diff.js";
import { button, fill, h, problem, tabs } from "./dom.js";
import { FusionView } from "./fusion.js";
import { KernelsView } from "./kernels.js";
import { MeshView } from "./mesh.js";
import { ModuleView } from "./module.js";
import { ScopesView } from "./scopes.js";
import { search } from "./search.js";
import { siblingChooser } from "./siblings.js";
import { SourceView } from "./source.js";
import { StepsView } from "./steps.js";
import { SweepView } from "./sweep.js";
import { WhatIfView } from "./whatif.js";

/** @import { Session } from "./session.js" */
/** @typedef {{ element: HTMLElement, step(by: number): void, update(changed: Set<keyof State>): unknown }} View */

/** @type {Record<ViewName, [title: string, new (session: Session) => View]>} */
const VIEWS = {
  sweep: ["Sweep", SweepView],
  steps: ["Steps", StepsView],
  source: ["Source", SourceView],
  scopes: ["Scopes", ScopesView],
  fusion: ["Fusion", FusionView],
  kernels: ["Kernels", KernelsView],
  cost: ["Cost", CostView],
  mesh: ["Mesh", MeshView],
  advice: ["Advice", AdviceView],
  "what-if": ["What-if", WhatIfView],
  diff: ["Diff", DiffView],
  module: ["Module", ModuleView],
};

/** @type {Record<string, number>} */
const ARROWS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const USES_ARROWS = "input, select, .xlab-scrolls";

/**
 * @param {HTMLElement} container
 * @param {Session} session
 */
export async function mount(container, session) {
  session.outline = await session.ask("outline", {});
  const title = h("b");
  const [summary, notices, place] = [h("span.dim.summary"), h(".notices"), h(".place")];
  const [details, headline] = [new Details(session), costliest(session)];
  const chooser = tabs(
    session.views.map((name) => [name, VIEWS[name][0]]),
    (view) => session.select({ view }),
  );
  const fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen();
  const bar = h(
    ".bar",
    session.views.length > 1 && chooser.element,
    h(".title", title, summary),
    search(session),
    button("", "⤢", fullScreen, "Full screen"),
  );
  const root = h(
    ".explorer",
    bar,
    siblingChooser(session),
    notices,
    headline.element,
    h(".layout", place, details.element),
  );

  /** A view that is out of sight is told of changes when it comes back. @type {Map<ViewName, { view: View, missed: Set<keyof State> }>} */
  const opened = new Map();
  /** @param {Set<keyof State>} changed */
  function update(changed) {
    const name = session.state.view;
    const current = opened.get(name) ?? { view: new VIEWS[name][1](session), missed: new Set(["edits"]) };
    opened.set(name, current);
    opened.forEach(({ missed }) => changed.forEach((key) => missed.add(key)));
    if (place.firstChild !== current.view.element) fill(place, current.view.element);
    chooser.choose(name);
    chooser.offer("mesh", session.outline.isSharded || name === "mesh");
    root.dataset.view = name;
    current.view.update(new Set(current.missed));
    current.missed.clear();
    headline.update();
    if (changed.has("focus")) details.update();
    if (changed.has("edits")) {
      fill(title, session.state.edits.length && title.firstChild ? title.firstChild : session.outline.name);
      fill(summary, session.outline.summary);
      drawNotices();
    }
  }

  function drawNotices() {
    const { outline, isCompiling, refusal } = session;
    fill(
      notices,
      outline.failure && problem(`The compilation stopped: ${outline.failure}`),
      ...outline.notes.map((note) => h("p.note", note)),
      isCompiling ? h(".line.edits", "Compiling the variant…") : editsNotice(session),
      !!refusal && problem(refusal),
    );
  }

  session.watch(update);
  session.onBusy = (busy) => (root.ariaBusy = String(busy));
  session.onCompiling = drawNotices;
  takeArrowKeys(root, (by) => opened.get(session.state.view)?.view.step(by));
  container.append(root);
  const stop = followTheme(root, () => update(new Set()));
  update(new Set(["edits", "focus"]));
  return stop;
}

/** @type {(kind: string, names: string[]) => string} */
function editLabel(kind, names) {
  if (kind === "second opinion")
    return `xlab's second opinion${names[0] === "0" ? "" : ` after step ${names[0]}`}`;
  if (kind === "advice") return "the change that advice suggests";
  if (kind === "sharding") return `${names[0]} as ${names[1]}`;
  if (kind === "mesh") return `${names[0]} = ${names[1]}`;
  if (kind === "tuning") return `${names[0]} with ${names.slice(1).join(", ")}`;
  return `${kind === "history" ? "" : kind} ${names.join(" → ")}`;
}

/** The what-if edits in force, each of which can be taken back. @param {Session} session */
function editsNotice(session) {
  const { edits } = session.state;
  const chips = edits.map(([kind, ...names]) =>
    button(
      ".chip",
      [editLabel(kind, names), h("span.dim", "×")],
      () => session.edit([kind, ...names], false),
      "Take this back",
    ),
  );
  const undo = button("", "Undo", () => session.edit(edits[edits.length - 1], false));
  return edits.length > 0 && h(".line.edits", h("b", "Showing a variant"), ...chips, undo);
}

/**
 * @param {HTMLElement} root
 * @param {(by: number) => void} step
 */
function takeArrowKeys(root, step) {
  root.tabIndex = 0;
  root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would move to another cell
  root.addEventListener("keydown", (event) => {
    if (!(event.key in ARROWS) || /** @type {Element} */ (event.target).closest(USES_ARROWS)) return;
    event.preventDefault();
    event.stopPropagation();
    root.focus({ preventScroll: true }); // the row that has the focus may be redrawn
    step(ARROWS[event.key]);
  });
}

/**
 * JupyterLab and VS Code name their theme on the body. Elsewhere the system's is taken.
 * @param {HTMLElement} root
 * @param {() => void} onChange
 */
function followTheme(root, onChange) {
  const scheme = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const isLight = jpThemeLight ? jpThemeLight === "true" : vscodeThemeKind?.includes("light");
    return isLight === undefined ? "light dark" : isLight ? "light" : "dark";
  };
  root.style.colorScheme = scheme();
  const observer = new MutationObserver(() => ((root.style.colorScheme = scheme()), onChange()));
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  return () => observer.disconnect();
}
