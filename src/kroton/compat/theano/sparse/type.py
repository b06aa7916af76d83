"""`SparseType`, and the classes of sparse variables."""

from __future__ import annotations

from typing import Any, ClassVar

import scipy.sparse

from kroton import sparse
from kroton.extend.types import DTYPES

from .._dialect import counterpart_of
from .._door import anything
from ..compile.sharedvalue import SharedVariable
from ..gof.graph import Constant, Variable
from ..gof.type import Type


def _is_sparse(value: Any) -> bool:
    return scipy.sparse.issparse(value)


@counterpart_of(sparse.SparseType)
class SparseType(Type, sparse.SparseType):
    admits = staticmethod(anything)
    dtype_set = frozenset(DTYPES) - {"bool"}
    format_cls: ClassVar = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}

    def is_valid_value(self, a: Any) -> bool:
        return _is_sparse(a) and a.format == self.format

    def values_eq(self, a: Any, b: Any) -> bool:
        return _is_sparse(a) and _is_sparse(b) and not (a != b).nnz

    def values_eq_approx(self, a: Any, b: Any, eps: float = 1e-6) -> bool:
        return _is_sparse(a) and _is_sparse(b) and bool((abs(a - b).data < eps).all())


class SparseVariable(Variable):
    @staticmethod
    def admits(x: Variable) -> bool:
        return sparse.issparse(x) and not isinstance(x, Constant | SharedVariable)


class SparseConstant(Constant):
    admits = staticmethod(sparse.issparse)
