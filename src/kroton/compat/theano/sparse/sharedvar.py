"""Shared sparse matrices."""

from __future__ import annotations

from typing import Any

from kroton import sparse

from .._door import door
from ..compile.sharedvalue import SharedVariable, shared_constructor
from ..tensor.sharedvar import TensorSharedVariable


class SparseTensorSharedVariable(SharedVariable):
    admits = staticmethod(sparse.issparse)
    __setstate__ = TensorSharedVariable.__setstate__


@shared_constructor
@door
def sparse_constructor(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    format: str | None = None,
) -> Any:
    return sparse.shared(
        value, name, format=format, borrow=borrow, strict=strict, allow_downcast=allow_downcast
    )
