"""The lessons' own checks, on answers as students give them."""

import contextlib
import functools
import io
import linecache
import re

import nbformat
import pytest

from tests.notebooks.running import FOLDER, lacking, read, role, run, text_of

CORRECT = "✓ Correct."
SCALING = '@xlab.rule("reduce(multiply(x, scale), -inf)")\ndef mended(root, x, scale):\n    '
ADDING_IN_PLACE = """
def reduce_scatter(partials):
    total = partials.pop()
    for each in partials:
        total += each
    return np.split(total, len(partials) + 1)
"""

#: The lesson, an answer, and what the verdict must say.
ANSWERS = [
    (1, "def column_softmax(x): softmax(x.T).T", "Is its `return` missing?"),
    (1, "def column_softmax(x): return np.exp(x) / np.exp(x).sum(axis=0)", "Write `jnp`"),
    (1, "def column_softmax(x): return x / x.sum(axis=2)", "no axis 2"),
    (1, "def column_softmax(x): return x / x.sum(axis=1)", "keepdims"),
    (1, "def column_softmax(): return 1", "is not called with the arguments"),
    (1, "def column_softmax(x): return x / x.sum(dim=0)", "`sum` has no keyword `dim`"),
    (1, "def column_softmax(x): x[0] = 1", "cannot be changed"),
    (1, "def column_softmax(x): return ...", "in place of the three dots"),
    (1, "kernels = c.kernels", "is of the type tuple"),
    (1, "kernels = '2'", "should be a number, and is '2'"),
    (1, "del kernels", "there is no `kernels` yet"),
    (2, "def translation(x): return x / np.sqrt((x * x).sum(axis=1))", "(5,3) and (5,) do not fit"),
    (2, "def translation(x): return x / sqrt(x)", "nothing is called `sqrt`"),
    (2, "def translation(x): return x[9]", "in translation: def translation(x): return x[9]"),
    (2, "def translation(x): return x / sum(x * x, axis=0)", "Write `x.sum(axis=...)`"),
    (2, "def translation(x): return x / float(x.sum(axis=0))", "take one number"),
    (2, "def translation(x): return x.copy", "Call it"),
    (2, "def translation(x): return np.dot(x, x)", "pairs sizes 3 and 5"),
    (2, "def translation(x): return x.sum(0).reshape(5, 3)", "To repeat them, broadcast"),
    (2, "sizes = 10", "should be a list"),
    (2, "sizes = [5, 2]", CORRECT),
    (3, "name = 'constant folding'", CORRECT),
    (3, "name = 'constant fold'", CORRECT),
    (3, "name = 'Constant_Folding'", CORRECT),
    (3, "name = 'common subexpression elimination'", "the division was still replaced"),
    (3, "name = 'folding'", "not the name of one pass"),
    (3, "numbers = 1e8, 1", "exactly 3 values"),
    (4, "dtype = 'bf16'", CORRECT),
    (4, "dtype = 'f16'", CORRECT),
    (4, "dtype = jnp.float16", CORRECT),
    (4, "dtype = 'float 16'", CORRECT),
    (4, "dtype = 'jnp.bfloat16'", CORRECT),
    (4, "dtype = 'FP_16'", CORRECT),
    (4, "dtype = 's8'", "keep to floats"),
    (4, "dtype = 'small'", "no type is called 'small'"),
    (5, "stages = lambda x: gelu(layer_norm(x))", "in square brackets"),
    (5, "stages = [gelu(np.ones(3))]", "should be a function"),
    (5, "stages = [lambda x: gelu(layer_norm)]", "a function stands where its result is needed"),
    (6, "rule = 'ends its kernel'", CORRECT),
    (6, "def third_moment(x): return (x ^ 3).mean(axis=0)", "Write `**`"),
    (6, "def one_kernel(x):\n x **= 0.5\n return jnp.sort(x)", CORRECT),
    (6, "def one_kernel(x): return jnp.sqrt(rows)", "only shapes"),
    (7, "def index_into_x(d0, d1): return d1, d0", "should be a number, and is (0, 0)"),
    (7, "distances = [1, 2, 4, 8, 16, 32]", "leads out of the warp"),
    (7, "distances = [16 / 2**n for n in range(5)]", CORRECT),
    (7, "distances = [16 / 2**n for n in range(6)]", "should be a whole number, and is 0.5"),
    (7, "distances = 2 ** np.arange(5)", CORRECT),
    (9, "def peak(all): return max(sum(n for s, e, n in all if s <= t < e) for t, _, _ in all)", "its end"),
    (9, "def peak(all): total += 1", "`total` is used before it has a value"),
    (9, "def peak(all): return max(0, all)", "both `list` and `int`"),
    (9, "def peak(all): return max(n for _, _, n in all)", "add up all"),
    (10, SCALING + "return x * scale.value", "Read their `.sizes`, `.type` and `.splat`"),
    (10, SCALING + "return x * 2", "Not yet: the rule mended replaced"),
    (10, SCALING + "return x * scale.value", "line 3: return x * scale.value"),
    (10, SCALING + "return {}['mine']", "has no entry 'mine'"),
    (10, SCALING + "return int('mine')", "cannot be computed (invalid literal"),
    (10, '@xlab.rule("log(x)")\ndef log_of_quotient(x): return np.log(y)', "nothing is called `y`"),
    (10, SCALING + "return x if scale > 0 else None", "values are not arrays"),
    (10, SCALING + "return jnp.abs(x)", "values are not arrays"),
    (10, SCALING + "assert x is None", "stops with an error"),
    (10, SCALING + "x * 2", "must return a value"),
    (10, "def mended(root, x, scale): return None", "should be a rule"),
    (11, "name = 'tree reduction rewriter'", CORRECT),
    (11, "def best_match(q, d): return (q @ d).argmax(axis=1)", "sizes 50 and 8, which differ"),
    (12, "needed = jnp.ceil(4.5) + 1", CORRECT),
    (12, "def place(row, piece): return row / 2 ^ piece", "`//` to divide"),
    (14, "def normalise(x, scale): return x * (x * x).mean(-1, True).rsqrt() * scale", "mean in 32 bits"),
    (14, "def normalise(x, scale): return x.mean(dim=2)", "no axis 2"),
    (14, "def normalise(x, scale): return x.to('bfloat16')", "`.to` takes a type"),
    (15, "split = jax.P('cards', 'None')", "no axis called 'None'"),
    (15, ADDING_IN_PLACE, CORRECT),
    (15, "def reduce_scatter(partials): return [sum(partials)[: 16 / 8]]", "must be a whole number"),
    (15, "def reduce_scatter(partials): return jnp.sum(partials, 0)", "`jnp.stack`"),
    (15, "split = jax.P('x')", "no axis called 'x'"),
    (15, "def reduce_scatter(partials): return partials.sum(0)", "a list is not an array"),
    (15, "kind = 'All reduce'", CORRECT),
    (15, "def reduce_scatter(partials): return sum(partials)", "one piece of the rows"),
    (15, "split = NamedSharding(mesh, ROWS)", CORRECT),
    (15, "split = jax.P('cards', None, None)", "3 entries, for 2 axes"),
    (15, "split = jax.P('cards', 'cards')", "only one axis"),
    (15, "split = 'rows'", "should be a sharding"),
]


