"""Programs around a matrix product, compiled for an H100 from their sizes alone."""

import jax

import xlab


def explore(function, *arguments, **options):
    """Each argument is a tuple of sizes, in bf16 unless it starts with another type."""
    typed = (each if isinstance(each[0], str) else ("bfloat16", *each) for each in arguments)
    arrays = [jax.ShapeDtypeStruct(sizes, type) for type, *sizes in typed]
    return xlab.explore(function, *arrays, options=xlab.Options(target="h100", **options))


def quantised(x, w, scale):
    return x @ w.astype(x.dtype) * scale


def product(m=1024, n=1024, k=1024, type="bf16", **options):
    text = f"""HloModule layer
    ENTRY main {{
      x = {type}[{m},{k}] parameter(0)
      w = {type}[{k},{n}] parameter(1)
      ROOT d = {type}[{m},{n}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}"""
    return xlab.explore(text, options=xlab.Options(**{"target": "h100"} | options))
