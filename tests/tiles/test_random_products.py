"""Random products and convolutions agree with the HLO interpreter: after every tile pass, and as kernels."""

import itertools
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial

import pytest

import xlab
from tests.corpus import assert_close
from tests.emitters.check import PLACES, compile_kernel, draw, parse
from tests.emitters.products import aligned_product, on_tiles, random_convolution, random_dot, random_tuning
from xlab import tiles
from xlab.cost.targets import write_target
from xlab.runtime.card import default_target
from xlab.tiles import ops
from xlab.tiles.lowering.kernel import lower
from xlab.tiles.program import Shared

KINDS = {
    "dot": lambda seed: (*random_dot(seed), random_tuning(seed)),
    "convolution": lambda seed: (*random_convolution(seed), random_tuning(seed)),
    "aligned": aligned_product,
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def small_card(tmp_path_factory):
    """With two multiprocessors, even a small product's blocks are persistent."""
    path = tmp_path_factory.mktemp("targets") / "small.json"
    write_target(replace(default_target(), name="small", multiprocessors=2), path)
    return str(path)


def compiled(kind, seed, target, **wishes):
    """The compilation, its kernel, and a check of any function that should compute the same."""
    entry, tolerance, tuning = KINDS[kind](seed)
    module = parse(on_tiles(entry))
    compilation, kernel = compile_kernel(module, target=target, **tuning | wishes)
    assert kernel.emitter == "matmul"
    inputs = draw(module)
    wanted = xlab.evaluate(module, *inputs)
    return compilation, kernel, lambda run: assert_close(run(*inputs), wanted, tolerance)


@pytest.mark.parametrize("seed", range(24))
@each_kind
def test_after_every_pass_and_on_the_simulator(kind, seed, small_card):
    check_every_step(*compiled(kind, seed, small_card if seed % 2 else None))


def check_every_step(compilation, kernel, check):
    for program in [kernel.steps[0].before, *(each.after for each in kernel.steps if each.changed)]:
        check(lambda *inputs, program=program: tiles.evaluate(program, *inputs))
    check(lambda *inputs: compilation.run(*inputs, on="simulator"))

    last = tiles.parse(kernel.tile_ir)
    check(lambda *inputs: tiles.evaluate(last, *inputs))
    rings = [x for name, x in last.kernels[0].all(Shared).items() if name.startswith(("a_", "b_"))]
    assert max(each.stages for each in rings) == kernel.plan.schedule.stages


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(120))
@each_kind
def test_on_the_gpu(kind, seed, small_card):
    compilation, _, check = compiled(kind, seed, small_card if seed % 2 else None)
    check(lambda *inputs: compilation.run(*inputs, on="gpu"))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit's ptxas")
