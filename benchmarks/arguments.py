"""What the benchmarks' command lines share."""

import argparse
from collections.abc import Collection, Iterable

from xlab.runtime.card import why_no_gpu


class Parser(argparse.ArgumentParser):
    """Its help is the benchmark's docstring, as written."""

    def __init__(self, docstring: str | None) -> None:
        super().__init__(description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)

    def require_known(self, names: Iterable[str], known: Collection[str]) -> None:
        if unknown := [each for each in names if each not in known]:
            self.error(f"{unknown[0]} is not one of {', '.join(known)}")

    def require_gpu(self) -> None:
        if problem := why_no_gpu():
            self.error(f"this benchmark needs a GPU: {problem}")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number
