"""An array cut into its pieces, beside the mesh's devices, each in the colour of the piece that it holds.

The array is drawn as a matrix. Its last split dimension runs across, and the others run down. The mesh has
its last axis across. Of very many pieces or devices, neighbours are drawn as one cell.
"""

import colorsys
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xlab.hlo.sharding.annotations import axis_sizes, mesh_of
from xlab.hlo.sharding.mesh import Sharding, count, position
from xlab.hlo.sharding.specs import AxisSizes, read_spec, sharding_of, spec_of, spell
from xlab.record.record import Record
from xlab.record.sharded import ShardedArray, mesh_module
from xlab.record.wording import format_bytes, plural
from xlab.views.graphs.graph import shorten
from xlab.views.graphs.svg import Drawing, escaped, tag
from xlab.views.subject import Subject

_ARRAY_WIDTH, _MESH_WIDTH, _HEIGHT, _LARGEST_CELL = 128.0, 160.0, 96.0, 24.0
_MARGIN, _TOP, _GAP = 16.0, 16.0, 34.0
#: Cells along one side of a grid.
_MOST_CELLS = 32


def described(record: Record, array: ShardedArray) -> dict[str, Any]:
    """An array in words, and the query for its drawing. Arrays that are split alike share that."""
    mesh, parts = mesh_of(mesh_module(record)), count(array.sharding.axes)
    spec, size = spec_of(array.sharding, mesh), format_bytes(array.piece.bytes)
    copies = f", each on {mesh.devices // parts:,} devices" * (parts < mesh.devices)
    is_padded = array.piece.elements * parts != array.shape.elements
    split = f"{parts:,} pieces of {array.piece}, {size}{' with padding' * is_padded}{copies}"
    return {
        "name": array.name,
        "shape": str(array.shape),
        "sharding": mesh.spell(array.sharding),
        "summary": split if parts > 1 else f"All {size} on each of {plural(mesh.devices, 'device')}",
        "pieces": {"sizes": array.shape.sizes, "spec": spell(spec)},
    }


def pieces(subject: Subject, sizes: Sequence[int], spec: str) -> dict[str, Any]:
    return asdict(draw_pieces(subject.record, sizes, spec))


def draw_pieces(record: Record, sizes: Sequence[int], spec: str) -> Drawing:
    module = mesh_module(record)
    axes, mesh = axis_sizes(module), mesh_of(module)
    cut = _Cut(tuple(sizes), sharding_of(read_spec(spec), len(sizes), axes))

    def caption(dimensions: Sequence[int]) -> str:
        names = [name for each in dimensions for name in mesh.name_axes(cut.sharding.dimensions[each])]
        lengths = "×".join(f"{sizes[each]}" for each in dimensions)
        return lengths + f" by {', '.join(names)}" * bool(names)

    array = _grid(
        cut.rows, cut.columns, _ARRAY_WIDTH, _HEIGHT, lambda piece: cut.cell(piece, cut.holds(piece))
    )
    left = _MARGIN + _ARRAY_WIDTH + _GAP
    rows, columns, down, across = _arranged(axes)
    side = min(_LARGEST_CELL, _MESH_WIDTH / min(columns, _MOST_CELLS))
    width, height = side * min(columns, _MOST_CELLS), min(_HEIGHT, side * min(rows, _MOST_CELLS))

    def device(number: int) -> _Cell:
        piece = position(cut.sharding.axes, number)
        return cut.cell(piece, f"device {number} holds {cut.holds(piece)}", str(number))

    devices = _grid(rows, columns, width, height, device)
    parts = [
        _placed(array, _MARGIN, caption(cut.down), caption(cut.across)),
        _placed(devices, left, down, across),
    ]
    return Drawing(spec, left + _MESH_WIDTH + 2, _TOP + _HEIGHT + 2, "".join(parts))


@dataclass(frozen=True)
class _Cell:
    piece: int
    colour: str
    tip: str
    label: str


