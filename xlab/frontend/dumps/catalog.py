"""What a dump's file names say: its modules, their passes in order, and how the pipelines nest.

    module_0007.jit_f.before_optimizations.txt
    module_0007.jit_f.0012.simplification.after_algsimp.before_dce.txt
    module_0007.jit_f.sm_9.0a_gpu_after_optimizations.txt

The part that a module's files share is its *stem*.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from xlab.errors import Error, InvalidInputError, did_you_mean
from xlab.frontend.dumps.files import File

PIPELINE_START, PIPELINE_END = "pipeline-start", "pipeline-end"

_PASS = r"(?P<number>\d{4,9})\.(?P<pipeline>[^/]+?)\.after_(?P<name>[^/]+?)(?:\.before_(?P<next>[^/]+?))?"
_NAMED = re.compile(
    r"(?P<stem>(?:.*/)?(?:\d+\.)?module_(?P<id>\d{1,9})(?:\.(?P<module>[^/]*?))??)\."
    rf"(?:{_PASS}|(?P<first>before_optimizations)|(?P<last>(?:sm_\d+\.)?\w*after_optimizations)"
    r"|priority_fusion_dump)(?P<format>\.txt|\.hlo\.pb)"
)
_MODULES_LISTED = 12


@dataclass(frozen=True)
class PassFile:
    """The module as it was after the pass `name` of `pipeline`, and before the pass `next`."""

    file: File
    pipeline: str
    name: str
    next: str


@dataclass
class Dumped:
    """One module's files. `others` are keyed by what follows the stem."""

    stem: str
    id: int
    name: str
    first: File | None = None
    last: File | None = None
    passes: dict[int, PassFile] = field(default_factory=dict)
    others: dict[str, File] = field(default_factory=dict)

    def ending(self, *endings: str) -> list[File]:
        return [file for suffix, file in self.others.items() if suffix.endswith(endings)]


def catalog(files: Sequence[File]) -> list[Dumped]:
    """The modules, in the order that they were made. Where a snapshot is both text and a proto, text wins."""
    modules: dict[str, Dumped] = {}
    for file in sorted(files, key=lambda each: each.path.endswith(".txt")):
        if match := _NAMED.fullmatch(file.path):
            stem = match["stem"]
            module = modules.setdefault(stem, Dumped(stem, int(match["id"]), match["module"] or ""))
            if match["number"]:
                parts = match["pipeline"], match["name"], match["next"] or ""
                module.passes[int(match["number"])] = PassFile(file, *parts)
            module.first = file if match["first"] else module.first
            module.last = file if match["last"] else module.last
    for file in files:
        stems = (file.path[: dot.start()] for dot in re.finditer(r"\.", file.path))
        if owners := [stem for stem in stems if stem in modules]:
            modules[owners[-1]].others[file.path[len(owners[-1]) + 1 :]] = file
    return sorted(modules.values(), key=lambda each: (each.id, each.stem))


def choose(modules: Sequence[Dumped], wanted: str | int | None) -> Dumped:
    """The module of that stem, name or number; of several, or by default, the main one.

    JAX also compiles a small module for each op that runs outside `jit`, so the main one is the largest.
    """
    if not modules:
        raise InvalidInputError(
            "there is no dump here: no file is named like module_0000.jit_f.before_optimizations.txt. "
            "To open an HLO file or an archive, name the file itself. To make a dump, run with "
            "XLA_FLAGS='--xla_dump_to=FOLDER --xla_dump_hlo_pass_re=.* --xla_dump_hlo_as_text' "
            "and JAX's persistent cache off, since a program found there is not compiled"
        )
    fitting = [x for x in modules if wanted in (None, x.stem, x.id, x.name, x.name.removeprefix("jit_"))]
    if not fitting:
        hint = did_you_mean(str(wanted), [each.name for each in modules])
        raise InvalidInputError(f"there is no module {wanted!r}, only {listing(modules)}.{hint}")
    return max(reversed(fitting), key=_instructions) if len(fitting) > 1 else fitting[0]


def listing(modules: Sequence[Dumped]) -> str:
    more = len(modules) - _MODULES_LISTED
    return ", ".join(each.stem for each in modules[:_MODULES_LISTED]) + f" and {more} more" * (more > 0)


def _instructions(module: Dumped) -> int:
    file = module.first or next((each.file for each in module.passes.values()), module.last)
    try:
        data = file.read() if file else b""
    except Error:
        return 0
    return len(data) // 100 if file and file.path.endswith(".pb") else data.count(b" = ")


def pipelines_around(passes: Sequence[PassFile]) -> list[tuple[str, ...]]:
    """For each file, its pipelines, outermost first.

    A name gives only the innermost. An outer one shows by going on afterwards, or by naming the inner one as
    its next pass. One that leaves neither trace is taken to have ended.
    """
    runs: list[str] = []  # the pipeline of each run of one, in the order that they start
    ends: list[int] = []  # the position of each run's last file
    unfinished: dict[str, int] = {}  # the run that each pipeline is in the middle of
    own: list[int] = []  # each file's innermost run
    for position, each in enumerate(passes):
        if each.name == PIPELINE_START or each.pipeline not in unfinished:
            unfinished[each.pipeline] = len(runs)
            runs.append(each.pipeline)
            ends.append(position)
        own.append(unfinished[each.pipeline])
        ends[own[-1]] = position
        if each.next == PIPELINE_END:
            del unfinished[each.pipeline]
    for position in reversed(range(len(passes) - 1)):
        if passes[position].next == passes[position + 1].pipeline:
            ends[own[position]] = max(ends[own[position]], ends[own[position + 1]])
    paths: list[tuple[str, ...]] = []
    around: list[int] = []
    for position, run in enumerate(own):
        around = [each for each in around if ends[each] >= position and each < run] + [run]
        paths.append(tuple(runs[each] for each in around))
    return paths
