"""The runtime on a real card. All of it is skipped where there is none."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import xlab
from tests.corpus import CASES, assert_close, case
from tests.passes.check import arguments_for, assert_identical, module_of
from tests.passes.control_flow import AS_WRITTEN, loop, random_program
from xlab.runtime.card import attached_card

pytestmark = pytest.mark.gpu

DOUBLE = "x = {0} parameter(0)\n ROOT y = {0} add(x, x)"
UPDATE = """
    x = f32[64] parameter(0)
    u = f32[64] parameter(1)
    part = f32[8] slice(u), slice={[0:8]}
    i = s32[] constant(4)
    ROOT y = f32[64] dynamic-update-slice(x, part, i)
"""


@pytest.fixture
def cupy():
    import cupy

    return cupy


def compiled(text, **options):
    return xlab.compile(module_of(text), xlab.Options(**options))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_gpu_gives_xlas_results(case):
    case.check(xlab.compile(case.module()).run(*case.inputs(), on="gpu"), tf32=True)


@pytest.mark.parametrize("seed", range(4))
def test_random_control_flow(seed):
    program = compiled(random_program(seed), disable_hlo_passes=AS_WRITTEN)
    arguments = arguments_for(module := program.steps[0].before)
    assert_identical(program.run(*arguments, on="gpu"), xlab.evaluate(module, *arguments))


def test_a_counted_loop_too_long_for_one_graph():
    program = compiled(loop(["s32[8]", "s32[8]"], "c = s32[8] add(a, b)", "c, b", trips=12_000))
    one = np.ones(8, np.int32)
    np.testing.assert_array_equal(program.run(one, one)[1], -12_001 * one)


def test_the_default_target_is_the_card():
    card = attached_card("this test")
    assert card.target.compute_capability <= card.compute_capability
    assert compiled(DOUBLE.format("f32[4]")).profile().target == card.target.label


@pytest.mark.parametrize(("operand", "result"), [("f32",) * 2, ("f64",) * 2, ("bf16",) * 2, ("f16", "f32")])
@pytest.mark.parametrize(
    ("lhs", "rhs", "out", "axes"),
    [
        ("33,64", "64,17", "33,17", "lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
        ("64,33", "17,64", "33,17", "lhs_contracting_dims={0}, rhs_contracting_dims={1}"),
        ("64", "17,64", "17", "lhs_contracting_dims={0}, rhs_contracting_dims={1}"),
        (
            "40,3,64", "24,3,64", "3,40,24",
            "lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={2}",
        ),
    ],
)  # fmt: skip
def test_library_products(operand, result, lhs, rhs, out, axes):
    module = module_of(
        f"a = {operand}[{lhs}] parameter(0)\n b = {operand}[{rhs}] parameter(1)\n"
        f"ROOT c = {result}[{out}] dot(a, b), {axes}"
    )
    program = xlab.compile(module, xlab.Options(disable_hlo_passes=["simplification"]))
    assert "library" in [each.emitter for each in program.kernels]
    arguments = arguments_for(module)
    assert_close(program.run(*arguments), xlab.evaluate(module, *arguments), 5e-3)


@pytest.mark.parametrize(
    ("precision", "options"), [(", operand_precision={highest,highest}", {}), ("", {"strict_math": True})]
)
def test_tf32_can_be_ruled_out(precision, options):
    text = "a = f32[256,256] parameter(0)\n ROOT c = f32[256,256] dot(a, a), lhs_contracting_dims={1}, "
    a = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    result = compiled(text + "rhs_contracting_dims={0}" + precision, **options).run(a)
    assert_close(result, (a.astype(float) @ a.astype(float)).astype(np.float32), 5e-6)


def test_a_returned_array_is_never_overwritten(cupy):
    program = compiled(DOUBLE.format("f32[1000]"))
    results = [program.run(cupy.asarray(np.full(1000, n, np.float32))) for n in range(40)]
    assert all(isinstance(each, cupy.ndarray) for each in results)
    assert [float(each.get()[-1]) for each in results] == [2.0 * n for n in range(40)]


def test_a_loop_of_runs_settles_on_a_few_graphs(cupy, monkeypatch):
    adam, card, captures = case("clipped_adam_many"), attached_card("this test"), []
    program, inputs, capture = (
        xlab.compile(adam.module()),
        list(map(cupy.asarray, adam.inputs())),
        card.capture,
    )
    monkeypatch.setattr(card, "capture", lambda enqueue: captures.append(1) or capture(enqueue))
    for _ in range(30):
        results = program.run(*inputs)
    assert len(captures) <= 4
    adam.check(tuple(each.get() for each in results))


def test_strided_and_misaligned_arguments(cupy):
    host = np.arange(129, dtype=np.float32)
    program, device = compiled(DOUBLE.format("f32[64]")), cupy.asarray(host)
    for view in (slice(1, 65), slice(0, 128, 2)):
        np.testing.assert_array_equal(program.run(device[view]).get(), 2 * host[view])


@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", "bfloat16"), ("f8e4m3fn", "float8_e4m3fn"), ("s4", "int4")]
)
def test_narrow_types_stay_on_the_gpu(cupy, name, dtype):
    host = np.arange(-3, 4).astype(getattr(ml_dtypes, dtype))
    device = cupy.asarray(host.view(np.uint8)).view(host.dtype)
    result = compiled(DOUBLE.format(f"{name}[7]")).run(device)
    assert result.dtype == host.dtype
    np.testing.assert_array_equal(result.get().astype(int), 2 * np.arange(-3, 4))


def test_empty_arrays(cupy):
    assert compiled(DOUBLE.format("f32[0,3]")).run(cupy.empty((0, 3), np.float32)).shape == (0, 3)


def test_only_a_donated_argument_is_overwritten(cupy):
    x, u = cupy.asarray(np.zeros(64, np.float32)), cupy.asarray(np.ones(64, np.float32))
    assert compiled(UPDATE).run(x, u).get().sum() == 8 and not x.get().any()
    donating = compiled(UPDATE, donate_argnums=[0])
    donating.profile(x, u)
    assert not x.get().any()
    assert donating.run(u, u).data.ptr != u.data.ptr
    assert donating.run(x, u).data.ptr == x.data.ptr


def test_runs_follow_the_current_stream(cupy):
    softmax = case("softmax")
    program = xlab.compile(softmax.module())
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null):
        with stream:
            softmax.check(program.run(*map(cupy.asarray, softmax.inputs())).get())


def test_a_first_run_leaves_the_current_stream_as_it_was(cupy):
    stream = cupy.cuda.Stream().use()
    try:
        assert compiled(DOUBLE.format("f32[]")).run(1.5) == 3
        assert cupy.cuda.get_current_stream() == stream
    finally:
        cupy.cuda.Stream.null.use()


def test_overlapping_launches_see_each_others_results():
    """Each step reads elements that other blocks wrote, into a buffer that the step before it read."""
    steps = (
        f"r{n} = s32[300000] reverse(x{n}), dimensions={{0}}\n a{n} = s32[300000] add(r{n}, i)\n"
        f"x{n + 1} = s32[300000] opt-barrier(a{n})"
        for n in range(101)
    )
    program = compiled(
        "x0 = s32[300000] parameter(0)\n i = s32[300000] iota(), iota_dimension=0\n" + "\n".join(steps)
    )
    for seed in range(20):
        x = np.random.default_rng(seed).integers(0, 1000, 300_000, np.int32)
        assert np.array_equal(program.run(x), x[::-1] + np.arange(300_000) + 50 * 299_999)
    loaded = program._runnable().on_gpu("testing")
    assert len(loaded.waiting) == (101 if loaded.card.compute_capability >= 90 else 0)


def test_pytorch_tensors(cupy):
    torch = pytest.importorskip("torch")
    for name, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16), ("f8e5m2", torch.float8_e5m2)):
        x = torch.arange(4.0, device="cuda", requires_grad=True).to(dtype)
        result = compiled(DOUBLE.format(f"{name}[4]")).run(x)
        assert isinstance(result, cupy.ndarray) and result.get().astype(float).tolist() == [0, 2, 4, 6]


def test_jax_arrays():
    """In a process of its own, because the suite keeps JAX on the CPU."""
    script = """if True:
        import cupy, jax, jax.numpy as jnp, numpy as np, xlab
        if jax.default_backend() != "gpu":
            raise SystemExit(77)
        for dtype in (jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn, jnp.int4):
            x = jax.device_put(np.arange(-3, 4).astype(dtype))
            result = xlab.explore(lambda x: x.astype(jnp.float32) * 2, x).run(x)
            assert isinstance(result, cupy.ndarray) and result.get().tolist() == list(range(-6, 8, 2)), dtype

        # Later calls go by addresses, which must follow new arrays, other layouts and unfinished work.
        from jax.experimental.layout import Format, Layout
        w, slow = jnp.ones((512, 512)), jax.jit(lambda w, n: jnp.linalg.matrix_power(w / 512, 255) * 512 * n)
        add, ramp = xlab.explore(jnp.add, w, w), jnp.arange(512.0**2).reshape(512, 512)
        for n in range(20):
            with cupy.cuda.Stream(non_blocking=True):
                assert (add(slow(w, n), w).get() == n + 1).all(), n
        by_columns = jax.device_put(ramp, Format(Layout((1, 0)), ramp.sharding))
        for x in (ramp, by_columns, by_columns, cupy.asarray(ramp), ramp, ramp):
            assert (add(x, w).get() == np.asarray(ramp) + 1).all()
        ramp.delete()
        try:
            add(ramp, w)
        except xlab.InvalidInputError as error:
            assert "deleted" in str(error)
        else:
            raise SystemExit(1)

        x, step = jnp.zeros(64), jnp.ones(8)
        same_memory = cupy.from_dlpack(x)
        update = xlab.explore(lambda x, u: x.at[4:12].set(u), x, step, donate_argnums=0)
        assert update.run(x, step).get().sum() == 8 and x.is_deleted() and not step.is_deleted()
        assert not same_memory.get().any()
        try:
            update.run(x, step)
        except xlab.InvalidInputError as error:
            assert "deleted" in str(error)
        else:
            raise SystemExit(1)
    """
    environment = os.environ | {"JAX_PLATFORMS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    status = subprocess.run([sys.executable, "-c", script], env=environment, check=False).returncode
    if status == 77:
        pytest.skip("JAX has no GPU back end here")
    assert status == 0


def test_running_out_of_memory_says_how_much_and_leaves_the_card_usable():
    huge = compiled("x = f32[] parameter(0)\n ROOT y = f32[1000000,250000] broadcast(x), dimensions={}")
    with pytest.raises(xlab.DeviceError, match=r"out of GPU memory: this program needs 1000\.0 GB"):
        huge.run(1.0)
    assert compiled(DOUBLE.format("f32[]")).run(1.5) == 3


def test_a_limit_on_the_pool_is_named_when_it_is_the_cause():
    import cupy

    large = compiled("x = f32[] parameter(0)\n ROOT y = f32[1000,250000] broadcast(x), dimensions={}")
    cupy.get_default_memory_pool().set_limit(5 * 10**8)
    try:
        with pytest.raises(xlab.DeviceError, match=r"pool is limited to 500\.0 MB"):
            large.run(1.0)
    finally:
        cupy.get_default_memory_pool().set_limit(0)


def test_a_profile_shows_no_flattery_from_the_cache():
    """Half of the L2 cache is read, which a warm run would do several times faster than memory allows."""
    card = attached_card("this test")
    rows = card.l2_bytes // 2 // 4096
    text = f"x = f32[{rows},1024] parameter(0)\n z = f32[] constant(0)\n"
    profile = compiled(text + f"ROOT y = f32[{rows}] reduce(x, z), dimensions={{1}}, to_apply=sum").profile()
    print(profile)
    assert profile.card == card.name
    assert profile.measured_us > 0.7 * rows * 4096 / card.target.bytes_per_us


@pytest.mark.parametrize("name", ["lstm", "branches_and_while", "embedding_grad"])
def test_profiles_count_launches_and_leave_the_program_working(name):
    example = case(name)
    program = xlab.compile(example.module())
    profile = program.profile(*example.inputs())
    print(profile)
    assert [each.name for each in profile] == [each.name for each in program.kernels]
    assert all((each.measured_us is None) == (each.calls == 0) for each in profile)
    if name == "lstm":
        products = (each for each in profile if each.emitter in ("library", "matmul"))
        assert sum(each.calls for each in products) == len(example.inputs()[0])
    assert profile.program_us > 0 and program.profile().program_us > 0
    example.check(program.run(*example.inputs()), tf32=True)


def test_bisect_finds_nothing_wrong_on_the_gpu():
    layernorm = case("layernorm_grad")
    assert xlab.compile(layernorm.module()).bisect(*layernorm.inputs(), on="gpu") is None


@pytest.mark.parametrize("name", ["clipped_adam_many", "jacobi", "layernorm_grad"])
def test_a_run_copies_no_argument_and_allocates_only_its_outputs(cupy, name):
    program, inputs = xlab.compile(case(name).module()), list(map(cupy.asarray, case(name).inputs()))
    program.run(*inputs)
    sizes, allocate = [], cupy.cuda.get_allocator()
    with cupy.cuda.using_allocator(lambda size: sizes.append(size) or allocate(size)):
        results = program.run(*inputs)
    outputs = results if isinstance(results, tuple) else [results]
    assert sum(sizes) == sum(each.nbytes + -each.nbytes % 512 for each in outputs)  # CuPy's pool rounds up
    assert not any(each.emitter == "memcpy" for each in program.kernels)
