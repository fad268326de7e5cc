"""The microbenchmarks of kernels that stream memory, and of the library. None is a program of the benchmark.

Each kind runs from a few kilobytes, where only a kernel's fixed costs show, to far more than the L2 cache
holds.
"""

import math
from collections.abc import Iterator, Sequence

_COMBINE = "combine {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"


def _module(lines: Sequence[str], results: Sequence[str]) -> str:
    shapes = {name: rest.split()[0] for name, rest in (line.split(" = ", 1) for line in lines)}
    root = f"ROOT all = ({', '.join(shapes[each] for each in results)}) tuple({', '.join(results)})"
    return "\n".join(["HloModule probe", _COMBINE, "ENTRY main {", *lines, root, "}"])


def streams(
    rows: int,
    columns: int,
    inputs: int = 1,
    *,
    type: str = "bf16",
    terms: int = 0,
    scaled: bool = False,
    centred: bool = False,
    results: str = "whole",
) -> str:
    """The product of some arrays, in f32. Each is first `scaled` by a number for each column.

    It goes through so many `terms` of arithmetic, and is `centred` along its rows. `results` names some of
    the `whole` value, its `negation`, the sums of its `rows`, and those of its `columns` times each input.
    """
    narrow, wide = f"{type}[{rows},{columns}]", f"f32[{rows},{columns}]"
    lines = ["zero = f32[] constant(0)", f"v = {wide} iota(), iota_dimension=1"]
    value = None if inputs else "v"

    def apply(text: str) -> str:
        lines.append(f"v{len(lines)} = {text}")
        return f"v{len(lines) - 1}"

    factors = [apply(f"{wide} convert({apply(f'{narrow} parameter({n})')})") for n in range(inputs)]
    for n, each in enumerate(factors):
        if scaled:
            scale = apply(
                f"{wide} broadcast({apply(f'f32[{columns}] parameter({inputs + n})')}), dimensions={{1}}"
            )
            each = apply(f"{wide} add({each}, {scale})")
        value = apply(f"{wide} multiply({value}, {each})") if value else each
    for _ in range(terms):
        value = apply(f"{wide} multiply({apply(f'{wide} tanh({value})')}, {value})")

    def summed(value: str | None, axis: int) -> str:
        kept = columns if axis == 0 else rows
        return apply(f"f32[{kept}] reduce({value}, zero), dimensions={{{axis}}}, to_apply=combine")

    if centred:
        spread = apply(f"{wide} broadcast({summed(value, 1)}), dimensions={{0}}")
        value = apply(f"{wide} subtract({value}, {spread})")
    found = []
    if "whole" in results:
        found.append(apply(f"{narrow} convert({apply(f'{wide} abs({value})')})"))
    if "negation" in results:
        found.append(apply(f"{narrow} convert({apply(f'{wide} negate({value})')})"))
    if "rows" in results:
        found.append(summed(value, 1))
    if "columns" in results:
        found += [summed(apply(f"{wide} multiply({value}, {each})"), 0) for each in factors[:3]]
    return _module(lines, found)


def moved(opcode: str, rows: int, columns: int) -> str:
    result = f"[{columns},{rows}] transpose(x), dimensions={{1,0}}"
    result = result if opcode == "transpose" else f"[{rows},{columns}] copy(x)"
    return f"x = bf16[{rows},{columns}] parameter(0)\ny = bf16{result}"


def streaming() -> Iterator[tuple[str, str]]:
    """Each with the name of the emitter that takes it."""
    for rows in (2, 48, 640, 3072, 7168, 15360, 46080):
        for inputs, results in (
            (0, "whole"),
            (1, "whole"),
            (2, "whole"),
            (4, "whole"),
            (1, "whole negation"),
        ):
            yield "loop", streams(rows, 1536, inputs, results=results)
    for rows in (1, 24, 192):
        for terms in (2, 8, 24):
            yield "loop", streams(rows, 640, 2, type="f32", terms=terms)
    for rows, columns in ((1, 1536), (1, 6144), (40, 2560), (160, 1280), (6144, 640), (6144, 2560)):
        yield "row", streams(rows, columns, type="f32", results="rows")
        yield "row", streams(rows, columns, centred=True, scaled=True)
        yield "row", streams(rows, columns, 2, centred=True, results="whole negation")
    for rows, columns in ((1, 14336), (6, 28672)):
        yield "row", streams(rows, columns, type="f32", results="rows")
    for rows, columns in ((1536, 640), (1536, 3072), (3072, 5120), (30720, 192), (30720, 768), (368640, 96)):
        yield "column", streams(rows, columns, results="columns")
        yield "column", streams(rows, columns, 2, scaled=True, results="columns")
        yield "column", streams(rows, columns, 4, scaled=True, results="whole columns")
    for rows, columns in ((12288, 896), (6144, 1536), (24576, 1280)):
        yield "row", streams(rows, columns, 1, centred=True, scaled=True, results="whole columns")
        yield "row", streams(rows, columns, 2, centred=True, results="whole columns")
    for side in (384, 768, 1536, 5120):
        yield "transpose", moved("transpose", side, 2 * side)
    for rows in (1, 6, 96, 1536, 24576):
        yield "memcpy", moved("copy", rows, 1536)


def library_shapes() -> Iterator[tuple[int, int, int]]:
    """(m, n, k) of products with from a wave of the library's tiles to many, and from a short K to a long."""
    for m, n in (
        (640, 1280),
        (1280, 2560),
        (6144, 640),
        (2560, 3584),
        (3584, 4608),
        (6144, 3072),
        (12288, 5120),
    ):
        for k in (384, 1280, 6144):
            if math.prod((m, n, k)) < 2e11:
                yield m, n, k
