"""The jobs of `against_xla`: the GPU memory and the time that each needs, and which start first."""

from collections.abc import Sequence

from benchmarks.programs import FAMILIES, PROGRAMS
from benchmarks.rounds import Job

MODELS = ("llama_grad", "llama_decode", "gpt_grad", "resnet50_grad")
#: The programs that `benchmarks.peers` has. They are listed again here, since importing it takes PyTorch.
WITH_PEERS = (
    *(name for name, each in PROGRAMS.items() if each.family in ("attention", "chained")),
    *MODELS, "mean_and_variance", "batchnorm_relu", "fp8_matmul", "conv_nchw", "depthwise_7x7", "top_50",
    "long_sort", "histogram", "experts",
)  # fmt: skip

# Those that take half a minute or more to compile share the first round.
_SLOW = (*MODELS, "fp8_matmul", "gpt_forward", "clipped_adam_many")
_SLOW_PEERS = (*MODELS, "attention_128", "window_attention", "softcap_alibi_attention", "padded_attention")

# Estimates of the gigabytes held before a job's turn. XLA's autotuner makes copies of the largest product.
_GIGABYTES = {
    "llama_grad": 12, "gpt_grad": 6, "gpt_forward": 5, "resnet50_grad": 5, "llama_decode": 6, "fp8_matmul": 3,
    "clipped_adam_many": 1, "window_attention": 34, "attention_128": 18, "softcap_alibi_attention": 18,
    "nearest_distance": 18, "attention_grad": 10, "causal_attention": 8, "padded_attention": 8,
    "linear_cross_entropy": 10, "experts": 8, "narrow_mlp": 6, "adam": 6,
}  # fmt: skip
_PEER_GIGABYTES = {
    "llama_grad": 7, "gpt_grad": 7, "resnet50_grad": 7, "llama_decode": 5, "nearest_distance": 14,
    "linear_cross_entropy": 10, "narrow_mlp": 4, "project_and_norm": 4,
}  # fmt: skip


def family(name: str) -> str:
    return PROGRAMS[name].family if name in PROGRAMS else "file"


def plan(names: Sequence[str], peers: bool, timeout_s: float) -> list[Job]:
    """A round waits for its last job, so programs that are known to compile quickly get half the time."""

    def job(name: str, is_peer: bool) -> Job:
        gigabytes = _PEER_GIGABYTES.get(name, 2) if is_peer else _GIGABYTES.get(name, 4)
        if name in (_SLOW_PEERS if is_peer else _SLOW) or name not in PROGRAMS:
            return Job(name, is_peer, -2 if name in MODELS else -1, gigabytes, timeout_s)
        return Job(name, is_peer, FAMILIES.index(family(name)), gigabytes, timeout_s / 2)

    sides = {name: (False, True) if peers and name in WITH_PEERS else (False,) for name in names}
    return [job(name, is_peer) for name in sides for is_peer in sides[name]]
