// What the two halves of the explorer say to each other. xlab/views/session.py answers each query.

/** A what-if edit: ["fuse", producer, consumer], ["split", producer, consumer], ["disable", pass],
 * ["library", dot], ["matmul", dot], ["tuning", dot, "choice=value", ...], ["sharding", argument, spec],
 * ["mesh", axis, size], ["history", label], ["advice", number] or ["second opinion", snapshot].
 * A list of them names a variant of the compilation, and every query takes one. */
type Edit = string[];

type ViewName =
  | "sweep"
  | "steps"
  | "source"
  | "scopes"
  | "fusion"
  | "kernels"
  | "cost"
  | "mesh"
  | "advice"
  | "what-if"
  | "diff"
  | "module";
type Fact = [label: string, value: string];

interface EdgeIds {
  value: number;
  reader: number;
  within: number | null;
}

/** What the detail pane is about. `ids` light up in every graph; `edits` names the variant it is from.
 * Two compilers share no ids, so between them a source line has its own on each of the `sides`. */
type Focus = { ids: number[]; edits: Edit[]; sides?: number[][] } & (
  | { kind: "instruction"; id: number; snapshot: number | null }
  | ({ kind: "edge" } & EdgeIds)
  | { kind: "place"; place: CodePlace }
  | { kind: "rule"; snapshot: number; rule: string }
);

/** The selection that all views share. Snapshot 0 is the input, and snapshot k follows step k - 1. */
interface State {
  view: ViewName;
  snapshot: number;
  focus: Focus | null;
  kernel: number | null;
  /** Among a kernel's tile passes. 0 is the program before the first. */
  tileStep: number | null;
  move: number | null;
  /** Another module of the dump, or value of the sweep, than the first shown. Every query takes it. */
  sibling: number | null;
  edits: Edit[];
}

interface Product {
  scopes: {
    name: string;
    colour: string;
    instructions: Mention[];
    rows: { id: number; name: string; cells: string[] }[];
  }[];
  tile: string;
  walks: { name: string; colour: string; shape: string; caption: string; cells: number[][] }[];
  stops: { edge: string; rule: string; reason: string }[];
  candidates: { name: string; predicted: string; measured: string; isChosen: boolean }[];
  edit: Edit | null;
  wish: Wish | null;
}

/** A product that a what-if can tune, with the choices that it has now. */
interface Wish {
  product: string;
  tile: string;
  stages: number;
}

type TilePicture = "threads" | "memory" | "timeline";
type Place = [down: number, across: number];

/** Tiles in registers. A thread's elements are at its origin plus each of the offsets. */
interface Holding {
  names: string[];
  layout: string;
  axes: [down: string, across: string];
  shape: Place;
  firstThread: number;
  origins: Place[];
  offsets: Place[];
  digits: Fact[];
}

/** Pieces of `width` elements, each at a row and a column of the banks. */
interface Swizzle extends Record<
  "plain" | "swizzled",
  { cells: [line: number, piece: number, row: number, column: number][]; turns: number }
> {
  axes: [down: string, across: string];
  width: number;
  panels: number;
}

interface MemoryMap {
  caption: string;
  bytes: number;
  rings: {
    name: string;
    detail: string;
    offset: number | null;
    bytes: number;
    stages: number;
    shares: string[];
    swizzle: Swizzle | null;
  }[];
}

/** `left` and `width` are shares of the picture's width. */
interface Derivation {
  caption: string;
  stages: Stage[];
}

/** One line of a derivation. Its figures are those of the chain with all the lines so far. */
interface Stage {
  name: string;
  /** The pass that allows it, if it is a rule. */
  pass: string | null;
  state: "applied" | "idle" | "off";
  equation: string;
  text: string;
  /** The instructions that the equation's letters stand for. */
  letters: [letter: string, Mention[]][];
  kernels: { isCurrent: boolean; loops: (Mention & { kind: string })[][] }[];
  figures: { flops: string; time: string; share: number; saving: string; trend: number } | null;
}

type TileKind = "whole" | "masked" | "skipped" | "unknown";

/** Each row of tiles is a list of runs. With no rows, the notes say why. */
interface TileMap {
  caption: string;
  columns: number;
  axes: [down: string, across: string] | null;
  rows: [kind: TileKind, length: number][][];
  shares: [kind: TileKind, share: string][];
  notes: string[];
}

interface TimelineSpan {
  row: number;
  left: number;
  width: number;
  kind: "load" | "held" | "product" | "arithmetic" | "store" | "wait";
  text: string;
  position: number | null;
}

interface Timeline {
  roles: { name: string; who: string; lanes: { name: string; spans: TimelineSpan[] }[] }[];
  folds: { left: number; width: number; text: string }[];
  goesOn: boolean;
  readsMask: boolean;
}

