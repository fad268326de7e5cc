import jax
import jax.numpy as jnp
import pytest

import xlab
from tests.corpus import case
from xlab.record.edges import kernel_edges
from xlab.views.fusion.replay import edge


def centred(x):
    return x - x.sum(0)


def test_a_remedy_names_the_users_line():
    c = xlab.explore(centred, jax.ShapeDtypeStruct((65536, 1024), jnp.float32))
    (refused,) = [x for x in c.decisions if x.refusal and x.refusal.rule == "reduction_across_blocks"]
    line = centred.__code__.co_firstlineno + 1
    remedy = c.why(refused.producer, refused.consumers[0]).remedy
    assert f"sum at test_remedies.py:{line} runs along its last axis" in remedy


@pytest.mark.filterwarnings("ignore:.* cannot be fused")
@pytest.mark.parametrize("name", ["batchnorm_relu", "causal_attention", "sort_and_top_k", "mlp"])
def test_fuse_anyway_is_offered_exactly_where_it_works(name):
    c = xlab.compile(case(name).module())
    for each in kernel_edges(c._record):
        outer = each.consumer.instruction
        within = None if each.readers[0] is outer else outer.id
        offered = edge(c._subject(), each.value.id, each.readers[0].id, within)["edit"]
        verdict = c.why(each.value.name, each.readers[0].name)
        if verdict.decision and not verdict.fused:
            variant = c.what_if(fuse=[(verdict.producer, verdict.consumer)])
            assert bool(offered) == (not any(x.forced and x.refusal for x in variant.decisions)), verdict
