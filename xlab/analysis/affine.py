"""Index expressions: sums of variables, floor divisions and remainders, each with a known interval.

An expression is `constant + Σ coefficient × atom`, and is simplified as it is built, using the intervals
of its parts. So reshaping [10,10,10] to [50,20] and back gives the identity, not a tower of divisions.
Bounds are inclusive, and `//` and `%` round down, as Python's do.

Expressions are interned: equal ones are one object, so comparing and hashing them costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    low: int
    high: int

    @property
    def extent(self) -> int:
        return self.high - self.low + 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class FloorDiv:
    inner: Expr
    divisor: int

    @property
    def low(self) -> int:
        return self.inner.low // self.divisor

    @property
    def high(self) -> int:
        return self.inner.high // self.divisor

    def __str__(self) -> str:
        return f"{_grouped(self.inner)} floordiv {self.divisor}"


@dataclass(frozen=True, slots=True)
class Mod:
    inner: Expr
    divisor: int
    low = 0

    @property
    def high(self) -> int:
        return self.divisor - 1

    def __str__(self) -> str:
        return f"{_grouped(self.inner)} mod {self.divisor}"


@dataclass(frozen=True, slots=True)
class Runtime:
    """An index known only at run time: the element of instruction `source` at `index`, clamped to `high`."""

    source: int
    index: tuple[Expr, ...]
    high: int
    low = 0

    def __str__(self) -> str:
        return f"rt{self.source}" + (f"[{', '.join(map(str, self.index))}]" if self.index else "")


Atom = Variable | FloorDiv | Mod | Runtime
Terms = tuple[tuple[Atom, int], ...]


class Expr:
    """`size` counts the atoms in the expression written out, and `variables` are those it depends on.

    If it is one atom and nothing else, that is its `atom`.
    """

    __slots__ = ("__weakref__", "_text", "atom", "constant", "high", "low", "size", "terms", "variables")

    def __init__(self, terms: Terms, constant: int) -> None:
        self.terms, self.constant = terms, constant
        self.low = constant + sum(k * (atom.low if k > 0 else atom.high) for atom, k in terms)
        self.high = constant + sum(k * (atom.high if k > 0 else atom.low) for atom, k in terms)
        inner = [part for atom, _ in terms for part in _parts(atom)]
        self.size: int = len(terms) + sum(part.size for part in inner)
        own = frozenset(atom for atom, _ in terms if isinstance(atom, Variable))
        self.variables: frozenset[Variable] = own.union(*(part.variables for part in inner))
        self.atom = terms[0][0] if len(terms) == 1 and terms[0][1] == 1 and not constant else None
        self._text: str | None = None

    def is_multiple_of(self, factor: int) -> bool:
        return self.constant % factor == 0 and all(k % factor == 0 for _, k in self.terms)

    def __add__(self, other: Expr | int) -> Expr:
        return _add(self, other)

    __radd__ = __add__

    def __sub__(self, other: Expr | int) -> Expr:
        return self + other * -1

    def __rsub__(self, other: int) -> Expr:
        return self * -1 + other

    def __mul__(self, factor: int) -> Expr:
        return self if factor == 1 else _multiply(self, factor)

    def __floordiv__(self, divisor: int) -> Expr:
        return _floordiv(self, divisor)

    def __mod__(self, divisor: int) -> Expr:
        return _mod(self, divisor)

    def substitute(self, values: Mapping[Variable, Expr]) -> Expr:
        if self.variables.isdisjoint(values):
            return self
        if len(self.terms) == 1:
            ((atom, k),) = self.terms
            return _substitute(atom, values) * k + self.constant
        parts = [_substitute(atom, values) * k for atom, k in self.terms]
        return total([*parts, as_expr(self.constant)])

    def evaluate(self, values: Mapping[Variable, Any]) -> Any:
        """The value for given integers or NumPy arrays. What is not given is taken at its lowest."""
        return self.constant + sum(k * _evaluate(atom, values) for atom, k in self.terms)

    def __str__(self) -> str:
        if self._text is None:
            pieces = [(k < 0, _scaled(atom, k)) for atom, k in self.terms]
            if self.constant or not pieces:
                pieces.append((self.constant < 0, str(abs(self.constant))))
            text = "".join(f" {'-' if negative else '+'} {piece}" for negative, piece in pieces)
            self._text = ("-" if pieces[0][0] else "") + text[3:]
        return self._text

    __repr__ = __str__


def as_expr(value: Expr | Atom | int) -> Expr:
    return value if isinstance(value, Expr) else _lone(value)


@lru_cache(maxsize=1 << 14)
def _lone(value: Atom | int) -> Expr:
    if isinstance(value, Atom):
        return as_expr(value.low) if value.low == value.high else _intern({value: 1}, 0)
    return _intern({}, int(value))


@lru_cache(maxsize=1 << 12)
def variable(name: str, extent: int) -> Expr:
    """A variable that counts from 0 to `extent` - 1."""
    return as_expr(Variable(name, 0, max(extent, 1) - 1))


def total(parts: Iterable[Expr]) -> Expr:
    return _total(*parts)


@lru_cache(maxsize=1 << 14)
def _total(*parts: Expr) -> Expr:
    terms: dict[Atom, int] = {}
    constant = 0
    for part in parts:
        constant += part.constant
        for atom, k in part.terms:
            terms[atom] = terms.get(atom, 0) + k
    return _rejoin(_intern(terms, constant))


@lru_cache(maxsize=1 << 14)
def linearize(index: tuple[Expr, ...], sizes: tuple[int, ...]) -> Expr:
    """The position of an element in a row-major array."""
    return total(each * stride for each, stride in zip(index, _strides(sizes), strict=True))


@lru_cache(maxsize=1 << 14)
def delinearize(position: Expr, sizes: tuple[int, ...]) -> tuple[Expr, ...]:
    """The index of the element at a position in a row-major array."""
    pairs = zip(_strides(sizes), sizes, strict=True)
    return tuple(position // max(stride, 1) % max(size, 1) for stride, size in pairs)


def _strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


# Simplification.


@lru_cache(maxsize=1 << 14)
def _add(x: Expr, y: Expr | int) -> Expr:
    return total([x, as_expr(y)])


@lru_cache(maxsize=1 << 14, typed=True)
def _multiply(x: Expr, factor: int) -> Expr:
    return _intern({atom: k * factor for atom, k in x.terms}, x.constant * factor)


@lru_cache(maxsize=1 << 16)
def _floordiv(x: Expr, divisor: int) -> Expr:
    quotient, rest = _split(x, divisor)
    if rest.high < divisor and rest.low >= 0:
        return quotient
    if factored := _factor(rest, divisor):  # (g x + y) // (g c) = x // c
        factor, major, _ = factored
        return quotient + major // (divisor // factor)
    match [term for term in rest.terms if isinstance(term[0], FloorDiv)]:
        case [(FloorDiv(inner, first) as division, 1)]:  # (x // a + y) // b = (x + a y) // (a b)
            return quotient + (inner + (rest - as_expr(division)) * first) // (first * divisor)
    digit = rest.atom
    if isinstance(digit, Mod) and digit.divisor % divisor == 0:  # (x mod ab) // a = (x // a) mod b
        return quotient + digit.inner // divisor % (digit.divisor // divisor)
    return quotient + as_expr(FloorDiv(rest, divisor))


@lru_cache(maxsize=1 << 16)
def _mod(x: Expr, divisor: int) -> Expr:
    _, rest = _split(x, divisor)
    if rest.high < divisor and rest.low >= 0:
        return rest
    if factored := _factor(rest, divisor):  # (g x + y) mod (g c) = g (x mod c) + y
        factor, major, minor = factored
        return major % (divisor // factor) * factor + minor
    for atom, k in rest.terms:
        if isinstance(atom, Mod) and atom.divisor * k % divisor == 0:  # (x mod ab) mod a = x mod a
            return (rest - as_expr(atom) * k + atom.inner * k) % divisor
    return as_expr(Mod(rest, divisor))


def _split(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    """x as `divisor` × quotient + rest, with the rest in [0, divisor) if its interval lies in one period."""
    rest = _intern({atom: k for atom, k in x.terms if k % divisor}, x.constant)
    one_period = rest.low // divisor == rest.high // divisor
    whole = (rest.low if one_period else rest.constant) // divisor
    quotient = _intern({atom: k // divisor for atom, k in x.terms if k % divisor == 0}, whole)
    return quotient, _intern(dict(rest.terms), rest.constant - whole * divisor)


def _factor(x: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """x as g × major + minor, for the largest g that divides `divisor` and leaves minor in [0, g)."""
    candidates, running = [], divisor
    for k in sorted((abs(k) for _, k in x.terms), reverse=True):
        running = math.gcd(running, k)
        candidates.append(running)
    for factor in candidates:
        if factor > 1:
            major, minor = _split(x, factor)
            if minor.low >= 0 and minor.high < factor:
                return factor, major, minor
    return None


@lru_cache(maxsize=1 << 16)
def _rejoin(x: Expr) -> Expr:
    """Put the digits of a number back together: c (y // c) + y mod c = y."""
    terms = dict(x.terms)
    for digit, k in x.terms:
        if not isinstance(digit, Mod) or len(terms) == 1:
            continue
        y, c = digit.inner, digit.divisor
        above = y // c
        if above.terms and all(terms.get(atom) == k * c * j for atom, j in above.terms):
            return total([x, as_expr(digit) * -k, above * (-k * c), y * k])
        for other, j in x.terms:  # c ((y // c) mod b) + y mod c = y mod (b c)
            if isinstance(other, Mod) and other.inner is above and j == k * c:
                joined = y % (c * other.divisor)
                if isinstance(joined.atom, Mod):
                    return total([x, as_expr(digit) * -k, as_expr(other) * -j, joined * k])
    return x


_INTERNED: WeakValueDictionary[tuple[frozenset[tuple[Atom, int]], int], Expr] = WeakValueDictionary()
#: Equal expressions must be one object, even if two threads make them at once.
_INTERNING = Lock()


def _intern(terms: Mapping[Atom, int], constant: int) -> Expr:
    kept = [term for term in terms.items() if term[1]]
    key = (frozenset(kept), constant)
    if (expr := _INTERNED.get(key)) is None:
        if len(kept) > 1:
            kept.sort(key=lambda term: (-abs(term[1]), str(term[0])))
        with _INTERNING:
            expr = _INTERNED.setdefault(key, Expr(tuple(kept), constant))
    return expr


def _parts(atom: Atom) -> tuple[Expr, ...]:
    if isinstance(atom, Variable):
        return ()
    return atom.index if isinstance(atom, Runtime) else (atom.inner,)


def _substitute(atom: Atom, values: Mapping[Variable, Expr]) -> Expr:
    match atom:
        case Variable():
            return values[atom] if atom in values else as_expr(atom)
        case FloorDiv(inner, divisor):
            return inner.substitute(values) // divisor
        case Mod(inner, divisor):
            return inner.substitute(values) % divisor
        case Runtime(source, index, high):
            return as_expr(Runtime(source, tuple(each.substitute(values) for each in index), high))


def _evaluate(atom: Atom, values: Mapping[Variable, Any]) -> Any:
    match atom:
        case Variable():
            return values.get(atom, atom.low)
        case FloorDiv(inner, divisor):
            return inner.evaluate(values) // divisor
        case Mod(inner, divisor):
            return inner.evaluate(values) % divisor
        case Runtime():
            return 0


def _grouped(x: Expr) -> str:
    return str(x) if isinstance(x.atom, Variable | Runtime) else f"({x})"


def _scaled(atom: Atom, k: int) -> str:
    if k == 1:
        return str(atom)
    return _grouped(as_expr(atom)) + (f" * {abs(k)}" if k != -1 else "")
