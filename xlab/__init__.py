"""A GPU compiler you can watch think.

The names below are the public API. Each is imported on first use, so `import xlab` itself loads nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "Compilation": "api.compilation",
    "DeviceError": "errors",
    "Error": "errors",
    "History": "api.history",
    "InternalError": "errors",
    "InvalidInputError": "errors",
    "Module": "hlo.module",
    "Options": "options",
    "UnsupportedError": "errors",
    "XlaHistory": "api.xla_history",
    "calibrate": "tuning.calibration",
    "compare": "api.history",
    "compile": "api.compiling",
    "cost_analysis": "analysis.cost",
    "evaluate": "hlo.interpreter",
    "explore": "api.compiling",
    "load": "frontend.files",
    "load_history": "api.loading",
    "parse": "hlo.parser",
    "rule": "passes.rules",
    "sweep": "api.sweeping",
    "torch_compilations": "api.torch_backend",
    "trace": "frontend.tracing",
}

if TYPE_CHECKING:  # Type checkers and editors read these. To them `as` marks a name as exported.
    from xlab.analysis.cost import cost_analysis as cost_analysis
    from xlab.api.compilation import Compilation as Compilation
    from xlab.api.compiling import compile as compile
    from xlab.api.compiling import explore as explore
    from xlab.api.history import History as History
    from xlab.api.history import compare as compare
    from xlab.api.loading import load_history as load_history
    from xlab.api.sweeping import sweep as sweep
    from xlab.api.torch_backend import torch_compilations as torch_compilations
    from xlab.api.xla_history import XlaHistory as XlaHistory
    from xlab.errors import DeviceError as DeviceError
    from xlab.errors import Error as Error
    from xlab.errors import InternalError as InternalError
    from xlab.errors import InvalidInputError as InvalidInputError
    from xlab.errors import UnsupportedError as UnsupportedError
    from xlab.frontend.files import load as load
    from xlab.frontend.tracing import trace as trace
    from xlab.hlo.interpreter import evaluate as evaluate
    from xlab.hlo.module import Module as Module
    from xlab.hlo.parser import parse as parse
    from xlab.options import Options as Options
    from xlab.passes.rules import rule as rule
    from xlab.tuning.calibration import calibrate as calibrate
else:  # Hidden from them, since a module with `__getattr__` seems to have every name, misspelt ones too.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'xlab' has no attribute '{name}'")
        import_module("xlab.display").hook = _display
        return getattr(import_module(f"xlab.{_HOMES[name]}"), name)

    def _display(part):
        from xlab.views.view import display

        return display(part)

    def __dir__() -> list[str]:
        return [*__all__, "load_ipython_extension"]


def load_ipython_extension(shell: object) -> None:
    """`%load_ext xlab` adds the `%%hlo` cell magic."""
    from xlab.cli.magic import register

    register(shell)
