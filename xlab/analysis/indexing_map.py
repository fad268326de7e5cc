"""Indexing maps: which elements of an operand one element of a result reads.

    (d0, d1)[s0] -> (d0, d1 * 2 + s0), domain: d0 in [0, 9], d1 in [0, 4], s0 in [0, 2]

The `d` variables index the result. A *symbol* `s` ranges over many elements, as a reduced axis does.
*Constraints* say where the map holds: outside them a pad reads its padding value, and a concatenate
another operand. Maps are interned like their expressions, and composition is memoised.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

from xlab.analysis.affine import Expr, FloorDiv, Variable, as_expr, variable
from xlab.hlo.sizes import ceil_div


class Constraint(NamedTuple):
    expr: Expr
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.expr} in [{self.low}, {self.high}]"


@dataclass(frozen=True, eq=False, repr=False)
class IndexingMap:
    """Build one with `indexing_map`. `dimensions` has a constant 0 for each axis of size one."""

    dimensions: tuple[Expr, ...]
    results: tuple[Expr, ...]
    constraints: tuple[Constraint, ...]
    is_empty: bool
    variables: frozenset[Variable]
    symbols: tuple[Variable, ...]
    size: int
    #: How many elements it reads for one point: its symbols are the counters of a serial loop.
    trips: int

    def then(self, second: IndexingMap) -> IndexingMap:
        """This map followed by `second`, whose dimensions are this one's results."""
        return _compose(self, second)

    def depends_on(self, x: Expr) -> bool:
        return not self.variables.isdisjoint(x.variables)

    def substitute(self, values: Mapping[Variable, Expr]) -> IndexingMap:
        if self.variables.isdisjoint(values):
            return self
        return indexing_map(self.dimensions, *self._substituted(values))

    def _substituted(self, values: Mapping[Variable, Expr]) -> tuple[list[Expr], list[Constraint]]:
        results = [each.substitute(values) for each in self.results]
        return results, [Constraint(x.substitute(values), low, high) for x, low, high in self.constraints]

    def evaluate(self, point: Sequence[int], limit: int = 4096) -> list[tuple[int, ...]]:
        """The first `limit` operand indices that `point` reads, with run-time indices taken as 0."""
        fixed = {
            d.atom: x for d, x in zip(self.dimensions, point, strict=True) if isinstance(d.atom, Variable)
        }
        ranges = (range(s.low, min(s.high + 1, s.low + limit)) for s in self.symbols)
        found = []
        for choice in itertools.islice(itertools.product(*ranges), limit):
            values = fixed | dict(zip(self.symbols, choice, strict=True))
            if all(c.low <= c.expr.evaluate(values) <= c.high for c in self.constraints):
                found.append(tuple(each.evaluate(values) for each in self.results))
        return found

    def __str__(self) -> str:
        if self.is_empty:
            return "empty"
        names = [str(d) if d.terms else f"d{axis}" for axis, d in enumerate(self.dimensions)]
        narrowed = {c.expr: c for c in self.constraints}
        domain = []
        for name, each in zip(names, self.dimensions, strict=True):
            bounds = narrowed.pop(each, each)
            domain.append(f"{name} in [{bounds.low}, {bounds.high}]")
        domain += [f"{s} in [{s.low}, {s.high}]" for s in self.symbols] + [str(c) for c in narrowed.values()]
        symbols = f"[{', '.join(map(str, self.symbols))}]" if self.symbols else ""
        text = f"({', '.join(names)}){symbols} -> ({', '.join(map(str, self.results))})"
        return text + (f", domain: {', '.join(domain)}" if domain else "")

    __repr__ = __str__


_INTERNED: WeakValueDictionary[tuple[object, ...], IndexingMap] = WeakValueDictionary()
#: Equal maps must be one object, even if two threads make them at once.
_INTERNING = Lock()
_NEVER = Constraint(as_expr(0), 1, 0)