def execute(source, names):
    file = f"cell {hash(source)}"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    with contextlib.chdir(FOLDER), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(source, file, "exec"), names)
    return printed.getvalue()


@functools.lru_cache(1)
def worked_through(number):
    """A lesson's variables once all but its checks have run, and those checks."""
    names = {"__name__": "lesson", "display": print}
    lesson = read(next(FOLDER.glob(f"{number:02}-*")))
    if missing := lacking(lesson):
        pytest.skip(f"needs {missing}")
    cells = [each for each in lesson.cells if each.cell_type == "code"]
    for cell in cells:
        if role(cell) != "check":
            execute(cell.source, names)
    return names, [each.source for each in cells if role(each) == "check"]


@pytest.mark.filterwarnings("ignore:.* cannot be fused")
@pytest.mark.parametrize(("lesson", "answer", "expected"), ANSWERS)
def test_a_right_answer_passes_and_a_mistake_gets_a_hint(lesson, answer, expected, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("course._code", lambda compilation: "")  # It would generate every kernel.
    names, checks = worked_through(lesson)
    names, variable = dict(names), re.search(r"^(?:def |del )?(\w+)", answer, re.M)[1]
    execute(answer, names)
    given = names.get(variable)
    verdict = execute(next(each for each in checks if re.search(rf"check\(.*\b{variable}=", each)), names)
    assert expected in verdict and (expected == CORRECT) == ("✗" not in verdict)
    assert not re.search(r"Error\b|(?i:traceback)", verdict)
    assert names.get(variable) is given


def test_a_mistake_that_no_check_sees_shows_xlabs_message_alone():
    cell = nbformat.v4.new_code_cell('import course, xlab\nxlab.rule("log(exp(x))")(lambda x: x)')
    (shown,) = run(nbformat.v4.new_notebook(cells=[cell]), allow_errors=True).cells
    assert "Did you mean 'exponential'?" in text_of(shown) and "Traceback" not in text_of(shown)
