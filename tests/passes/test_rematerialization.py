import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.corpus import case
from tests.passes.check import assert_same_results, module_of, run_passes
from xlab.passes.pipeline import MEMORY

SIZE = 4 * 1024
#: `kept` is idle while a, b and c run, and `x` is there to make it from.
IDLE = """
    x = f32[1024] parameter(0)
    half = f32[1024] negate(x)
    kept = f32[1024] exponential(half)
    a = f32[1024] tanh(kept)
    b = f32[1024] negate(a)
    c = f32[1024] add(a, b)
    d = f32[1] slice(c), slice={[0:1]}
    ROOT y = f32[1025] concatenate(kept, d), dimensions={0}
"""


def steps(**options):
    return {each.name: each for each in run_passes(module_of(IDLE), MEMORY, **options)}


def test_without_a_limit_or_under_it_nothing_is_recomputed():
    needed = steps()["buffer-assignment"].buffers.total_bytes
    assert not steps()["rematerialization"].changed
    assert not steps(memory_limit=needed)["rematerialization"].changed


def test_an_idle_array_is_made_again_along_with_its_input():
    limit = steps()["buffer-assignment"].buffers.total_bytes - SIZE // 2
    run = steps(memory_limit=limit)
    step = run["rematerialization"]
    assert run["buffer-assignment"].buffers.total_bytes <= limit
    assert [step.after.entry[id].opcode for event in step.events for id in event.new] == [
        "negate",
        "exponential",
    ]
    assert_same_results(step.before, step.after, exact=True)


def test_a_limit_that_cannot_be_met_is_reported():
    with pytest.warns(UserWarning, match="over the memory limit of 100 B"):
        assert steps(memory_limit=100)["rematerialization"].events[-1].rule == "limit_not_met"


def test_a_training_step_meets_a_limit_and_keeps_its_results():
    gpt = case("gpt_grad")
    buffers = xlab.compile(gpt.module()).buffers
    limit = buffers.total_bytes - 0.25 * buffers.scratch_bytes
    compiled = xlab.compile(gpt.module(), xlab.Options(memory_limit=limit))
    assert compiled.buffers.total_bytes <= limit
    gpt.check(compiled.run(*gpt.inputs(), on="simulator"))


@pytest.mark.filterwarnings("ignore:the program still needs")
@pytest.mark.parametrize(("type", "launches"), [("int32", 2), ("float32", 1)])
def test_a_scatter_of_floats_is_not_repeated_since_its_sum_may_vary(type, launches):
    def function(ids, x):
        kept = jnp.zeros(4096, type).at[ids].add(x)
        busy = jnp.sort(jnp.sort(jnp.tile(kept, 2)) * 3)
        return (kept + busy[4096]).max()

    arrays = np.zeros(8, "int32"), np.zeros(8, type)
    compiled = xlab.explore(function, *arrays, options=xlab.Options(memory_limit=1000))
    assert [each.emitter for each in compiled.kernels].count("scatter") == launches


def test_a_kernel_is_repeated_once_for_all_its_idle_results():
    text = """
        both {
            p = f32[1024] parameter(0)
            s = f32[1024] sine(p)
            c = f32[1024] cosine(p)
            ROOT r = (f32[1024], f32[1024]) tuple(s, c)
        }
        ENTRY main {
            x = f32[1024] parameter(0)
            pair = (f32[1024], f32[1024]) fusion(x), kind=kLoop, calls=both
            first = f32[1024] get-tuple-element(pair), index=0
            second = f32[1024] get-tuple-element(pair), index=1
            a = f32[1024] multiply(first, second)
            wide = f32[4,1024] broadcast(a), dimensions={1}
            b = f32[1,1] slice(wide), slice={[0:1], [0:1]}
            c = f32[1] bitcast(b)
            d = f32[1025] concatenate(first, c), dimensions={0}
            ROOT y = f32[2049] concatenate(second, d), dimensions={0}
        }"""
    needed = run_passes(module_of(text), MEMORY)[-1].buffers.total_bytes
    *_, step, last = run_passes(module_of(text), MEMORY, memory_limit=needed - 1.5 * SIZE)
    assert last.buffers.total_bytes <= needed - 1.5 * SIZE
    assert [each.opcode for each in step.after.entry].count("fusion") == 2
    assert_same_results(step.before, step.after, exact=True)


def test_under_a_limit_a_result_is_made_as_soon_as_that_frees_its_operand():
    text = """
        x = f32[1024] parameter(0)
        a = f32[1024] negate(x)
        b = f32[1024] tanh(a)
        wide = f32[400,1024] broadcast(b), dimensions={1}
        c = f32[400,1024] sine(wide)
        early = f32[1024] cosine(a)
        ROOT y = (f32[400,1024], f32[1024]) tuple(c, early)"""
    names = [each.name for each in run_passes(module_of(text), MEMORY, memory_limit=10**9)[-1].after.entry]
    assert names.index("early") < names.index("wide")
