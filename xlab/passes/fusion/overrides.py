"""The user's say in fusion: `Options.fuse` and `Options.split`, resolved to instructions."""

from xlab.analysis.control_flow import launching_computations
from xlab.errors import InvalidInputError, did_you_mean
from xlab.hlo.module import Computation, Module
from xlab.options import Options


class Overrides:
    def __init__(self, module: Module, options: Options) -> None:
        self._found = {each.name: (x, each.id) for x in launching_computations(module) for each in x}
        self._fuse = [self._resolve(*pair) for pair in options.fuse]
        self._split = [self._resolve(*pair) for pair in options.split]

    def fuses(self, computation: Computation) -> list[tuple[int, int]]:
        return [(producer, consumer) for home, producer, consumer in self._fuse if home is computation]

    def splits(self, computation: Computation) -> list[tuple[int, int]]:
        """The edges to cut. A consumer further down reads the producer through the users that lead to it."""
        edges = []
        for _, producer, consumer in (each for each in self._split if each[0] is computation):
            upstream = computation.upstream([consumer])
            cut = [(producer, x.id) for x in computation if x.id in upstream and producer in x.operands]
            if not cut:
                names = computation[producer].name, computation[consumer].name
                raise InvalidInputError(
                    "cannot split '{0}' from '{1}': '{1}' does not read '{0}'".format(*names)
                )
            edges += cut
        return edges

    def _resolve(self, producer: str, consumer: str) -> tuple[Computation, int, int]:
        for name in (producer, consumer):
            if name not in self._found:
                hint = did_you_mean(name, self._found)
                raise InvalidInputError(f"the fusion pass finds no instruction named '{name}'.{hint}")
        (home, first), (other, second) = self._found[producer], self._found[consumer]
        if home is not other:
            raise InvalidInputError(f"'{producer}' and '{consumer}' are in different computations")
        return home, first, second
