"""`%%hlo`: a notebook cell of HLO or StableHLO, compiled and shown. `%load_ext xlab` adds it."""

import contextlib
import keyword
import shlex
from typing import Any

from IPython.core.error import UsageError

from xlab.api.compilation import Compilation
from xlab.api.compiling import compile
from xlab.cli.flags import Parser, add_option_flags, read_options, stage
from xlab.errors import Error, InternalError, InvalidInputError
from xlab.frontend.files import decode


def register(shell: Any) -> None:
    def hlo(line: str, cell: str) -> Compilation | None:
        try:
            with contextlib.suppress(SystemExit):  # That is how argparse ends --help.
                return _run(line, cell, shell.user_ns)
        except InternalError:
            raise
        except Error as error:
            raise UsageError(str(error)) from None
        return None

    hlo.__doc__ = _parser().format_help()
    shell.register_magic_function(hlo, "cell")
    if _body_for_help not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_body_for_help)


def _body_for_help(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic with no body before the magic sees its line. A blank line is a body."""
    words = lines[0].split() if len(lines) == 1 else []
    return [*lines, "\n"] if words[:1] == ["%%hlo"] and {"-h", "--help"} & set(words) else lines


def _run(line: str, cell: str, variables: dict[str, Any]) -> Compilation | None:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InvalidInputError(f"cannot read the %%hlo line: {error}") from None
    arguments, others = _parser().parse_known_args(words)
    options, name = read_options(arguments, others), arguments.name
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise InvalidInputError(f"'{name}' cannot name a variable")
    if arguments.stage and arguments.stage.endswith("_serialized"):
        raise InvalidInputError(f"{arguments.stage} is binary. Name the compilation, and call its ir method")
    # The line in front keeps an error's line number the cell's own.
    compilation = compile(decode(f"\n{cell}".encode(), None), options)
    if name is not None:
        variables[name] = compilation
    if arguments.stage is None:
        return compilation
    print(compilation.ir(arguments.stage), end="")
    return None


def _parser() -> Parser:
    parser = Parser(prog="%%hlo", description="Compile the cell, and show it in the explorer.")
    parser.add_argument("name", nargs="?", help="a variable to keep the compilation in")
    parser.add_argument("--stage", type=stage, help="print this stage instead, such as optimized_hlo or ptx")
    add_option_flags(parser)
    return parser
