"""The microbenchmarks to which the chain emitter's constants are fitted. None is a program of the benchmark.

Each is the HLO of one chain, with the tiles that it is timed under.
"""

from collections.abc import Iterator
from dataclasses import replace

from xlab.hlo.tuning import Tuning

_REDUCERS = "".join(
    f"{name} {{\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] {name}(a, b)\n}}\n"
    for name in ("add", "maximum")
)


def _weighted_mean(batch: int, m: int, n: int, depth: int, *, is_masked: bool = False) -> str:
    """The rows of c, weighted by the exponentials of a × bᵀ."""
    tile, rows, result = f"[{batch},{m},{n}]", f"f32[{batch},{m}]", f"[{batch},{m},{depth}]"
    batches = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}"
    mask = f"""i = s32{tile} iota(), iota_dimension=1
j = s32{tile} iota(), iota_dimension=2
on = pred{tile} compare(i, j), direction=GE
off = f32{tile} broadcast(lowest), dimensions={{}}
x = f32{tile} select(on, p, off)"""
    x = "x" if is_masked else "p"
    return f"""HloModule probe
{_REDUCERS}ENTRY main {{
a = bf16{result} parameter(0)
b = bf16[{batch},{n},{depth}] parameter(1)
c = bf16[{batch},{n},{depth}] parameter(2)
zero = f32[] constant(0)
lowest = f32[] constant(-inf)
p = f32{tile} dot(a, b), {batches}, rhs_contracting_dims={{2}}
{mask * is_masked}
top = {rows} reduce({x}, lowest), dimensions={{2}}, to_apply=maximum
tops = f32{tile} broadcast(top), dimensions={{0,1}}
shifted = f32{tile} subtract({x}, tops)
e = f32{tile} exponential(shifted)
total = {rows} reduce(e, zero), dimensions={{2}}, to_apply=add
weights = bf16{tile} convert(e)
sums = f32{result} dot(weights, c), {batches}, rhs_contracting_dims={{1}}
totals = f32{result} broadcast(total), dimensions={{0,1}}
mean = f32{result} divide(sums, totals)
y = bf16{result} convert(mean)
}}"""


def _two_terms(batch: int, m: int, n: int, depth: int, *, sums: int) -> str:
    """Two products make a term, as in a gradient. One or two `sums` weight their operands by it."""
    tile, result = f"[{batch},{m},{n}]", f"[{batch},{m},{depth}]"
    batches = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}"
    second = f"""narrow = bf16{tile} convert(e)
z = bf16{result} dot(narrow, d), {batches}, rhs_contracting_dims={{1}}
both = (bf16{result}, bf16{result}) tuple(y, z)"""
    return f"""a = bf16{result} parameter(0)
b = bf16[{batch},{n},{depth}] parameter(1)
c = bf16{result} parameter(2)
d = bf16[{batch},{n},{depth}] parameter(3)
p = f32{tile} dot(a, b), {batches}, rhs_contracting_dims={{2}}
q = f32{tile} dot(c, d), {batches}, rhs_contracting_dims={{2}}
small = f32[] constant(0.03)
scale = f32{tile} broadcast(small), dimensions={{}}
scaled = f32{tile} multiply(p, scale)
shifted = f32{tile} subtract(scaled, scale)
e = f32{tile} exponential(shifted)
centred = f32{tile} subtract(q, scale)
product = f32{tile} multiply(e, centred)
term = f32{tile} multiply(product, scale)
weights = bf16{tile} convert(term)
y = bf16{result} dot(weights, b), {batches}, rhs_contracting_dims={{1}}
{second * (sums > 1)}"""


def _largest(m: int, n: int, depth: int) -> str:
    return f"""HloModule probe
{_REDUCERS}ENTRY main {{
a = bf16[{m},{depth}] parameter(0)
b = bf16[{n},{depth}] parameter(1)
lowest = f32[] constant(-inf)
p = f32[{m},{n}] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
y = f32[{m}] reduce(p, lowest), dimensions={{1}}, to_apply=maximum
}}"""


def _two_layers(m: int, width: int) -> str:
    rows, sums = f"bf16[{m},{width}]", "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return f"""a = {rows} parameter(0)
b = bf16[{width},{width}] parameter(1)
c = bf16[{width},{width}] parameter(2)
d = {rows} parameter(3)
p = {rows} dot(a, b), {sums}
h = {rows} multiply(p, d)
y = {rows} dot(h, c), {sums}"""


def chains() -> Iterator[tuple[str, Tuning]]:
    def tiles(*shapes: tuple[int, int, int], overlap: int = 0) -> list[Tuning]:
        return [Tuning(tile=f"{m}x{n}x1", resident=resident, overlap=overlap) for m, n, resident in shapes]

    def both_ways(*shapes: tuple[int, int, int]) -> list[Tuning]:
        return [*tiles(*shapes), *tiles(*shapes, overlap=1)]

    common = both_ways((64, 64, 2), (128, 128, 1), (192, 64, 1), (128, 64, 1))
    narrow = [*common, *both_ways((64, 64, 3), (64, 128, 2), (192, 96, 1))]
    narrow += tiles((64, 96, 3), (128, 64, 2))
    wide = [*common, *both_ways((64, 96, 2), (128, 96, 1)), *tiles((192, 96, 1))]
    by_threads = Tuning(tile="128x64x1", loads="threads")
    for text, tunings in (
        (_weighted_mean(44, 3072, 3072, 64, is_masked=True), [*narrow, by_threads]),
        (_weighted_mean(176, 1536, 384, 64), narrow),
        (_weighted_mean(22, 2304, 3840, 128), [*wide, by_threads]),
        (_weighted_mean(44, 3072, 3072, 128, is_masked=True), wide),
        (_weighted_mean(132, 1536, 1536, 96, is_masked=True), common),
        (_weighted_mean(66, 768, 1536, 32), both_ways((64, 128, 2), (128, 32, 2))),
        (_two_terms(66, 1536, 1536, 64, sums=1), both_ways((64, 96, 2), (128, 96, 1), (192, 64, 1))),
        (_two_terms(66, 1536, 1536, 64, sums=2), both_ways((64, 64, 2), (128, 64, 1), (192, 32, 1))),
        (
            _two_terms(33, 1536, 2304, 128, sums=1),
            [*both_ways((128, 64, 1)), *tiles((64, 64, 2), (128, 96, 1))],
        ),
        (
            _two_terms(33, 1536, 2304, 128, sums=2),
            tiles((64, 32, 2), (128, 32, 1), (64, 64, 2), (128, 64, 1)),
        ),
        (_largest(33792, 12288, 256), tiles((64, 64, 2), (128, 128, 1), (128, 32, 1))),
    ):
        yield from ((text, each) for each in tunings)
    for tuning in (*tiles((64, 16, 1), (128, 16, 1)), Tuning(tile="128x16x1", loads="threads")):
        yield _two_layers(1536000, 128), tuning
    yield _two_layers(1536000, 128), replace(tiles((128, 16, 1))[0], epilogue="registers")
    for depth in (250, 251, 380):  # Rows that only threads can copy, a few bytes at a time.
        yield from ((_largest(16896, 6144, depth), Tuning(tile=each)) for each in ("128x64x1", "64x32x1"))
