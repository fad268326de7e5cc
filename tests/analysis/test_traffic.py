import pytest

import xlab
from xlab.analysis.traffic import touched_bytes

ADD = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }"
ROWS = "x = f32[100,10] parameter(0)\n i = s32[3,1] parameter(1)\n"
GATHER = (
    "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,10}"
)
SCATTER = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1, to_apply=add"
)
UPDATES = "u = f32[3,10] parameter(2)\n"
BODIES = {
    "gather through elementwise": (
        f"{ROWS} e = f32[100,10] exponential(x)\n g = f32[3,10] gather(e, i), {GATHER}",
        (120 + 12, 120),
    ),
    "gather of an output": (
        f"{ROWS} e = f32[100,10] exponential(x)\n g = f32[3,10] gather(e, i), {GATHER}\n t = tuple(e, g)",
        (4000 + 12, 4000 + 120),
    ),
    "scatter in place": (
        f"{ROWS}{UPDATES} s = f32[100,10] scatter(x, i, u), {SCATTER}",
        (120 + 12 + 120, 120),
    ),
    "scatter into a computed array": (
        f"{ROWS}{UPDATES} n = f32[100,10] negate(x)\n s = f32[100,10] scatter(n, i, u), {SCATTER}",
        (4000 + 12 + 120, 4000),
    ),
    "slice of a reduction": (
        "x = f32[100,10] parameter(0)\n z = f32[] constant(0)\n"
        "r = f32[10] reduce(x, z), dimensions={0}, to_apply=add\n s = f32[9] slice(r), slice={[0:9]}",
        (4000, 36),
    ),
    "broadcast": ("x = f32[10] parameter(0)\n b = f32[100,10] broadcast(x), dimensions={1}", (40, 4000)),
}


@pytest.mark.parametrize(("body", "expected"), BODIES.values(), ids=BODIES)
def test_only_what_is_wanted_is_read_and_written(body, expected):
    assert touched_bytes(xlab.parse(f"{ADD}\nENTRY main {{\n{body}\n}}").entry) == expected
