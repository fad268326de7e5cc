"""Convolutions' phases and layouts. Decisions are checked at full size, and values at a small one."""

import jax
import numpy as np
import pytest

import xlab
from tests.corpus import assert_close
from tests.emitters.check import PLACES, draw
from tests.passes.check import assert_same_results, context, hlo, module_of, opcodes, run_passes, spelled_out
from xlab.hlo import ops
from xlab.hlo.builder import substitute
from xlab.hlo.editor import Editor, Reason
from xlab.hlo.module import Computation, Instruction, Module
from xlab.hlo.shapes import Shape
from xlab.hlo.types import S32
from xlab.hlo.values import Existing, Value
from xlab.hlo.verifier import verify
from xlab.passes.driver import Pass, run_pass
from xlab.passes.layout import arrangements, convolution_phases, propagation
from xlab.passes.layout.convolution_layout import lay_out_convolutions
from xlab.passes.layout.convolution_phases import split_into_phases, splits
from xlab.passes.layout.propagation import propagate_layouts
from xlab.passes.pipeline import LAYOUT


def random_convolution(seed, dilations):
    """A module of one convolution of integers, with any rank, window, groups and labels."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return int(random.choice(choices))

    rank = pick(1, 2, 2, 3)
    lengths, window = [], []
    while len(window) < rank:
        length = pick(1, 2, 3, 5)
        each = ops.WindowDimension(
            pick(1, 2, 3, 4), pick(1, 1, 1, 2, 3), pick(-1, 0, 1, 2, 3), pick(-1, 0, 1, 2, 4),
            pick(*dilations), pick(1, 1, 2, 3), bool(pick(0, 1)),
        )  # fmt: skip
        if each.positions(length):
            lengths.append(length)
            window.append(each)
    feature_groups, batch_groups = [(1, 1), (1, 1), (2, 1), (1, 2)][pick(0, 1, 2, 3)]
    inputs, outputs = pick(1, 3), pick(1, 3) * feature_groups * batch_groups
    x, w, y = (tuple(random.permutation(rank + 2).tolist()) for _ in range(3))
    axes = ops.ConvolutionAxes(x[0], x[1], x[2:], w[0], w[1], w[2:], y[0], y[1], y[2:])
    sizes = (
        (pick(1, 3) * batch_groups, inputs * feature_groups, *lengths),
        (inputs, outputs, *(each.size for each in window)),
    )
    shapes = [
        Shape(S32, tuple(own[a] for a in arrangements.inverse(order)))
        for own, order in zip(sizes, (x, w), strict=True)
    ]
    op = ops.Convolution(S32, tuple(window), axes, feature_groups, batch_groups)
    table = {n: Instruction(n, f"p{n}", ops.Parameter(n, each), (), each) for n, each in enumerate(shapes)}
    table[2] = Instruction(2, "y", op, (0, 1), op.infer_shape(*shapes))
    return Module("random", {"main": Computation("main", table, 2)}, "main", next_id=3)


def check_each_rewrite(module, rewrites):
    """`rewrites` gives the values that could replace the module's one convolution."""

    def attempt(number):
        editor = Editor(module)
        root = Existing(editor, editor.root("main"))
        values = list(rewrites(Value(root.op, *root.operands)))
        if number < len(values):
            substitute(editor, root.instruction, values[number], "test", Reason(""))
            return editor.finish()

    number = 0
    while after := attempt(number):
        verify(after)
        random = np.random.default_rng(number)
        arguments = [random.integers(1, 99, x.shape.sizes, np.int32) for x in module.entry.parameters]
        assert_same_results(module, after, exact=True, arguments=arguments)
        number += 1
    return number


@pytest.mark.parametrize("seed", range(4))
def test_every_split_of_a_random_convolution_gives_its_value(seed):
    modules = [random_convolution(25 * seed + n, dilations=(1, 2, 2, 3, 4)) for n in range(25)]
    counts = [check_each_rewrite(each, lambda y: (x.result for x in splits(y, False))) for each in modules]
    assert max(counts) == 3


@pytest.mark.parametrize("seed", range(12))
def test_every_arrangement_of_a_random_convolution_gives_its_value(seed):
    module = random_convolution(seed, dilations=(1, 1, 2))
    assert check_each_rewrite(module, lambda y: (result for _, result in arrangements._candidates(y))) > 3


def decide(run, text, **options):
    return run_pass(Pass.of(run), module_of(hlo(text)), context(**options))


def convolutions_in(module):
    return [each for each in module.entry if each.opcode == "convolution"]


