"""How long the installed XLA's executable of a module takes, by the host's clock.

A sum of kernel times would leave out plain copies, and the gaps between a loop's launches. The clock counts
both. But to start one run and wait for it takes 100 to 600 µs more, by the host's load, which can hide all
that a change saves. So runs are queued in batches, as a training loop's are, and the wait comes once.
"""

import time
from collections.abc import Sequence
from typing import Any

from xlab.analysis.aliasing import donated_values
from xlab.errors import DeviceError
from xlab.frontend.jax import jaxlib_bridge
from xlab.hlo.module import Module
from xlab.runtime.made_up import made_up_on_host

_BATCHES, _LONGEST_BATCH = 4, 32
#: A batch is cut short so as to take about this long, and to hold no more than this in copies of arguments.
_BATCH_US, _BATCH_BYTES = 20_000, 4 << 30


def time_under_xla(module: Module) -> float:
    """Microseconds for one run on made-up inputs, on JAX's first device."""
    import jax

    shapes = [leaf for each in module.entry.parameters for leaf in each.shape.leaves]
    try:
        with jax.enable_x64(True):
            inputs = [jax.device_put(each) for each in made_up_on_host(shapes)]
            executable = jaxlib_bridge.compile_text(str(module), {})
            return run_us(executable, inputs, is_donating=bool(donated_values(module, ())))
    except (RuntimeError, ValueError) as error:
        raise DeviceError(f"XLA could not compile or run the program: {str(error)[:2000]}") from error


def run_us(executable: Any, inputs: Sequence[Any], is_donating: bool) -> float:
    """One run of jaxlib's `executable`, in the quickest batch. If it takes over arguments, it gets copies."""
    import jax

    def timed(runs: int) -> float:
        batch = [[each.copy() if is_donating else each for each in inputs] for _ in range(runs)]
        jax.block_until_ready(batch)
        started = time.perf_counter()
        for arguments in batch[:-1]:
            executable.execute(arguments)
        jax.block_until_ready(executable.execute(batch[-1]))
        return (time.perf_counter() - started) * 1e6 / runs

    timed(1)  # The first run loads the kernels.
    copied = sum(each.nbytes for each in inputs) * is_donating
    runs = min(_LONGEST_BATCH, int(_BATCH_US / timed(1)), _BATCH_BYTES // max(copied, 1))
    return min(timed(max(runs, 1)) for _ in range(_BATCHES))
