"""xlab's collectives and scratch beside XLA's, for the programs of `programs/sharded.py`. Needs no GPU.

python -m benchmarks.sharded [--devices 512 | --results FILE]
"""

import time

import jax
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xlab
from benchmarks.arguments import Parser, positive
from benchmarks.programs import PROGRAMS
from benchmarks.programs.sharded import SHARDED, draw, like

#: At n = 128, XLA's result bytes in collectives and its scratch bytes, on one device: JAX 0.11.2 for an H100.
XLA = {
    "data_parallel": (402_653_184, 285_215_504),
    "tensor_parallel": (671_088_640, 1_073_742_096),
    "fully_sharded": (452_984_832, 855_643_416),
    "two_axes": (486_539_264, 754_982_168),
    "sharded_heads": (16_777_216, 71_303_168),
    "sharded_vocabulary": (33_619_968, 151_061_520),
    "halo_stencil": (196_644, 33_754_628),
    "accidental_gather": (33_554_432, 50_331_664),
    "ring_matmul": (58_720_256, 140_510_464),
    "expert_parallel": (33_558_532, 16_810_000),
}


def ratios(name: str) -> tuple[float, float, float]:
    """Bytes in collectives over XLA's, scratch over XLA's, and the share of communication that is exposed.

    A loop's body counts once.
    """
    function, args = SHARDED[name](128)
    c = xlab.explore(function, *args, options=xlab.Options(target="h100"))
    moved, exposed, total = (
        sum(row[key] for row in c.rows("collectives")) for key in ("bytes", "exposed_us", "predicted_us")
    )
    scratch = sum(each.size for each in c.buffers.allocations if each.role == "scratch")
    return moved / XLA[name][0], scratch / XLA[name][1], exposed / total


def gpt_grad(devices: int) -> xlab.Module:
    """The 12-layer step, with the same batch on each device, and every weight and gradient split by rows."""
    gpt = PROGRAMS["gpt_grad"]
    dtype, layers, batch, *sizes = gpt.large
    args = [each.spec for each in gpt.args(dtype, layers, batch * devices, *sizes)]
    if devices == 1:
        return xlab.trace(gpt.fn, *args)
    rows = NamedSharding(AbstractMesh((devices,), ("data",), (AxisType.Auto,)), P("data"))

    def step(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        """JAX takes uneven pieces in a constraint, though not on an argument."""
        loss, *gradients = gpt.fn(*lax.with_sharding_constraint(arrays, rows))
        return loss, *lax.with_sharding_constraint(gradients, rows)

    return xlab.trace(step, *args)


def compile_times(devices: int, rounds: int = 3) -> tuple[float, float]:
    """The least seconds of CPU that the passes take for one device, and for many, compiled in turn."""
    modules, seconds = [gpt_grad(1), gpt_grad(devices)], []
    for module in modules * rounds:
        started = time.process_time()
        compiled = xlab.compile(module, xlab.Options(target="h100"))
        seconds.append(time.process_time() - started)
    if compiled.failure or not compiled.rows("collectives"):
        raise RuntimeError(compiled.failure or compiled.notes[0])
    return min(seconds[::2]), min(seconds[1::2])


def write_results(path: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    results = {}
    for name, program in SHARDED.items():
        function, args = program(1)
        found = jax.tree.leaves(function(*jax.device_put(tuple(draw(args)), like(args))))
        results |= {f"{name}.{number}": each for number, each in enumerate(found)}
    np.savez(path, **results)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--results", help="instead, save JAX's results on eight CPU devices, for the tests")
    parser.add_argument(
        "--devices", type=positive, help="instead, time the compiler on a GPT step for so many"
    )
    given = parser.parse_args()
    if given.results:
        return write_results(given.results)
    if given.devices:
        one, many = compile_times(given.devices)
        return print(
            f"gpt_grad: {one:.1f} s for one device, {many:.1f} s for {given.devices}: {many / one:.2f}"
        )
    table = {name: ratios(name) for name in SHARDED}
    print("| Program | Bytes in collectives | Scratch | Communication that is exposed |\n|---|---|---|---|")
    for name, (moved, scratch, exposed) in table.items():
        print(f"| {name} | {moved:.2f} | {scratch:.2f} | {exposed:.0%} |")
    moved, scratch, _ = np.exp(np.log(list(table.values())).mean(0))
    print(f"| geometric mean | {moved:.2f} | {scratch:.2f} | |")


if __name__ == "__main__":
    main()
