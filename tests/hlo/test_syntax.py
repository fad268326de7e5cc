"""Whatever XLA's parser accepts is read, printed as text that both read back, and costed."""

import jax
import ml_dtypes
import numpy as np
import pytest

import xlab
from tests.corpus import CASES, PUBLIC_FOLDER
from tests.hlo.spellings import ADD, BODIES, X
from tests.hlo.xla import xla_parse
from tests.random_modules import random_module
from xlab.hlo import ops
from xlab.hlo.editor import Editor
from xlab.hlo.shapes import Layout
from xlab.hlo.source import Frame


def records(module):
    names = {each.id: each.name for each in module.instructions()}
    return [
        (
            x.name,
            x.op if x.opcode != "constant" else x.op.literal.data,
            x.shape,
            x.metadata,
            x.attributes,
            [names[id] for id in x.operands + x.control_predecessors],
        )
        for x in module.instructions()
    ]


def assert_round_trips(module):
    text = str(module)
    again = xlab.parse(text)
    assert records(again) == records(module)
    assert str(again) == text
    xla_parse(text)
    assert xlab.cost_analysis(module)["bytes accessed"] >= 0


@pytest.mark.parametrize("body", BODIES)
def test_what_xla_parses_round_trips(body):
    text = f"HloModule m\n{ADD}ENTRY e {{\n{X}{body}\n}}"
    if " domain(" in body and jax.__version_info__ >= (0, 12):
        pytest.skip("this XLA has dropped the op")
    xla_parse(text)
    assert_round_trips(xlab.parse(text))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_corpus_round_trips(case):
    assert_round_trips(case.module())


def test_random_modules_round_trip():
    for seed in range(60):
        assert_round_trips(random_module(seed))


@pytest.mark.skipif(not PUBLIC_FOLDER.exists(), reason="the public HLO files are not here")
def test_public_files_round_trip():
    for path in sorted(PUBLIC_FOLDER.glob("*.hlo")):
        headers = [line for line in path.read_text().splitlines() if line.startswith("HloModule")]
        for index in range(max(len(headers), 1)):
            assert_round_trips(xlab.load(path, index=index))


@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e5m2, np.int64]
)
def test_constants_keep_every_bit(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    module = xlab.parse("c = f32[] constant(0)")
    editor = Editor(module)
    editor.set_root(editor.add(ops.Constant.of(values), into=module.entry_name))
    assert xlab.parse(str(editor.finish())).entry.root.op.value.tobytes() == values.tobytes()


def test_the_default_layout_is_none_and_others_are_kept():
    module = xlab.parse("x = f32[2,3]{1,0} parameter(0)\n y = f32[2,3]{0,1:T(8)} copy(x)")
    assert [each.shape.layout for each in module.entry] == [None, Layout((0, 1), "T(8)")]


def test_newer_spellings_are_read_and_older_ones_written():
    module = xlab.parse("""
        x = f32[4] parameter(0)
        t = (f32[2], s32[2]) topk(x), k=2, largest=true, is_stable=true
        c = pred[2] compare(%t#0, f32[2] %t#0), direction=LT, order=TOTAL""")
    assert [each.opcode for each in module.entry] == ["parameter", "topk", "get-tuple-element", "compare"]
    assert module.entry.root.op == ops.Compare("LT", total_order=True)
    assert_round_trips(module)


def test_a_trip_count_is_read_from_the_backend_config_and_written_back():
    module = xlab.parse("""
        c { p = s32[] parameter(0)  ROOT t = pred[] constant(false) }
        b { ROOT p = s32[] parameter(0) }
        x = s32[] parameter(0)
        w = s32[] while(x), condition=c, body=b, backend_config={"known_trip_count":{"n":"7"},"k":1}""")
    assert module.entry.root.op.trip_count == 7
    assert_round_trips(module)


def test_the_entry_keeps_its_names_where_computations_share_them():
    module = xlab.parse(ADD + "ENTRY e { a = f32[] parameter(0)  ROOT c = f32[] call(a, a), to_apply=sum }")
    assert [each.name for each in module.entry] == ["a", "c"]
    assert len({each.name for each in module.instructions()}) == 5


def test_a_lone_instruction_gets_parameters():
    module = xlab.parse("%y = f32[2] subtract(f32[2] %a, f32[2] %b)")
    assert xlab.evaluate(module, np.float32([3, 4]), np.float32([1, 1])).tolist() == [2, 3]


@pytest.mark.parametrize("excess", [0, 1])
def test_stack_frames_resolve_however_parents_are_numbered(excess):
    module = xlab.parse(f"""HloModule m
        FileNames 1 "mine.py" 2 "/lib/site-packages/flax.py"
        FunctionNames 1 "f"
        FileLocations 1 {{file_name_id=1 function_name_id=1 line=3}} 2 {{file_name_id=2 line=9}}
        StackFrames 1 {{file_location_id=1 parent_frame_id={excess}}}
                    2 {{file_location_id=2 parent_frame_id={1 + excess}}}
        ENTRY e {{ x = f32[] parameter(0), metadata={{stack_frame_id=2}} }}""")
    metadata = module.entry.root.metadata
    assert [each.line for each in metadata.stack] == [9, 3]
    assert metadata.user_frame == Frame("mine.py", "f", 3)


def test_elided_constants_are_distinct_and_refuse_to_run():
    module = xlab.parse("a = f32[99] constant({...})\n b = f32[99] constant({...})\n c = f32[99] add(a, b)")
    a, b, _ = module.entry
    assert a.op != b.op
    with pytest.raises(xlab.UnsupportedError, match=r"constant 'a'.*left out of the text"):
        xlab.evaluate(module)


def test_an_annotation_is_not_printed_on_an_op_that_it_does_not_suit():
    module = xlab.parse("x = f32[4] parameter(0)\n y = f32[4] reshape(x), inferred_dimension=0")
    editor = Editor(module)
    editor.update(module.entry.root, op=ops.Copy())
    assert "inferred_dimension" in str(module)
    xla_parse(str(editor.finish()))


@pytest.mark.filterwarnings("error")
def test_passes_leave_ops_on_dynamic_sizes_alone():
    module = xlab.parse("""x = f32[<=5] parameter(0)
        a = f32[<=5,2] broadcast(x), dimensions={0}
        b = f32[2,<=5] transpose(a), dimensions={1,0}
        c = (f32[2,1], s32[2,1]) topk(b), k=1""")
    final = xlab.compile(module).steps[-1].after
    assert [each.opcode for each in final.entry] == ["parameter", "broadcast", "transpose", "topk"]


def test_a_computation_may_be_named_like_a_type():
    assert_round_trips(
        xlab.parse("%pred { p = f32[] constant(1) }\n%nan { c = f32[] call(), to_apply=%pred }")
    )


def test_a_reducer_may_give_a_tuple_of_one():
    module = xlab.parse("""HloModule m
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b)  t = (f32[]) tuple(c) }
        main { x = f32[4] parameter(0)  z = f32[] constant(0)
               y = (f32[]) reduce(x, z), dimensions={0}, to_apply=sum }""")
    assert_round_trips(module)
    assert xlab.cost_analysis(module)["bytes accessed"] == 24
    with pytest.raises(xlab.UnsupportedError, match=r"reduce 'y'.*this form"):
        xlab.compile(module).run(np.ones(4, "f"), on="simulator")
