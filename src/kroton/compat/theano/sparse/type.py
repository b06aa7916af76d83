"""`SparseType`, and the classes of sparse variables."""

from __future__ import annotations

from typing import Any

import scipy.sparse

from kroton import sparse
from kroton.core.dtypes import DTYPES
from kroton.core.shared import SharedVariable
from kroton.core.variable import Constant, Variable
from kroton.sparse.types import is_scipy_sparse as _is_sparse

from .._door import StandIn

SparseType = sparse.SparseType


def _values_eq_approx(kind: SparseType, a: Any, b: Any, eps: float = 1e-6) -> bool:
    return _is_sparse(a) and _is_sparse(b) and bool((abs(a - b).data < eps).all())


for _name, _value in {
    "dtype_set": set(DTYPES) - {"bool"},
    "format_cls": {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix},
    "is_valid_value": lambda kind, a: _is_sparse(a) and a.format == kind.format,
    "values_eq": lambda kind, a, b: _is_sparse(a) and _is_sparse(b) and not (a != b).nnz,
    "values_eq_approx": _values_eq_approx,
}.items():
    setattr(SparseType, _name, _value)


class SparseVariable(Variable, metaclass=StandIn):
    @staticmethod
    def admits(x: Variable) -> bool:
        return sparse.issparse(x) and not isinstance(x, Constant | SharedVariable)


class SparseConstant(Constant, metaclass=StandIn):
    admits = staticmethod(sparse.issparse)
