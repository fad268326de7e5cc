import pytest

import xlab
from xlab.cost.targets import find_target
from xlab.emitters.matmul.model import least_us
from xlab.emitters.matmul.search import best_schedule, schedules
from xlab.emitters.matmul.specialized import promising_schedules, specialized_schedules
from xlab.hlo.tuning import NO_TUNING, Tuning

H100 = find_target("h100")
PROGRAM = """
ENTRY main {{
    a = {type}[{m},{k}] parameter(0)
    b = bf16[{k},{n}] parameter(1)
    c = bf16[{m},{n}] parameter(2)
    wide = bf16[{m},{k}] convert(a)
    product = bf16[{m},{n}] dot(wide, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    ROOT result = bf16[{m},{n}] {epilogue}
}}
"""


@pytest.mark.parametrize(("type", "epilogue"), [("bf16", "maximum(product, c)"), ("s8", "negate(product)")])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(4096, 4096, 4096), (200704, 64, 256), (64, 256, 65536), (16, 8192, 2048)]
)
def test_the_lower_bound_discards_schedules_but_never_the_best(m, n, k, type, epilogue):
    module = xlab.parse(PROGRAM.format(m=m, n=n, k=k, type=type, epilogue=epilogue))
    kernels = xlab.compile(module, xlab.Options(target="h100", matmul=["product"])).kernels
    (problem,) = (each.plan.problem for each in kernels if each.emitter == "matmul")
    every = [*specialized_schedules(problem, H100, NO_TUNING)]
    assert all(least_us(problem, H100, each.schedule) <= each.predicted_us for each in every)
    assert 0 < len([*promising_schedules(problem, H100, NO_TUNING)]) < len(every)
    for tuning in (NO_TUNING, Tuning(parts=2), Tuning(loads="threads"), Tuning(tile="7x7x7")):
        assert best_schedule(problem, H100, tuning) == schedules(problem, H100, tuning)[0]


def chosen(m, n, k, epilogue):
    module = xlab.parse(PROGRAM.format(m=m, n=n, k=k, type="bf16", epilogue=epilogue))
    (kernel,) = xlab.compile(module, xlab.Options(target="h100", matmul=["product"])).kernels
    return kernel.plan.schedule


def test_consumers_take_turns_where_the_epilogue_is_long_beside_the_product():
    assert chosen(8192, 3072, 768, "tanh(product)").consumers == 2
    assert chosen(8192, 4096, 8192, "tanh(product)").consumers == 1


def test_a_narrow_result_lies_along_the_accumulators_rows():
    schedule = chosen(131072, 128, 2048, "negate(product)")
    assert schedule.rows == "n" and schedule.m > schedule.n
