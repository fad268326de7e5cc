"""Someone who pastes a page's blocks, one after another, into a notebook and a shell."""

import ast
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

import xlab
from tests.docs.blocks import NEEDS_GPU, ROOT
from tests.servers import ask, private_jupyter, serving
from xlab.runtime.card import why_no_gpu

COMMAND_LIMIT_S = 300


class Reader:
    def __init__(self, folder):
        self.folder, self.variables, self.printed = folder, {"__name__": "__main__"}, ""
        (programs := folder / ".bin").mkdir()
        for name, flags in (("python", ""), ("xlab", "-m xlab")):
            (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {flags} "$@"\n')
            (programs / name).chmod(0o755)
        self.environment = os.environ | private_jupyter(folder)
        self.environment |= {"HOME": str(folder), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        for name, first in (("PATH", programs), ("PYTHONPATH", ROOT)):
            self.environment[name] = os.pathsep.join(filter(None, (str(first), os.environ.get(name))))
        if not why_no_gpu():  # The benchmarks time XLA on the card too.
            self.environment.pop("JAX_PLATFORMS", None)

    def paste(self, block):
        with redirect_stdout(io.StringIO()) as printed:
            getattr(self, block.kind)(block)
        self.printed = printed.getvalue()

    def python(self, block):
        # Line numbers are the page's own, for tracebacks and for the source lines that xlab records.
        source = "\n" * (block.line - 1) + block.text
        for statement in ast.parse(source).body:
            lines = source.split("\n")[statement.lineno - 1 : statement.end_lineno]
            if any(map(NEEDS_GPU.search, lines)) and why_no_gpu():
                with pytest.raises(xlab.DeviceError):
                    self._execute(statement, block.page)
            else:
                self._execute(statement, block.page)

    def _execute(self, statement, page):
        if isinstance(statement, ast.Expr):
            _show(eval(compile(ast.Expression(statement.value), ROOT / page, "eval"), self.variables))
        else:
            exec(compile(ast.Module([statement], []), ROOT / page, "exec"), self.variables)

    def ipython(self, block):
        shells = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
        shell = shells.instance(ipython_dir=self.environment["IPYTHONDIR"], user_ns=self.variables)
        shell.run_cell(block.text).raise_error()

    def sh(self, block):
        for command in block.commands:
            bash = ["bash", "-euo", "pipefail", "-c", command]
            if re.match(r"xlab lab\b(?!.*--copy-only)", command):
                pytest.importorskip("jupyterlab")
                with serving(bash, self.folder, self.environment) as (url, token):
                    assert ask(url, token).url.partition("?")[0].endswith("/lab/tree/01-tour.ipynb")
                    assert ask(f"{url}api/contents/01-tour.ipynb", token).status == 200
                continue
            done = subprocess.run(
                bash, input="", capture_output=True, text=True, env=self.environment, timeout=COMMAND_LIMIT_S
            )
            if NEEDS_GPU.search(command) and why_no_gpu():
                assert done.returncode and "needs a GPU" in done.stderr, f"{command}\n{done.stderr}"
            else:
                assert done.returncode == 0, f"{command}\n{done.stderr}"
            print(done.stdout, end="")

    def output(self, block):
        assert " ".join(self.printed.split()) == " ".join(block.text.split()), self.printed

    def text(self, block):
        assert "──" in block.text, "only a diagram may go unchecked"

    def leave(self):
        if "get_ipython" in self.variables:
            shell = self.variables["get_ipython"]()
            shell.restore_sys_module_state()
            type(shell).clear_instance()


def _show(value):
    """What a notebook would do with the value of a cell."""
    repr(value)
    for method in ("_repr_mimebundle_", "_repr_html_"):
        if hasattr(value, method):
            getattr(value, method)()
