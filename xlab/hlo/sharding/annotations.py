"""What a module says about its devices: its mesh, its instructions' shardings, and its shard_maps."""

import math
import re
from functools import lru_cache
from weakref import WeakKeyDictionary

from xlab.errors import UnsupportedError
from xlab.hlo.frontend_attributes import frontend_text, frontend_value, with_frontend
from xlab.hlo.module import Attributes, Computation, Instruction, Module
from xlab.hlo.ops import CustomCall
from xlab.hlo.sharding.mesh import Mesh, MeshAxes, Sharding
from xlab.hlo.sharding.text import (
    Annotation,
    NamedAxes,
    axes_but,
    named_axes,
    read_meshes,
    read_named,
    read_shardings,
    write_shardings,
)

CONSTRAINT, TO_PIECE, TO_WHOLE = "Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape"
#: The custom calls that lead into the body of a `shard_map`, and out of it.
ENTERING = frozenset({"xla.sdy.GlobalToLocalShape", TO_PIECE})
LEAVING = frozenset({"xla.sdy.LocalToGlobalShape", TO_WHOLE})
MANUAL_TARGETS = ENTERING | LEAVING
#: The frontend attribute in which a module keeps the names of its axes, where no sharding has them.
OWN_MESH = "xlab_mesh"

#: As in `devices=[2,4]`, `mesh['data'=2,'model'=4]` and `#sdy.mesh<["data"=8]>`.
_GRID = re.compile(r"(?:devices=|mesh<?)\[([^\]]*)\]")
_SIZE = re.compile(r"(?:^|[=,]) *(\d{1,9}) *(?=,|$)")
_MESHES: WeakKeyDictionary[Module, Mesh] = WeakKeyDictionary()


def target_of(instruction: Instruction) -> str:
    return instruction.op.target if isinstance(instruction.op, CustomCall) else ""


def partition_count(module: Module) -> int:
    texts = _sharding_texts(module)
    grids = (math.prod(map(int, _SIZE.findall(grid))) for text in texts for grid in _GRID.findall(text))
    return max([stated_count(module, "num_partitions"), *grids])


def stated_count(module: Module, key: str) -> int:
    text = dict(module.attributes).get(key, "")
    return max(int(text), 1) if re.fullmatch(r"\d{1,9}", text) else 1


def mesh_of(module: Module) -> Mesh:
    """Its axes have the names of the first mesh that covers all the devices."""
    if module not in _MESHES:
        _MESHES[module] = _find_mesh(module)
    return _MESHES[module]


def axis_sizes(module: Module) -> dict[str, int]:
    """The mesh's axes by name, those of size 1 included. A mesh with no names has one, "devices"."""
    devices = partition_count(module)
    named = {name: axis.size for name, axis in _named_axes(module, devices).items()}
    return named or ({"devices": devices} if devices > 1 else {})


def _find_mesh(module: Module) -> Mesh:
    named = _named_axes(module, devices := partition_count(module))
    return Mesh(devices, tuple((name, axis) for name, axis in named.items() if axis.size > 1))


def _named_axes(module: Module, devices: int) -> NamedAxes:
    meshes = (named_axes(grid) for text in _sharding_texts(module) for grid in _GRID.findall(text))
    return next((x for x in meshes if x and math.prod(axis.size for axis in x.values()) == devices), {})


def _sharding_texts(module: Module) -> list[str]:
    texts = (text for each in module.instructions() for key, text in each.attributes if key == "sharding")
    return [frontend_text(module.attributes), *dict.fromkeys(texts)]


