"""A sharded program's whole arrays, and how each is split. Either compiler's record has them."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from xlab.analysis.sharding import is_partitioned
from xlab.errors import UnsupportedError
from xlab.hlo.module import Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.sharding.annotations import annotations_of, mesh_of
from xlab.hlo.sharding.mesh import Sharding
from xlab.record.record import Record


@dataclass(frozen=True)
class ShardedArray:
    name: str
    shape: Shape
    sharding: Sharding

    @property
    def piece(self) -> Shape:
        return self.shape.with_sizes(self.sharding.piece_sizes(self.shape.sizes))


_WHOLE: WeakKeyDictionary[Record, Module | None] = WeakKeyDictionary()


def before_partitioning(record: Record) -> Module | None:
    """The program as the partitioner got it, with a sharding on every array if the record has that step.

    None if nothing partitioned it, or if the input was one device's share already.
    """
    if record not in _WHOLE:
        is_split = is_partitioned(record.final) and not is_partitioned(record.module)
        steps = (each for each in record.steps if each.changed and is_partitioned(each.after))
        _WHOLE[record] = next((each.before for each in steps), None) if is_split else None
    return _WHOLE[record]


def mesh_module(record: Record) -> Module:
    """The snapshot to read the mesh from. XLA's passes may drop its axes' names."""
    return max(
        record.module, record.final, key=lambda each: (mesh_of(each).devices, len(mesh_of(each).names))
    )


def sharded_array(module: Module, instruction: Instruction, name: str = "") -> ShardedArray | None:
    """None for a tuple, and for an array whose sharding is not stated or cannot be read."""
    if not isinstance(instruction.shape, Shape) or not instruction.attributes:
        return None
    try:
        stated = annotations_of(module, instruction)
    except UnsupportedError:
        return None
    shape = instruction.shape.without_layout()
    return ShardedArray(name or instruction.name, shape, stated[0].sharding) if stated else None


def arguments_and_results(record: Record) -> list[ShardedArray]:
    """Those whose sharding is known."""
    if (module := before_partitioning(record)) is None:
        return []
    results = module.entry.outputs
    named = [(each, argument_name(each)) for each in module.passed_parameters]
    if len(results) == len(names := result_names(module)):
        named += zip(results, names, strict=True)
    return [found for each, name in named if (found := sharded_array(module, each, name))]


def argument_name(parameter: Instruction) -> str:
    return parameter.metadata.op_name.replace("\\'", "'") or parameter.name


def result_names(module: Module) -> list[str]:
    """Results are counted flat, as `run` gives them."""
    shape = module.entry.root.shape
    return ["result"] if isinstance(shape, Shape) else [f"result[{n}]" for n in range(len(shape.leaves))]
