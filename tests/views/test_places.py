"""What the Source and Scopes views, and the overview, are told."""

import re
import xml.etree.ElementTree as ET

import jax
import jax.numpy as jnp
import pytest

import xlab
from tests.frontend.traces.recordings import unpack
from tests.views.asking import ask
from tests.views.programs import training_step
from xlab.record.lookup import lookup
from xlab.runtime.card import default_target


@pytest.fixture(scope="module")
def step():
    return training_step()


def test_the_parts_add_up_to_one_run(step):
    parts = ask(step, "attribution")["parts"]
    assert sum(each["weight"] for each in parts) == pytest.approx(step.predicted_us, rel=1e-5)
    assert [each["label"] for each in ask(step, "costliest")["scopes"]][:2] == ["Block_* ×3", "mlp"]


def test_the_overview_splits_the_backward_pass_by_the_same_tree():
    step = training_step(6)
    scene = ask(step, "scene", snapshot=len(step.steps))
    labels = [label for show, label in scene["shows"] if show.startswith("scope:")]
    for phase in ("forward", "recomputed", "backward"):
        assert any(each.startswith(f"{phase} › Block_* ×6 › mlp › Dense_0") for each in labels)
    times = re.findall(r">([\d.]+) µs in", scene["drawings"][0]["markup"])
    assert sum(map(float, times)) == pytest.approx(step.predicted_us, abs=0.05 * len(times))


def test_a_dump_has_no_prediction_and_with_a_trace_its_rows_add_up_to_that(tmp_path):
    dump, profile = unpack("lstm", tmp_path)
    untimed, timed = xlab.load_history(dump), xlab.load_history(dump, profile=profile)
    assert untimed.predicted_us is None and not ask(untimed, "attribution")["isTime"]
    total = pytest.approx(timed.last_profile.measured_us, rel=1e-5)
    assert sum(each["weight"] for each in ask(timed, "attribution")["parts"]) == total
    for table in ("lines", "scopes"):
        assert {x for row in untimed.rows(table) for key, x in row.items() if key.endswith("_us")} == {None}
        assert {row["predicted_us"] for row in timed.rows(table)} == {None}
        assert sum(row["measured_us"] for row in timed.rows(table)) == total


def test_each_line_of_ptx_names_the_instruction_that_it_computes():
    c = xlab.explore(lambda x: jnp.sqrt(jnp.exp(x).sum(1)), jax.ShapeDtypeStruct((64, 512), "float32"))
    (kernel,) = c.kernels
    origins, table = ask(c, "assembly", id=kernel.instruction.id)["origins"], lookup(kernel.module)
    lines = list(zip(kernel.ptx.splitlines(), origins, strict=True))
    for mnemonic, opcode in (("ex2.", "exponential"), ("shfl.", "reduce"), ("sqrt.", "sqrt")):
        assert {table[id].opcode for line, id in lines if mnemonic in line} == {opcode}
    assert ".loc" not in kernel.ptx.replace(".local", "")


def test_a_file_that_was_edited_shows_only_the_lines_that_were_traced(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(text := "import jax.numpy as jnp\ndef f(x):\n    # remark\n    return jnp.sin(x)\n")
    exec(compile(text, str(path), "exec"), scope := {})
    c = xlab.explore(scope["f"], jnp.ones(4))

    def numbers():
        return [row["number"] for row in ask(c, "listing")[0]["passages"][0]["rows"]]

    assert numbers() == [2, 3, 4]
    path.write_text("\n" + text)
    assert numbers() == [4]


@pytest.mark.parametrize(("name", "text"), [("scopes", "Block_* ×3"), ("source", "jax.nn.gelu")])
def test_a_view_saves_as_a_picture(step, tmp_path, name, text):
    step.view(name).to_svg(tmp_path / "view.svg")
    words = "".join(ET.parse(tmp_path / "view.svg").getroot().itertext())
    assert text in words and f"predicted on {default_target().name}" in words
