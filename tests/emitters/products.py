"""Random matrix products and convolutions, with things fused before and after them, as HLO text."""

import math
import random

SIZES = (1, 2, 3, 5, 8, 8, 16, 16, 24, 32, 40, 64, 72)
#: Operands, result, and the error that rounding the result, or the factors to TF32, allows.
TYPES = [
    *[("bf16", "bf16", 1e-2), ("bf16", "f32", 1e-2), ("f16", "f16", 2e-3), ("f32", "f32", 2e-3)] * 2,
    ("s8", "s32", 0), ("f8e4m3fn", "f32", 1e-4), ("f64", "f64", 1e-12), ("s32", "s32", 0),
]  # fmt: skip


def braces(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


class Text:
    def __init__(self, seed):
        self.random, self.lines, self.parameters = random.Random(seed), [], 0

    def add(self, type, sizes, text):
        self.lines.append(f"v{len(self.lines)} = {type}[{','.join(map(str, sizes))}] {text}")
        return f"v{len(self.lines) - 1}"

    def parameter(self, type, sizes):
        self.parameters += 1
        return self.add(type, sizes, f"parameter({self.parameters - 1})")

    def vector(self, type, sizes):
        axis = self.random.randrange(len(sizes))
        return self.add(
            type, sizes, f"broadcast({self.parameter(type, [sizes[axis]])}), dimensions={{{axis}}}"
        )

    def operand(self, type, sizes, depth):
        """An array of these sizes, made by up to `depth` instructions of the kinds that can be fused."""
        pick, axis = self.random, self.random.randrange(len(sizes))
        kinds = ["transpose", "slice", "reshape", "dynamic-slice", "concatenate", "pad"]
        kinds += ["convert", "scale"] * 2 if type in ("bf16", "f16", "f32") else []

        def inner(size=sizes[axis]):
            return self.operand(type, [*sizes[:axis], size, *sizes[axis + 1 :]], depth - 1)

        match pick.choice(kinds) if depth else None:
            case "transpose":
                order = pick.sample(range(len(sizes)), len(sizes))
                source = self.operand(type, [sizes[order.index(n)] for n in range(len(sizes))], depth - 1)
                text = f"transpose({source}), dimensions={braces(order)}"
            case "slice":
                start = pick.choice([0, 1, 8])
                bounds = (f"[{start * (n == axis)}:{start * (n == axis) + x}]" for n, x in enumerate(sizes))
                text = f"slice({inner(sizes[axis] + 8)}), slice={braces(bounds)}"
            case "reshape":
                text = f"reshape({self.operand(type, [math.prod(sizes[:axis]), math.prod(sizes[axis:])], 0)})"
            case "dynamic-slice":
                starts = ", ".join([self.parameter("s32", [])] * len(sizes))
                text = (
                    f"dynamic-slice({inner(sizes[axis] + 8)}, {starts}), dynamic_slice_sizes={braces(sizes)}"
                )
            case "concatenate" if sizes[axis] % 16 == 0:
                text = f"concatenate({inner(8)}, {inner(sizes[axis] - 8)}), dimensions={{{axis}}}"
            case "pad" if sizes[axis] > 2:
                padding = "x".join("1_1" if n == axis else "0_0" for n in range(len(sizes)))
                text = f"pad({inner(sizes[axis] - 2)}, {self.parameter(type, [])}), padding={padding}"
            case "convert":
                text = f"convert({self.operand(pick.choice(['s8', 's4', 'u8', 'f32']), sizes, 0)})"
            case "scale":
                text = f"multiply({self.operand(type, sizes, 0)}, {self.vector(type, sizes)})"
            case _:
                return self.parameter(type, sizes)
        return self.add(type, sizes, text)

    def finish(self, value, type, sizes):
        """The text, after an epilogue that sometimes writes the product as well."""
        pick, first = self.random, (value, type, sizes)
        for kind in pick.sample(["bias", "residual", "relu", "transpose"], pick.randrange(4)):
            if kind == "transpose":
                order = pick.sample(range(len(sizes)), len(sizes))
                sizes = [sizes[n] for n in order]
                value = self.add(type, sizes, f"transpose({value}), dimensions={braces(order)}")
            elif kind == "relu":
                zeros = self.add(
                    type, sizes, f"broadcast({self.add(type, [], 'constant(0)')}), dimensions={{}}"
                )
                value = self.add(type, sizes, f"maximum({value}, {zeros})")
            else:
                other = self.vector(type, sizes) if kind == "bias" else self.parameter(type, sizes)
                value = self.add(type, sizes, f"add({value}, {other})")
        if pick.random() < 0.2:
            shapes = (f"{type}[{','.join(map(str, each))}]" for each in (first[2], sizes))
            self.lines.append(f"both = ({', '.join(shapes)}) tuple({first[0]}, {value})")
        return "\n".join([*self.lines[:-1], "ROOT " + self.lines[-1]])


def random_dot(seed):
    """The text of an entry computation, and the tolerance."""
    text = Text(seed)
    pick = text.random
    type, result, tolerance = pick.choice(TYPES)
    batch = [pick.choice((2, 3)) for _ in range(pick.choice((0, 0, 1, 2)))]
    summed, rows, columns = (
        [pick.choice((2, 3, 4)), pick.choice(SIZES[:9])]
        if pick.random() < 0.3
        else [pick.choice((*SIZES, 131, 136, 256))]
        for _ in range(3)
    )
    names, attributes, kept = [], [], list(batch)
    for side, free in (("lhs", rows), ("rhs", columns)):
        sizes = batch + summed + free
        order = pick.sample(range(len(sizes)), len(sizes))
        names.append(text.operand(type, [sizes[n] for n in order], pick.choice((0, 0, 1, 1, 2))))
        places = [order.index(n) for n in range(len(batch) + len(summed))]
        attributes += [
            f"{side}_batch_dims={braces(places[: len(batch)])}",
            f"{side}_contracting_dims={braces(places[len(batch) :])}",
        ]
        kept += [sizes[n] for n in order if n >= len(places)]
    if type == "f32" and pick.random() < 0.4:
        attributes, tolerance = [*attributes, "operand_precision={highest,highest}"], 1e-5
    dot = text.add(result, kept, f"dot({', '.join(names)}), {', '.join(attributes)}")
    return text.finish(dot, result, kept), tolerance


def random_convolution(seed):
    """Any layout, window and grouping, which covers both gradients of a convolution too."""
    text = Text(seed)
    pick = text.random
    type, result, tolerance = pick.choice(TYPES)
    rank, (feature_groups, batch_groups) = (
        pick.choice((1, 2, 2)),
        pick.choice([(1, 1)] * 3 + [(2, 1), (1, 2)]),
    )
    batch, inputs, outputs = (
        pick.choice((1, 2, 8)),
        pick.choice((1, 3, 8, 16, 64)),
        pick.choice((1, 5, 8, 24)),
    )
    image = {"b": batch * batch_groups, "f": inputs * feature_groups}
    kernel = {"i": inputs, "o": outputs * feature_groups * batch_groups}
    output, windows = {"b": batch, "f": kernel["o"]}, []
    for axis in map(str, range(rank)):
        size, stride, spread, gaps = pick.choice((1, 2, 3)), *(pick.choice((1, 1, 2)) for _ in range(3))
        low, high, image[axis], kernel[axis] = (
            pick.choice((-1, 0, 1, 2)),
            pick.choice((0, 1)),
            pick.choice((6, 8, 9)),
            size,
        )
        output[axis] = ((image[axis] - 1) * spread + low + high - (size - 1) * gaps) // stride + 1
        windows.append((size, stride, f"{low}_{high}", spread, gaps, pick.choice((0, 1))))
    keys = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")
    window = " ".join(f"{key}={'x'.join(str(each[n]) for each in windows)}" for n, key in enumerate(keys))
    labels = ["".join(pick.sample(list(each), len(each))) for each in (image, kernel, output)]
    x, w, sizes = (
        [each[name] for name in order] for each, order in zip((image, kernel, output), labels, strict=True)
    )
    operands = ", ".join(text.operand(type, each, pick.choice((0, 0, 1))) for each in (x, w))
    groups = f"feature_group_count={feature_groups}, batch_group_count={batch_groups}"
    attributes = f"window={{{window}}}, dim_labels={labels[0]}_{labels[1]}->{labels[2]}, {groups}"
    return text.finish(
        text.add(result, sizes, f"convolution({operands}), {attributes}"), result, sizes
    ), tolerance


def aligned_product(seed):
    """A dot or a convolution that the copy engine can take, with ragged edges, and a tuning for it."""
    text = Text(seed)
    pick = text.random
    type, result, tolerance = pick.choice([*TYPES[:3] * 2, ("s8", "s32", 0), ("f8e4m3fn", "bf16", 1e-2)])
    if pick.random() < 0.3:
        side, size, stride, gaps = (
            pick.choice((5, 8, 9)),
            pick.choice((1, 2, 3)),
            *pick.choices((1, 1, 2), k=2),
        )
        images, inputs, outputs = pick.choice((1, 3, 4)), pick.choice((32, 64, 96)), pick.choice((16, 48, 64))
        low, high = pick.choice((0, 1, 2)), pick.choice((0, 1))
        out = (side + low + high - (size - 1) * gaps - 1) // stride + 1
        x, w = (
            text.parameter(type, [images, side, side, inputs]),
            text.parameter(type, [size, size, inputs, outputs]),
        )
        labels, sizes = pick.choice(
            [("b01f", [images, out, out, outputs]), ("bf01", [images, outputs, out, out])]
        )
        window = f"size={size}x{size} stride={stride}x{stride} pad={low}_{high}x{low}_{high}"
        window += f" rhs_dilate={gaps}x{gaps}"
        product = f"convolution({x}, {w}), window={{{window}}}, dim_labels=b01f_01io->{labels}"
    else:
        batch, (m, n, k) = pick.choice(([], [], [3])), pick.choices((16, 48, 64, 128, 144, 256, 272), k=3)
        names, attributes, computed = [], [], pick.choice((None, None, 0, 1)) if "16" in type else None
        for number, (side, free) in enumerate((("lhs", m), ("rhs", n))):
            along_k = "8" in type or pick.random() < 0.5
            shape = [*batch, *((free, k) if along_k else (k, free))]
            name = text.parameter(pick.choice(("s8", "s4", "f32")) if number == computed else type, shape)
            if number == computed:
                name = text.add(type, shape, f"convert({name})")
                name = (
                    text.add(type, shape, f"multiply({name}, {text.vector(type, shape)})")
                    if seed % 2
                    else name
                )
            names.append(name)
            attributes += [f"{side}_contracting_dims={{{len(batch) + along_k}}}"]
            attributes += [f"{side}_batch_dims={{0}}"] * len(batch)
        product, sizes = f"dot({', '.join(names)}), {', '.join(attributes)}", [*batch, m, n]
    tuning = {
        "loads": "engine",
        "tile": f"{pick.choice((64, 128))}x{pick.choice((64, 64, 128))}x{pick.choice((32, 64))}",
        "stages": pick.choice((2, 3, 5)),
        "parts": pick.choice((1, 1, 1, 2)),
        "cluster": pick.choice((1, 2)),
        "resident": pick.choice((1, 1, 2)),
        "epilogue": pick.choice(("engine", "engine", "shared", "registers")),
    }
    tuning = pick.choice([{"loads": "engine"}, tuning, tuning])
    entry = text.finish(text.add(result, sizes, product), result, sizes)
    return entry, tolerance, tuning | {"rows": pick.choice("mn")}


def random_tuning(seed):
    pick = random.Random(seed)
    tile = "x".join(str(pick.choice((16, 32, 64, 64, 128))) for _ in range(2)) + pick.choice(
        ("x32", "x64", "x64")
    )
    forced = {
        "tile": tile,
        "unit": pick.choice(("mma", "wgmma")),
        "stages": pick.choice((2, 3, 4)),
        "parts": pick.choice((1, 1, 2, 9)),
    }
    return pick.choice([{}, forced, forced])


def on_tiles(entry):
    """The same text, with its product marked for the matmul emitter."""
    mark = ', frontend_attributes={xlab_emitter="matmul"}'
    return "\n".join(
        line + mark * (" dot(" in line or " convolution(" in line) for line in entry.splitlines()
    )
