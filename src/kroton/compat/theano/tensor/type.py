"""`TensorType`, and the constructors of symbolic inputs from `bscalar` to `ztensor7`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kroton.core import dtypes, types
from kroton.core.variable import Variable
from kroton.ops.cloning import conform

from .._door import StandIn, door, dtype_or, only_default

int_dtypes = list(dtypes.SIGNED)
uint_dtypes = list(dtypes.UNSIGNED)
integer_dtypes = list(dtypes.INTEGERS)
discrete_dtypes = list(dtypes.DISCRETE)
float_dtypes = list(dtypes.FLOATS)
complex_dtypes = list(dtypes.COMPLEXES)
continuous_dtypes = float_dtypes + complex_dtypes
all_dtypes = list(dtypes.DTYPES)


class TensorType(types.TensorType, metaclass=StandIn):
    def __init__(
        self,
        dtype: Any,
        broadcastable: Iterable[Any],
        name: str | None = None,
        sparse_grad: bool = False,
    ) -> None:
        only_default("sparse_grad", sparse_grad, False)
        super().__init__(dtype_or(dtype), map(bool, broadcastable))
        self.name = name

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Theano's own pickles have these three entries too."""
        TensorType.__init__(self, state["dtype"], state["broadcastable"], state.get("name"))


def _clone(kind: types.TensorType, dtype: Any = None, broadcastable: Any = None) -> TensorType:
    pattern = kind.broadcastable if broadcastable is None else broadcastable
    return TensorType(dtype_or(dtype, kind.dtype), pattern)


@door
def _filter_variable(kind: types.TensorType, other: Any, allow_convert: bool = True) -> Variable:
    return conform(other, kind(), "variable")


for _name, _method in {
    "clone": _clone,
    "filter_variable": _filter_variable,
    "numpy_dtype": property(lambda kind: np.dtype(kind.dtype)),
    "value_zeros": lambda kind, shape: np.zeros(shape, kind.dtype),
}.items():
    setattr(types.TensorType, _name, _method)


def tensor(
    dtype: Any, broadcastable: Iterable[Any], name: str | None = None, sparse_grad: bool = False
) -> Variable:
    return TensorType(dtype, broadcastable, sparse_grad=sparse_grad)(name)


def _of_any_dtype(pattern: tuple[bool, ...]) -> Callable[..., Variable]:
    def make(name: str | None = None, dtype: Any = None) -> Variable:
        return tensor(dtype, pattern, name)

    return make


def _several(make: Callable[..., Variable]) -> Callable[..., Any]:
    def several(*names: Any) -> Any:
        """Takes names, a count, or a string of one-letter names. One letter gives no list."""
        if len(names) != 1:
            return [make(name) for name in names]
        (given,) = names
        if isinstance(given, int):
            return [make() for _ in range(given)]
        return make(given[0]) if len(given) == 1 else [make(name) for name in given]

    return several


def _constructors() -> dict[str, Callable[..., Any]]:
    patterns = {"scalar": (), "vector": (False,), "row": (True, False), "col": (False, True)}
    patterns |= {"matrix": (False, False), **{f"tensor{n}": (False,) * n for n in range(3, 8)}}
    dtypes = dict(zip("bwilfdcz", int_dtypes + continuous_dtypes, strict=True))
    made: dict[str, Callable[..., Any]] = {}
    for kind, pattern in patterns.items():
        made[kind] = _of_any_dtype(pattern)
        made |= {prefix + kind: TensorType(dtype, pattern) for prefix, dtype in dtypes.items()}
    return made | {f"{name}s".replace("matrixs", "matrices"): _several(made[name]) for name in made}


CONSTRUCTORS = _constructors()
