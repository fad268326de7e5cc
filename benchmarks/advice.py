"""Each finding's saving beside the measured one, under xlab and under XLA. It needs a GPU that JAX can use.

    python -m benchmarks.advice [NAME ...]

What is timed is the program as its author would fix it, from `mistakes.py`, not the experiment's variant.
xlab's times are its profile's, and XLA's are by the host's clock, so only XLA's differences mean anything.
A saving is compared with the measurement under the compiler that the finding promises it for.
"""

import os
from concurrent.futures import ThreadPoolExecutor

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import xlab
from benchmarks.arguments import Parser
from benchmarks.mistakes import MISTAKES
from xlab.advice.finding import Finding, Pair
from xlab.frontend.dumps import timing
from xlab.frontend.jax.clock import run_us
from xlab.runtime.made_up import made_up_on_host

#: A row is marked if the measured saving is further than this from the finding's, either way.
FACTOR = 1.5


def inputs_for(compiled: xlab.Compilation) -> list[np.ndarray]:
    shapes = [each.array for each in compiled.steps[0].before.entry.parameters]
    return [x % 256 if x.dtype.kind == "i" and x.ndim else x for x in made_up_on_host(shapes)]


def outlook(finding: Finding | None) -> str:
    """What the finding says of a gain under XLA."""
    if not finding or not finding.xla_outlook:
        return "unknown"
    return "doubtful" if finding.xla_doubt else "probably"


def row(name: str, finding: Finding | None, ours: Pair, theirs: Pair) -> str:
    predicted = (finding and finding.saved_us) or float("nan")
    whose = finding.saved_under if finding else ""
    saved = (theirs if whose == "XLA" else ours).saved
    ratio = saved / predicted
    mark = " " if 1 / FACTOR <= ratio <= FACTOR else "!"
    return (
        f"{name:20} {whose or '':5} {predicted:9.0f} {saved:9.0f} {ratio:6.2f}{mark}"
        f" {ours.before:8.0f} {ours.after:8.0f} {theirs.before:9.0f} {theirs.after:8.0f}"
        f" {outlook(finding):>9} {'yes' if theirs.saves_time else 'no':>5}"
    )


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(MISTAKES))
    names = parser.parse_args().names
    parser.require_known(names, MISTAKES)
    parser.require_gpu()
    timing.require_gpu()  # JAX must be able to use it too.
    sides = {(name, mended): MISTAKES[name].side(mended) for name in names for mended in (False, True)}
    with ThreadPoolExecutor() as pool:  # XLA compiles while xlab does.
        lowered = {key: function.lower(*arguments) for key, (function, arguments) in sides.items()}
        compiling = {key: pool.submit(each.compile) for key, each in lowered.items()}
        ours = {key: xlab.explore(function, *arguments) for key, (function, arguments) in sides.items()}
        findings = {name: next(iter(ours[name, False].advice()), None) for name in names}
        for kernel in (each for compiled in ours.values() for each in compiled.kernels):
            _ = kernel.ptx
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}. In µs; ! is off by over {FACTOR}x.")
    print(f"{'':26} {'saving':>19} {'':7} {'xlab':>17} {'XLA':>18} {'XLA gains':>15}")
    print(
        f"{'':20} {'whose':5} {'finding':>9} {'measured':>9} {'ratio':>6}  {'before':>8} {'after':>8}", end=""
    )
    print(f" {'before':>9} {'after':>8} {'finding':>9} {'truth':>5}")
    for name in names:
        times = []
        for mended in (False, True):
            compiled = ours.pop((name, mended))
            inputs, executable = inputs_for(compiled), compiling[name, mended].result().runtime_executable()
            is_donating = mended and bool(MISTAKES[name].donated)
            theirs = run_us(executable, [jax.device_put(each) for each in inputs], is_donating)
            times.append((compiled.profile(*inputs).program_us, theirs))
        print(row(name, findings[name], *(Pair(*each) for each in zip(*times, strict=True))), flush=True)


if __name__ == "__main__":
    main()
