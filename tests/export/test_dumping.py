import re
from dataclasses import replace

import numpy as np
import pygraphviz
import pytest

import xlab
from tests.corpus import case
from tests.hlo.xla import xla_parse
from xlab.export.protos import hlo_snapshot
from xlab.hlo import ops
from xlab.hlo.messages import ELEMENTS, message
from xlab.hlo.syntax.literals import write_constant
from xlab.hlo.types import KERNEL_TYPES

SOFTMAX = case("softmax")
STEM, FINAL = "module_0000.jit_softmax.", "sm_9.0_gpu_after_optimizations"


def dump(folder, **options):
    c = xlab.compile(SOFTMAX.module(), xlab.Options(target="h100", dump_to=folder, **options))
    return c, {each.name.removeprefix(STEM): each for each in folder.glob("*")}


def test_a_plain_dump_has_xlas_names_and_opens_again_as_ours(tmp_path):
    c, files = dump(tmp_path / "new")
    texts = {"before_optimizations", FINAL, f"{FINAL}-buffer-assignment", "thunk_sequence"}
    assert set(files) == {f"{each}.txt" for each in texts} | {
        "debug_options",
        "ir-with-opt.ll",
        "ptx",
        "xlab",
    }
    assert xla_parse(files[f"{FINAL}.txt"].read_text()).name == "jit_softmax"
    assert f"Total bytes used: {c.buffers.total_bytes}" in files[f"{FINAL}-buffer-assignment.txt"].read_text()
    assert xlab.Options.from_json(files["debug_options"].read_text()) == replace(c.options, dump_to="new")
    again = xlab.load_history(tmp_path / "new")
    assert again._record.compiler == "xlab"
    assert [x.producer for x in again.decisions] == [x.producer for x in c.decisions] != []
    assert [(x.name, x.changed) for x in again.steps] == [(x.name, x.changed) for x in c.steps]


def test_a_second_dump_takes_the_next_number(tmp_path):
    (tmp_path / "module_0006.other.before_optimizations.txt").write_text("kept")
    _, files = dump(tmp_path)
    assert "module_0007.jit_softmax.ptx" in files
    assert files["module_0006.other.before_optimizations.txt"].read_text() == "kept"


def test_the_module_pattern_picks_modules(tmp_path):
    assert not dump(tmp_path / "a", dump_hlo_module_re="gelu")[1]
    assert dump(tmp_path / "b", dump_hlo_module_re="soft")[1]


def test_the_pass_pattern_picks_passes(tmp_path):
    c, files = dump(tmp_path / "all", dump_hlo_pass_re=".*")
    after = [
        m[1] for name in sorted(files) if (m := re.fullmatch(r"\d{4}\..*\.after_(.*)\.before_.*txt", name))
    ]
    assert [each for each in after if each != "pipeline-start"] == [x.name for x in c.steps if x.changed]
    _, files = dump(tmp_path / "one", dump_hlo_pass_re="priority")
    before, after = (name for name in sorted(files) if name[0].isdigit())
    assert before.startswith("0000.fusion.") and before.endswith(".before_priority-fusion.txt")
    assert after.startswith("0001.fusion.after_priority-fusion.")
    assert " fusion(" in files[after].read_text() and " fusion(" not in files[before].read_text()


def test_each_form_replaces_text_unless_that_is_asked_for_too(tmp_path):
    _, files = dump(tmp_path / "a", dump_hlo_as_proto=True, dump_hlo_as_dot=True, dump_hlo_as_html=True)
    assert f"{FINAL}.txt" not in files
    SOFTMAX.check(xlab.evaluate(xlab.load(files[f"{FINAL}.hlo.pb"]), *SOFTMAX.inputs()))
    assert len(pygraphviz.AGraph(string=files["before_optimizations.dot"].read_text())) > 5
    assert files[f"{FINAL}.html"].read_text().startswith("<!doctype html>")
    assert f"{FINAL}.txt" in dump(tmp_path / "b", dump_hlo_as_dot=True, dump_hlo_as_text=True)[1]


def test_the_fusion_log_has_every_move_and_says_whose_it_is(tmp_path):
    c, files = dump(tmp_path, dump_fusion_visualization=True)
    log = files["priority_fusion_dump.txt"].read_text()
    assert log.startswith("# The decisions of xlab")
    assert log.count("  fusion {") == sum(len(each.consumers) for each in c.decisions if each.fused) > 0


def test_each_run_leaves_a_snapshot(tmp_path):
    c, _ = dump(tmp_path, dump_hlo_snapshots=True)
    (x,) = SOFTMAX.inputs()
    c.run(x, on="simulator")
    result = c.run(-x, on="simulator")
    snapshot = message("HloSnapshot").FromString((path := tmp_path / f"{STEM}snapshot.1.pb").read_bytes())
    field = f"{c.steps[0].before.entry.root.shape.element_type}s"
    assert getattr(snapshot.arguments[0], field) == (-x).tobytes()
    assert getattr(snapshot.result, field) == result.tobytes()
    assert xlab.load(path).name == "jit_softmax"


@pytest.mark.parametrize("type", KERNEL_TYPES, ids=str)
def test_a_snapshot_holds_arrays_as_xla_serialises_them(type):
    low = 0 if type.kind in ("pred", "unsigned") else -3
    array = np.arange(low, low + 6).reshape(2, 3).astype(type.dtype)
    text = f"ENTRY e {{\n ROOT c = {type}[2,3] constant({write_constant(ops.Constant.of(array))})\n}}"
    ours = message("HloSnapshot").FromString(hlo_snapshot(b"", xlab.parse(text), [], [array], "")).result
    theirs = xla_parse(text).as_serialized_hlo_module_proto()
    assert ours.shape.element_type == ELEMENTS[type.name][0]
    assert (
        message("Shape")(element_type=ours.shape.element_type, dimensions=[2, 3]).SerializeToString()
        in theirs
    )
    ours.ClearField("shape")
    assert ours.SerializeToString() in theirs


def test_a_name_stays_in_the_folder(tmp_path):
    module = replace(SOFTMAX.module(), name="../a b")
    xlab.compile(module, xlab.Options(dump_to=tmp_path / "dump"))
    assert (tmp_path / "dump" / "module_0000.___a_b.xlab").exists()


def test_dumping_needs_a_folder(tmp_path):
    with pytest.warns(UserWarning, match="nothing is dumped without dump_to"):
        xlab.compile(SOFTMAX.module(), xlab.Options(dump_hlo_as_dot=True))
    (tmp_path / "file").touch()
    with pytest.raises(xlab.InvalidInputError, match="cannot dump to"):
        dump(tmp_path / "file")
