"""Rewrite a nest so that it computes only in dtypes that processors have arithmetic for.

    float16:    x + y    ->    float16(float32(x) + float32(y))
    complex:    x + y    ->    complex(real(x) + real(y), imag(x) + imag(y))

Afterwards such values are only loaded, chosen between, converted, taken apart, joined and stored.
A narrow float is rounded after each operation, so a result does not depend on what was fused.
"""

from __future__ import annotations

from kroton.core.dtypes import COMPLEXES, NARROW_FLOATS, NATIVE_DTYPES, TABLE, complex_dtype
from kroton.core.kernel import complexes
from kroton.core.kernel.expr import PREDICATES, Expr, convert, literal, scalar
from kroton.core.kernel.nest import Nest

# What the functions of complex numbers are for real ones.
OF_REALS = {
    "real": lambda x: x,
    "conj": lambda x: x,
    "imag": lambda x: literal(0, x.dtype),
    "angle": lambda x: scalar("arctan2", literal(0, x.dtype), x),
}
_MOVES = ("constant", "index", "load", "carry")


def _parts(z: Expr) -> tuple[Expr, ...]:
    dtype = TABLE[z.dtype].arithmetic
    if z.op == "complex":
        return z.args
    if z.op == "constant":
        return literal(z.number.real, dtype), literal(z.number.imag, dtype)
    return Expr("real", dtype, (z,)), Expr("imag", dtype, (z,))


def _joined(real: Expr, imag: Expr) -> Expr:
    return Expr("complex", complex_dtype(real.dtype), (real, imag))


def _cast(x: Expr, dtype: str) -> Expr:
    if dtype in COMPLEXES:
        part = TABLE[dtype].arithmetic
        if x.dtype not in COMPLEXES:
            return _joined(convert(x, part), literal(0, part))
        if x.op == "complex":
            return _joined(*(convert(each, part) for each in x.args))
        return convert(x, dtype)
    if x.dtype in COMPLEXES:
        return complexes.is_nonzero(*_parts(x)) if dtype == "bool" else convert(_parts(x)[0], dtype)
    return convert(x, dtype)


def _widened(x: Expr) -> Expr:
    """A constant stays one, since functions look for the exponents and orders that they know."""
    dtype = TABLE[x.dtype].arithmetic
    return literal(x.number, dtype) if x.op == "constant" else convert(x, dtype)


def _legal(expr: Expr) -> Expr:
    """`expr`, whose operands are legal already."""
    name, args = expr.op, expr.args
    if name in _MOVES:
        return expr
    dtype = args[-1].dtype
    if name == "cast":
        return _cast(args[0], expr.dtype)
    if name == "complex":
        return _joined(*map(_widened, args))
    if name == "where":
        if dtype not in COMPLEXES or not any(side.op == "complex" for side in args):
            return expr
        sides = zip(_parts(args[1]), _parts(args[2]), strict=True)
        return _joined(*(scalar(name, args[0], *pair) for pair in sides))
    if dtype in COMPLEXES:
        result = complexes.in_parts(name, *(part for z in args for part in _parts(z)))
        return _joined(*result) if len(result) == 2 else result[0]
    if dtype in NARROW_FLOATS:
        wide = _legal(scalar(name, *map(_widened, args)))
        return wide if name in PREDICATES else convert(wide, dtype)
    return OF_REALS[name](*args) if name in OF_REALS else expr


def legalized(nest: Nest) -> Nest:
    if all(x.dtype in NATIVE_DTYPES and x.op not in OF_REALS for x in nest.expressions):
        return nest
    return nest.rewritten(rule=_legal)
