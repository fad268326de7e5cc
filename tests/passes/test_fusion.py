import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlab
from tests.corpus import CASES, assert_close, case
from tests.emitters.check import draw, parse
from tests.random_modules import FAMILIES, assert_agree, random_inputs, random_module
from xlab.cost.graph import Region
from xlab.passes.fusion.groups import Grouping
from xlab.passes.fusion.moves import Moves
from xlab.record.decisions import Refusal


def compiled(entry, **options):
    module = parse(entry)
    compilation = xlab.compile(module, xlab.Options(**options))
    if sum(each.shape.bytes for each in module.entry) < 1 << 23:
        assert_close(compilation.run(*draw(module), on="simulator"), xlab.evaluate(module, *draw(module)))
    return compilation


def explore(function, *sizes, type="float32"):
    return xlab.explore(function, *(jax.ShapeDtypeStruct(each, type) for each in sizes))


def emitters(compilation):
    return [each.emitter for each in compilation.kernels]


def made(compilation):
    return [(each.move, each.producer) for each in compilation.decisions if each.fused]


def refused(compilation):
    return {each.producer: each.refusal for each in compilation.decisions if not each.fused}


CHAIN = """
    x = f32[64,64] parameter(0)
    e = f32[64,64] exponential(x)
    n = f32[64,64] sine(e)
    ROOT y = f32[64,64] tanh(n)"""


def test_a_producer_is_copied_into_users_of_different_sizes():
    compilation = compiled(
        """
        x = f32[4096] parameter(0)
        n = f32[4096] abs(x)
        a = f32[100] slice(n), slice={[0:100]}
        b = f32[200] slice(n), slice={[100:300]}
        ROOT both = (f32[100], f32[200]) tuple(a, b)""",
        disable_hlo_passes=["algsimp", "horizontal-fusion"],
    )
    (decision,) = [each for each in compilation.decisions if each.fused]
    assert (decision.move, decision.producer, decision.consumers) == ("copy", "n", ("a", "b"))
    assert decision.saved_us > 0 and emitters(compilation) == ["loop", "loop"]
    copies = [each for each in compilation.steps[-1].after.instructions() if each.opcode == "abs"]
    assert copies[0].name == "n" and copies[1].origin == copies[0].id


def test_a_producer_that_is_needed_elsewhere_becomes_an_extra_output():
    compilation = compiled(CHAIN.replace("ROOT ", "") + "\nROOT both = (f32[64,64], f32[64,64]) tuple(e, y)")
    assert ("merge", "e") in made(compilation) and emitters(compilation) == ["loop"]


def test_siblings_read_their_operand_once():
    compilation = compiled("""
        x = f32[64,512] parameter(0)
        zero = f32[] constant(0)
        low = f32[] constant(-inf)
        sum = f32[64] reduce(x, zero), dimensions={1}, to_apply=add_f32
        top = f32[64] reduce(x, low), dimensions={1}, to_apply=maximum_f32
        ROOT both = (f32[64], f32[64]) tuple(sum, top)""")
    assert made(compilation)[-1][0] == "siblings" and emitters(compilation) == ["row"]


def test_a_library_call_between_two_ops_is_a_cycle():
    compilation = compiled(
        """
        x = f32[64,64] parameter(0)
        e = f32[64,64] exponential(x)
        d = f32[64,64] dot(e, e), lhs_contracting_dims={1}, rhs_contracting_dims={0},
        operand_precision={highest,highest}
        ROOT y = f32[64,64] divide(e, d)""",
        library=["d"],
    )
    assert emitters(compilation) == ["loop", "library", "loop"]
    assert refused(compilation)["d"].rule == "library_call"


def test_a_column_sum_cannot_be_used_in_its_own_kernel():
    compilation = explore(lambda x: x / x.sum(0), (4096, 4096))
    assert emitters(compilation) == ["column", "loop"]
    assert [each.rule for each in refused(compilation).values()] == ["reduction_across_blocks"]


def test_a_row_sum_cannot_be_used_in_another_row():
    compilation = explore(lambda x: x / x.sum(1)[None, :], (4096, 4096))
    assert [each.rule for each in refused(compilation).values()] == ["reduction_read_elsewhere"]


def checked(function, *sizes):
    arrays = [np.random.default_rng(n).standard_normal(each, np.float32) for n, each in enumerate(sizes)]
    compilation = xlab.explore(function, *arrays)
    assert_close(compilation.run(*arrays, on="simulator"), function(*map(jnp.asarray, arrays)))
    return compilation


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 0, 1, 3), (2, 1, 0, 3)])
def test_a_row_sum_can_be_used_behind_a_transpose_of_the_rows(order):
    def function(x):
        y = jnp.exp(x.transpose(order) - x.max(3).transpose(order[:3])[..., None])
        return y / y.sum(3, keepdims=True)

    assert emitters(checked(function, (3, 4, 5, 201))) == ["row"]


def test_products_with_one_vector_share_a_kernel():
    compilation = checked(
        lambda x, a, b: (jnp.tanh(x @ a / 20), jnp.tanh(x @ b / 20)), (256,), (256, 64), (256, 64)
    )
    assert emitters(compilation) == ["column"]


