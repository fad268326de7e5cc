"""Training steps through `torch.compile`, with xlab and with Inductor, on one GPU. It needs `transformers`.

    python -m benchmarks.pytorch [gpt2 llama resnet50] [--small] [--workers 6] [--json FILE]

A step is the forward pass under bf16 autocast, the backward pass, and PyTorch's fused AdamW, which is the
same for both. Its time is the wall clock's over many steps, so it includes the host's work. Dropout is off,
so that the first losses and gradients can be compared. `--small` has two layers, and shows only that
everything runs.

Each model and compiler has a process of its own. They compile side by side, and are timed one at a time.
"""

import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import rounds, timeline
from benchmarks.arguments import Parser, positive
from xlab.api.torch_backend import backend

WARM_UP_STEPS, TIMED_STEPS, REPEATS = 6, 10, 3
#: What a process holds while it compiles.
GIGABYTES = 8


def language_model(model, batch):
    tokens = torch.randint(model.config.vocab_size, (batch, 1024))
    return model, {"input_ids": tokens, "labels": tokens, "use_cache": False}


def gpt2(small):
    config = transformers.GPT2Config(n_layer=2 if small else 12, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    return language_model(transformers.GPT2LMHeadModel(config), 8)


def llama(small):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
    }
    config = transformers.LlamaConfig(num_hidden_layers=2 if small else 8, **sizes)
    return language_model(transformers.LlamaForCausalLM(config), 4)


def resnet50(small):
    config = transformers.ResNetConfig(depths=[1, 1, 1, 1] if small else [3, 4, 6, 3], num_labels=1000)
    config.problem_type = "single_label_classification"  # Else the second step compiles again.
    model = transformers.ResNetForImageClassification(config).to(memory_format=torch.channels_last)
    images = torch.randn(128, 3, 224, 224).to(memory_format=torch.channels_last)
    return model, {"pixel_values": images, "labels": torch.randint(1000, (128,))}


MODELS = {each.__name__: each for each in (gpt2, llama, resnet50)}


class Training:
    """Both compilers get the same weights and the same batch."""

    def __init__(self, name: str, compiler: str, small: bool) -> None:
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model, self._batch = MODELS[name](small)
        self._fast = torch.compile(self.model, backend=backend if compiler == "xlab" else compiler)
        self._optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)

    def gradients(self) -> torch.Tensor:
        """The forward and the backward pass. Gives the loss."""
        self.model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = self._fast(**self._batch).loss
        loss.backward()
        return loss.detach()

    def step_ms(self, count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            self.gradients()
            self._optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / count * 1e3

    def kernel_us(self) -> dict[str, float]:
        """The time of one step's kernels by name, as CUPTI reports it."""
        times: dict[str, float] = defaultdict(float)
        for symbol, us in timeline.launches(lambda: self.step_ms(1)):
            times[symbol] += us
        return times


def measure(name: str, compiler: str, small: bool, take_turn: Callable[[], None]) -> dict[str, Any]:
    training, started = Training(name, compiler, small), time.perf_counter()
    result: dict[str, Any] = {"loss": training.gradients().item()}
    result["first_step_s"] = time.perf_counter() - started
    result["gradient_norm"] = torch.nn.utils.get_total_norm(
        [x.grad for x in training.model.parameters()]
    ).item()
    training.model.zero_grad()
    torch.cuda.empty_cache()
    take_turn()
    training.step_ms(WARM_UP_STEPS)
    return result | {
        "step_ms": statistics.median(training.step_ms(TIMED_STEPS) for _ in range(REPEATS)),
        "kernel_us": training.kernel_us(),
        "card": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
    }


def agree(ours: rounds.Result, theirs: rounds.Result) -> bool:
    tolerances = {"loss": 0.01, "gradient_norm": 0.05}
    return all(math.isclose(ours[key], theirs[key], rel_tol=each) for key, each in tolerances.items())


def describe(result: rounds.Result) -> str:
    return result.get("failure") or (
        "{step_ms:6.2f} ms a step, {kernels_ms:6.2f} in kernels, {first_step_s:5.1f} s the first; "
        "loss {loss:.4f}, gradient's norm {gradient_norm:.4f}; {card}, torch {torch}"
    ).format(**result, kernels_ms=sum(result["kernel_us"].values()) / 1e3)


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--small", action="store_true", help="use two layers, as a quick check")
    parser.add_argument("--workers", type=positive, default=6, help="how many processes compile at once")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each process to compile")
    parser.add_argument("--json", type=Path, help="write the results here, with each kernel's time")
    options = parser.parse_args()
    parser.require_known(options.models, MODELS)
    parser.require_gpu()
    jobs = [
        rounds.Job(name, is_peer, rank=0, gigabytes=GIGABYTES, timeout_s=options.timeout, is_training=True)
        for name in options.models
        for is_peer in (False, True)
    ]
    results: dict[str, dict[str, rounds.Result]] = {name: {} for name in options.models}
    for job, result in rounds.run(jobs, options.workers, options.small, per_kernel=False):
        results[job.name][side := "Inductor" if job.is_peer else "xlab"] = result
        print(f"{job.name:9} {side:9} {describe(result)}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    pairs = [(each["xlab"], each["Inductor"]) for each in results.values()]
    if any("failure" in ours | theirs or not agree(ours, theirs) for ours, theirs in pairs):
        sys.exit("A model failed, or the compilers disagree on its loss or its gradient.")
    speeds = [theirs["step_ms"] / ours["step_ms"] for ours, theirs in pairs]
    listed = ", ".join(f"{name} {speed:.2f}" for name, speed in zip(results, speeds, strict=True))
    print(f"xlab's speed over Inductor's: {listed}; geometric mean {statistics.geometric_mean(speeds):.2f}")


if __name__ == "__main__":
    main()