def indexing_map(
    dimensions: Iterable[Expr], results: Iterable[Expr], constraints: Iterable[Constraint] = ()
) -> IndexingMap:
    dimensions, results, constraints = key = tuple(dimensions), tuple(results), _simplify(tuple(constraints))
    if (found := _INTERNED.get(key)) is None:
        parts = [*results, *(each.expr for each in constraints)]
        variables = frozenset().union(*[each.variables for each in parts])
        size, is_empty = sum([each.size for each in parts]), _NEVER in constraints
        symbols = _symbols_in(variables)
        trips = math.prod([each.extent for each in symbols])
        made = IndexingMap(dimensions, results, constraints, is_empty, variables, symbols, size, trips)
        with _INTERNING:
            found = _INTERNED.setdefault(key, made)
    return found


def dimensions(sizes: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(variable(f"d{axis}", size) for axis, size in enumerate(sizes))


def symbols(sizes: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(variable(f"s{number}", size) for number, size in enumerate(sizes))


@lru_cache(maxsize=1 << 12)
def identity(sizes: tuple[int, ...]) -> IndexingMap:
    return indexing_map(dimensions(sizes), dimensions(sizes))


@lru_cache(maxsize=1 << 10)
def _symbols_in(variables: frozenset[Variable]) -> tuple[Variable, ...]:
    found = (each for each in variables if each.name[0] == "s" and each.name[1:].isdigit())
    return tuple(sorted(found, key=_symbol_number))


def _symbol_number(symbol: Variable) -> int:
    return int(symbol.name[1:])


@lru_cache(maxsize=1 << 16)
def _compose(first: IndexingMap, second: IndexingMap) -> IndexingMap:
    pairs = zip(second.dimensions, first.results, strict=True)
    values = {d.atom: result for d, result in pairs if isinstance(d.atom, Variable)}
    if first.symbols:
        taken = _symbol_number(first.symbols[-1]) + 1
        values |= {s: variable(f"s{taken + _symbol_number(s)}", s.extent) for s in second.symbols}
    results, constraints = second._substituted(values)
    return indexing_map(first.dimensions, results, first.constraints + _simplify(tuple(constraints)))


@lru_cache(maxsize=1 << 14)
def _simplify(constraints: tuple[Constraint, ...]) -> tuple[Constraint, ...]:
    """Drop what always holds, merge what speaks of one expression, and spot what never holds."""
    bounds: dict[Expr, tuple[int, int]] = {}
    for constraint in constraints:
        expr, low, high = _peel(constraint.expr, constraint.low, constraint.high)
        known_low, known_high = bounds.get(expr, (expr.low, expr.high))
        bounds[expr] = low, high = max(low, known_low), min(high, known_high)
        if low > high:
            return (_NEVER,)
    needed = [Constraint(x, *interval) for x, interval in bounds.items() if interval != (x.low, x.high)]
    return tuple(sorted(needed, key=str) if len(needed) > 1 else needed)


@lru_cache(maxsize=1 << 14)
def _peel(x: Expr, low: int, high: int) -> tuple[Expr, int, int]:
    """Turn bounds on `e + c`, `e * c` or `e floordiv c` into bounds on e."""
    while x.terms:
        low, high, x = low - x.constant, high - x.constant, x - x.constant
        leading, rest = x.terms[0][1], x.terms[1:]
        if leading < 0:
            low, high, x = -high, -low, x * -1
        elif (factor := math.gcd(leading, *(k for _, k in rest))) > 1:
            low, high, x = ceil_div(low, factor), high // factor, x // factor
        elif isinstance(atom := x.atom, FloorDiv):
            low, high, x = low * atom.divisor, (high + 1) * atom.divisor - 1, atom.inner
        elif (factor := _whole_blocks(x, low, high)) > 1:
            low, high, x = low // factor, high // factor, x // factor
        else:
            break
    return x, low, high


def _whole_blocks(x: Expr, low: int, high: int) -> int:
    """The g for which x is `g a + b` with b in [0, g), and the bounds take or leave each a whole."""
    if len(x.terms) < 2:
        return 1
    factor = math.gcd(low, high + 1, *(k for _, k in x.terms[:-1]))
    atom, k = x.terms[-1]
    return factor if k > 0 and atom.low >= 0 and k * atom.high < factor else 1
