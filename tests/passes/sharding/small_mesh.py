"""Functions of 8 × 8 matrices, sharded over a mesh of 2 × 2 devices."""

import jax
import numpy as np
from jax import P
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import xlab

MESH = AbstractMesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
X = np.arange(64, dtype=np.float32).reshape(8, 8) % 7


def on(*spec, mesh=MESH):
    return NamedSharding(mesh, P(*spec))


def explore(function, *specs, out=None, **options):
    jitted = jax.jit(function, in_shardings=tuple(on(*x) for x in specs), out_shardings=out)
    return xlab.explore(jitted, *[X] * len(specs), options=xlab.Options(**options))


def kinds(history):
    return [(row["kind"], *row["axes"]) for row in history.rows("collectives")]


def evaluate(c, *arrays):
    return xlab.evaluate(c.steps[-1].after, *arrays)
