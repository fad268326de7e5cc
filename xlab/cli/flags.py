"""The flags that set Options, which every command and the cell magic share."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from xlab.cost.targets import TARGETS
from xlab.errors import InvalidInputError, nearest
from xlab.export.stages import STAGES
from xlab.options import Options
from xlab.xla_flags import read_flags


class Parser(argparse.ArgumentParser):
    """It takes no abbreviations, which a later flag would break, and raises instead of leaving."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)
        self.set_defaults(parser=self)

    def error(self, message: str) -> NoReturn:
        raise InvalidInputError(f"{message}. See {self.prog} --help")

    def reject(self, word: str) -> NoReturn:
        if not word.startswith("-") and "-o" in self._option_string_actions:
            inputs = ", and arrays --inputs" if "--inputs" in self._option_string_actions else ""
            self.error(f"unexpected argument {word}: there is one FILE; an output follows -o{inputs}")
        near = nearest(word.partition("=")[0], self._option_string_actions, likeness=0.7)
        self.error(f"unexpected argument {word}" + (f" (did you mean {near}?)" if near else ""))


def add_option_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "compiler options",
        "XLA's flags do too, such as --xla_disable_hlo_passes=cse or --xla_dump_to=FOLDER.",
    )
    group.add_argument("--target", help=f"the GPU to compile for: {', '.join(TARGETS)}, or a calibration")
    group.add_argument("-O", "--optimization-level", type=int, choices=range(4), help="default: 3")
    group.add_argument(
        "--strict-math", action="store_true", default=None, help="change no floating-point result"
    )
    group.add_argument(
        "--options", metavar="JSON", help="any xlab.Options: a JSON object, or a file with one"
    )


def read_options(arguments: argparse.Namespace, others: Sequence[str]) -> Options:
    """`others` are the words that the parser did not know. Flags win over `--options`."""
    for word in others:
        if not word.startswith("--xla_"):
            arguments.parser.reject(word)
    given: dict[str, Any] = {}
    if (source := arguments.options) is not None:
        try:
            text = (
                source if source.lstrip().startswith("{") else Path(os.path.expanduser(source)).read_bytes()
            )
        except OSError as error:
            raise InvalidInputError(f"cannot read the options in {source}: {error.strerror}") from None
        given = Options.from_json(text)._changed()
    flagged, _ = read_flags(others, asdict(Options()))
    given = {name: value for name, value in given.items() if name not in flagged}
    own = {name: getattr(arguments, name) for name in ("target", "optimization_level", "strict_math")}
    given |= {name: value for name, value in own.items() if value is not None}
    return Options.from_xla_flags(others, **given)


def stage(name: str) -> str:
    if name not in STAGES:
        raise argparse.ArgumentTypeError(f"there is no stage '{name}'; the stages are {', '.join(STAGES)}")
    return name
