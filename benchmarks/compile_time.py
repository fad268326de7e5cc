"""How long the compiler takes, and how much memory, on a GPT training step of a given depth. Needs no GPU.

    python -m benchmarks.compile_time [--layers 12 120] [--limit 0.7] [--advice]

Each depth is measured in a fresh process that never imports JAX, from HLO text through every pass, with the
history kept. Kernel code is generated on first use, and is not counted.
"""

import time

import xlab
from benchmarks.arguments import Parser, positive
from benchmarks.process import in_fresh_process, peak_megabytes


def training_step(layers: int) -> str:
    from benchmarks.programs import PROGRAMS

    gpt = PROGRAMS["gpt_grad"]
    dtype, _, *sizes = gpt.large
    return str(xlab.trace(gpt.fn, *(each.spec for each in gpt.args(dtype, layers, *sizes))))


def measure(text: str, limit: float | None, advice: bool) -> dict[str, float]:
    started = time.perf_counter()
    module = xlab.parse(text)
    parsed, parsed_cpu = time.perf_counter(), time.process_time()
    compiled = xlab.compile(module, xlab.Options(target="h100"))
    finished, finished_cpu = time.perf_counter(), time.process_time()
    if compiled.failure:
        raise RuntimeError(compiled.failure)
    figures = {
        "instructions": sum(1 for _ in module.instructions()),
        "kernels": len(compiled.kernels),
        "parse s": parsed - started,
        "passes s": finished - parsed,
        "passes CPU s": finished_cpu - parsed_cpu,
        "memory MB": peak_megabytes(),
        "scratch MB": compiled.buffers.scratch_bytes / 1e6,
    }
    if limit is not None:
        peak = compiled.buffers.peak_bytes
        limited = xlab.compile(module, xlab.Options(target="h100", memory_limit=limit * peak))
        figures |= {
            "peak MB": peak / 1e6,
            "needed under the limit MB": limited.buffers.total_bytes / 1e6,
            "predicted slowdown %": 100 * (limited.predicted_us / compiled.predicted_us - 1),
        }
    if advice:
        moves = [each for each in compiled.decisions if each.fused and each.move == "copy"]
        move = moves[2 * len(moves) // 3]
        edge = move.producer, move.consumers[0]
        for name, work in {
            "what-if": lambda: compiled.what_if(split=[edge]),
            "advice": compiled.advice,
        }.items():
            started_cpu = time.process_time()
            work()
            figures[f"{name} CPU s"] = time.process_time() - started_cpu
    return figures


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--layers", type=positive, nargs="+", default=[12, 120], help="the depths to measure")
    parser.add_argument("--limit", type=float, help="compile again under this share of the peak memory")
    parser.add_argument("--advice", action="store_true", help="also time a what-if, and advice")
    options = parser.parse_args()
    depths = options.layers
    results = []
    for layers in depths:
        text = in_fresh_process(training_step, layers)
        results.append(in_fresh_process(measure, text, options.limit, options.advice))
        figures = (
            f"{name} {value:.{2 if name.endswith(' s') else 0}f}" for name, value in results[-1].items()
        )
        print(f"{layers} layers: {', '.join(figures)}", flush=True)
    if len(depths) > 1:
        growth = results[-1]["passes CPU s"] / results[0]["passes CPU s"]
        print(f"{depths[-1] / depths[0]:.0f} times the layers take {growth:.1f} times the CPU time")


if __name__ == "__main__":
    main()
