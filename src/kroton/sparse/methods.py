"""Makes the operators and methods of `Variable` serve sparse matrices too.

There is no subclass, because a copy of a graph keeps only the types of its variables.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import kroton.tensor as kt
from kroton.core.op import as_tensor
from kroton.core.variable import Variable
from kroton.sparse import functions as sparse
from kroton.sparse.operations import dense, zeros_like
from kroton.sparse.types import SparseType, as_either, as_sparse, issparse

Method = Callable[..., Any]


def _reflected(function: Method) -> Method:
    return lambda right, left: function(left, right)


def _divide(x: Any, y: Any) -> Variable:
    return sparse.multiply(as_sparse(x), 1 / (y if type(y) in (int, float) else as_tensor(y)))


def compare(function: Method, a: Any, b: Any) -> Variable:
    """A comparison, which is sparse if both operands are."""
    a, b = as_either(a), as_either(b)
    result = function(dense(a), dense(b))
    return sparse.from_dense(result, a.type.format) if issparse(a) and issparse(b) else result


_BINARY: dict[str, Method] = {"dot": sparse.matmul, "__truediv__": _divide}
_function: Method
for _name, _function in {
    "add": sparse.add,
    "sub": sparse.subtract,
    "mul": sparse.multiply,
    "matmul": sparse.matmul,
}.items():
    _BINARY |= {f"__{_name}__": _function, f"__r{_name}__": _reflected(_function)}
for _name in ("__lt__", "__le__", "__gt__", "__ge__"):
    _BINARY[_name] = functools.partial(compare, getattr(operator, _name))
_BINARY["_equal"] = functools.partial(compare, kt.equal)
_BINARY["_not_equal"] = functools.partial(compare, kt.not_equal)

_UNARY: dict[str, Method] = {
    "__abs__": functools.partial(sparse.map_values, kt.absolute),
    "__getitem__": sparse.getitem,
    "__neg__": sparse.negative,
    "astype": sparse.astype,
    "diagonal": sparse.diagonal,
    "sum": sparse.sum,
    "transpose": sparse.transpose,
    "T": sparse.transpose,
    "mT": sparse.transpose,
    "shape": sparse.shape,
    "size": lambda x: sparse.compressed(x)[0].size,
}


def _dispatching(method: Method, form: Method, operands: int) -> Method:
    @functools.wraps(method)
    def chosen(*args: Any, **kwargs: Any) -> Any:
        return (form if any(map(issparse, args[:operands])) else method)(*args, **kwargs)

    return chosen


for _operands, _forms in enumerate([_UNARY, _BINARY], 1):
    for _name, _function in _forms.items():
        _old = getattr(Variable, _name)
        _new = _dispatching(getattr(_old, "fget", _old), _function, _operands)
        setattr(Variable, _name, property(_new) if isinstance(_old, property) else _new)


def _only_if_sparse(name: str, get: Method) -> property:
    def checked(x: Variable) -> Any:
        if not isinstance(x.type, SparseType):
            raise AttributeError(f"{x!r} is not sparse, so it has no {name}")
        return get(x)

    return property(checked)


for _name, _function in {
    "format": lambda x: x.type.format,
    "toarray": lambda x: functools.partial(sparse.to_dense, x),
}.items():
    setattr(Variable, _name, _only_if_sparse(_name, _function))

SparseType.zero_derivative = staticmethod(zeros_like)  # type: ignore[attr-defined]
