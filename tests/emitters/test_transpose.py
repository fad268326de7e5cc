import pytest

from tests.emitters.check import check_kernel


def moved(type, sizes, order):
    return f"""
        x = {type}{list(sizes)} parameter(0)
        ROOT t = {type}{[sizes[n] for n in order]} transpose(x), dimensions={{{",".join(map(str, order))}}}"""


@pytest.mark.parametrize("type", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("sizes", "order"),
    [
        ((900, 700), (1, 0)),
        ((333, 1001), (1, 0)),
        ((20, 160, 170), (2, 1, 0)),
        ((6, 40, 50, 32), (0, 3, 1, 2)),
        ((70, 51, 53, 3), (3, 1, 2, 0)),
        ((4, 150, 161, 6), (3, 2, 1, 0)),
        ((600, 500, 2), (1, 0, 2)),
        ((2, 301, 333, 3), (0, 2, 1, 3)),
    ],
)
def test_a_tile_has_a_prologue_an_epilogue_and_a_side_output(sizes, order, type):
    before, after = f"{type}{list(sizes)}", f"{type}{[sizes[axis] for axis in order]}"
    entry = f"""
        x = {before} parameter(0)
        y = {after} parameter(1)
        side = {before} negate(x)
        moved = {after} transpose(side), dimensions={{{",".join(map(str, order))}}}
        z = {after} maximum(moved, y)
        ROOT both = ({after}, {before}) tuple(z, side)"""
    assert "st.shared" in check_kernel(entry, "transpose").ptx


@pytest.mark.parametrize(
    ("sizes", "order", "space"),
    [
        ((128, 56, 57, 3), (3, 1, 2, 0), (1, 56 * 57 * 3, 128)),
        ((3, 56, 57, 128), (3, 1, 2, 0), (1, 128, 56 * 57 * 3)),
        ((4, 200, 100, 4), (3, 2, 1, 0), (1, 400, 800)),
        ((64, 50, 3, 5, 4), (4, 3, 2, 1, 0), (50, 60, 64)),
        ((24, 7000, 4), (2, 1, 0), (1, 28000, 24)),
        ((20, 3000, 16), (0, 2, 1), (20, 16, 3000)),
    ],
)
def test_a_short_minor_axis_takes_in_its_neighbours(sizes, order, space):
    assert (
        tuple(size for _, size in check_kernel(moved("f32", sizes, order), "transpose").plan.space) == space
    )


@pytest.mark.parametrize(("type", "depth"), [("f32", 2), ("f32", 4), ("u8", 3), ("bf16", 8), ("f32", 3)])
def test_a_short_minor_axis_that_stays_is_carried_whole(type, depth):
    plan = check_kernel(moved(type, (401, 520, depth), (1, 0, 2)), "transpose").plan
    assert dict(plan.space) == {"batch": 1, "i": 520, "j": 401, "depth": depth}


def test_an_array_meets_its_own_transpose():
    entry = """
        x = f32[1000,1000] parameter(0)
        a = f32[1000,1000] abs(x)
        t = f32[1000,1000] transpose(a), dimensions={1,0}
        ROOT y = f32[1000,1000] subtract(a, t)"""
    check_kernel(entry, "transpose")


def test_a_transpose_that_keeps_the_minor_axis_needs_no_tile():
    entry = """
        x = f32[100,90,64] parameter(0)
        ROOT t = f32[90,100,64] transpose(x), dimensions={1,0,2}"""
    check_kernel(entry, "loop")


def test_elements_that_read_runs_of_their_own_take_narrower_vectors():
    """The byte of a pred asks for eight lanes, whose runs of `x` would give each thread its own line."""
    entry = """
        x = f32[760,8] parameter(0)
        keep = pred[760,760] parameter(1)
        zero = f32[] constant(0)
        wide = f32[760,760,8] broadcast(x), dimensions={1,2}
        sums = f32[760,760] reduce(wide, zero), dimensions={2}, to_apply=add_f32
        ones = f32[760,760] convert(keep)
        kept = f32[760,760] multiply(sums, ones)
        ROOT t = f32[760,760] transpose(kept), dimensions={1,0}"""
    assert check_kernel(entry, "transpose").plan.vector < 8
