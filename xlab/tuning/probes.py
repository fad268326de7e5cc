"""The performance model's fitted constants, and the microbenchmarks that measure each. See `constants.py`.

A *probe* is the HLO of one kernel, made so that its time depends on a constant and on little else that has
not been fitted before it. None is a program of the benchmark. To add a constant, add a `Fit` to `FITS`.
Constants that cannot be told apart by a probe each go in one `Fit`, with all of their probes.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Literal

from xlab.cost import model, operations, work
from xlab.emitters import reductions
from xlab.emitters.chain import model as chain
from xlab.emitters.column import plan as column
from xlab.emitters.depthwise import plan as depthwise
from xlab.emitters.histogram import plan as histogram
from xlab.emitters.radix_sort import plan as radix_sort
from xlab.emitters.row import plan as row
from xlab.emitters.scan import plan as scan
from xlab.emitters.sort import plan as sort
from xlab.emitters.top_k import plan as top_k
from xlab.emitters.transpose import plan as transpose
from xlab.emitters.update import atomics
from xlab.emitters.update import plan as update
from xlab.hlo.tuning import NO_TUNING, Tuning
from xlab.libraries.cublaslt import plan as cublaslt
from xlab.options import Options
from xlab.tuning.chain_probes import chains
from xlab.tuning.stream_probes import library_shapes, streaming


@dataclass(frozen=True)
class Constant:
    """A number at the top of a module, or the one under `key` in a table there."""

    module: ModuleType
    name: str
    key: Hashable = None

    def get(self) -> float:
        value = getattr(self.module, self.name)
        return value if self.key is None else value[self.key]

    def set(self, value: float) -> None:
        whole = value if self.key is None else {**getattr(self.module, self.name), self.key: value}
        setattr(self.module, self.name, whole)

    def __str__(self) -> str:
        place = f"{self.module.__name__.removeprefix('xlab.')}.{self.name}"
        return place if self.key is None else f"{place}[{self.key}]"


@dataclass(frozen=True, eq=False)
class Probe:
    """`text` must compile to one kernel of this `emitter`. `tuning` pins its launch."""

    emitter: str
    text: str
    options: Options = field(default_factory=Options)
    tuning: Tuning = NO_TUNING


@dataclass(frozen=True)
class Fit:
    """`quantity` is the field of the probes' plans that the constants are to get right."""

    constants: Sequence[Constant]
    probes: Sequence[Probe]
    quantity: Literal["predicted_us", "registers"] = "predicted_us"


#: The issue slots for each element of a probe of arithmetic: over three times as long as its memory takes.
_SLOTS_AN_ELEMENT = 320
_BINARY = ("divide", "remainder", "power", "atan2", "multiply")


def _fit(module: ModuleType, name: str, *probes: Probe, key: Hashable = None) -> Fit:
    return Fit([Constant(module, name, key)], probes)


def _registers(module: ModuleType, name: str, *probes: Probe) -> Fit:
    return Fit([Constant(module, name)], probes, "registers")


def _module(lines: Sequence[str], type: str = "f32", reducer: str = "add") -> str:
    combine = f"a = {type}[] parameter(0)\nb = {type}[] parameter(1)\nROOT c = {reducer}"
    return f"HloModule probe\ncombine {{\n{combine}(a, b)\n}}\nENTRY main {{\n" + "\n".join(lines) + "\n}"


def _terms(
    opcode: str, count: int, type: str = "f32", elements: int = 1 << 21, strict: bool = False
) -> Probe:
    """The sum of `count` terms op(x + c), each with a c of its own, which keeps x + c in the op's domain."""
    shape, lines = f"{type}[{elements}]", []
    for n in range(count + 1):
        offset = n + 1 if type[0] == "s" else (opcode == "acosh") * 2 - 0.09 * (n + 1) / (count + 1)
        lines += [
            f"c{n} = {type}[] constant({offset})",
            f"b{n} = {shape} broadcast(c{n}), dimensions={{}}",
            f"u{n} = {shape} add(x, b{n})",
        ]
        if n:
            operands = f"u{n - 1}, u{n}" if opcode in _BINARY else f"u{n}"
            before = f"s{n - 1}" if n > 1 else "x"
            lines += [f"t{n} = {shape} {opcode}({operands})", f"s{n} = {shape} add({before}, t{n})"]
    text = "\n".join([f"x = {shape} parameter(0)", *lines])
    return Probe("loop", text, Options(strict_math=strict, disable_hlo_passes=("algsimp",)))


