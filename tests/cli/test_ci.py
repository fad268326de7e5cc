"""Functions on the command line, `xlab diff`, and budgets."""

import json
from pathlib import Path

import numpy as np
import pytest

import xlab
from tests.cli.models import NEW, OLD
from tests.frontend.traces.recordings import unpack
from xlab.cli.main import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command beside old/model.py and new/model.py, and gives what it printed on both streams."""
    monkeypatch.chdir(tmp_path)
    for folder, text in {"old": OLD, "new": NEW}.items():
        Path(folder).mkdir()
        Path(folder, "model.py").write_text(text)
        Path(folder, "settings.py").write_text("WIDTH = 256")

    def run(*words, status=0):
        found, (out, err) = main(list(map(str, words))), capsys.readouterr()
        assert found == status, err
        return out, err

    return run


@pytest.mark.parametrize(
    "source, flags",
    [
        ("def f(x): return -x", ["--args", "f32[2, 3]"]),
        ("def f(x): return -x\narguments = X,", []),
        ("def f(x): return -x\ndef mine(): return X", ["--args", "mine"]),
        ("def f(x=X): return -x", []),
        ("def f(): return (lambda x: -x), (X,)", []),
        ("f = jax.jit(lambda x: -x)", ["--inputs", "x.npy"]),
    ],
)
def test_a_function_gets_its_arguments(cli, source, flags):
    Path("m.py").write_text(
        f"import jax\nX = jax.numpy.ones((2, 3))\n{source}\nif __name__ == '__main__': 1 / 0"
    )
    np.save("x.npy", np.ones((2, 3), "f4"))
    out, _ = cli("run", "m.py:f", "--on", "interpreter", "--json", *flags)
    assert json.loads(out)["results"][0]["shape"] == "f32[2,3]"


def test_what_is_wrong_with_a_function_is_named(cli):
    Path("m.py").write_text("def step(x): return x")
    Path("bad.py").write_text("\nimport missing_module")
    messages = {
        "m.py": "as in m.py:step",
        "m.py:stp": "Did you mean 'step'?",
        "m.py:step": "needs arguments",
        "none.py:step": "no such file",
        "bad.py:step": "bad.py:2 raised ModuleNotFoundError",
    }
    for name, message in messages.items():
        assert message in cli("compile", name, status=2)[1]
    assert "overwrite the input" in cli("explore", "old/model.py:step", "-o", "old/model.py", status=2)[1]


def test_a_diff_follows_lines_that_moved_or_were_edited(cli):
    found = json.loads(cli("diff", "old/model.py:step", "new/model.py:step", "--json")[0])
    assert {(x["first_line"], x["second_line"]) for x in found["lines"]} == {(6, 7), (8, 9)}
    assert "jnp.sort" in found["lines"][0]["code"] and "norm" in found["scopes"][0]["scope"]
    for table in ("lines", "scopes"):
        changes = sum(row["change_predicted_us"] for row in found[table])
        assert changes == pytest.approx(found["totals"]["change_predicted_us"])
    out, _ = cli("diff", "old/model.py:step", "new/model.py:step")
    assert "model.py:9  return jnp.sort(y, axis=1)" in out and "by scope" in out and "loading" not in out


def test_each_side_imports_its_own_neighbours(cli):
    Path("new/model.py").write_text(OLD)
    Path("new/settings.py").write_text("WIDTH = 4096")
    found = json.loads(cli("diff", "old/model.py:step", "new/model.py:step", "--json")[0])
    assert found["totals"]["change_memory_bytes"] > 0


def test_a_file_that_the_program_imports_is_an_input_too(cli):
    assert "would overwrite" in cli("opt", "old/model.py:step", "-o", "old/settings.py", status=2)[1]
    assert Path("old/settings.py").read_text() == "WIDTH = 256"


def test_budgets_set_the_exit_status(cli):
    for side in ("old", "new"):
        cli("compile", f"{side}/model.py:step", "-o", f"{side}.xlab", "--max-time", "1s", "--max-memory=1GiB")
    assert "kernels: " in cli("compile", "old.xlab", "--max-kernels", "0", status=3)[1]
    assert "memory: " in cli("compile", "old.xlab", "--max-memory", "1kB", "--json", status=3)[1]
    assert (
        "No line differs"
        in cli("diff", "old.xlab", "old.xlab", "--max-time", "+0%", "--max-kernels", "+0")[0]
    )
    cli("diff", "new.xlab", "old.xlab", "--max-time", "+0%")
    out, err = cli("diff", "old.xlab", "new.xlab", "--max-time", "+5%", "--json", status=3)
    assert "predicted time" in err and json.loads(out)["budgets"][0]["is_met"] is False
    assert "needs two programs" in cli("compile", "old.xlab", "--max-time", "+5%", status=2)[1]
    assert "is no limit" in cli("compile", "old.xlab", "--max-time", "5GB", status=2)[1]


def test_dumps_take_traces_and_an_unknown_time_meets_no_budget(cli, tmp_path):
    dump, trace = unpack("layernorm_grad", tmp_path)
    found = json.loads(cli("profile", dump, "--profile", trace, "--json", "-o", "timed.xlab")[0])
    assert found["program_us"] == pytest.approx(1072, abs=5) and found["unmatched"] == []
    assert "measured time" in cli("profile", dump, "--profile", trace, "--max-time", "1ms", status=3)[1]
    assert "cannot be checked" in cli("diff", "timed.xlab", dump, "--max-time", "+5%", status=2)[1]
    cli("diff", dump, dump, "--profile", trace, "--profile", trace, "--max-time", "+0%")
    assert "is none" in cli("explore", "old/model.py:step", "--profile", trace, status=2)[1]

    theirs = xlab.load_history("timed.xlab")
    rows = xlab.compare(theirs, theirs.second_opinion()).rows()
    assert {(row["first_predicted_us"], row["second_measured_us"]) for row in rows} == {(None, None)}
    assert sum(row["first_measured_us"] for row in rows) == pytest.approx(found["program_us"])
    assert any(row["first_line"] and row["first_line"] == row["second_line"] for row in rows)
