"""The errors and times of chains of products, in xlab and in XLA. Needs a GPU.

    python -m benchmarks.chains [PATTERN]

It takes the attention and chained families, and `programs/spellings.py`. An error is ‖result − reference‖ /
‖reference‖, where the reference is the same program with every float in f64. For a result of integers, it
is the share that differ. The command fails if any of xlab's errors is more than twice XLA's.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

import xlab
from benchmarks.arguments import Parser
from benchmarks.arrays import draw
from benchmarks.programs import PROGRAMS
from benchmarks.programs.registry import Program
from benchmarks.programs.spellings import SPELLINGS
from benchmarks.timeline import times
from xlab.runtime.arrays import take
from xlab.runtime.trees import flatten

#: Rows as long as in the timed programs, and so few that the reference fits on a card.
_FEWER_ROWS = {
    "causal_attention": (1, 16, 2048, 64),
    "attention_128": (1, 4096, 4, 4, 128),
    "attention_grad": (1, 2048, 16, 16, 64),
    "window_attention": (1, 8192, 2, 1, 128),
    "softcap_alibi_attention": (1, 4096, 4, 4, 64),
    "padded_attention": (16, 577, 12, 12, 64),
    "long_decode_attention": (65536, 32, 8, 128),
    "narrow_mlp": (524288, 64),
    "nearest_distance": (1024, 65536, 128),
    "linear_cross_entropy": (2048, 512, 50304),
    "project_and_norm": (131072, 256),
}
CHAINS = {name: replace(PROGRAMS[name], large=size) for name, size in _FEWER_ROWS.items()} | SPELLINGS


def in_f64(jaxpr: core.Jaxpr, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    """Whatever is computed from an f64 value stays in f64. Masks and random numbers are the program's own."""
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(each: Any) -> Any:
        return jnp.asarray(each.val, each.aval.dtype) if isinstance(each, core.Literal) else values[each]

    for equation in jaxpr.eqns:
        operands, parameters = list(map(read, equation.invars)), dict(equation.params)
        if called := parameters.get("jaxpr") or parameters.get("call_jaxpr"):
            results = in_f64(called.jaxpr, called.consts, *operands)
        else:
            if any(each.dtype == np.float64 for each in operands):
                operands = list(map(_widened, operands))
                parameters = {name: _widened_parameter(name, each) for name, each in parameters.items()}
            if equation.primitive is jax.lax.scatter_add_p:  # Its combiner is typed, so it is traced anew.
                results = jax.lax.scatter_add(*operands, parameters["dimension_numbers"])
            else:
                results = equation.primitive.bind(*operands, **parameters)
        values.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
    return list(map(read, jaxpr.outvars))


def _widened(x: jax.Array) -> jax.Array:
    return x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _widened_parameter(name: str, value: Any) -> Any:
    if name in ("new_dtype", "preferred_element_type") and value and jnp.issubdtype(value, jnp.floating):
        return np.dtype(np.float64)
    return None if name == "precision" else value


def reference(program: Program, inputs: Sequence[jax.Array]) -> list[np.ndarray]:
    traced = jax.make_jaxpr(program.fn)(*inputs)
    with jax.enable_x64(True):
        wide = jax.jit(lambda *x: in_f64(traced.jaxpr, traced.consts, *map(_widened, x)))
        return list(map(np.asarray, wide(*inputs)))


def error(got: np.ndarray, wanted: np.ndarray) -> float:
    if wanted.dtype != np.float64:
        return float(np.mean(got != wanted))
    return float(np.linalg.norm(got.astype(np.float64) - wanted) / np.linalg.norm(wanted))


def is_close_enough(ours: float, theirs: float, result: np.ndarray) -> bool:
    """One number's error can be small by luck, so it may also be a few units in its last place."""
    return ours <= max(2 * theirs, 4 * float(jnp.finfo(result.dtype).eps) if result.size == 1 else 0)


def check(name: str, timed: bool) -> bool:
    import cupy

    program = CHAINS[name]
    inputs = [draw(arg, seed) for seed, arg in enumerate(program.args(*program.large))]
    compiled, by_xla = xlab.compile(xlab.trace(program.fn, *inputs)), partial(jax.jit(program.fn), *inputs)
    by_xlab = partial(compiled.run, *take(jax.block_until_ready(inputs)), on="gpu")
    ours, theirs = [each.get() for each in flatten(by_xlab())], map(np.asarray, jax.tree.leaves(by_xla()))
    results = zip(ours, theirs, reference(program, inputs), strict=True)
    errors = [(error(got, wanted), error(other, wanted), got) for got, other, wanted in results]
    speed = ""
    if timed:
        our_us = times(by_xlab, lambda _: cupy.cuda.runtime.deviceSynchronize())["us"]
        speed = f"{our_us:,.0f}/{times(by_xla, jax.block_until_ready)['us']:,.0f}"
    cells = (f"{x:.1e}/{y:.1e}" + " TOO LARGE" * (not is_close_enough(x, y, got)) for x, y, got in errors)
    chains = sum(each.emitter == "chain" for each in compiled.kernels)
    print(f"{name:<30}{chains:>7}{speed:>14}  ", *cells, flush=True)
    return all(is_close_enough(*each) for each in errors)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="take only the programs whose names match")
    parser.add_argument("--untimed", action="store_true", help="give the errors alone")
    asked = parser.parse_args()
    parser.require_gpu()
    if not (names := [name for name in CHAINS if re.search(asked.pattern, name)]):
        parser.error(f"no name matches. The programs are {', '.join(CHAINS)}.")
    print(f"{'Pairs are xlab/XLA':<30}{'chains':>7}{'µs':>14}   error of each result")
    if failed := [name for name in names if not check(name, not asked.untimed)]:
        raise SystemExit(f"more than twice XLA's error: {', '.join(failed)}")


if __name__ == "__main__":
    main()