interface Trials {
  caption: string;
  rows: (Record<"choices" | "launch" | "predicted" | "measured" | "check", string> & {
    share: number;
    isChosen: boolean;
    isRejected: boolean;
  })[];
}

interface Outline {
  name: string;
  summary: string;
  failure: string | null;
  compiler: string;
  notes: string[];
  /** Whether XLA's kernels have times, and are ranked by them. */
  isTimed: boolean;
  isFragment: boolean;
  isSharded: boolean;
  hasPlaces: boolean;
  fusionSnapshot: number | null;
  steps: { name: string; path: string[]; changed: boolean }[];
  kernels: { id: number; name: string; emitter: string; help: string; time: string; share: number }[];
  canWhatIf: boolean;
  canAskXlab: boolean;
  canMeasure: boolean;
  switchable: string[];
  siblings: { names: string[]; first: number; current: number; isSweep: boolean } | null;
  prepared: { label: string; edits: Edit[] }[];
}

interface Drawing {
  title: string;
  width: number;
  height: number;
  markup: string;
}

interface SceneRequest {
  snapshot: number;
  paired?: boolean;
  collapse?: boolean | null;
  computation?: string;
  show?: string;
  page?: number;
}

interface Scene {
  drawings: Drawing[];
  computation: string;
  computations: [name: string, label: string][];
  show: string;
  shows: [name: string, label: string][];
  page: number;
  pages: number;
  collapse: boolean;
  hasFusions: boolean;
}

interface Change {
  label: string;
  before: string;
  after: string;
  trend: number;
}

interface Mention {
  name: string;
  id: number;
}

interface Grid {
  name: string;
  caption: string;
  rows: string[];
  columns: number[];
  cells: [row: number, column: number][];
}

interface Move {
  text: string;
  short: string;
  gain: string;
  times: string;
  ids: number[];
  dissolves: number[];
  forms: [number: number, members: number[]][];
  queue: Fact[];
}

type Phase = "forward" | "recomputed" | "backward" | "other";

/** Some scopes of one depth, or a line, or what a line calls. */
interface CodePlace {
  label: string;
  scopes?: string[][];
  line?: number;
  callees?: string[];
}

/** All that one kernel does for one place. `line`, `scope` and `callees` index the lists of `Attribution`. */
interface Part extends Record<"kernel" | "line" | "scope" | "callees" | "weight" | "bytes" | "peak", number> {
  phase: Phase;
  isFloor: boolean;
  ids: number[];
}

interface ScopeNode {
  path: string[];
  label: string;
  instances: string[][];
  children: ScopeNode[];
}

/** Weights are microseconds, or bytes where there is no time. */
interface Attribution {
  caption: string;
  isTime: boolean;
  peak: number | null;
  kernels: Record<number, string>;
  parts: Part[];
  lines: { label: string; number: number | null; function: string; code: string }[];
  scopes: string[][];
  callees: string[][];
  tree: ScopeNode;
}

interface SourceRow {
  number: number;
  markup: string;
  line: number | null;
}

interface SourceFile {
  name: string;
  passages: { title: string; rows: SourceRow[] }[];
}

/** A plotly figure. */
type Figure = { data: any[]; layout: any };

/** `share` is what it saves of the whole, if an experiment found that. `edit` names its variant. */
interface Finding {
  title: string;
  where: string;
  code: string;
  problem: string;
  change: string;
  evidence: string;
  figure: string;
  caption: string;
  share: number | null;
  id: number | null;
  edit: Edit | null;
}

/** The findings so far. Until it `isDone`, `doing` says what the next query will do. */
interface Advice {
  findings: Finding[];
  notes: string[];
  isDone: boolean;
  doing: string;
  share: number;
}

/** `pieces` is the query for its drawing. */
interface ShardedArray {
  name: string;
  shape: string;
  sharding: string;
  summary: string;
  pieces: { sizes: number[]; spec: string };
}

/** `start`, `end` and `exposed` are fractions of the run. */
interface LaneBar {
  id: number;
  name: string;
  is_collective: boolean;
  start: number;
  end: number;
  exposed: number;
  tip: string;
}

interface Lanes {
  caption: string;
  bars: LaneBar[];
  loops: [start: number, end: number, text: string][];
}

/** An argument or a result. `spec` has the mesh axes that split each of its dimensions. */
interface MeshArray {
  name: string;
  bytes: string;
  share: number;
  spec: string[][];
  arrays: ShardedArray[];
}

interface MeshAnswer {
  axes: [name: string, size: number][];
  /** Whether the axes' sizes cannot be changed. */
  isFixed: boolean;
  figures: Fact[];
  lanes: Lanes;
  /** Costliest first. XLA's have no times. */
  collectives: {
    id: number;
    kind: string;
    axes: string;
    bytes: string;
    time: string | null;
    exposed: string | null;
    share: number;
    cause: string;
    source: string;
    code: string;
    headline: string;
    reason: string;
    arrays: ShardedArray[];
  }[];
  arrays: MeshArray[];
}

