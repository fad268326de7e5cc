"""Findings about several devices, whose savings are those of the program as its author would change it."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import NamedSharding

import xlab
from benchmarks.programs.sharded import accidental_gather, arg, fully_sharded, mesh
from tests.frontend.dumps.samples import opened

ON = mesh(data=8)


def test_an_accidental_collective_is_mended_by_its_argument():
    function, (x, w) = accidental_gather(128)
    c = xlab.explore(function, x, w)
    reshape, sort = c.advice()
    assert ".reshape(" in reshape.place.frame.code and "`P('model', None, None)`" in reshape.change
    mended = xlab.explore(function, arg(x.sharding.mesh, x.shape, "model"), w)
    assert reshape.saved_us == pytest.approx(c.predicted_us - mended.predicted_us)
    assert "sort" in sort.title and sort.saved_us is None


def test_a_dump_gets_the_same_finding():
    first = opened("accidental_gather").advice()[0]
    assert (first.kind, first.line) == ("collective", 96) and first.saved_us > 0


def test_a_large_replicated_argument_is_split():
    def embed(table, ids):
        return table[ids].sum(1)

    ids = arg(ON, (4096, 16), "data", dtype=jnp.int32)
    c, mended = (xlab.explore(embed, arg(ON, (1 << 20, 1024), *spec), ids) for spec in ((), ("data",)))
    (found,) = c.advice()
    assert found.kind == "replicated" and "`table` the sharding `P('data', None)`" in found.change
    assert found.saved_bytes == c.buffers.total_bytes - mended.buffers.total_bytes > 3e9
    assert not [each for each in mended.advice() if each.kind == "replicated"]


def test_what_every_device_computes_is_split():
    def attend(x, places, spec=None):
        near = places @ places.T
        return x @ jnp.tanh(jax.lax.with_sharding_constraint(near, NamedSharding(ON, spec)) if spec else near)

    arguments = arg(ON, (1024, 8192), "data"), arg(ON, (8192, 512))
    c, mended = (
        xlab.explore(attend, *arguments),
        xlab.explore(lambda *x: attend(*x, jax.P("data")), *arguments),
    )
    first = c.advice()[0]
    assert first.place.frame.code == "near = places @ places.T" and "P('data', None)" in first.change
    assert first.saved_us == pytest.approx(c.predicted_us - mended.predicted_us)


def test_a_fully_sharded_step_gets_no_finding():
    function, arguments = fully_sharded(128)
    assert xlab.explore(function, *arguments).advice() == []