def test_reductions_with_a_finishing_launch_are_batched():
    compilation = checked(
        lambda *xs: tuple(jnp.tanh(x.max(0) - 3) for x in xs), *[(2048, 64 * n) for n in (4, 5, 6, 7)]
    )
    (kernel,) = compilation.kernels
    assert (kernel.emitter, len(kernel.plan.launches)) == ("batch", 2)


def test_pairs_of_small_kernels_are_batched_only_if_they_recur():
    def layers(count, x):
        for _ in range(count):
            a, b = jax.lax.optimization_barrier((jnp.sin(x[:100]), jnp.cos(x[100:])))
            x = jax.lax.optimization_barrier(jnp.concatenate([b, a]))
        return x

    assert "batch" not in emitters(checked(lambda x: layers(2, x), (300,)))
    assert emitters(checked(lambda x: layers(4, x), (300,))).count("batch") == 4


def test_a_long_chain_is_not_recomputed_under_a_broadcast():
    def function(x, y):
        for n in range(125):
            x = jnp.abs(x) - n
        return x[:, None] + y

    compilation = explore(function, (32768,), (32768, 512))
    (refusal,) = refused(compilation).values()
    assert len(compilation.kernels) == 2 and refusal.rule == "not_faster" and refusal.actual > refusal.limit


def test_shifted_stencils_do_not_double_their_work_at_each_stage():
    def function(x):
        for _ in range(16):
            x = jnp.tanh(x[1:] + x[:-1])
        return x

    assert sum(each.plan.work.operations for each in explore(function, (1 << 24,)).kernels) < 16 * 60 << 24


def test_a_gather_multiply_sum_stores_nothing_between():
    shapes = [((50000, 256), "float32"), ((8192, 32), "int32"), ((8192, 32), "float32")]
    compilation = xlab.explore(
        lambda table, ids, w: (table[ids] * w[..., None]).sum(1),
        *(jax.ShapeDtypeStruct(*each) for each in shapes),
    )
    assert compilation.buffers.scratch_bytes < 8192 * 32 * 16


@pytest.mark.parametrize("sizes", [(16384, 4096), (100000, 24), (64, 20000), (8, 12, 333)])
def test_dependent_row_reductions_are_one_kernel(sizes):
    assert emitters(explore(jax.nn.softmax, sizes)) == ["row"]
    assert emitters(explore(jax.nn.standardize, sizes, type="bfloat16")) == ["row"]


def test_a_split_sends_the_producer_through_memory():
    compilation = compiled(CHAIN, split=[("e", "y")])
    assert len(compilation.kernels) == 2 and refused(compilation)["e"].rule == "split_on_request"


def test_a_split_needs_an_edge():
    with pytest.raises(xlab.InvalidInputError, match="'e' does not read 'y'"):
        compiled(CHAIN, split=[("y", "e")])


@pytest.mark.parametrize("name", ["batchnorm_relu", "gpt_forward", "conv_pool_grad", "sort_and_top_k"])
@pytest.mark.filterwarnings("ignore:.* cannot be fused with")
def test_forcing_a_refused_edge_gives_the_same_rule_or_the_same_time(name):
    compilation = xlab.compile(case(name).module())
    for decision in [each for each in compilation.decisions if not each.fused][:4]:
        other = compilation.what_if(fuse=[(decision.producer, decision.consumers[0])])
        forced = next(each for each in other.decisions if each.forced)
        if decision.refusal.rule == "not_faster":
            assert forced.fused and forced.fused_us == decision.fused_us
        else:
            assert forced.refusal.rule == decision.refusal.rule
        case(name).check(other.run(*case(name).inputs(), on="simulator"), tf32=True)


@pytest.mark.parametrize("program", CASES[::6], ids=str)
def test_replaying_the_decisions_only_ever_replaces_live_groups(program):
    dead = set()
    for decision in (each for each in xlab.compile(program.module()).decisions if each.fused):
        before, after = ({group.number for group in side} for side in (decision.before, decision.after))
        assert not before & dead
        dead |= before - after


def test_planning_work_grows_little_faster_than_a_chain(monkeypatch):
    def visits(length):
        lines = ["x0 = f32[4096] parameter(0)"] + [f"x{n + 1} = f32[4096] sine(x{n})" for n in range(length)]
        sizes, structure = [], Region.structure
        with monkeypatch.context() as patch:
            patch.setattr(
                Region, "structure", lambda self: sizes.append(len(self.members)) or structure(self)
            )
            xlab.compile(parse("\n".join(lines)))
        return sum(sizes)

    assert visits(800) < 20 * visits(100)