interface Queries {
  mesh: [{}, MeshAnswer];
  pieces: [ShardedArray["pieces"], Drawing];
  advice: [{ turn: number }, Advice];
  differences: [
    {},
    {
      titles: string[];
      totals: Change[];
      tables: { by: string; columns: string[]; rows: { place: string; code: string; changes: Change[] }[] }[];
    },
  ];
  sweep: [
    {},
    {
      chart: Figure;
      verdict: string;
      cliffs: { sibling: number; title: string; figures: string; decisions: string[] }[];
    },
  ];
  attribution: [{}, Attribution];
  costliest: [
    {},
    {
      title: string;
      caption: string;
      scopes: { path: string[]; label: string; share: string }[];
      line: { line: number; label: string; share: string } | null;
      collective: { id: number; label: string; size: string } | null;
    },
  ];
  listing: [{}, SourceFile[]];
  members: [{ id: number }, [id: number, text: string][]];
  assembly: [{ id: number }, { caption: string; markup: string; origins: (number | null)[] }];
  outline: [{}, Outline];
  scene: [SceneRequest, Scene];
  places: [SceneRequest, Record<number, [computation: string, page: number]>];
  metrics: [{ snapshot: number }, { instructions: number; predicted_us: number | null }];
  step: [
    { snapshot: number },
    { summary: string; help: string; rules: { rule: string; count: number; ids: number[] }[] },
  ];
  changes: [{ snapshot: number }, Change[]];
  firings: [{ snapshot: number; rule: string }, { reason: string; old: Mention[]; new: Mention[] }[]];
  text: [{ snapshot: number }, string[]];
  catalogue: [{}, [id: number, name: string, opcode: string, shape: string, source: string][]];
  instruction: [
    { id: number; snapshot: number | null },
    {
      name: string;
      opcode: string;
      text: string;
      facts: Fact[];
      source: Fact | null;
      arrays: ShardedArray[];
      kernel: Mention | null;
    },
  ];
  story: [{ id: number }, { snapshot: number; id: number; step: string; text: string; isLast: boolean }[]];
  edge: [
    EdgeIds,
    {
      headline: string;
      reason: string;
      remedy: string;
      facts: Fact[];
      source: Fact | null;
      blocker: Mention | null;
      move: number | null;
      edit: Edit | null;
    },
  ];
  moves: [{}, Move[]];
  traffic: [
    {},
    {
      edges: (EdgeIds & { label: string; rule: string; bytes: string; share: number })[];
      lines: { label: string; code: string; bytes: string; share: number; ids: number[] }[];
    },
  ];
  kernel: [
    { id: number },
    {
      facts: Fact[];
      drawing: Drawing;
      legend: Fact[];
      hasCode: boolean;
      hasTiles: boolean;
      hasProduct: boolean;
      isChain: boolean;
      trials: Trials | null;
    },
  ];
  product: [{ id: number }, Product];
  derivation: [{ id: number }, Derivation];
  tile_map: [{ id: number }, TileMap];
  tile_steps: [{ id: number }, { steps: { name: string; changed: boolean }[]; wish: Wish | null }];
  tile_step: [
    { id: number; step: number },
    { summary: string; help: string; lines: [sign: string, markup: string][] },
  ];
  tile_picture: [
    { id: number; step: number; picture: TilePicture },
    ({ launch: string } & ({ tiles: Holding[] } | MemoryMap | Timeline))[],
  ];
  code: [{ id: number; language: string }, string];
  reads: [
    { id: number; row: number; column: number; warp: boolean },
    { output: Grid; inputs: Grid[]; note: string },
  ];
  chart: [{ name: string }, { data: object[]; layout: Record<string, any> }];
  peak: [{}, { caption: string; buffers: (Mention & { detail: string; bytes: string; share: number })[] }];
  profile: [{}, string];
  comparison: [
    {},
    {
      titles: [string, string];
      notes: string[];
      changes: Change[];
      refusals: string[];
      ids: number[];
      kernels: (Mention & { detail: string })[][];
      lines: { label: string; code: string; sides: string[]; ids: number[][] }[];
      code: string;
    },
  ];
  measurement: [{}, Change[]];
  agreement: [{}, string];
}

/** How queries reach Python, or the answers stored in an exported page. */
interface Transport {
  ask(name: string, args: object): Promise<any>;
  plotly(): Promise<string>;
}

/** A query's name, its arguments and its answer. */
type Answered = [name: string, args: object, answer: unknown];

interface Opening {
  views: ViewName[];
  selection: State;
}
