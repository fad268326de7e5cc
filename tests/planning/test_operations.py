import pytest

import xlab
from xlab.planning.graph import Graph
from xlab.planning.targets import DEFAULT_TARGET


@pytest.mark.parametrize(
    ("type", "lines", "slots"),
    [
        ("f32", "p = multiply(x, x)\n s = add(p, x)", 1),
        ("f32", "p = multiply(x, x)\n q = multiply(x, p)\n r = multiply(x, x)\n s = subtract(q, r)", 3),
        ("f32", "p = multiply(x, x)\n s = add(p, x)\n t = maximum(s, p)", 3),
        ("s32", "p = multiply(x, x)\n s = add(p, x)", 2),
    ],
    ids=["contracted", "one of two products", "product used twice", "integers"],
)
def test_a_product_and_the_only_add_that_uses_it_take_one_slot(type, lines, slots):
    module = xlab.parse(f"x = {type}[8] parameter(0)\n{lines}")
    assert (
        sum(each.slots for each in Graph(module.computations, module.entry, DEFAULT_TARGET).values()) == slots
    )