def annotations_of(module: Module, instruction: Instruction) -> tuple[Annotation, ...] | None:
    """One for each of its arrays, if it has any. Shardy's spelling says more than XLA's, and wins."""
    ranks = tuple(leaf.rank for leaf in instruction.shape.leaves)
    if named := _frontend(instruction, "xla.sdy.sharding"):
        return tuple(read_named(named, ranks, _meshes(module.attributes)))
    if (text := dict(instruction.attributes).get("sharding")) is None or not ranks or "unknown" in text[:9]:
        return None
    found = read_shardings(text, ranks)
    config = dict(getattr(instruction.op, "attributes", ())).get("backend_config", "")
    if unspecified := re.search(r"unspecified_dims=\[([\d,]+)\]", config):
        return tuple(each._replace(open=frozenset(map(int, unspecified[1].split(",")))) for each in found)
    return found


def manual_shardings(module: Module, home: Computation, boundary: Instruction) -> list[Sharding]:
    """How each array that enters or leaves a shard_map is split among the copies of its body."""
    operands, is_entering = home.operands(boundary), target_of(boundary) in ENTERING
    given = [leaf for each in operands for leaf in each.shape.leaves]
    wholes, pieces = (given, boundary.shape.leaves) if is_entering else (boundary.shape.leaves, given)
    if named := _frontend(boundary, "xla.sdy.in_shardings" if is_entering else "xla.sdy.out_shardings"):
        manual = _frontend(boundary, "xla.sdy.manual_axes")
        found = tuple(read_named(named, [x.rank for x in wholes], _meshes(module.attributes), manual))
    elif stored := _configured(boundary, "manual"):
        found = read_shardings(stored, tuple(x.rank for x in wholes))
    else:
        found = annotations_of(module, operands[0] if is_entering and operands else boundary) or ()
    sizes = [each.sharding.piece_sizes(whole.sizes) for each, whole in zip(found, wholes, strict=False)]
    if len(given) != len(operands) or len(found) != len(wholes) or sizes != [each.sizes for each in pieces]:
        raise UnsupportedError(f"the shardings of {boundary.describe()} do not give the shapes in its body")
    return [each.sharding for each in found]


def automatic_axes(module: Module, boundary: Instruction) -> MeshAxes:
    """The mesh axes that a shard_map leaves to the compiler. Arrays may stay split along them."""
    if stored := _configured(boundary, "automatic"):
        return read_shardings(stored, (1,))[0].sharding.axes
    named = _frontend(boundary, "xla.sdy.in_shardings") or _frontend(boundary, "xla.sdy.out_shardings")
    name, manual = re.search(r"@([\w.$-]+)", named), _frontend(boundary, "xla.sdy.manual_axes")
    return axes_but(_meshes(module.attributes).get(name[1], {}), manual) if name and manual else ()


def boundary_config(manual: Sharding, automatic: MeshAxes, devices: int) -> Attributes:
    """What the calls at a shard_map's boundary say, if it has automatic axes. Every dimension is open."""
    texts = [write_shardings([Annotation(x)], devices) for x in (manual, Sharding((automatic,)))]
    dimensions = ",".join(map(str, range(len(manual.dimensions))))
    config = f'"unspecified_dims=[{dimensions}] manual={texts[0]} automatic={texts[1]}"'
    return (("backend_config", config),) if automatic else ()


def _configured(instruction: Instruction, key: str) -> str:
    config = dict(getattr(instruction.op, "attributes", ())).get("backend_config", "")
    return found[1] if (found := re.search(rf" {key}=(\{{[^{{}}]*\}})", config)) else ""


def with_mesh(attributes: Attributes, mesh: Mesh) -> Attributes:
    """A module's attributes, with the names of its mesh's axes."""
    axes = ",".join(f"'{name}'={axis.size}" for name, axis in mesh.names)
    return with_frontend(attributes, OWN_MESH, f"mesh[{axes}]")


def states_mesh(module: Module) -> bool:
    return bool(frontend_value(module.attributes, OWN_MESH))


def _frontend(instruction: Instruction, name: str) -> str:
    return frontend_value(instruction.attributes, name)


@lru_cache(maxsize=16)
def _meshes(attributes: tuple[tuple[str, str], ...]) -> dict[str, NamedAxes]:
    return read_meshes(frontend_text(attributes))
