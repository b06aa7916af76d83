"""Rules that take the parts of complex numbers from where they were joined. They are exact.

real(complex(a, b).T)    ->    a.T
conj(conj(z))            ->    z
"""

from __future__ import annotations

from kroton.compiler.rewrite.frozen_ops import with_sizes
from kroton.core.dtypes import COMPLEXES, real_dtype
from kroton.core.patterns import Rules, X
from kroton.core.variable import Variable
from kroton.ops import functions
from kroton.ops.elemwise import Elemwise
from kroton.ops.functions import conj, imag, real
from kroton.ops.promotion import cast

rules = Rules()

_DEEPEST = 4  # How many views are looked through, which keeps the pass linear.


@rules.on(conj(conj(X)))
def conjugate_twice(x: Variable) -> Variable:
    return x


def _part(part: Elemwise, z: Variable, depth: int = _DEEPEST) -> Variable | None:
    op = z.producer
    if z.dtype not in COMPLEXES or op is None or not depth:
        return None
    if op == functions.complex:
        return cast(z.operands[part == imag], real_dtype(z.dtype))
    if op != conj and not (op.is_view and op.tensors == 1):
        return None
    inner = _part(part, z.operands[0], depth - 1)
    if inner is None:
        return None
    if op == conj:
        return -inner if part == imag else inner
    return op(with_sizes(inner, z.operands[0].sizes), *z.operands[1:])


@rules.on(real(X))
def take_real_part(x: Variable) -> Variable | None:
    return _part(real, x)


@rules.on(imag(X))
def take_imaginary_part(x: Variable) -> Variable | None:
    return _part(imag, x)