@dataclass(frozen=True)
class _Cut:
    """Pieces are numbered in row-major order, which is also their order along `sharding.axes`."""

    sizes: tuple[int, ...]
    sharding: Sharding

    @property
    def across(self) -> list[int]:
        """The last split dimension, or the last of all if that leaves the only split one to run down."""
        split, last = self._split, len(self.sizes) - 1
        if last < 0:
            return []
        return [split[-1]] if len(split) > 1 or (split and split[0] > 0) else [last]

    @property
    def down(self) -> list[int]:
        others = [each for each in range(len(self.sizes)) if each not in self.across]
        return [each for each in others if each in self._split] or others

    @property
    def rows(self) -> int:
        return math.prod(count(self.sharding.dimensions[each]) for each in self.down)

    @property
    def columns(self) -> int:
        return count(self.sharding.axes) // self.rows

    @property
    def _split(self) -> list[int]:
        return [number for number, axes in enumerate(self.sharding.dimensions) if axes]

    def holds(self, piece: int) -> str:
        """As an index into the array."""
        ranges = []
        steps = self.sharding.piece_sizes(self.sizes)
        for size, step, axes in reversed(list(zip(self.sizes, steps, self.sharding.dimensions, strict=True))):
            piece, place = divmod(piece, count(axes))
            ranges.append(f"{min(place * step, size)}:{min((place + 1) * step, size)}" if axes else ":")
        return f"[{', '.join(reversed(ranges))}]"

    def cell(self, piece: int, tip: str, label: str = "") -> _Cell:
        """The hue follows the longer side, and the lightness the other."""
        places = zip(divmod(piece, self.columns), (self.rows, self.columns), strict=True)
        (shade, shades), (hue, hues) = sorted(places, key=lambda each: each[1])
        lightness = 0.72 if shades == 1 else 0.6 + 0.25 * shade / (shades - 1)
        colour = colorsys.hls_to_rgb((0.6 - 0.85 * hue / hues) % 1, lightness, 0.68)
        return _Cell(piece, "#" + "".join(f"{round(255 * each):02x}" for each in colour), tip, label)


def _arranged(axes: AxisSizes) -> tuple[int, int, str, str]:
    """The mesh's rows and columns, and what each stands for. One long axis is wrapped."""
    named = [(name, size) for name, size in axes.items() if size > 1] or [("devices", 1)]
    captions = [f"{name} ({size:,})" for name, size in named]
    devices, columns = math.prod(axes.values()), named[-1][1]
    if len(named) == 1 and devices > 8:
        fitting = (n for n in range(math.isqrt(devices - 1) + 1, devices + 1) if not devices % n)
        columns = next(fitting)
        return devices // columns, columns, "", captions[0] + ", wrapped" * (columns < devices)
    return devices // columns, columns, " × ".join(captions[:-1]), captions[-1]


def _grid(
    rows: int, columns: int, width: float, height: float, cell: Callable[[int], _Cell]
) -> Iterator[str]:
    down, across = min(rows, _MOST_CELLS), min(columns, _MOST_CELLS)
    w, h = width / across, height / down
    gap_x, gap_y = (2.0 if each > 10 else 0.6 for each in (w, h))
    for row in range(down):
        for column in range(across):
            own = cell(row * rows // down * columns + column * columns // across)
            tip = tag("title", escaped(own.tip)) if (down, across) == (rows, columns) else ""
            box = {"x": column * w, "y": row * h, "width": w - gap_x, "height": h - gap_y}
            rounded = 2 if min(w, h) > 10 else None
            yield tag(
                "rect", tip, class_="xlab-piece", fill=own.colour, data_piece=own.piece, rx=rounded, **box
            )
            if own.label and h >= 11 and w >= 6 * len(str(rows * columns - 1)) + 4:
                middle = {"x": (column + 0.5) * w - 1, "y": (row + 0.5) * h + 2.3}
                yield tag("text", own.label, class_="xlab-piece-label", **middle)


def _placed(cells: Iterator[str], left: float, down: str, across: str) -> str:
    top = tag("text", escaped(shorten(across, 28)), class_="xlab-axis", y=-5)
    turned = {"transform": "translate(-5 0) rotate(-90)", "text_anchor": "end"}
    side = tag("text", escaped(shorten(down, 19)), class_="xlab-axis", **turned)
    return tag("g", top + side + "".join(cells), transform=f"translate({left:.0f} {_TOP:.0f})")
