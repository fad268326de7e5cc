import pytest

import xlab
from xlab.hlo.marks import NO_MARKS, Marks
from xlab.hlo.tuning import Tuning


def dot_with(attributes):
    return xlab.parse(f"""HloModule m
        ENTRY e {{
          x = f32[8,8] parameter(0)
          ROOT d = f32[8,8] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {attributes}
        }}""")


def test_marks_are_read_as_values_and_written_back_beside_other_attributes():
    module = dot_with(
        'frontend_attributes={a="b",xlab_emitter="library",c="d"}, '
        'backend_config={"xlab_tuning":{"algorithm":2}}'
    )
    for each in (module, xlab.parse(str(module))):
        assert each.entry.root.marks == Marks(emitter="library", tuning=Tuning(algorithm=2))
        assert each.entry.root.attributes == (("frontend_attributes", '{a="b",c="d"}'),)


@pytest.mark.parametrize(
    "text",
    [
        'frontend_attributes={xlab_emitter="other"}',
        'frontend_attributes={not_xlab_emitter="matmul"}',
        'backend_config={"xlab_tuning":{"colour":1}}',
        'backend_config={"xlab_tuning":{"threads":[1]}}',
        'backend_config={"xlab_tuning":7}',
        'backend_config="xlab_tuning"',
    ],
)
def test_what_only_looks_like_a_mark_stays_text(text):
    module = dot_with(text)
    assert module.entry.root.marks == NO_MARKS and text in str(module)


@pytest.mark.parametrize(
    "others", ['not_xlab_precise="true"', r'a="b, \"{c"', 'a={"xlab_emitter":"loop","b":{"c":1,"d":2}},e=""']
)
def test_other_frontend_attributes_stay_whole_beside_xlabs(others):
    text = "x = f32[8] parameter(0)\nROOT q = f32[8] divide(x, x), frontend_attributes={%s}"
    assert not xlab.parse(text % others).entry.root.op.precise
    module = xlab.parse(text % f'xlab_precise="true", {others}')
    for each in (module, xlab.parse(str(module))):
        assert each.entry.root.op.precise and each.entry.root.marks == NO_MARKS
        assert each.entry.root.attributes == (("frontend_attributes", f"{{{others}}}"),)
