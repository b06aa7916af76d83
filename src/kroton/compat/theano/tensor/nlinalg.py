"""Inverses, determinants and chains of products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from kroton import linalg
from kroton import tensor as kt
from kroton.errors import GraphTypeError
from kroton.graph.op import Op, as_tensor
from kroton.graph.variable import Apply, Variable
from kroton.tensor.arguments import known_integer

from .._door import door
from .basic import diag, dot


def _matrix(x: Any) -> Variable:
    x = as_tensor(x)
    if x.ndim != 2:
        raise GraphTypeError(f"expected a matrix, not {x!r}")
    return x


class _MatrixOp(Op):
    """Theano's class for a function of the engine. The node that it makes is the engine's own."""

    __props__: ClassVar[tuple[str, ...]] = ()
    build: ClassVar[Callable[..., Variable]]

    @door
    def make_node(self, a: Any, *others: Any) -> Apply:
        node = self.build(_matrix(a), *others).owner
        assert node is not None
        return node


class MatrixInverse(_MatrixOp):
    def build(self, a: Variable) -> Variable:
        return linalg.inv(a)


class Det(_MatrixOp):
    def build(self, a: Variable) -> Variable:
        return linalg.det(a)


matrix_inverse, det = MatrixInverse(), Det()


@door
def extract_diag(x: Any) -> Variable:
    return kt.diagonal(_matrix(x))


@door
def alloc_diag(x: Any) -> Variable:
    if as_tensor(x).ndim != 1:
        raise GraphTypeError(f"expected a vector, not {x!r}")
    return kt.diag(x)


@door
def trace(X: Any) -> Variable:
    return kt.trace(_matrix(X))


@door
def matrix_dot(*args: Any) -> Variable:
    return functools.reduce(dot, args)


@door
def matrix_power(M: Any, n: int) -> Variable:
    M, n = _matrix(M), known_integer(n, "the power")
    if n == 0:
        return kt.eye(M.shape[0], dtype=M.dtype)
    return matrix_dot(*[M if n > 0 else matrix_inverse(M)] * abs(n))
