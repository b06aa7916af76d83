"""Sizes: integers, or interned polynomials over symbols, so that equal sizes are one object."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from kroton.core.serial import Reduction, loader, reduction

Size: TypeAlias = "int | Expression"
Monomial: TypeAlias = "tuple[Atom, ...]"

_serials = itertools.count()
_interning = threading.Lock()
_atoms: WeakValueDictionary[tuple[str, tuple[Size, ...]], Atom] = WeakValueDictionary()
_expressions: WeakValueDictionary[Any, Expression] = WeakValueDictionary()
_remembered = functools.lru_cache(1024, typed=True)  # Layers repeat one another's arithmetic.


class Atom:
    """A factor of a monomial: a symbol, or a function of sizes that is not a polynomial."""

    __slots__ = ("__weakref__", "arguments", "kind", "nonnegative", "serial", "symbols")

    def __init__(self, kind: str, arguments: tuple[Size, ...], nonnegative: bool) -> None:
        self.kind, self.arguments, self.nonnegative = kind, arguments, nonnegative
        self.serial = next(_serials)
        self.symbols = symbols_of(arguments) if arguments else frozenset([self])

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        return f"{self.kind}{self.arguments}" if self.arguments else f"n{self.serial}"

    @property
    def size(self) -> Size:
        return _polynomial({(self,): 1})


class Expression:
    """A size known only when the function is called. `==` is identity."""

    __slots__ = ("__weakref__", "nonnegative", "symbols", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        atoms = [atom for monomial, _ in terms for atom in monomial]
        self.symbols: frozenset[Atom] = frozenset().union(*(atom.symbols for atom in atoms))
        self.nonnegative = all(a.nonnegative for a in atoms) and all(c > 0 for _, c in terms)

    def __repr__(self) -> str:
        def show(monomial: Monomial, coefficient: int) -> str:
            scale = [coefficient] if coefficient != 1 or not monomial else []
            return "*".join(map(repr, [*scale, *monomial]))

        return " + ".join(show(*term) for term in reversed(self.terms)).replace("+ -", "- ")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expression):
            return NotImplemented
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expression):
            return NotImplemented
        if other == 0 or other == 1:
            return self if other else 0
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expression) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return remainder(other, self)


class _Unknown(Expression):
    """Any size that the user's graph does not know. It absorbs arithmetic."""

    def __repr__(self) -> str:
        return "None"

    def __reduce__(self) -> Reduction:
        return reduction("unknown size")

    def __deepcopy__(self, memo: dict[int, Any]) -> _Unknown:
        return self


UNKNOWN = _Unknown(())
UNKNOWN.nonnegative = False
loader("unknown size")(lambda: UNKNOWN)


def new_symbol(*, nonnegative: bool = True) -> Atom:
    return Atom("symbol", (), nonnegative)


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Expression):
        return size.terms
    return (((), size),) if size else ()


def constant_term(size: Size) -> int:
    return next((coefficient for monomial, coefficient in terms_of(size) if not monomial), 0)


def is_multiple(size: Size, factor: int) -> bool:
    """Whether it is certain to be."""
    return all(coefficient % factor == 0 for _, coefficient in terms_of(size))


def symbols_of(sizes: Iterable[Size]) -> frozenset[Atom]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Expression)))


def as_symbol(size: Size) -> Atom | None:
    match terms_of(size):
        case (((atom,), 1),) if atom.kind == "symbol":
            return atom
    return None


def is_nonnegative(size: Size) -> bool:
    """True only if it is certain."""
    return size.nonnegative if isinstance(size, Expression) else size >= 0


def may_overflow(size: Size) -> bool:
    """Whether tensors that fit in memory could plausibly take `size` beyond 64 bits.

    That is so of a cube, and of a large multiple of a product. Neither is usual in a shape.
    """
    return any(
        abs(coefficient) >= 2**16 or any(monomial.count(atom) > 2 for atom in monomial)
        for monomial, coefficient in terms_of(size)
        if len(monomial) > 1
    )


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def _polynomial(coefficients: Mapping[Monomial, int]) -> Size:
    terms = tuple(sorted(item for item in coefficients.items() if item[1]))
    if not terms or not terms[-1][0]:
        return terms[0][1] if terms else 0
    found = _expressions.get(terms)
    if found is None:
        with _interning:
            found = _expressions.setdefault(terms, Expression(terms))
    return found


@_remembered
def _sum(first: Expression, second: Size) -> Size:
    total = dict(first.terms)
    for monomial, coefficient in terms_of(second):
        total[monomial] = total.get(monomial, 0) + coefficient
    return _polynomial(total)


