"""The microbenchmarks to which the matmul emitter's constants are fitted. None is a program of the benchmark.

Each is the HLO of one kernel. Between them they are bound by each thing that the model prices: the tensor
cores, the L2 cache, memory, the epilogue, the operands' arithmetic, and the wait for a short chain of steps.
"""

#: What follows the product `p`, whose shape is `{shape}`. Each reads the parameters from number 2 on.
_EPILOGUES = {
    "": ("", []),
    "bias": ("v = {shape} broadcast(x2), dimensions={{{last}}}\n r = {shape} add(p, v)", ["{type}[{n}]"]),
    "residual": ("r = {shape} add(p, x2)", ["{shape}"]),
    "tanh": ("t = {shape} tanh(p)\n u = {shape} multiply(t, p)\n r = {shape} exponential(u)", []),
    "gate": (
        "t = {shape} tanh(x2)\n u = {shape} multiply(t, x2)\n v = {shape} add(u, t)\n"
        "w = {shape} multiply(v, u)\n r = {shape} multiply(p, w)",
        ["{shape}"],
    ),
    "long": (
        "t = {shape} tanh(x2)\n u = {shape} multiply(t, t)\n v = {shape} subtract(x2, u)\n"
        "w = {shape} exponential(v)\n x = {shape} multiply(w, x2)\n y = {shape} add(x, t)\n"
        "z = {shape} multiply(y, u)\n s = {shape} maximum(z, v)\n r = {shape} multiply(p, s)",
        ["{shape}"],
    ),
    "two results": (
        "t = {shape} tanh(x2)\n u = {shape} multiply(t, p)\n v = {shape} add(x3, t)\n"
        "w = {shape} exponential(x3)\n x = {shape} multiply(w, p)\n y = {shape} multiply(x, v)\n"
        "r = ({shape}, {shape}) tuple(u, y)",
        ["{shape}", "{shape}"],
    ),
}


def dot(
    m: int,
    n: int,
    k: int,
    along_k: str = "a",
    *,
    batch: int = 1,
    types: str = "bf16 bf16 bf16",
    then: str = "",
) -> str:
    """`types` are A's, B's and the result's. B is converted to A's type. `along_k` names K-major operands."""
    a, b, result = types.split()
    lhs, rhs = ((x, k) if name in along_k else (k, x) for name, x in (("a", m), ("b", n)))
    body = f"w = {_shape(a, batch, *rhs)} convert(x1)\n" * (a != b)
    body += (
        f"p = {_shape(result, batch, m, n)} dot(x0, {'x1' if a == b else 'w'}), lhs_batch_dims={{0}}, "
        f"rhs_batch_dims={{0}}, lhs_contracting_dims={{{1 + ('a' in along_k)}}}, "
        f"rhs_contracting_dims={{{1 + ('b' in along_k)}}}"
    )
    return _kernel([_shape(a, batch, *lhs), _shape(b, batch, *rhs)], body, result, (batch, m, n), then)


def convolution(images: int, side: int, inputs: int, outputs: int, window: int = 3, then: str = "") -> str:
    sizes, pad = (images, side, side, outputs), f"{window // 2}_{window // 2}"
    body = (
        f"p = {_shape('bf16', *sizes)} convolution(x0, x1), "
        f"window={{size={window}x{window} pad={pad}x{pad}}}, dim_labels=b01f_01io->b01f"
    )
    operands = [_shape("bf16", images, side, side, inputs), _shape("bf16", window, window, inputs, outputs)]
    return _kernel(operands, body, "bf16", sizes, then)


def _shape(type: str, *sizes: int) -> str:
    return f"{type}[{','.join(map(str, sizes))}]"


