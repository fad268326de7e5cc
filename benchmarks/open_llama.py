"""How long a Llama of 8 billion parameters takes to open in the explorer, and how much memory. Needs no GPU.

    python -m benchmarks.open_llama [--train]

The model is Llama 3's, from `transformers`, in bf16 on the meta device, and the input is 2,048 tokens.
`--train` adds the loss and the backward pass. Times and memory are running totals, and include the imports.
"""

import xlab
from benchmarks.arguments import Parser
from benchmarks.process import running_totals


def measure(is_training: bool) -> None:
    reached = running_totals()
    import torch
    import transformers

    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, use_cache=False)).bfloat16()
    reached(f"import, and build {model.num_parameters() / 1e9:.1f} billion parameters")

    def step(tokens: torch.Tensor) -> None:
        model(tokens, labels=tokens).loss.backward()

    tokens = torch.zeros(1, 2048, dtype=torch.int64, device="meta")
    module = xlab.trace(step if is_training else model, tokens)
    reached(f"trace {len(module.entry):,} instructions")
    compiled = xlab.compile(module)
    reached(f"compile {len(compiled.kernels):,} kernels")
    compiled.view(static=True)._repr_mimebundle_()
    reached("draw the explorer's first view")
    reached(f"group the costs into {len(compiled.rows('scopes')):,} modules")


def main() -> None:
    parser = Parser(__doc__)
    parser.add_argument("--train", action="store_true", help="add the loss and the backward pass")
    measure(parser.parse_args().train)


if __name__ == "__main__":
    main()
