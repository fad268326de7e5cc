"""Each change in the user's own terms. All that advice knows of a front end's spelling is here.

Code stands in backticks. A type's name is NumPy's.
"""

from collections.abc import Mapping

from xlab.hlo.module import Module

Spelling = Mapping[str, str]

#: The `op_type` of a parameter that was a tensor, which tells a PyTorch program even in a saved file.
TORCH_TENSOR = "torch.Tensor"

JAX: Spelling = {
    "compiler": "XLA",
    # No change, but a pattern for a line that widens an array on purpose.
    "wide_cast": r"(astype\(|asarray\([^()]*,)[^()]*(32|64|float\b|\.dtype)",
    "pad": "Make that size {padded} where the arrays are created, and mask or ignore the {extra} extra "
    "entries, as with `jnp.where(jnp.arange({padded}) < {size}, x, fill)`.",
    "cast": "Cast the {wide} operand first, with `.astype(jnp.{dtype})`.",
    "cast_scalar": "Write the scalar as a Python float, which takes the array's type, or cast it with "
    "`.astype(jnp.{dtype})`.",
    "cast_others": "Do the same for {count} that the result meets later.",
    "cast_layer": "Have this layer and those after it compute in {dtype}: give a Flax layer "
    "`dtype=jnp.{dtype}`, or cast the {wide} parameters before the call.",
    "donate": "Donate {names}, with `donate_argnums` or `donate_argnames` of `jax.jit`, and use only the "
    "returned arrays afterwards.",
    "donate_equinox": 'Donate {names}, with `eqx.filter_jit(donate="all")`, and use only the returned arrays '
    "afterwards.",
    "recompute": "Recompute {what} in the backward pass instead of keeping it: wrap that code in "
    "`jax.checkpoint`. Under xlab, `Options(memory_limit={limit})` does so unasked.",
    "shrink": "Use a smaller batch, work through it in pieces with `lax.scan`, or put `jax.checkpoint` "
    "around the layers whose arrays a gradient keeps.",
    "store_transposed": "Keep {name} as {shape}, which is `{how}` done once outside the function, and index "
    "it in that order.",
    "return_transposed": "Return {name} as {shape}, as it is computed.",
    "transpose": ".transpose{order}",
    "reshape_and_transpose": ".reshape{sizes}.transpose{order}",
    "store_joined": "Keep them joined, and pass the {shape} as one argument.",
    "preallocate": "Allocate {name} at its full length, write into it with `lax.dynamic_update_slice`, and "
    "donate it.",
    "slice": "Index with a slice, `x[{index}]`.",
    "update_slice": "Update a slice, `x.at[{index}]`.",
    "update_strided": "Select instead: `jnp.where` with a mask that is true at `[{index}]`, and the update "
    "spread out by `lax.pad`.",
    "dynamic_slice": "Use `lax.dynamic_slice`, which takes the start alone.",
    "dynamic_update_slice": "Use `lax.dynamic_update_slice`, which takes the start alone.",
    "select_read": "Select and sum: `jnp.where(jnp.arange({size}) == index[..., None], x, 0).sum(-1)`.",
    "select_write": "Select instead: `jnp.where(jnp.arange({size}) == index[..., None], new, x)`.",
    "select_mask": "Use the mask itself: `jnp.where(mask, new, x)`.",
    "vectorize": "Compute all trips at once, with `jax.vmap` or an array operation along that axis.",
    "unroll": "Pass `unroll={factor}` to `lax.scan` or `lax.fori_loop`, so that trips share kernels.",
    "several_steps": "Take several steps in each trip of the `lax.while_loop`, or use `lax.fori_loop` with a "
    "fixed count and `unroll`.",
    "batch": "Stack the arrays, and replace the Python loop with `jax.vmap`.",
    "spread": "Scatter into {copies} copies and combine those, as in `jnp.zeros({shape})"
    ".at[jnp.arange(len(index)) % {copies}, index].{update}(values).{combine}(0)`.",
    "cudnn_attention": 'Call `jax.nn.dot_product_attention(q, k, v, implementation="cudnn")`, on bf16 or f16 '
    "arrays, and XLA uses cuDNN's kernel, which never stores the scores.",
    "own_kernel": "xlab knows no way to ask XLA for this. A Pallas kernel can do it, or run the function "
    "with xlab.",
}

