"""Tensor loads and stores. Each kernel meets the same NumPy result on the simulator and on a GPU."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from tests.gpu.by_hand import assemble, on_both, run, to_ptx
from tests.gpu.operands import counting, map_of, swizzle
from xlab.gpu.hopper_thread import Mbarrier
from xlab.gpu.simulator.races import SimulatedFault
from xlab.record.plans import Launch
from xlab.record.tensor_maps import TensorMap


def loading(map, array, corner, offsets=(), place=0):
    """A kernel that loads one box, and copies shared memory out as it lies."""
    count = map.box_bytes // array.itemsize

    def body(t, x, y):
        zero, tile = t.constant(0), t.shared("tile", x.type, count + place)
        full = Mbarrier(t.mbarriers("full", 1), zero)
        with t.when(t.elect()):
            t.prefetch_map(map)
            t.init_mbarrier(full, 1)
            t.fence_mbarrier_init()
        t.barrier()
        with t.when(t.elect()):
            t.arrive(full, map.box_bytes)
            numbers = [[t.constant(each) for each in some] for some in (corner, offsets)]
            t.load_box(map, numbers[0], tile, zero + place, full, numbers[1])
        t.await_phase(full, zero)
        with t.loop(t.thread_id, count, 32) as n:
            t.store(y, n, t.load(tile, n + place))

    launch = Launch("load", 1, 32, map.box_bytes + 1024, tensor_maps=(map,))
    return body, launch, [array, np.zeros(count, array.dtype)]


def element_or_zero(array, index):
    return array[index] if all(0 <= i < n for i, n in zip(index, array.shape, strict=True)) else 0


@on_both
@pytest.mark.parametrize(
    ("sizes", "dtype", "box", "corner", "more"),
    [
        ((100,), np.uint32, (64,), (48,), {}),
        ((20, 72), np.uint16, (16, 64), (8, 16), {"swizzle": 128}),
        ((20, 80), np.uint8, (24, 64), (-3, -16), {"swizzle": 64}),
        ((3, 9, 8), np.uint32, (2, 8, 8), (1, 2, 0), {"swizzle": 32}),
        ((2, 9, 11, 16), np.uint16, (1, 4, 5, 16), (1, -1, -2, 0), {"steps": (1, 2, 3, 1)}),
        ((2, 3, 2, 5, 4), np.uint64, (2, 2, 3, 2, 2), (0, 2, -1, 1, 2), {}),
        ((4, 8), np.uint16, (8, 64), (9, 0), {"swizzle": 128}),
    ],
)
def test_a_box_arrives_swizzled_with_zeros_outside_the_array(on, sizes, dtype, box, corner, more):
    array = counting(sizes, dtype)
    map = map_of(array, box, **more)
    axes = [range(c, c + n * step, step) for c, n, step in zip(corner, box, map.all_steps, strict=True)]
    expected = np.array([element_or_zero(array, index) for index in itertools.product(*axes)], dtype)
    np.testing.assert_array_equal(run(*loading(map, array, corner), on), swizzle(expected, map.swizzle))


@on_both
def test_a_map_can_start_inside_its_argument_and_have_any_order_of_axes(on):
    array = counting((4, 6, 16))
    map = map_of(array[1:, :, 8:].transpose(1, 0, 2), (4, 2, 8), byte_offset=(6 * 16 + 8) * 2)
    expected = array[2:4, 1:5, 8:].transpose(1, 0, 2)
    np.testing.assert_array_equal(run(*loading(map, array, (1, 1, 0)), on), expected.reshape(-1))


@on_both
@pytest.mark.parametrize(
    ("spatial", "window", "padding", "strides", "dilation", "tap", "first"),
    [
        ((9,), (3,), ((1, 2),), (2,), (1,), (2,), 3),
        ((5, 7), (3, 3), ((1, 1), (1, 1)), (1, 1), (1, 1), (0, 2), 30),
        ((8, 11), (3, 2), ((2, 0), (0, 1)), (2, 3), (1, 2), (1, 1), 5),
        ((6, 6), (1, 1), ((0, 0), (0, 0)), (2, 2), (1, 1), (0, 0), 20),
        ((3, 4, 5), (2, 3, 2), ((0, 1), (1, 1), (2, 0)), (1, 2, 1), (2, 1, 1), (1, 0, 1), 7),
    ],
)
def test_im2col_takes_one_tap_of_consecutive_windows(
    on, spatial, window, padding, strides, dilation, tap, first
):
    array, pixels = counting((3, *spatial, 40)), 32
    reach = [(w - 1) * d for w, d in zip(window, dilation, strict=True)]
    corners = tuple((-low, high - r) for (low, high), r in zip(padding, reach, strict=True))
    map = map_of(array, (pixels, 32), swizzle=64, steps=(1, *strides, 1), corners=corners)
    padded = np.pad(array, ((0, 20), *padding, (0, 32)))
    views = np.lib.stride_tricks.sliding_window_view(padded, [r + 1 for r in reach], range(1, array.ndim - 1))
    offsets = [t * d for t, d in zip(tap, dilation, strict=True)]
    taps = views[(slice(None), *(slice(None, None, s) for s in strides), slice(16, 48), *offsets)]
    image, *output = np.unravel_index(first, taps.shape[:-1])
    corner = (image, *(o * s - low for o, s, (low, _) in zip(output, strides, padding, strict=True)), 16)
    expected = swizzle(taps.reshape(-1, 32)[first : first + pixels], 64)
    np.testing.assert_array_equal(run(*loading(map, array, corner, offsets), on), expected)


def storing(width, corner=(8, 32), fence=True, wait=True, overwrite=False):
    """A kernel that fills shared memory, and stores it as a box that hangs over the array's edge."""
    box, out = (
        counting((16, 32 if width < 64 else width // 2))[:, : width // 2 or None],
        np.zeros((20, 40), "H"),
    )
    map = map_of(out, box.shape, argument=1, swizzle=width)

    def body(t, x, y):
        zero, tile = t.constant(0), t.shared("tile", x.type, box.size)
        with t.loop(t.thread_id, box.size, 64) as n:
            t.store(tile, n, t.load(x, n))
        if fence:
            t.fence_async_proxy()
        t.barrier()
        with t.when(t.thread_id.equals(0)):
            t.store_box(map, [t.constant(each) for each in corner], tile, zero)
            t.commit_stores()
            if wait:
                t.await_stores(0)
        t.barrier()
        if overwrite:
            t.store(tile, t.thread_id, t.load(x, zero))

    return box, (body, Launch("store", 1, 64, box.nbytes, tensor_maps=(map,)), [swizzle(box, width), out])


@on_both
@pytest.mark.parametrize("width", [0, 32, 128])
def test_a_store_drops_what_is_outside_the_array(on, width):
    box, kernel = storing(width, overwrite=True)
    np.testing.assert_array_equal(run(*kernel, on), np.pad(box[:12, :8], ((8, 0), (32, 0))))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"wait": False}, "block 0 ended without waiting for a tensor store"),
        (
            {"wait": False, "overwrite": True},
            "wrote to byte 0 .* a tensor store of warp 0 may still be reading",
        ),
        ({"fence": False}, r"tensor store from shared memory \(tile\) with no fence of the async proxy"),
        ({"corner": (-1, 0)}, "coordinates cannot be negative"),
        ({"corner": (0, 4)}, "lines do not start at a multiple of 16 bytes"),
    ],
)
def test_a_faulty_store_is_reported(fault, message):
    with pytest.raises(SimulatedFault, match=message):
        run(*storing(128, **fault)[1])