def terms(module):
    """How many products the module's convolutions add up, those of holes included."""
    kernels = ((x, module.entry[x.operands[1]].array) for x in convolutions_in(module))
    return sum(x.array.elements * w.elements // w.sizes[x.op.axes.kernel_output] for x, w in kernels)


def upsampling(size, pad):
    return (
        f"x: bf16[64,28,28,256]; w: bf16[{size},{size},256,256]; y = bf16[64,56,56,256] convolution(x, w), "
        f"window={{size={size}x{size} pad={pad}x{pad} lhs_dilate=2x2}}, dim_labels=b01f_01io->b01f"
    )


@pytest.mark.parametrize(
    ("size", "pad", "strict_math", "part"),
    [(1, "0_1", False, 1 / 4), (2, "1_1", False, 1 / 4), (3, "1_2", True, 1 / 4), (3, "1_2", False, 4 / 9)],
)
def test_a_large_dilated_convolution_is_split(size, pad, strict_math, part):
    step = decide(split_into_phases, upsampling(size, pad), strict_math=strict_math)
    assert all(x.base_dilation == 1 for each in convolutions_in(step.after) for x in each.op.window)
    assert terms(step.before) / 4 <= terms(step.after) <= part * terms(step.before)
    facts = step.events[0].reason.facts
    assert facts["split_us"] < facts["whole_us"]


def test_a_small_dilated_convolution_is_kept_and_the_step_says_why():
    text = "x: f32[1,4,2]; w: f32[3,2,2]; y = f32[1,8,2] convolution(x, w), "
    step = decide(split_into_phases, text + "window={size=3 pad=1_2 lhs_dilate=2}, dim_labels=b0f_0io->b0f")
    assert not step.changed and [each.rule for each in step.events] == ["dilation_kept"]


def test_a_convolution_that_an_option_names_is_not_split():
    assert not decide(split_into_phases, upsampling(3, "1_2"), matmul=["y"]).changed


NCHW = "window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01"
NHWC = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"


def test_a_large_image_is_transposed_to_have_its_channels_last():
    operands = "x: bf16[32,128,56,56]; w: bf16[128,128,3,3]"
    step = decide(lay_out_convolutions, f"{operands}; y = bf16[32,128,56,56] convolution(x, w), {NCHW}")
    expected = f"""{operands}; a = bf16[32,56,56,128] transpose(x), dimensions={{0,2,3,1}};
        b = bf16[128,3,3,128] transpose(w), dimensions={{0,2,3,1}};
        y = bf16[32,128,56,56] convolution(a, b), {NHWC.replace("01io->b01f", "o01i->bf01")}"""
    assert spelled_out(step.after) == spelled_out(module_of(hlo(expected)))
    facts = step.events[0].reason.facts
    assert 0 < facts["copies_us"] < facts["now_us"] - facts["then_us"]


@pytest.mark.parametrize(
    "text",
    [
        f"x: bf16[1,2,4,4]; w: bf16[2,2,3,3]; y = bf16[1,2,4,4] convolution(x, w), {NCHW}",
        f"x: bf16[32,56,56,128]; w: bf16[3,3,128,128]; y = bf16[32,56,56,128] convolution(x, w), {NHWC}",
    ],
)
def test_a_layout_is_kept_where_no_copy_pays(text):
    step = decide(lay_out_convolutions, text)
    assert not step.changed and [each.rule for each in step.events] == ["layout_kept"]


def test_three_channels_are_padded():
    text = """x: bf16[63,224,224,3]; w: bf16[7,7,3,64]; y = bf16[63,112,112,64] convolution(x, w), """
    step = decide(lay_out_convolutions, text + NHWC.replace("3x3 pad=1_1x1_1", "7x7 stride=2x2 pad=3_3x3_3"))
    (y,) = convolutions_in(step.after)
    assert "pad" in opcodes(step.after) and step.after.entry[y.operands[0]].array.sizes[-1] % 4 == 0


def images_transposed(module):
    return sum(each.opcode == "transpose" and each.array.elements > 10**6 for each in module.entry)


def test_the_convolutions_of_one_image_share_its_transpose():
    text = f"""x: bf16[32,128,56,56]; w: bf16[128,128,3,3]; v: bf16[128,128,3,3];
        y = bf16[32,128,56,56] convolution(x, w), {NCHW}; z = bf16[32,128,56,56] convolution(x, v), {NCHW};
        t = (bf16[32,128,56,56], bf16[32,128,56,56]) tuple(y, z)"""
    assert images_transposed(decide(lay_out_convolutions, text).after) == 1


def test_a_layout_carries_from_one_convolution_to_the_next():
    image = "f32[32,128,56,56]"
    text = f"""x: {image}; w: f32[128,128,3,3]; zero: f32[] 0; y = {image} convolution(x, w), {NCHW};
        total = f32[128] reduce(y, zero), dimensions={{0,2,3}}, to_apply=sum;
        spread = {image} broadcast(total), dimensions={{1}}; centred = {image} subtract(y, spread);
        z = {image} convolution(centred, w), {NCHW}"""
    module = module_of(hlo(text))
    assert (
        images_transposed(run_passes(module, LAYOUT, disable_hlo_passes=["layout-propagation"])[-1].after)
        == 2
    )
    assert images_transposed(run_passes(module, LAYOUT)[-1].after) == 1


def test_a_chain_keeps_its_layout_if_a_change_would_only_move_the_transposes():
    image = "bf16[32,128,56,56]"
    text = f"""x: {image}; y: {image}; w: bf16[3,3,128,128]; s = {image} add(x, y);
        t = bf16[32,56,56,128] transpose(s), dimensions={{0,2,3,1}};
        z = bf16[32,56,56,128] convolution(t, w), {NHWC}"""
    step = decide(propagate_layouts, text)
    assert not step.changed and [each.rule for each in step.events] == ["layout_kept"]


EVERY_MEMBER = f"""x: f32[2,3,4,4]; w: f32[3,3,3,3]; other: f32[4,2,3,4]; bias: f32[3,4]; zero: f32[] 0;
    y = f32[2,3,4,4] convolution(x, w), {NCHW}; t = f32[2,3,4,4] transpose(other), dimensions={{1,2,3,0}};
    b = f32[2,3,4,4] broadcast(bias), dimensions={{1,3}}; s = f32[2,3,4,4] add(y, t);
    u = f32[2,3,4,4] multiply(s, b);
    mirror = f32[2,3,4,4] transpose(u), dimensions={{0,1,3,2}}; both = f32[2,3,4,4] subtract(u, mirror);
    again = f32[2,3,4,4] convolution(both, w), {NCHW};
    c = f32[2,6,4,4] concatenate(again, u), dimensions={{1}};
    p = f32[2,6,5,7] pad(c, zero), padding=0_0x0_0x1_0x0_0_1; r = f32[2,6,5,7] reverse(p), dimensions={{1,2}};
    cut = f32[2,3,5,6] slice(r), slice={{[0:2], [1:6:2], [0:5], [1:7]}};
    pool = f32[2,3,4,2] reduce-window(cut, zero), window={{size=1x1x2x3 stride=1x1x1x3}}, to_apply=largest;
    last = f32[2,4,2,3] transpose(pool), dimensions={{0,2,3,1}};
    columns = f32[3,4] reduce(u, zero), dimensions={{0,2}}, to_apply=sum;
    rows = f32[2,3] reduce(u, zero), dimensions={{2,3}}, to_apply=sum;
    out = (f32[2,4,2,3], f32[3,4], f32[2,3], f32[2,3,4,4]) tuple(last, columns, rows, s)"""


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 1, 3, 2), (3, 0, 1, 2), (3, 2, 1, 0)])
def test_a_chain_gives_the_same_values_in_any_order(order):
    module = module_of(hlo(EVERY_MEMBER))
    editor = Editor(module)
    (ids,) = propagation._chains(editor, module.entry_name, context())
    assert len(ids) == 10
    propagation._Chain(editor, ids).reorder(order, Reason(""))
    verify(editor.finish())
    assert_same_results(module, editor.finish(), tolerance=1e-4)


