import numpy as np
import pytest

import xlab
from tests.emitters.check import check_kernel
from xlab.emitters.scan.plan import MIN_TRIPS


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("reverse", ["false", "true"])
@pytest.mark.parametrize(
    ("sizes", "axis", "threads"),
    [
        *[
            ((7, 300), 1, None),
            ((3, 5003), 1, 64),
            ((200, 8), 1, None),
            ((50, 9), 0, 1),
            ((2, 4096), 1, None),
        ],
        *[((301, 37), 0, None), ((301, 16), 0, 2), ((3, 5003), 1, 256)],
    ],
)
def test_a_scan_in_either_direction(sizes, axis, threads, reverse, parts):
    full, each = f"s32{list(sizes)}", f"s32[{sizes[1 - axis]}]"
    step = f"""step {{
        x = {each} parameter(0)
        carry = {each} parameter(1)
        sum = {each} add(x, carry)
        ROOT both = ({each}, {each}) tuple(sum, sum)
    }}"""
    entry = f"""
        x = {full} parameter(0)
        start = {each} parameter(1)
        y = {full} negate(x)
        ROOT s = ({full}, {each}) scan(y, start), dimensions={{{axis}}}, num_carries=1,
            is_associative=true, is_reverse={reverse}, to_apply=step"""
    check_kernel(entry, "scan", extra=step, threads=threads, parts=parts)


@pytest.mark.parametrize("direction", ["LT", "GT"])
@pytest.mark.parametrize(
    ("sizes", "axis", "threads", "last_launch"),
    [
        *[((3, 21), 1, None, "sort0"), ((1, 2), 1, None, "sort0"), ((67, 2), 0, 1, "sort27")],
        *[((37, 2), 0, 4, "rank"), ((2, 3001), 1, None, "rank")],
        *[((1101, 5), 1, None, "sort0"), ((9, 533), 0, None, "sort0")],
    ],
)
def test_a_sort_is_stable_within_and_across_tiles(sizes, axis, threads, last_launch, direction):
    before = f"""before {{
        a = s32[] parameter(0)
        b = s32[] parameter(1)
        x = f32[] parameter(2)
        y = f32[] parameter(3)
        ROOT r = pred[] compare(a, b), direction={direction}
    }}"""
    keys, values = f"s32{list(sizes)}", f"f32{list(sizes)}"
    entry = f"""
        k = {keys} parameter(0)
        v = {values} parameter(1)
        ROOT s = ({keys}, {values}) sort(k, v), dimensions={{{axis}}}, is_stable=true, to_apply=before"""
    assert check_kernel(entry, "sort", extra=before, threads=threads).plan.launches[-1].name == last_launch


def test_a_few_rows_side_by_side_are_cut_into_short_parts():
    x = np.random.default_rng(0).integers(-9, 9, (3001, 200), np.int32)
    c = xlab.explore(lambda x: x.cumsum(0), x, options=xlab.Options(target="h100"))
    plan = c.kernels[0].plan
    assert plan.parts > 1 and plan.span < MIN_TRIPS * plan.group_size * plan.unroll
    np.testing.assert_array_equal(c.run(x, on="simulator"), x.cumsum(0))


def test_many_short_rows_share_a_block():
    module = xlab.parse("""
        less { a = f32[] parameter(0)\n b = f32[] parameter(1)\n r = compare(a, b), direction=LT }
        x = f32[65536,7] parameter(0)
        s = sort(x), dimensions={1}, to_apply=less""")
    (launch,) = xlab.compile(module, xlab.Options(target="h100")).kernels[0].plan.launches
    assert (launch.blocks, launch.threads) == (2048, 128)
