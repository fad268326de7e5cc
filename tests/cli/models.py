"""The source of a model before and after an edit."""

OLD = """import jax, jax.numpy as jnp
from settings import WIDTH
print("loading")
def step(x, w):
    with jax.named_scope("dense"):
        y = x @ w
    with jax.named_scope("norm"):
        return y / y.sum(axis=1, keepdims=True)
arguments = [jax.ShapeDtypeStruct((4096, WIDTH), "bfloat16"), jax.ShapeDtypeStruct((WIDTH, 512), "bfloat16")]
"""
NEW = "# Every line has moved.\n" + OLD.replace("y / y.sum(axis=1, keepdims=True)", "jnp.sort(y, axis=1)")