def _kernel(operands: list[str], product: str, type: str, sizes: tuple[int, ...], then: str) -> str:
    names = {"shape": _shape(type, *sizes), "type": type, "n": sizes[-1], "last": len(sizes) - 1}
    epilogue, more = _EPILOGUES[then]
    shapes = [*operands, *(each.format(**names) for each in more)]
    parameters = "\n".join(f"x{n} = {shape} parameter({n})" for n, shape in enumerate(shapes))
    arguments = ", ".join(f"x{n}" for n in range(len(shapes)))
    result = "({shape}, {shape})" if "tuple" in epilogue else "{shape}"
    return f"""HloModule probe
fused {{
{parameters}
{product}, frontend_attributes={{xlab_emitter="matmul"}}
{epilogue.format(**names)}
}}
ENTRY main {{
{parameters}
f = {result.format(**names)} fusion({arguments}), kind=kInput, calls=fused
}}"""


PRODUCTS = [
    # Large, in each arrangement.
    dot(6144, 3072, 5120),
    dot(3584, 3584, 3584, "ab"),
    dot(2560, 1280, 12288, ""),
    dot(5000, 2200, 3000, then="bias"),
    dot(4608, 4608, 2560, "ab", types="s8 s8 s32"),
    dot(4608, 4608, 2560, "ab", types="f8e4m3fn f8e4m3fn bf16"),
    dot(3072, 2560, 1536, types="f32 f32 f32"),
    # A short K, so that the epilogue counts.
    dot(12288, 2560, 640),
    dot(12288, 2560, 640, then="tanh"),
    dot(12288, 1280, 896, then="residual"),
    dot(10240, 5120, 256, types="bf16 bf16 f32"),
    dot(1536, 1536, 80, "ab", batch=40),
    dot(20480, 384, 384, then="residual"),
    dot(76800, 320, 128, then="residual"),
    dot(10240, 2560, 2560, then="residual"),
    dot(6144, 896, 3584, "ab", then="residual"),
    # Few tiles and a long K, as in a weight's gradient.
    dot(640, 2560, 10240, ""),
    dot(896, 896, 12288, ""),
    dot(1280, 3584, 6144, ""),
    # Thin, and so bound by memory.
    dot(1536, 64, 1536, batch=60),
    dot(1280, 96, 1280, "", batch=48),
    dot(24, 20480, 5120),
    dot(8, 6144, 6144, "ab"),
    dot(192, 320, 98304, ""),
    # Small.
    dot(384, 640, 512),
    dot(1280, 1280, 1280, then="bias"),
    dot(96, 2560, 1024),
    dot(200, 200, 72, batch=96),
    # Computed operands.
    dot(32, 20480, 6144, types="bf16 s8 bf16"),
    dot(8, 10240, 5120, "ab", types="bf16 s8 bf16"),
    dot(2560, 5120, 3072, types="bf16 s8 bf16"),
    dot(6144, 1536, 1536, types="bf16 f32 bf16"),
    # Rows that the copy engine cannot take.
    dot(6144, 10001, 640),
    dot(3002, 3002, 3002),
    dot(5120, 640, 10001),
    convolution(48, 40, 192, 192),
    convolution(96, 20, 320, 256, then="residual"),
    convolution(36, 64, 128, 192, then="residual"),
    convolution(40, 72, 64, 64, then="bias"),
    convolution(80, 10, 384, 384),
    convolution(24, 96, 24, 48, 5),
    # More with rows of an odd length: of the result, or of an operand.
    dot(6144, 20001, 640, "ab"),
    dot(10240, 3001, 1280, "ab"),
    dot(10240, 3001, 1280),
    dot(20001, 640, 3072, ""),
    dot(10240, 1280, 3001),
    # Much arithmetic in the epilogue.
    dot(10240, 3584, 896, then="tanh"),
    dot(10240, 3584, 896, "ab", then="gate"),
    dot(6144, 5120, 2560, "ab", then="gate"),
    dot(12288, 2560, 640, "ab", then="long"),
    dot(7168, 4608, 1792, then="long"),
    dot(10240, 3584, 1024, then="two results"),
    dot(6144, 7168, 2560, "ab", then="two results"),
    # Few columns, so that the accumulator is better turned.
    convolution(80, 48, 128, 128, then="bias"),
    convolution(112, 36, 192, 128, then="residual"),
    dot(98304, 128, 1536),
]