@pytest.mark.parametrize(("seed", "target"), list(enumerate(["t4", "a100", "l4", "h100", "b200"])))
@each_kind
def test_ptx_assembles(kind, seed, target, tmp_path):
    ptx = compiled(kind, seed, target)[1].ptx
    (tmp_path / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-O0", "-arch=" + re.search(r"^\.target (\w+)", ptx, re.MULTILINE)[1], "kernel.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


SIDES = """
a = bf16[528,320] parameter(0)
b = bf16[320,{n}] parameter(1)
x = {side}[528,{n}] parameter(2)
y = bf16[528,{n}] parameter(3)
p = bf16[528,{n}] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
narrow = bf16[528,{n}] convert(x)
scaled = bf16[528,{n}] multiply(p, narrow)
ROOT sum = bf16[528,{n}] add(scaled, y)
"""


@pytest.mark.parametrize(
    ("side", "n", "tuning"),
    [
        ("bf16", 128, {"tile": "128x128x64", "cluster": 1, "stages": 3}),
        ("f32", 104, {"tile": "128x128x64", "resident": 2, "stages": 2}),
        ("s8", 128, {"tile": "64x64x64", "cluster": 2}),
        ("bf16", 128, {"tile": "128x64x64", "rows": "n", "overlap": 1}),
    ],
)
def test_the_copy_engine_fetches_side_inputs_for_one_tile_after_another(side, n, tuning, small_card):
    module = parse(on_tiles(SIDES.format(side=side, n=n)))
    compilation, kernel = compile_kernel(module, target=small_card, epilogue="engine", parts=1, **tuning)
    assert kernel.plan.schedule.blocks
    assert set(re.findall(r"tensor_load\((\w+)_tiles", kernel.tile_ir)) == {"a", "b", "side", "side1"}
    inputs = draw(module)
    wanted = xlab.evaluate(module, *inputs)
    assert_close(tiles.evaluate(tiles.parse(kernel.tile_ir), *inputs), wanted, 1e-2)
    for place in PLACES:
        assert_close(compilation.run(*inputs, on=place), wanted, 1e-2)


def in_ping_pong(count, card):
    """The first random products that can have it: their operands are plain, and a block has several tiles."""
    wishes = {"tile": "64x64x64", "resident": 1, "overlap": 1}
    found = (compiled("aligned", seed, card, **wishes) for seed in range(1000, 1000 + 4 * count))
    chosen = [*itertools.islice((x for x in found if x[1].plan.schedule.consumers == 2), count)]
    assert len(chosen) == count
    return chosen


def test_ping_pong_after_every_pass_and_on_the_simulator(small_card):
    products = in_ping_pong(8, small_card)
    for each in products:
        check_every_step(*each)
    schedules = [kernel.plan.schedule for _, kernel, _ in products]
    assert {each.epilogue for each in schedules} == {"registers", "shared", "engine"}
    assert {each.rows for each in schedules} == {"m", "n"}
    assert {each.cluster for each in schedules} == {1, 2}


def test_stores_to_shared_memory_follow_a_barrier_in_each_turn(small_card):
    texts = [x.tile_ir for _, x, _ in in_ping_pong(20, small_card) if x.plan.schedule.epilogue == "shared"]
    assert texts and all(re.search(r"wait\(stored\[.*\n +barrier\(\)", each) for each in texts)


@pytest.mark.gpu
def test_ping_pong_on_the_gpu(small_card):
    for compilation, _, check in in_ping_pong(40, small_card):
        check(partial(compilation.run, on="gpu"))


@pytest.mark.parametrize("epilogue", ["shared", "engine"])
def test_a_consumer_passes_its_turn_once_all_its_threads_are_through(epilogue, small_card):
    """The simulator runs a warp's lanes together, so only compute-sanitizer sees this race."""
    module = parse(on_tiles(SIDES.format(side="bf16", n=64)))
    wishes = {"tile": "64x64x64", "parts": 1, "overlap": 1, "epilogue": epilogue}
    kernel = compile_kernel(module, target=small_card, **wishes)[1]
    assert kernel.plan.schedule.epilogue == epilogue
    assert re.search(r"barrier\(\)\n +arrive\(stored\[", kernel.tile_ir)


@pytest.mark.parametrize("epilogue", ["shared", "engine"])
def test_the_simulator_stops_a_consumer_that_stages_its_results_too_early(epilogue, small_card, monkeypatch):
    def without_the_wait(op):
        return () if isinstance(op, ops.Wait) and op.mbarrier.ring == "stored" else None

    def lower_hastily(code, kernel):
        lower(code, replace(kernel, body=ops.rewrite(kernel.body, without_the_wait)))

    monkeypatch.setattr("xlab.emitters.matmul.program.lower", lower_hastily)
    monkeypatch.setattr("xlab.emitters.kernel._GENERATORS", {})  # No other test may share its code.
    module = parse(on_tiles(SIDES.format(side="bf16", n=64)))
    wishes = {"tile": "64x64x64", "parts": 1, "overlap": 1, "epilogue": epilogue}
    compilation = compile_kernel(module, target=small_card, **wishes)[0]
    with pytest.raises(xlab.InternalError, match=r"wrote to byte \d+ of shared .* may still be reading it"):
        compilation.run(*draw(module), on="simulator")


def test_consumers_that_do_not_wait_their_turn_go_wrong(small_card):
    module = parse(on_tiles(SIDES.format(side="bf16", n=64)))
    wishes = {"tile": "64x64x64", "stages": 2, "parts": 1, "overlap": 1, "epilogue": "engine"}
    text = compile_kernel(module, target=small_card, **wishes)[1].tile_ir
    hasty, count = re.subn(r" +wait\(multiplied\[.*\n", "", text)
    assert count == 1
    inputs = draw(module)
    with pytest.raises((AssertionError, xlab.InvalidInputError)):
        assert_close(tiles.evaluate(tiles.parse(hasty), *inputs), xlab.evaluate(module, *inputs), 1e-2)
