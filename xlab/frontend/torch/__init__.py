"""PyTorch programs as modules. Only this file can be imported without PyTorch.

`tracing.py` runs a program on fake tensors, `recorder.py` sees each op that it dispatches, and `lowering/`
has the HLO for those, or `decompositions/` their parts. `memory_formats.py` then removes the transposes that
strides left. `partitioning.py` does the same for the graphs of `torch.compile`.
"""