def test_a_box_that_is_misplaced_or_overreaches_is_reported():
    array = counting((8, 64))
    map = map_of(array, (8, 64), swizzle=128)
    with pytest.raises(SimulatedFault, match="at byte 128, which is not a multiple of 1024"):
        run(*loading(map, array, (0, 0), place=64))
    with pytest.raises(SimulatedFault, match="reaches byte 1,152 of argument 0, which has 1,024"):
        run(*loading(replace(map, sizes=(9, 64)), array, (0, 0)))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"strides": (400, 36, 1)}, "multiples of 16 bytes"),
        ({"byte_offset": 8}, "multiples of 16 bytes"),
        ({"strides": (320, 1, 32)}, "contiguous"),
        ({"box": (1, 257, 32)}, "span 1 to 256"),
        ({"box": (1, 129, 32), "steps": (1, 2, 1)}, "span 1 to 256"),
        ({"box": (1, 8, 4)}, "a line of its box"),
        ({"swizzle": 128}, "as long as its swizzle"),
        ({"sizes": (0, 10, 32)}, "each size"),
        ({"box": (64, 32), "corners": ((0, -10),)}, "a window"),
        ({"box": (2048, 32), "corners": ((0, 0),)}, "1024 pixels"),
    ],
)
def test_a_map_says_why_it_is_not_legal(change, problem):
    legal = TensorMap(0, 2, (4, 10, 32), (320, 32, 1), (1, 8, 32))
    assert legal.problem() is None
    assert problem in replace(legal, **change).problem()


@pytest.mark.ptxas
def test_copies_assemble_with_their_maps_left_in_place():
    array = counting((3, 5, 7, 32))
    im2col = map_of(array, (32, 32), swizzle=64, corners=((-1, -1), (-1, -1)))
    for kernel in (loading(im2col, array, (0, -1, -1, 0), (1, 2)), storing(128)[1]):
        assert "0 bytes stack frame" in assemble(to_ptx(*kernel))
