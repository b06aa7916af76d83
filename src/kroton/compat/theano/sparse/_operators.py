"""The operators and methods of sparse matrices whose gradient or dtype is not the engine's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kroton import Variable, sparse

from ..tensor.var import bind, dense_form
from . import basic

_FORMS: dict[str, Callable[[Any, Any], Variable]] = {
    "__add__": basic.add,
    "__radd__": lambda right, left: basic.add(left, right),
    "__sub__": basic.sub,
    "__rsub__": lambda right, left: basic.sub(left, right),
    "__lt__": basic.lt,
    "__le__": basic.le,
    "__gt__": basic.gt,
    "__ge__": basic.ge,
}


def _if_sparse(form: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: (form if sparse.issparse(x) or sparse.issparse(y) else method)(x, y)


def _structured_toarray(x: Variable) -> Callable[[], Variable]:
    vars(Variable)["toarray"].fget(x)  # A tensor has no such attribute.
    return functools.partial(basic.dense_from_sparse, x)


for _name, _form in _FORMS.items():
    bind(_name, _if_sparse(_form, dense_form(_name)))
bind("toarray", _structured_toarray)