@_remembered
def _product(first: Expression, second: Size) -> Size:
    total: dict[Monomial, int] = {}
    for (left, a), (right, b) in itertools.product(first.terms, terms_of(second)):
        monomial = tuple(sorted(left + right))
        total[monomial] = total.get(monomial, 0) + a * b
    return _polynomial(total)


def _call(kind: str, arguments: tuple[Size, ...], nonnegative: bool) -> Size:
    if UNKNOWN in arguments:
        return UNKNOWN
    with _interning:
        atom = _atoms.setdefault((kind, arguments), Atom(kind, arguments, nonnegative))
    return atom.size


def _exact_quotient(top: Size, bottom: Size) -> Size | None:
    if top == bottom:
        return 1
    if len(terms_of(bottom)) != 1:
        return None
    ((factors, scale),) = terms_of(bottom)
    result = {}
    for monomial, coefficient in terms_of(top):
        rest = list(monomial)
        for atom in factors:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        result[tuple(rest)] = coefficient // scale
    return _polynomial(result)


@_remembered
def quotient(top: Size, bottom: Size) -> Size:
    """Python's floor division. Dividing by zero gives zero, unless the divisor cancels."""
    if bottom == 0:
        return 0
    if isinstance(top, int) and isinstance(bottom, int):
        return top // bottom
    if top is UNKNOWN or bottom is UNKNOWN:
        return UNKNOWN
    exact = _exact_quotient(top, bottom)
    if exact is not None:
        return exact
    whole: Size = 0
    if isinstance(bottom, int) and bottom > 0:
        whole = _polynomial({m: c // bottom for m, c in terms_of(top) if not m or c % bottom == 0})
        top = top - whole * bottom
    return whole + _call("quotient", (top, bottom), is_nonnegative(top) and is_nonnegative(bottom))


def ceiling(top: Size, bottom: Size) -> Size:
    return quotient(top + bottom - 1, bottom)


def remainder(top: Size, bottom: Size) -> Size:
    return top - quotient(top, bottom) * bottom


def minimum(a: Size, b: Size) -> Size:
    if is_nonnegative(b - a) or is_nonnegative(a - b):
        return a if is_nonnegative(b - a) else b
    return _call("minimum", (a, b), is_nonnegative(a) and is_nonnegative(b))


def maximum(a: Size, b: Size) -> Size:
    if is_nonnegative(b - a) or is_nonnegative(a - b):
        return b if is_nonnegative(b - a) else a
    return _call("maximum", (a, b), is_nonnegative(a) or is_nonnegative(b))


def if_negative(test: Size, then: Size, otherwise: Size) -> Size:
    if is_nonnegative(test) or then == otherwise:
        return otherwise
    if is_nonnegative(-test - 1):
        return then
    nonnegative = is_nonnegative(then) and is_nonnegative(otherwise)
    return _call("if_negative", (test, then, otherwise), nonnegative)


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    function.__name__: function for function in (quotient, minimum, maximum, if_negative)
}


class Substitution:
    """Replaces symbols, remembering every result. With integers for all of them, it evaluates."""

    def __init__(self, replace: Callable[[Atom], Size]) -> None:
        self._replace = replace
        self._known: dict[Atom | Expression, Size] = {}

    def __call__(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        known = self._known
        if size not in known:
            for atom in atoms_in_order(size, known):
                if atom.kind == "symbol":
                    known[atom] = self._replace(atom)
                else:
                    known[atom] = _FUNCTIONS[atom.kind](*map(self._combine, atom.arguments))
            known[size] = self._combine(size)
        return known[size]

    def define(self, atom: Atom, size: Size) -> None:
        """Replace an atom as a whole from now on, though it be no symbol."""
        self._known[atom] = self._known[atom.size] = size  # type: ignore[index]

    def _combine(self, size: Size) -> Size:
        total: Size = 0
        for monomial, coefficient in terms_of(size):
            total = total + coefficient * product(self._known[atom] for atom in monomial)
        return total


def atoms_in_order(size: Size, known: Mapping[Any, Any]) -> list[Atom]:
    """The atoms under `size` that are not yet `known`, each after those that it is made of."""
    found: set[Atom] = set()
    pending = [size]
    while pending:
        for monomial, _ in terms_of(pending.pop()):
            for atom in monomial:
                if atom not in known and atom not in found:
                    found.add(atom)
                    pending += atom.arguments
    return sorted(found)