TORCH: Spelling = {
    "compiler": "PyTorch",
    "wide_cast": r"\.(float|double)\(\)|\.(to|type|type_as)\(|dtype=",
    "pad": "Make that size {padded} where the tensors are created, and mask or ignore the {extra} extra "
    "entries, as with `x[..., :{size}]`.",
    "cast": "Cast the {wide} operand first, with `.to(torch.{dtype})`.",
    "cast_scalar": "Write the scalar as a Python float, which takes the tensor's type, or cast it with "
    "`.to(torch.{dtype})`.",
    "cast_others": "Do the same for the {count} that the result meets later, as `model.to(torch.{dtype})` "
    "does for weights.",
    "cast_layer": "Have this layer and those after it compute in {dtype}: run them under `torch.autocast`, "
    "or cast the {wide} parameters with `model.to(torch.{dtype})`.",
    "donate": "Update {names} in place, as with `add_` or `copy_`. Under xlab, also list them in "
    "`Options(donate_argnums=...)`.",
    "recompute": "Recompute {what} in the backward pass instead of keeping it: wrap that code in "
    "`torch.utils.checkpoint.checkpoint`. Under xlab, `Options(memory_limit={limit})` does so unasked.",
    "shrink": "Use a smaller batch, accumulate gradients over pieces of it, or put "
    "`torch.utils.checkpoint.checkpoint` around the layers whose tensors a gradient keeps.",
    "store_transposed": "Keep {name} as {shape}, which is `{how}.contiguous()` done once outside the model, "
    "and index it in that order.",
    "return_transposed": "Return {name} as {shape}, as it is computed.",
    "transpose": ".permute{order}",
    "reshape_and_transpose": ".reshape{sizes}.permute{order}",
    "store_joined": "Do that once, outside `forward`, and keep the {shape} as one tensor.",
    "preallocate": "Allocate {name} at its full length, and write into it with `index_copy_`.",
    "slice": "Index with a slice, `x[{index}]`.",
    "update_slice": "Assign to a slice, `x[{index}] = new`.",
    "update_strided": "Assign to a slice, `x[{index}] = new`.",
    "dynamic_slice": "Use `x.narrow`, with the start as a Python number.",
    "dynamic_update_slice": "Use `x.narrow(...).copy_`, with the start as a Python number.",
    "select_read": "Select and sum: `torch.where(torch.arange({size}) == index[..., None], x, 0).sum(-1)`.",
    "select_write": "Select instead: `torch.where(torch.arange({size}) == index[..., None], new, x)`.",
    "select_mask": "Use the mask itself: `torch.where(mask, new, x)`.",
    "vectorize": "Compute all trips at once, with `torch.vmap` or a tensor operation along that dimension.",
    "unroll": "Take {factor} steps in each trip of the loop, so that trips share kernels.",
    "several_steps": "Take several steps in each trip of the loop, or give it a fixed count.",
    "batch": "Stack the tensors, and replace the Python loop with one batched op or `torch.vmap`.",
    "spread": "Scatter into {copies} copies, a tensor of shape {shape} whose row is "
    "`torch.arange(len(index)) % {copies}`, and combine those with `.{combine}(0)`.",
    "cudnn_attention": "Call `F.scaled_dot_product_attention(q, k, v)`, which never stores the scores.",
    "own_kernel": "xlab knows no way to ask XLA for this. A Triton kernel can do it, or "
    '`torch.compile(backend="xlab")`.',
}


def spelling_for(module: Module) -> Spelling:
    return TORCH if any(each.metadata.op_type == TORCH_TENSOR for each in module.entry.parameters) else JAX
