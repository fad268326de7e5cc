"""Choose shardings for the arguments that were given none: the fastest that fit in memory.

    x = f32[4096,512] parameter(0)    ->    x = f32[4096,512] parameter(0), sharding={devices=[8,1]<=[8]}

A *seed* splits one dimension along one mesh axis, in all the arguments of one shape, since a model repeats
its layers. Propagation does the rest, so one seed on the batch is data parallelism, and one on a weight's
hidden dimension is tensor parallelism. The search adds, moves or drops a seed at a time while that helps. It
judges by a *sketch*: the partitioned program's work at the card's best rates, before any fusion. The best few
sketches are then compiled in full, and the least predicted time that fits wins. If none fits, the search goes
on with ever more weight on memory. It is a local search, so there may be a better choice.

XLA's counterpart is AutoSharding, which solves an integer program over every instruction.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import annotations_of, mesh_of
from xlab.hlo.sharding.mesh import Axis, Mesh, MeshAxes, Sharding, count
from xlab.hlo.sharding.partitioning import partitioning_of
from xlab.hlo.sharding.text import Annotation, write_shardings
from xlab.passes.context import Context
from xlab.passes.driver import Pipeline, run_pipeline
from xlab.passes.sharding.partitioner import partition
from xlab.passes.sharding.propagation import propagate_shardings
from xlab.passes.sharding.sketches import Sketch, Sketcher
from xlab.record.estimate import estimate
from xlab.record.wording import format_bytes, format_time

#: Only the arguments of this many shapes, the largest in all, are given seeds.
_SHAPES = 6
#: How many sketches one descent may make, and how many of the fastest are compiled.
_SKETCHES, _FINALISTS = 100, 4
#: The powers of memory that time is multiplied by, in turn, until something fits.
_MEMORY_WEIGHTS = (0, 0.25, 1, 4, 64)


class Seed(NamedTuple):
    group: int
    dimension: int
    axis: Axis


Seeds = frozenset[Seed]


class _Candidate(NamedTuple):
    """`shardings` are those of all the arguments that were given none, after propagation."""

    shardings: tuple[Sharding, ...]
    sketch: Sketch


class Figures(NamedTuple):
    us: float
    bytes: int


def is_automatic(module: Module, context: Context) -> bool:
    return context.options.use_auto_spmd_partitioning


def shard_automatically(editor: Editor, context: Context, rest: Pipeline) -> None:
    """`rest` is the pipeline from the next pass on."""
    search = _Search(editor.module, context, rest)
    limit = context.options.memory_limit or context.target.memory_bytes
    compiled = search.finalists(limit)
    best = min(compiled, key=lambda each: (max(compiled[each].bytes, limit), compiled[each].us))
    search.write(editor, best)
    for shardings, figures in compiled.items():
        reason = Reason(
            "{shardings}: a predicted {time} and {memory} on each device{verdict}",
            shardings=search.spell(shardings),
            time=format_time(figures.us),
            memory=format_bytes(figures.bytes),
            verdict=f", which is over the limit of {format_bytes(limit)}" * (figures.bytes > limit),
        )
        editor.log("chosen" if shardings is best else "passed_over", reason)


class _Search:
    def __init__(self, module: Module, context: Context, rest: Pipeline) -> None:
        # The names in these options are those of the compilation that the search is a part of.
        plain = replace(context.options, fuse=(), split=(), library=(), matmul=(), tuning=(), fdo_profile=())
        self._module, self._rest = module, rest
        self._context = replace(context, options=plain, autotuner=None)
        self._mesh, shape = mesh_of(module), plain.auto_spmd_partitioning_mesh_shape
        given = Mesh.of({str(n): size for n, size in enumerate(shape)}) if shape else self._mesh
        self._axes = [axis for _, axis in given.names] or [Axis(1, given.devices)]
        self._free = [
            x
            for x in module.passed_parameters
            if isinstance(x.shape, Shape) and not annotations_of(module, x)
        ]
        groups: dict[Shape, list[Instruction]] = defaultdict(list)
        for each in self._free:
            groups[each.array.without_layout()].append(each)
        self._groups = sorted(groups.values(), key=lambda x: -len(x) * x[0].array.bytes)[:_SHAPES]
        self._sketcher, self._sketches = Sketcher(self._context), dict[Seeds, _Candidate]()

    def finalists(self, limit: int) -> dict[tuple[Sharding, ...], Figures]:
        compiled: dict[tuple[Sharding, ...], Figures] = {}
        seeds = Seeds()
        for weight in _MEMORY_WEIGHTS:
            cost = partial(Sketch.cost, memory_weight=weight)
            seeds = self._descend(seeds, cost)
            sketches = dict(self._sketches.values())
            for shardings in sorted(sketches, key=lambda each: cost(sketches[each]))[:_FINALISTS]:
                compiled[shardings] = compiled.get(shardings) or self._compile(shardings)
            if any(each.bytes <= limit for each in compiled.values()):
                break
        return compiled

    def write(self, editor: Editor, shardings: tuple[Sharding, ...]) -> None:
        for each, sharding in zip(self._free, shardings, strict=True):
            text = write_shardings([Annotation(sharding)], self._mesh.devices)
            editor.update(each, attributes=(*each.attributes, ("sharding", text)))

    def spell(self, shardings: tuple[Sharding, ...]) -> str:
        """One argument stands for all of the same shape and sharding."""
        kinds: dict[tuple[tuple[int, ...], Sharding], list[Instruction]] = defaultdict(list)
        for each, sharding in zip(self._free, shardings, strict=True):
            kinds[each.array.sizes, sharding].append(each)
        words = [
            f"{first.metadata.op_name or first.name}{f' and {len(others)} alike' * bool(others)} "
            f"{self._mesh.spell(sharding)}"
            for (_, sharding), (first, *others) in kinds.items()
            if sharding.axes
        ]
        return ", ".join(words) or "no argument is split but as the program says"

    def _descend(self, seeds: Seeds, cost: Callable[[Sketch], float]) -> Seeds:
        """All axes together, and then each in turn, take their best move, until none has one."""
        last, before = len(self._sketches) + _SKETCHES, None
        while seeds != before:
            before = seeds
            for axes in dict.fromkeys([tuple(self._axes), *zip(self._axes)]):
                moves = islice(self._moves(seeds, axes), max(last - len(self._sketches), 0))
                seeds = min([seeds, *moves], key=lambda each: cost(self._candidate(each).sketch))
        return seeds

    def _moves(self, seeds: Seeds, axes: MeshAxes) -> Iterator[Seeds]:
        own = {each for each in seeds if each.axis in axes}
        for group, (first, *_) in enumerate(self._groups):
            kept = seeds - {each for each in own if each.group == group}
            yield kept
            for dimension, size in enumerate(first.array.sizes):
                others = (x.axis for x in kept if x[:2] == (group, dimension))
                if size >= count((*others, *axes)):
                    new = {Seed(group, dimension, axis) for axis in axes}
                    yield from (kept | new, seeds - own | new)

    def _candidate(self, seeds: Seeds) -> _Candidate:
        if seeds not in self._sketches:
            editor = Editor(self._module)
            for group in {each.group for each in seeds}:
                in_order = sorted((x for x in seeds if x.group == group), reverse=True)
                rank = self._groups[group][0].array.rank
                sharding = Sharding(
                    tuple(tuple(x.axis for x in in_order if x.dimension == n) for n in range(rank))
                )
                for each in self._groups[group]:
                    text = write_shardings([Annotation(sharding)], self._mesh.devices)
                    editor.update(each, attributes=(*each.attributes, ("sharding", text)))
            for run in (propagate_shardings, partition):
                run(editor := Editor(editor.finish()), self._context)
            self._sketches[seeds] = _Candidate(
                self._found(module := editor.finish()), self._sketcher.of(module)
            )
        return self._sketches[seeds]

    def _found(self, partitioned: Module) -> tuple[Sharding, ...]:
        partitioning, free = partitioning_of(partitioned), {each.id for each in self._free}
        assert partitioning
        owners = (each.id for each in self._module.passed_parameters for _ in each.shape.leaves)
        return tuple(x.sharding for id, x in zip(owners, partitioning.arguments, strict=True) if id in free)

    def _compile(self, shardings: tuple[Sharding, ...]) -> Figures:
        self.write(editor := Editor(self._module), shardings)
        with warnings.catch_warnings(action="ignore"):  # A candidate may well miss the memory limit.
            steps, failure = run_pipeline(self._rest, editor.finish(), self._context)
        if failure:
            raise failure
        final, buffers = steps[-1].after, steps[-1].buffers
        assert buffers
        time = estimate(final, partial(self._context.plans.cost_of, final)).predicted_us
        return Figures(time, buffers.total_bytes)
