"""`TensorType`, and the constructors of symbolic inputs from `bscalar` to `ztensor7`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kroton as kt
from kroton import Variable
from kroton.extend import types
from kroton.extend.graph import conform
from kroton.extend.protocol import c_name

from .._dialect import counterpart_of
from .._door import anything, door, dtype_or, only_default
from ..gof.type import Type

int_dtypes = list(types.SIGNED)
uint_dtypes = list(types.UNSIGNED)
integer_dtypes = list(types.INTEGERS)
discrete_dtypes = list(types.DISCRETE)
float_dtypes = list(types.FLOATS)
complex_dtypes = list(types.COMPLEXES)
continuous_dtypes = float_dtypes + complex_dtypes
all_dtypes = list(types.DTYPES)


@counterpart_of(kt.TensorType)
class TensorType(Type, kt.TensorType):
    admits = staticmethod(anything)
    name: str | None = None
    context_name: Any = None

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
        """Theano's own pickles have no shape."""
        kt.TensorType.__init__(self, state["dtype"], map(bool, state["broadcastable"]))
        vars(self).update({key: state[key] for key in ("shape", "name") if key in state})

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    def clone(self, dtype: Any = None, broadcastable: Any = None) -> TensorType:
        pattern = self.broadcastable if broadcastable is None else broadcastable
        return TensorType(dtype_or(dtype, self.dtype), pattern)

    @door
    def filter_variable(self, other: Any, allow_convert: bool = True) -> Variable:
        return conform(other, self(), "variable")

    def c_element_type(self) -> str:
        return c_name(self.dtype)

    def dtype_specs(self) -> tuple[type, str, str]:
        """The type of an element in Python and in C, and NumPy's macro for it."""
        return (
            type(np.zeros((), self.dtype).item()),
            c_name(self.dtype),
            f"NPY_{self.dtype.upper()}",
        )

    def value_zeros(self, shape: Any) -> np.ndarray:
        return np.zeros(shape, self.dtype)

    @staticmethod
    def values_eq(a: Any, b: Any, force_same_dtype: bool = True) -> bool:
        a, b = np.asarray(a), np.asarray(b)
        return (a.dtype == b.dtype or not force_same_dtype) and np.array_equal(a, b, equal_nan=True)

    @staticmethod
    def values_eq_approx(
        a: Any,
        b: Any,
        allow_remove_inf: bool = False,
        allow_remove_nan: bool = False,
        rtol: Any = None,
        atol: Any = None,
    ) -> bool:
        """The two options excuse whatever `b` holds where `a` is infinite, or NaN."""
        a, b = np.asarray(a), np.asarray(b)
        if (a.dtype, a.shape) != (b.dtype, b.shape) or a.dtype.kind in "biu":
            return TensorType.values_eq(a, b)
        atol = (1e-5 if a.dtype in ("float32", "complex64") else 1e-8) if atol is None else atol
        close = np.isclose(a, b, 1e-5 if rtol is None else rtol, atol, equal_nan=True)
        return bool(
            (close | (np.isinf(a) & allow_remove_inf) | (np.isnan(a) & allow_remove_nan)).all()
        )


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