@pytest.mark.parametrize(
    ("layout", "channels", "size", "stride"),
    [("NCHW", 32, 3, 2), ("NHWC", 64, 4, 2), ("NHWC", 3, 7, 2)],
)
def test_two_layers_and_their_gradients_run_as_the_interpreter_does(
    layout, channels, size, stride, monkeypatch
):
    monkeypatch.setattr(convolution_phases, "WORTHWHILE", np.inf)  # At this size, splitting might not pay.
    first = layout == "NCHW"
    labels = (layout, "OIHW" if first else "HWIO", layout)

    def layers(x, w, v):
        hidden = jax.lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=labels)
        return jax.lax.conv_general_dilated(hidden / 16, v, (1, 1), "SAME", dimension_numbers=labels)

    def gradients(*arguments):
        y, back = jax.vjp(layers, *arguments)
        return y, *back(y)

    batch, side = (16, 30) if "gpu" in PLACES else (2, 14)
    shapes = [(batch, side, side, channels), (size, size, channels, 32), (3, 3, 32, 32)]
    orders = [(0, 3, 1, 2), (3, 2, 0, 1), (3, 2, 0, 1)] if first else [range(4)] * 3
    sizes = (tuple(shape[axis] for axis in order) for shape, order in zip(shapes, orders, strict=True))
    module = xlab.trace(gradients, *(jax.ShapeDtypeStruct(each, "float16") for each in sizes))
    compilation = xlab.compile(module)
    assert any(each.changed for each in compilation.steps if each.name == "convolution-phases")
    inputs = [each / 4 for each in draw(module)]
    assert_close(compilation.run(*inputs, on=PLACES[-1]), xlab.evaluate(module, *inputs), 1e-2)
