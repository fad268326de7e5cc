"""A chain is a decision like any other: `why` explains it, and a what-if or the autotuner changes it."""

import jax
import numpy as np
import pytest

import xlab
from tests.emitters.chains import errors, normal, slow_memory
from tests.views.chains import attention, chains, compiled, gradient, mlp, products
from xlab import tiles
from xlab.hlo.canonical import isolate
from xlab.tuning.search_space import candidate_plans, tuned_module


def edges(history):
    entry = next(each for each in history.steps if each.name == "priority-fusion").before.entry
    return [(x.name, each.name) for each in entry for x in entry.operands(each) if x.opcode != "parameter"]


def test_a_split_of_any_edge_undoes_the_move_and_a_fuse_takes_it_back():
    c = compiled()
    for edge in edges(c)[::3]:
        assert c.why(*edge).fused
        split = c.what_if(split=[edge])
        assert not chains(split) and not split.why(*edge).fused
    assert [each.emitter for each in split.what_if(fuse=[edge]).kernels] == ["chain"]


@pytest.mark.parametrize(
    "c", [gradient, lambda: compiled(heads=1, rows=2048, columns=131072)], ids=["gradient", "long"]
)
def test_a_split_between_the_products_stores_the_scores(c):
    c = c()
    first, *_, last = (
        each for each in products(c) if each in (c.decisions[0].producer, *c.decisions[0].consumers)
    )
    assert c.why(first, last).unfused_us == c.decisions[0].unfused_us
    for edge in ((first, last), next(each for each in edges(c) if each[0].startswith("exp"))):
        assert c.what_if(split=[edge]).buffers.peak_bytes > 2 * c.buffers.peak_bytes


def test_a_what_if_elsewhere_keeps_the_chain_s_steps():
    c = gradient()
    refused = next(each for each in c.decisions if each.refusal and each.producer in products(c))
    variant = c.what_if(split=[(refused.producer, refused.consumers[0])])
    shared = [a.name for a, b in zip(c.steps, variant.steps, strict=False) if a is b]
    assert "skip-tiles" in shared


def test_a_wide_hidden_layer_is_refused_with_both_times():
    c = mlp(8192, 1024, 4096)
    between = c.rows("edges")[0]
    for why in (c.why(*products(c)), c.why(between["producer"], between["consumer"])):
        assert why.rule == "too_wide" and why.fused_us > why.unfused_us > 0


def test_a_small_chain_is_made_on_request():
    c = compiled(heads=1, rows=64, columns=128)
    forced = c.what_if(fuse=[tuple(products(c))])
    assert not chains(c) and len(chains(forced)) == 1
    assert forced.why(*products(c)).fused
    assert not chains(c.what_if(fuse=[next(each for each in edges(c) if each[0].startswith("exp"))]))


@pytest.mark.parametrize(("rule", "loops"), [("factor-out", 2), ("running-maximum", 2), ("skip-tiles", 1)])
def test_each_rule_is_switched_off_by_its_name(rule, loops):
    chain = chains(compiled().what_if(disable_hlo_passes=[rule]))[0].plan.chain
    assert (len(chain.loops), chain.mask is None) == (loops, rule == "skip-tiles")


def test_a_product_that_is_given_a_kernel_leaves_its_chain():
    c = compiled()
    for asked in ({"library": products(c)[:1]}, {"matmul": products(c)[1:]}):
        assert not chains(variant := c.what_if(**asked))
        assert not any(each.marks.emitter == "chain" for each in variant.steps[-1].after.instructions())


def test_a_what_if_gives_one_of_a_chain_s_kernels_another_tile():
    c = gradient()
    kernel = chains(c)[1]
    variant = c.what_if(tuning={kernel: {"tile": "192x32x64", "stages": 2}})
    before, after = ([(x.plan.schedule.m, x.plan.schedule.n) for x in chains(each)] for each in (c, variant))
    assert after == [before[0], (192, 32), before[2]] != before
    assert chains(variant)[1].plan.schedule.stages == 2
    for wishes, possible in (
        ({"tile": "100x64x64"}, "tile .*128x64x64"),
        ({"stages": 7}, "stages 2, 3 and 4"),
    ):
        with pytest.raises(xlab.InvalidInputError, match=f"whose kernel can have {possible}"):
            c.what_if(tuning={kernel: wishes})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    function, arguments = attention(), normal(0, jax.numpy.bfloat16, (1, 70, 16), *[(1, 272, 16)] * 2)
    options = xlab.Options(target=slow_memory(tmp_path_factory.mktemp("cards")))
    c = xlab.explore(lambda q, k, v: function(q, k, v, None), *arguments, options=options)
    (kernel,) = c.kernels
    alone = isolate(kernel.module, kernel.module.entry, kernel.instruction)
    passed = [arguments[each.op.number] for each in kernel.module.entry.operands(kernel.instruction)]
    return c, alone, passed, lambda result: max(errors(result, lambda *x: function(*x, None), arguments))


def test_every_tuning_is_a_plan_of_its_own_and_is_right(small):
    c, alone, passed, error = small
    plans = candidate_plans(alone, c._context.target)
    assert len({each.launches for each in plans.values()}) > 3
    for tuning, plan in plans.items():
        tuned = xlab.compile(tuned_module(alone, tuning), c.options)
        assert tuned.kernels[0].plan.launches == plan.launches
        assert error(tiles.evaluate(tuned.kernels[0].steps[-1].after, *map(np.asarray, passed))) < 0.01


def test_the_tile_interpreter_gives_the_result_after_every_step(small):
    c, _, passed, error = small
    steps = c.kernels[0].steps
    for program in (steps[0].before, *(each.after for each in steps if each.changed)):
        assert error(tiles.evaluate(tiles.parse(str(program)), *map(np.asarray, passed))) < 0.01


def test_a_chain_reads_what_the_one_before_it_has_rearranged():
    def layer(q, k, v, w):
        mixed = jax.nn.softmax(q @ k.mT) @ v
        return jax.nn.relu(mixed.swapaxes(0, 1).reshape(20, 32) @ w) @ w

    arguments = [
        x / 4 for x in normal(0, jax.numpy.bfloat16, (2, 20, 16), (2, 40, 16), (2, 40, 16), (32, 32))
    ]
    c = xlab.explore(layer, *arguments, options=xlab.Options(force_chains=True))
    assert [each.emitter for each in c.kernels] == ["chain", "chain"]
    assert max(errors(c.run(*arguments), layer, arguments)) < 0.01
