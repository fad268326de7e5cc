"""The function that the case study is about. recorded/slow_loss.xlab is XLA's dump of `step`."""

import jax
import jax.numpy as jnp


def loss(scores: jax.Array, labels: jax.Array) -> jax.Array:
    probabilities = jax.nn.softmax(scores)
    right = jnp.take_along_axis(probabilities, labels[:, None], axis=1)
    return -jnp.log(right).mean()


step = jax.value_and_grad(loss)
arguments = jax.ShapeDtypeStruct((4096, 50257), "float32"), jax.ShapeDtypeStruct((4096,), "int32")
