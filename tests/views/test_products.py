import json

import jax
import pytest

import xlab
from tests.emitters.check import parse
from tests.emitters.products import on_tiles, random_convolution, random_dot
from tests.passes.products import explore, quantised
from xlab.views.session import Session


def view(history, number=0):
    answer = Session(history._subject()).answer("product", {"id": history.kernels[number].instruction.id})
    return json.loads(json.dumps(answer))


def test_specs_walks_and_candidates_of_a_generated_kernel():
    compilation = explore(quantised, (16, 2048), ("int8", 2048, 1024), (1024,))
    answer, tiles = view(compilation), compilation.kernels[0].plan.schedule
    assert [row["cells"][:3] for row in answer["scopes"][1]["rows"]] == [
        ["0 (k)", "1,024", "2,048"],
        ["1 (n)", "1", "1,024"],
    ]
    assert answer["walks"][1]["caption"] == f"{tiles.k} runs of {tiles.n} B, 1.0 kB apart"
    assert [each["isChosen"] for each in answer["candidates"]][:3] == [False, True, False]
    assert answer["candidates"][0]["predicted"] == "cannot do all of this"
    assert not any(each["measured"] for each in answer["candidates"])
    assert answer["edit"][0] == "library"


def test_a_library_call_says_where_fusion_stopped():
    answer = view(explore(lambda x, w: jax.nn.softmax(x @ w), (4096, 4096), (4096, 4096)))
    assert [each["rule"] for each in answer["stops"]] == ["not_an_epilogue"]
    assert (answer["candidates"][0]["name"], answer["candidates"][0]["isChosen"]) == ("cuBLASLt", True)
    assert "would compute" in answer["tile"]


def test_a_saved_history_has_the_same_specs(tmp_path):
    compilation = explore(quantised, (16, 2048), ("int8", 2048, 1024), (1024,))
    compilation.save(tmp_path / "saved.xlab")
    assert view(xlab.load_history(tmp_path / "saved.xlab"))["scopes"] == view(compilation)["scopes"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("generate", [random_dot, random_convolution])
def test_any_product_can_be_drawn(generate, seed):
    options = xlab.Options(disable_hlo_passes=["simplification"])
    compilation = xlab.compile(parse(on_tiles(generate(seed)[0])), options)
    number = [each.emitter for each in compilation.kernels].index("matmul")
    assert any(2 in row for each in view(compilation, number)["walks"] for row in each["cells"])