def test_a_value_that_a_whole_chain_reads_is_not_revisited_for_each_link(monkeypatch):
    def visits(length):
        lines = ["x = f32[64] parameter(0)", "y0 = f32[64] cosine(x)"]
        lines += [f"s{n} = f32[64] sine(y{n})  y{n + 1} = f32[64] add(s{n}, y0)" for n in range(length)]
        looks = []
        with monkeypatch.context() as patch:
            for name in ("users", "readers_near"):
                real = getattr(Grouping, name)
                patch.setattr(Grouping, name, lambda *x, real=real: looks.append(len(y := real(*x))) or y)
            xlab.compile(parse("\n".join(lines)))
        return sum(looks)

    assert visits(480) < 7 * visits(120)


def test_a_sum_of_many_terms_is_not_priced_with_them_all_for_each_one(monkeypatch):
    copies, copy = [], Moves.copy
    monkeypatch.setattr(Moves, "copy", lambda *arguments: copies.append(1) or copy(*arguments))
    x = np.zeros((256, 1024), "f")
    assert len(xlab.explore(lambda x: sum(jnp.roll(x, k, 0) for k in range(60)), x).kernels) == 1
    assert len(copies) < 3000


def test_chained_updates_grow_in_step():
    def size(count):
        def function(x, i):
            for n in range(count):
                x = x.at[i + n].set(x[i + n - 1] * 2)
            return x.sum()

        compilation = xlab.explore(function, x := np.arange(64, dtype="f"), i := np.int32(3))
        assert_close(compilation.run(x, i, on="simulator"), np.asarray(function(jnp.asarray(x), i)))
        return sum(len(each.llvm_ir or "") for each in compilation.kernels)

    assert size(32) < 2.5 * size(16) < 2.5**3 * size(4)


def test_small_independent_kernels_share_a_launch():
    def function(*arrays):
        return [(jnp.exp(x), x.sum(-1) if n % 2 else x + 1) for n, x in enumerate(arrays)]

    arrays = [np.random.default_rng(n).standard_normal((5 + n, 64), "f") for n in range(8)]
    compilation = xlab.explore(function, *arrays)
    assert emitters(compilation) == ["batch"]
    assert_close(compilation.run(*arrays, on="simulator"), function(*map(jnp.asarray, arrays)))


def test_a_batch_in_a_loop_still_updates_in_place():
    def function(xs):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h + x),) * 2, xs[0], xs)[1]

    compilation = xlab.explore(function, xs := np.random.default_rng(0).standard_normal((300, 512), "f"))
    assert any(each.emitter == "batch" and each.plan.in_place for each in compilation.kernels)
    assert_close(compilation.run(xs, on="simulator"), np.asarray(function(xs)))


@pytest.mark.parametrize("sizes", [(5, 4096), (300, 24), (7, 3, 333)])
def test_a_scan_along_a_row_shares_its_kernel_with_reductions_and_users(sizes):
    def function(x):
        running = jnp.cumsum(jax.nn.softmax(x), -1)
        return jnp.cumsum(running / running.sum(-1, keepdims=True), -1) - x

    compilation = xlab.explore(function, x := np.random.default_rng(0).standard_normal(sizes, "f"))
    assert emitters(compilation) == ["row"]
    assert_close(compilation.run(x, on="simulator"), np.asarray(function(x)))


def test_a_narrow_scan_does_not_round_as_it_goes():
    x = np.ones((2, 9000), jnp.bfloat16)
    result = xlab.explore(lambda x: jnp.cumsum(x, 1), x).run(x, on="simulator")
    np.testing.assert_array_equal(result[0], np.arange(1, 9001).astype(jnp.bfloat16))


@pytest.mark.parametrize("seed", [1099, 1106, 1108, 1145, *range(4)])
def test_random_modules_large_enough_for_vectors_and_batches(seed):
    slow = ("convolution", "dot", "sort", "top_k", "select_and_scatter", "map", "scan")
    families = [each for each in FAMILIES if each not in slow]
    module = random_module(seed, 10, sizes=(1, 3, 8, 16, 33, 40, 64), families=families)
    inputs = random_inputs(module, seed)
    result = xlab.compile(module, xlab.Options(strict_math=True)).run(*inputs, on="simulator")
    assert_agree(result, xlab.evaluate(module, *inputs))


def test_two_groups_are_too_far_apart_just_if_too_many_between_them_depend_on_the_first(monkeypatch):
    limit, between, answers = 5, Grouping.between, set()

    def checked(grouping, first, second):
        found, reached = between(grouping, first, second), {first}
        for each in grouping.in_order():
            if each.position < second.position and not reached.isdisjoint(grouping.producers(each)):
                reached.add(each)
        answers.add(is_far := isinstance(found, Refusal))
        assert is_far == (len(reached) - 1 > limit)
        return found

    def loss(weights, x):
        for each in weights:
            x = jax.nn.softmax(jnp.tanh(x @ each)) + x
        return x.sum()

    monkeypatch.setattr("xlab.passes.fusion.groups.MAX_BETWEEN", limit)
    monkeypatch.setattr("xlab.passes.fusion.moves.FAR_APART", 0)
    monkeypatch.setattr(Grouping, "between", checked)
    matrix = jax.ShapeDtypeStruct((256, 256), "float32")
    assert xlab.explore(jax.grad(loss), [matrix] * 4, matrix).failure is None
    assert answers == {False, True}
