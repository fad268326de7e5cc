"""Single products. Each kernel meets the same NumPy result on the simulator and on a GPU."""

import numpy as np
import pytest

from tests.gpu.by_hand import assemble, on_both, run, to_ptx
from tests.gpu.operands import counting, factors, store_sums, swizzle
from xlab.gpu.hopper_thread import RegisterOperand, SharedOperand
from xlab.gpu.simulator.races import SimulatedFault
from xlab.hlo.types import BF16, F8E4M3FN, F8E5M2, F16, F32, S8, U8, U32
from xlab.record.plans import Launch


def as_words(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint32)


def left_fragment(t, words, row_words, first):
    """A warp's 16 rows, from row-major memory."""
    row, word = t.thread_id // 32 * 16 + t.thread_id % 32 // 4, t.thread_id % 4 + first
    return [t.load(words, (row + lower) * row_words + word + late)[0] for late in (0, 4) for lower in (0, 8)]


def wgmma_kernel(types, columns, width, left="K", right="K", fault=None):
    """Each operand is laid out by NumPy: with lines along K, or along M or N in panels, or in registers."""
    size = types[0].bytes
    terms, line = 128 // size, width // size
    a, b, expected = factors(types, 64, columns, terms)

    def laid_out(matrix, major):
        if major == "registers":
            return as_words(matrix)
        lines = matrix if major == "K" else np.pad(matrix, ((0, -len(matrix) % line), (0, 0))).T
        return as_words(swizzle(lines.reshape(len(lines), -1, line).transpose(1, 0, 2).copy(), width))

    def operand(tile, zero, major, rows, term):
        if major == "K":
            return SharedOperand(tile, zero + term // line * rows * line, swizzle=width).advanced(term % line)
        return SharedOperand(tile, zero, False, terms * width, width).advanced(term * line)

    arrays = [laid_out(a, left), laid_out(b, right), np.zeros_like(expected)]

    def body(t, x, y, out):
        zero, tiles = t.constant(0), []
        for source, type, start in zip((x, y), types, (0, 8192), strict=True):
            with t.loop(t.thread_id, source.count, 128) as n:
                t.store(t.shared("words", U32, source.count, start), n, t.load(source, n))
            tiles.append(t.shared("tile", type, source.count * 4 // size, start))
        if fault != "proxy fence":
            t.fence_async_proxy()
        t.barrier()
        sums, starts = t.accumulators(out.type, columns), range(0, terms, 32 // size)
        sums.set([t.constant(7, out.type)] * sums.count)
        if left == "registers":
            words = (left_fragment(t, x, 32, term * size // 4) for term in starts)
            lefts = t.wgmma_fence(*(RegisterOperand(types[0], each) for each in words))
        else:
            lefts = [operand(tiles[0], zero, left, 64, term) for term in starts]
            if fault != "wgmma fence":
                t.wgmma_fence()
        for each, term in zip(lefts, starts, strict=True):
            t.wgmma(
                sums, each, operand(tiles[1], zero, right, columns, term), None if term else t.block_id > 0
            )
        t.wgmma_commit()
        t.wgmma_wait(1 if fault == "wait" else 0)
        store_sums(t, out, sums.get(range(sums.count)), columns)

    return expected, (body, Launch("wgmma", 1, 128, 8192 + arrays[1].nbytes), arrays)


WGMMAS = [
    ((BF16, BF16), 64, 128, "K", "K"),
    ((F16, F16), 24, 64, "K", "K"),
    ((BF16, BF16), 8, 32, "K", "K"),
    ((BF16, BF16), 136, 128, "M", "N"),
    ((F16, F16), 64, 64, "M", "N"),
    ((BF16, BF16), 48, 32, "M", "N"),
    ((BF16, BF16), 32, 64, "registers", "N"),
    ((F32, F32), 16, 128, "K", "K"),
    ((F32, F32), 16, 64, "registers", "K"),
    ((F8E4M3FN, F8E5M2), 40, 128, "K", "K"),
    ((F8E5M2, F8E4M3FN), 16, 32, "registers", "K"),
    ((S8, S8), 48, 64, "K", "K"),
    ((U8, S8), 24, 128, "registers", "K"),
]


@on_both
@pytest.mark.parametrize("case", WGMMAS, ids=str)
def test_wgmma_reads_each_layout(on, case):
    expected, kernel = wgmma_kernel(*case)
    np.testing.assert_array_equal(run(*kernel, on), expected)


@pytest.mark.ptxas
@pytest.mark.parametrize("case", WGMMAS[5:], ids=str)
def test_wgmma_assembles_without_being_serialised(case):
    assemble(to_ptx(*wgmma_kernel(*case)[1]))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("wait", "warps 0 to 3 of block 0 read accumulators without waiting for the wgmma"),
        ("proxy fence", r"wgmma on shared memory \(tile\) with no fence of the async proxy since thread 3"),
        ("wgmma fence", "no wgmma fence since its accumulators were last touched"),
    ],
)
def test_a_missing_wait_or_fence_is_reported(fault, message):
    with pytest.raises(SimulatedFault, match=message):
        run(*wgmma_kernel((BF16, BF16), 8, 128, fault=fault)[1])


def looping_on_registers(unroll):
    """Each wgmma is in flight while the next one's left operand is loaded, into other registers."""
    a, b, expected = factors((BF16, BF16), 64, 16, 64)

    def body(t, x, y, out):
        zero, sums = t.constant(0), t.accumulators(F32, 16)
        with t.loop(t.thread_id, y.count, 128) as n:
            t.store(t.shared("words", U32, y.count, 0), n, t.load(y, n))
        t.fence_async_proxy()
        t.barrier()
        sums.set([t.constant(0, F32)] * sums.count)
        with t.loop(zero, 4, unroll) as first:
            for step in (first + n for n in range(unroll)):
                (left,) = t.wgmma_fence(RegisterOperand(BF16, left_fragment(t, x, 32, step * 8)))
                t.wgmma(sums, left, SharedOperand(t.shared("tile", BF16, b.size, 0), step * 16))
                t.wgmma_commit()
                t.wgmma_wait(1)
        t.wgmma_wait(0)
        store_sums(t, out, sums.get(range(sums.count)), 16)

    arrays = [as_words(a), as_words(swizzle(b, 128)), np.zeros_like(expected)]
    return expected, (body, Launch("wgmma", 1, 128, b.nbytes), arrays)


@on_both
def test_register_operands_take_turns_in_a_loop(on):
    expected, kernel = looping_on_registers(2)
    np.testing.assert_array_equal(run(*kernel, on), expected)


def test_a_register_operand_that_is_overwritten_in_flight_is_reported():
    with pytest.raises(SimulatedFault, match="changed the register operand of a wgmma without waiting"):
        run(*looping_on_registers(1)[1])


def mma_kernel(types):
    a, b, expected = factors(types, 16, 8, 32)

    def body(t, x, y, out):
        right = [t.load(y, t.thread_id // 4 * 8 + t.thread_id % 4 + late)[0] for late in (0, 4)]
        zeros = [t.constant(0, out.type)] * 4
        store_sums(t, out, t.multiply_fragments(types, [left_fragment(t, x, 8, 0)], [right], zeros), 8)

    return expected, (body, Launch("mma", 1, 32), [as_words(a), as_words(b), np.zeros_like(expected)])


@on_both
@pytest.mark.parametrize("types", [(S8, S8), (U8, S8), (F8E4M3FN, F8E5M2)], ids=str)
def test_mma_multiplies_bytes(on, types):
    expected, kernel = mma_kernel(types)
    np.testing.assert_array_equal(run(*kernel, on), expected)


@pytest.mark.ptxas
@pytest.mark.parametrize(("types", "target"), [((U8, S8), "a100"), ((F8E4M3FN, F8E5M2), "l4")], ids=str)
def test_mma_on_bytes_assembles_for_older_cards(types, target):
    assemble(to_ptx(*mma_kernel(types)[1], target))


@on_both
@pytest.mark.parametrize(("count", "transposed"), [(4, False), (4, True), (2, False), (1, True)])
def test_stmatrix_stores_fragments_line_by_line(on, count, transposed):
    matrices = counting((count, 8, 8))

    def body(t, x, y):
        tile = t.shared("tile", y.type, y.count)
        words = [t.load(x, t.thread_id + 32 * n)[0] for n in range(count)]
        t.store_matrices(tile, (t.thread_id % (8 * count) ^ 5) * 8, words, transposed)
        t.barrier()
        with t.loop(t.thread_id, y.count, 32) as n:
            t.store(y, n, t.load(tile, n))

    stored = run(body, Launch("stmatrix", 1, 32, 512), [as_words(matrices), matrices * 0], on)
    expected = matrices.transpose(0, 2, 1) if transposed else matrices
    np.testing.assert_array_equal(stored, expected[:, np.arange(8) ^ 5])
