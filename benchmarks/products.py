"""Time generated bf16 products, without autotuning, beside cuBLASLt's first choice. Needs a GPU.

    python -m benchmarks.products [NAME ...]

Both get the same random inputs, and the generated kernel's result is checked against the library's. A card
slows as it warms, so they are timed in the order library, generated, generated, library.
"""

import math
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

import xlab
from benchmarks.arguments import Parser
from xlab.cost.targets import Target
from xlab.emitters.matmul.plan import MatmulPlan
from xlab.passes.context import Context
from xlab.passes.driver import run_pipeline
from xlab.passes.pipeline import PIPELINE
from xlab.runtime.card import attached_card
from xlab.runtime.runner import Runner
from xlab.tuning.product_probes import dot
from xlab.tuning.trials import Bench, runner_of

SQUARES = {"4096": dot(4096, 4096, 4096), "8192": dot(8192, 8192, 8192)}
#: Each is m, n, k and the operands that are contiguous along K. The models are GPT-2 small and Llama 3 8B.
MODELS = {
    "gpt2_qkv": dot(8192, 2304, 768),
    "gpt2_down": dot(8192, 768, 3072),
    "gpt2_weight_gradient": dot(768, 3072, 8192, ""),
    "gpt2_logits": dot(8192, 50304, 768, "ab"),
    "llama_up": dot(4096, 14336, 4096, "ab"),
    "llama_down": dot(4096, 4096, 14336, "ab"),
    "llama_decode_16": dot(16, 14336, 4096, "ab"),
    "llama_decode_128": dot(128, 4096, 4096, "ab"),
    "bert_large_out": dot(4096, 1024, 1024),
    "vit_base_up": dot(12608, 3072, 768),
    "attention_scores": dot(2048, 2048, 128, "ab", batch=32),
    "attention_values": dot(2048, 64, 2048, batch=128),
}
PRODUCTS = SQUARES | MODELS


class Row(NamedTuple):
    plan: str
    predicted_us: float
    generated_us: float
    library_us: float
    is_right: bool

    @property
    def speed(self) -> float:
        return self.library_us / self.generated_us


def compile_for(emitter: str, text: str, target: Target) -> tuple[xlab.Module, Runner]:
    context = Context(xlab.Options(), target)
    steps, failure = run_pipeline(PIPELINE, xlab.parse(text.replace('"matmul"', f'"{emitter}"')), context)
    if failure:
        raise failure
    runner = runner_of(steps[-1].after, context)
    assert [each.emitter for each in runner.kernels] == [emitter]
    return steps[-1].after, runner


def measure(name: str, turn: AbstractContextManager[object]) -> Row:
    """Many processes compile at once, and each waits its `turn` at the card."""
    card = attached_card("the benchmark")
    import cupy

    (module, ours), (_, theirs) = (compile_for(x, PRODUCTS[name], card.target) for x in ("matmul", "library"))
    for each in (ours, theirs):
        each.on_gpu("the benchmark")
    with turn, card.exclusively(ours.executable.total_bytes):
        bench = Bench(card, module, theirs, card.target)
        timings = [bench.time(each) for each in (theirs, ours, ours, theirs)]
        del bench
        cupy.get_default_memory_pool().free_all_blocks()
    us, plan = [each.measured_us or math.nan for each in timings], ours.kernels[0].plan
    assert isinstance(plan, MatmulPlan)
    is_right = not any(each.problem for each in timings)
    return Row(
        plan.schedule.describe(), plan.predicted_us, (us[1] + us[2]) / 2, (us[0] + us[3]) / 2, is_right
    )


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(PRODUCTS))
    names = parser.parse_args().names
    parser.require_known(names, PRODUCTS)
    parser.require_gpu()
    print(attached_card("the benchmark").name)
    print(f"{'':22}{'predicted µs':>13}{'generated µs':>13}{'cuBLASLt µs':>13}{'speed':>7}  schedule")
    rows, spawning = {}, multiprocessing.get_context("spawn")
    with spawning.Manager() as manager, ProcessPoolExecutor(mp_context=spawning) as pool:
        for name, row in zip(names, pool.map(measure, names, [manager.Lock()] * len(names)), strict=True):
            times = "".join(f"{us:13.1f}" for us in (row.predicted_us, row.generated_us, row.library_us))
            print(f"{name:22}{times}{row.speed:7.2f}  {row.plan}", flush=True)
            rows[name] = row
    if wrong := [name for name, row in rows.items() if not row.is_right]:
        sys.exit(f"The results differ from the library's: {', '.join(wrong)}.")
    if speeds := [row.speed for name, row in rows.items() if name in MODELS]:
        print(f"Geometric mean of the {len(speeds)} from models: {statistics.geometric_mean(speeds):.3f}")


if __name__ == "__main__":
    main()