def _op_tables() -> Iterator[Fit]:
    tables = ("_FLOAT_SLOTS", "f32", False), ("_PRECISE_SLOTS", "f32", True), ("_INTEGER_SLOTS", "s32", False)
    for name, type, strict in tables:
        for opcode, slots in getattr(operations, name).items():
            count = min(_SLOTS_AN_ELEMENT // (slots + 2), 32)
            yield _fit(operations, name, _terms(opcode, count, type, strict=strict), key=opcode)


def product(m: int, n: int, k: int, type: str = "bf16", extra: str = "", after: Sequence[str] = ()) -> str:
    """[m, k] × [k, n], named `p`. `extra` are more attributes of it, and `after` the lines of an epilogue."""
    dot = f"p = {type}[{m},{n}] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{extra}"
    return "\n".join([f"a = {type}[{m},{k}] parameter(0)", f"b = {type}[{k},{n}] parameter(1)", dot, *after])


def _called(text: str) -> Probe:
    return Probe("library", text, Options(library=("p",)))


def _gelu(shape: str) -> list[str]:
    numbers = {"half": 0.5, "one": 1, "cubic": 0.044715, "root": 0.7978845608}
    steps = (
        "square = multiply(p, p)", "cube = multiply(square, p)", "small = multiply(cubic, cube)",
        "sum = add(p, small)", "inner = multiply(root, sum)", "t = tanh(inner)", "gate = add(one, t)",
        "cdf = multiply(half, gate)", "y = multiply(p, cdf)",
    )  # fmt: skip
    return [
        *(f"{name}_ = bf16[] constant({value})" for name, value in numbers.items()),
        *(f"{name} = {shape} broadcast({name}_), dimensions={{}}" for name in numbers),
        *(step.replace(" = ", f" = {shape} ") for step in steps),
    ]


def _folding(emitter: str, type: str, sizes: str, *lines: str, reducer: str = "add") -> Probe:
    """`lines` work on the array `x`, with the scalar `zero` and the computation `combine`."""
    start = [f"x = {type}[{sizes}] parameter(0)", f"zero = {type}[] constant(0)"]
    return Probe(emitter, _module([*start, *lines], type, f"{type}[] {reducer}"))


def _centred(rows: int, columns: int) -> Probe:
    """Each row less its sum, which takes two walks along it."""
    return _folding(
        "row",
        "f32",
        f"{rows},{columns}",
        f"sums = f32[{rows}] reduce(x, zero), dimensions={{1}}, to_apply=combine",
        f"spread = f32[{rows},{columns}] broadcast(sums), dimensions={{0}}",
        f"y = f32[{rows},{columns}] subtract(x, spread)",
    )


def _prefix_sums(type: str, rows: int, columns: int) -> str:
    window = f"window={{size=1x{columns} pad=0_0x{columns - 1}_0}}"
    return f"y = {type}[{rows},{columns}] reduce-window(x, zero), {window}, to_apply=combine"


def _sorting(emitter: str, rows: int, columns: int) -> Probe:
    shape = f"s32[{rows},{columns}]"
    lines = [f"x = {shape} parameter(0)", f"y = {shape} sort(x), dimensions={{1}}, to_apply=combine"]
    return Probe(emitter, _module(lines, "s32", "pred[] compare").replace("(a, b)", "(a, b), direction=LT"))


def _selecting(rows: int, columns: int, k: int) -> Probe:
    result = f"(f32[{rows},{k}], s32[{rows},{k}])"
    return Probe("selection", f"x = f32[{rows},{columns}] parameter(0)\ny = {result} topk(x), k={k}")


def _scattering(emitter: str, type: str, bins: int, updates: int) -> Probe:
    """The indices are a hash of their positions, so they are spread evenly and take no time to read."""
    each = f"u32[{updates}]"
    numbers = {"odd": 2654435761, "shift": 33 - bins.bit_length()}
    lines = [
        f"x = {type}[{bins}] parameter(0)",
        f"v = {type}[] parameter(1)",
        *(f"{name}_ = u32[] constant({value})" for name, value in numbers.items()),
        *(f"{name} = {each} broadcast({name}_), dimensions={{}}" for name in numbers),
        f"n = {each} iota(), iota_dimension=0",
        f"hash = {each} multiply(n, odd)",
        f"i = {each} shift-right-logical(hash, shift)",
        f"u = {type}[{updates}] broadcast(v), dimensions={{}}",
        f"y = {type}[{bins}] scatter(x, i, u), update_window_dims={{}}, inserted_window_dims={{0}}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=combine"
        + f', frontend_attributes={{xlab_emitter="{emitter}"}}'
        * (emitter == "scatter"),
    ]
    return Probe(emitter, _module(lines, type, f"{type}[] add"), Options(donate_argnums=(0,)))


# Bytes take so little of the bus that a kernel's issue slots show.
_TRANSPOSE = Probe(
    "transpose", "x = u8[6144,6144] parameter(0)\ny = u8[6144,6144] transpose(x), dimensions={1,0}"
)
_UPDATE = Probe(
    "update",
    "x = u8[6144,8192] parameter(0)\nv = u8[] parameter(1)\ni = s32[] parameter(2)\n"
    "u = u8[4096,8192] broadcast(v), dimensions={}\n"
    "y = u8[6144,8192] dynamic-update-slice(x, u, i, i)",
    Options(donate_argnums=(0,)),
)
_SCAN = _folding("scan", "f32", "1024,32768", _prefix_sums("f32", 1024, 32768))
_SCAN_IN_A_ROW = _folding(
    "row",
    "u8",
    "32768,1024",
    _prefix_sums("u8", 32768, 1024),
    "z = u8[32768] reduce(y, zero), dimensions={1}, to_apply=combine",
)
_COLUMNS = _folding(
    "column", "f32", "4096,4096", "y = f32[4096] reduce(x, zero), dimensions={0}, to_apply=combine"
)
# So few threads that each one's loop over its window is all that takes time.
_SERIAL_LOOP = _folding(
    "loop",
    "f32",
    "513,2048",
    "y = f32[2,2048] reduce-window(x, zero), window={size=512x1}, to_apply=combine",
)
_TINY_BLOCKS = Probe("loop", "x = u8[33554432] iota(), iota_dimension=0", tuning=Tuning(threads=32, steps=1))
_SMALL_PRODUCTS = (
    "a = f32[65000,16,16] parameter(0)\nb = f32[65000,16,16] parameter(1)\np = f32[65000,16,16] dot(a, b), "
    "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"
)
_DEPTHWISE = Probe(
    "depthwise",
    "x = bf16[32,40,40,384] parameter(0)\nw = bf16[9,9,1,384] parameter(1)\n"
    "y = bf16[32,40,40,384] convolution(x, w), window={size=9x9 pad=4_4x4_4}, dim_labels=b01f_01io->b01f, "
    "feature_group_count=384",
)
# From less arithmetic than memory to more.
_BALANCED = [_terms("multiply", count, elements=1 << 26) for count in (16, 22, 28)]
_STREAM_CONSTANTS = "_FIRST_LATENCIES _BARRIER_LATENCIES _KEPT_WRITES _KEPT_CACHE _READING_SHARE"
_LIBRARY_SHAPES = [(128, 128, 128), (512, 512, 256), (16384, 256, 4096), (6144, 6144, 768), *library_shapes()]
_STAGED = Tuning(storage="shared memory", threads=1024, steps=4)
_HIGHEST = ", operand_precision={highest,highest}"
_CHAIN_CONSTANTS = (
    "_SLOT _ROW_SLOTS _IDLE_COLUMNS _OVERLAP _HIDDEN _STEP_US _BLOCK_US _COPY_SLOTS _CACHE "
    "_STORE_SLOTS _READ_SLOTS"
)

FITS = [
    Fit([Constant(model, name) for name in _STREAM_CONSTANTS.split()], [Probe(*x) for x in streaming()]),
    *_op_tables(),
    _fit(operations, "_ROUGH_TANH_SLOTS", _terms("tanh", 12, "bf16")),
    _fit(operations, "_DOUBLE_FUNCTION_FACTOR", _terms("exponential", 8, "f64"), _terms("log", 3, "f64")),
    _fit(model, "_FULL_OVERLAP", *_BALANCED),
    # One block of 128 threads on each multiprocessor of an H100.
    _fit(model, "SATURATING_THREADS", _terms("log", 64, elements=132 * 128 * 4)),
    _fit(model, "BUS_SHARE", *(replace(_centred(rows, 32768), tuning=_STAGED) for rows in (32, 48))),
    _fit(model, "_BLOCKS_PER_US", _TINY_BLOCKS),
    _fit(work, "_LOOP_LOADS_IN_FLIGHT", _SERIAL_LOOP),
    _fit(transpose, "_TILE_SLOTS", _TRANSPOSE),
    _fit(update, "_PLACING_SLOTS", _UPDATE),
    _fit(atomics, "_TURN_US", _scattering("scatter", "s32", 512, 1 << 22)),
    _fit(atomics, "_REQUEST_BYTES", _scattering("scatter", "s32", 1 << 21, 1 << 24)),
    _fit(histogram, "_ATOMIC_SLOTS", _scattering("histogram", "s32", 128, 1 << 27)),
    _fit(histogram, "_SWAPPING_SLOTS", _scattering("histogram", "f32", 128, 1 << 26)),
    _fit(sort, "_EXCHANGE_SLOTS", _sorting("sort", 2048, 1024)),
    _fit(radix_sort, "_STEP_LATENCIES", *(_sorting("radix", 1, n << 15) for n in (3, 12, 24))),
    _fit(radix_sort, "_RANKING_SLOTS", _sorting("radix", 48, 1 << 18)),
    _fit(top_k, "_WALK_LATENCIES", _selecting(8, 1024, 16)),
    _fit(top_k, "_WALK_SLOTS", _selecting(8192, 1024, 100)),
    _fit(depthwise, "_OPERAND_SLOTS", _DEPTHWISE),
    _fit(reductions, "SCAN_COMBINES", _SCAN_IN_A_ROW),
    Fit(
        [
            Constant(model, "_LIBRARY_LATENCIES"),
            Constant(model, "_LIBRARY_OVERLAP"),
            Constant(cublaslt, "_RESULT_SLOTS"),
        ],
        [_called(product(*each)) for each in _LIBRARY_SHAPES],
    ),
    _fit(model, "_SPLIT_K_LATENCIES", _called(product(128, 128, 8192)), _called(product(256, 256, 4096))),
    _fit(cublaslt, "_TILE_LATENCIES", _called(_SMALL_PRODUCTS)),
    _fit(cublaslt, "_GELU_SLOTS", _called(product(6144, 6144, 768, after=_gelu("bf16[6144,6144]")))),
    _fit(cublaslt, "_PLAIN_FLOPS_PER_SLOT", _called(product(3072, 3072, 1024, "f32", _HIGHEST))),
    *(
        _fit(cublaslt, "_UNALIGNED_SLOWDOWN", _called(product(3072, 3072, 2048 + size // 2)), key=size)
        for size in cublaslt._UNALIGNED_SLOWDOWN
    ),
    Fit(
        [Constant(chain, name) for name in _CHAIN_CONSTANTS.split()],
        [Probe("chain", text, tuning=tuning) for text, tuning in chains()],
    ),
    _registers(row, "BASE_REGISTERS", _centred(4096, 2048)),
    _registers(row, "STAGING_REGISTERS", _centred(1024, 49152)),
    _registers(column, "REGISTERS", _COLUMNS),
    _registers(transpose, "REGISTERS", _TRANSPOSE),
    _registers(scan, "REGISTERS", _SCAN),
]
