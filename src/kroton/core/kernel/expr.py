"""Scalar expressions over loop axes, and the affine indices that address buffers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from kroton.core.dtypes import TABLE
from kroton.core.sizes import Size, constant_term, is_multiple

PREDICATES = frozenset(
    ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan", "isinf"]
)
Role = Literal["temporary", "given", "partial", "state", "growing", "lasting"]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat run of elements.

    A `given` buffer is an argument, a constant, a shared variable or a host step's result. A
    `partial` has `elements` for each partition of the work. A `state` is a loop's carry, and a
    `growing` buffer gets its rows as a loop makes them. A `lasting` one is kept from call to call.
    """

    dtype: str
    elements: Size
    role: Role = "temporary"
    is_uncached: bool = False  # Whether it is likely to come from main memory.

    @property
    def itemsize(self) -> int:
        return TABLE[self.dtype].itemsize


class Expr:
    """One scalar operation. Equal expressions are one object, so common parts merge.

    Besides the names of the elementwise functions, `op` is one of: `constant`; `index` (an `Index`
    as an int64); `load` (an `Access`, with an optional mask); `cast`; `quotient` (of integers that
    are not negative); `carry` (the previous value of a running store).
    """

    __slots__ = ("__weakref__", "args", "axes", "dtype", "op", "payload")
    _interned: ClassVar[WeakValueDictionary[Any, Expr]] = WeakValueDictionary()

    op: str
    dtype: str
    args: tuple[Expr, ...]
    payload: Any
    axes: int  # Bit `i` is set if the value depends on loop axis `i`.

    def __new__(cls, op: str, dtype: str, args: tuple[Expr, ...] = (), payload: Any = None) -> Expr:
        key = (op, dtype, args, payload)
        self = cls._interned.get(key)
        if self is None:
            self = super().__new__(cls)
            self.op, self.dtype, self.args, self.payload = key
            self.axes = -1 if op == "carry" else self.index.axes if self.index else 0
            for arg in args:
                self.axes |= arg.axes
            cls._interned[key] = self
        return self

    @property
    def index(self) -> Index | None:
        if self.op == "load":
            return self.payload.address
        return self.payload if self.op == "index" else None

    @property
    def children(self) -> tuple[Expr, ...]:
        return (*self.index.computed, *self.args) if self.index else self.args

    @property
    def number(self) -> Any:
        return np.frombuffer(self.payload, self.dtype)[0].item()


def literal(number: Any, dtype: str) -> Expr:
    # Keyed by bytes: 0.0 == -0.0 would merge two constants, and nan != nan keep one apart.
    return Expr("constant", dtype, payload=np.asarray(number, dtype).tobytes())


def scalar(name: str, *args: Expr) -> Expr:
    return Expr(name, "bool" if name in PREDICATES else args[-1].dtype, args)


def convert(x: Expr, dtype: str) -> Expr:
    return x if x.dtype == dtype else Expr("cast", dtype, (x,))


def all_of(conditions: Iterable[Expr | None]) -> Expr | None:
    """The conjunction of the conditions, where None means always."""
    total = None
    for condition in dict.fromkeys(conditions):
        if condition is not None:
            total = condition if total is None else scalar("bitwise_and", total, condition)
    return total


@dataclass(frozen=True)
class Index:
    """`offset + sum(term * stride)`. A term is a loop axis (its number) or an int64 expression."""

    terms: tuple[tuple[int | Expr, Size], ...] = ()
    offset: Size = 0

    @staticmethod
    def of(term: int | Expr) -> Index:
        if isinstance(term, Expr) and term.op == "index":
            return term.payload
        return Index(((term, 1),))

    def __add__(self, other: Index | Size) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.offset + other)
        strides = dict(self.terms)
        for term, stride in other.terms:
            strides[term] = strides.get(term, 0) + stride
        terms = [item for item in strides.items() if item[1] != 0]
        terms.sort(key=lambda item: item[0] if isinstance(item[0], int) else -1)
        return Index(tuple(terms), self.offset + other.offset)

    def __mul__(self, factor: Size) -> Index:
        if factor == 0 or factor == 1:
            return self if factor else Index()
        return Index(tuple((t, stride * factor) for t, stride in self.terms), self.offset * factor)

    def __sub__(self, other: Index | Size) -> Index:
        return self + other * -1

    def divide(self, divisor: Size) -> tuple[Index, Index]:
        """The quotient and remainder of an index that is not negative."""
        if divisor == 1:
            return self, Index()
        whole = quotient(self, Index(offset=divisor))
        return whole, self - whole * divisor

    def below(self, limit: Size) -> Expr:
        """Whether `0 <= self < limit`."""
        sides = (convert(side.value, "uint64") for side in (self, Index(offset=limit)))
        return scalar("less", *sides)

    def stride(self, axis: int) -> Size:
        return next((stride for term, stride in self.terms if term == axis), 0)

    @property
    def value(self) -> Expr:
        return Expr("index", "int64", payload=self)

    @property
    def computed(self) -> list[Expr]:
        return [term for term, _ in self.terms if isinstance(term, Expr)]

    @property
    def axes(self) -> int:
        mask = 0
        for term, _ in self.terms:
            mask |= 1 << term if isinstance(term, int) else term.axes
        return mask


def quotient(top: Index, bottom: Index) -> Index:
    """Of indices that are not negative. A known divisor of every stride needs no division."""
    divisor = bottom.offset
    if isinstance(divisor, int) and divisor > 0 and not bottom.terms:
        parts = (top.offset - constant_term(top.offset), *(stride for _, stride in top.terms))
        if all(is_multiple(part, divisor) for part in parts):
            terms = tuple((term, stride // divisor) for term, stride in top.terms)
            return Index(terms, parts[0] // divisor + constant_term(top.offset) // divisor)
    return Index.of(scalar("quotient", top.value, bottom.value))


class Access(NamedTuple):
    buffer: Buffer
    address: Index

    def load(self, mask: Expr | None = None) -> Expr:
        """Where `mask` is false, no memory is touched and the value is zero."""
        return Expr("load", self.buffer.dtype, () if mask is None else (mask,), self)
