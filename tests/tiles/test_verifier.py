"""Each of the verifier's rules, broken by one edit of a good program."""

from dataclasses import replace

import pytest

import xlab
from tests.tiles.programs import HLO, SPECIALIZED, UNIFORM, edited
from xlab import tiles
from xlab.tiles import ops

WRITE = "write(staging[0], sums)"
SUMS = "x: f32(m=64, n=64) @ ACCUMULATOR"

#: What replaces what, and the message, which must name the edited line.
IN_UNIFORM = [
    (WRITE, "write(staging[0], a_part)", "write reads 'a_part' where it has not been assigned"),
    (WRITE, "wait(staging[0])", "wait needs 'staging' to be declared as mbarriers"),
    (WRITE, 'prefetch("a"[0, 0], "other")', "prefetch is like 'other', which is no tile"),
    (WRITE, 'tensor_store("d"[m, n], staging[0])', "tensor_store needs a declared tensor"),
    (WRITE, 'store("a"[m, n], sums)', "store writes 'a', which is not an output"),
    (WRITE, f'{SUMS} = load("d"[m, n])', "reads 'd' from memory, but it is not a parameter"),
    (WRITE, 'store("d"[m], sums)', "store has 1 indices for an array of rank 2"),
    (WRITE, "write(staging[m], sums)", "write uses the variable m, of 64 values, which is not in scope"),
    ("range(8)", "range(0, 8, 0)", "for must count upwards"),
    (WRITE, f'{SUMS} = load("a"[m, n])', "moves a tile of f32 to or from an array of bf16"),
    (WRITE, f'{SUMS} = apply("juggle", [sums])', "names 'juggle', which is no elementwise op"),
    (WRITE, "x: f16(m=32, n=64) = convert(sums)", "needs operands whose axes and sizes are its own"),
    (WRITE, "write(a_tiles[0], sums)", "write needs tiles of one type, with the same axes"),
    ("at(m=piece * 32)", "at(m=piece * 64)", "reaches outside its tile along m"),
    ("at(m=piece * 32)", "at(m=piece * 16)", "starts at no multiple of its own size"),
    (WRITE, 'x: f32(m=64, n=32) = slice(sums, "n", 64)', "slice of 'x' reaches outside its tile along n"),
    ("dot(a_part, b_part", "dot(a_part, a_part", "needs operands that share one axis"),
    (WRITE, "x: f32(m=64, n=64) = reduce(sums)", "needs an operand with one axis more than the result"),
    ("accumulator=sums", "accumulator=a_part", "needs an accumulator of the result's type"),
    ("sums: f32(m=64", "sums: f32(m=24", "does not give each element to a thread"),
    (WRITE, "x: f16(m=64, n=64) @ VECTORS = convert(sums)", "are in the threads that have its own"),
    ('unit="mma"', 'unit="fma"', "needs the layouts of an accumulator and of its operands"),
    ('unit="mma"', 'unit="wgmma"', "needs its right operand in shared memory for wgmma"),
    ("dot(a_part, b_part", "dot(a_tiles[step], b_tiles[step]", "and both in registers otherwise"),
    ("offset=12288", "offset=12304", "'a_tiles' must start at a multiple of 512 bytes"),
    ("stages=3, layout=swizzled(line_bytes=64)", "stages=0", "'a_tiles' must have a stage"),
]  # fmt: skip
IN_SPECIALIZED = [
    ("offset=16384", "offset=8192", "'a_tiles' and 'b_tiles' share memory while both are in use"),
    ("write(out_tiles[chunk]", "write(full[chunk]", "write needs 'full' to be declared as shared"),
    ("await_dots(pending=0)", "x: bf16(m=64) = map(a_tensor[m, 0])", "take its elements from 'a_tensor'"),
    ("first_warp=4, warps=4", "first_warp=6, warps=4", "the producer must have warps of the block"),
    ("first_warp=0, warps=4", "first_warp=1, warps=4", "the consumer must have warps .* no other role has"),
    ("first_warp=0, warps=4", "first_warp=0, warps=4, instances=2", "the consumer must have warps"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("kernel", "old", "new", "message"),
    [(UNIFORM, *each) for each in IN_UNIFORM] + [(SPECIALIZED, *each) for each in IN_SPECIALIZED],
    ids=[message for *_, message in IN_UNIFORM + IN_SPECIALIZED],
)
def test_a_broken_rule_is_named_with_its_line(kernel, old, new, message):
    text, line = edited(kernel, old, new)
    with pytest.raises(xlab.InvalidInputError, match=f"^line {line} .* kernel product, .*{message}"):
        tiles.parse(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda kernel: {"cluster": 2}, "the blocks do not make whole clusters of 2"),
        (lambda kernel: {"body": (*kernel.body, ops.Barrier())}, "all of them at its top, and nothing else"),
        (lambda kernel: {"tiles": {}}, "zeros of 'sums' gives a tile that has no type"),
    ],
)
def test_a_program_that_a_pass_built_is_checked_too(change, message):
    program = tiles.parse(SPECIALIZED + HLO)
    (kernel,) = program.kernels
    with pytest.raises(xlab.InvalidInputError, match=f"^in the tile kernel product, .*{message}"):
        tiles.verify(replace(program, kernels=(replace(kernel, **change(kernel)),)))
