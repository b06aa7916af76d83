"""The types of variables, and the rules by which values are accepted for them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from kroton.core.dialect import NATIVE, Dialect
from kroton.core.dtypes import COMPLEXES, dtype_name, kind_code, numpy_dtype
from kroton.core.serial import Registered
from kroton.errors import ArgumentError, GraphTypeError

MAX_RANK = 32


def is_array(value: Any) -> bool:
    """Whether `value` is an array of some library, with a dtype of its own."""
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def refuse_mask(array: Any) -> None:
    """Masks are known by their attribute, since libraries other than NumPy have them too."""
    mask = getattr(array, "mask", None)
    if isinstance(mask, np.ndarray | np.bool_) and mask.dtype == bool and mask.any():
        raise ArgumentError(
            "got a masked array, whose mask would be lost; use its .filled(value), "
            "and pass np.ma.getmaskarray(array) as a tensor of its own"
        )


def _refuse_masked_items(items: Sequence[Any]) -> None:
    """A level of nesting is judged by its set of types, so that numbers cost no Python each."""
    for _ in range(MAX_RANK):
        kinds = set(map(type, items))
        arrays = {kind for kind in kinds if hasattr(kind, "__array__") and kind is not np.ndarray}
        if arrays := {kind for kind in arrays if not issubclass(kind, np.generic)}:
            for item in items:
                if type(item) in arrays:
                    host_array(item)
        nested = {kind for kind in kinds if issubclass(kind, Sequence) and kind is not str}
        if not nested:
            return
        items = list(itertools.chain.from_iterable(x for x in items if type(x) in nested))


def _with_exact_integers(array: np.ndarray, items: Sequence[Any]) -> np.ndarray:
    """NumPy rounds a list of integers to float64 if only some of them are beyond int64."""
    if array.dtype != "float64" or array.max(initial=0) < 2**63 or not array.min() >= 0:
        return array
    exact = np.array(items, object)
    return exact.astype("uint64") if all(type(n) is int for n in exact.flat) else array


def host_array(value: Any) -> np.ndarray:
    """`value` as a NumPy array, over the same memory if it is an array of any library.

    An array with masked elements is refused, also within lists.
    """
    if type(value) is np.ndarray:
        return value
    refuse_mask(value)
    if hasattr(value, "__array__"):
        value = np.asanyarray(value)
        refuse_mask(value)
    elif hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    elif isinstance(value, Sequence):
        _refuse_masked_items(value)
        return _with_exact_integers(np.asarray(value), value)
    return np.asarray(value)


class Type(Registered):
    """The type of a variable that holds any Python object. Calling a type makes a variable."""

    variable_class: ClassVar[Callable[..., Any]]  # `Variable`, which is built on types.
    dialect: ClassVar[Dialect] = NATIVE  # That of the variables which have this type.

    def __call__(self, name: str | None = None) -> Any:
        return self.make_variable(name)

    def make_variable(self, name: str | None = None) -> Any:
        return Type.variable_class(self, name=name)

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """Return `value` as a variable of this type holds it, or raise `TypeError`."""
        return value


class OpaqueType(Type):
    """Holds an instance of one Python class, such as a `RandomState`."""

    def __init__(self, holds: type = object) -> None:
        self.holds = holds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueType) and other.holds is self.holds

    def __hash__(self) -> int:
        return hash(self.holds)

    def __repr__(self) -> str:
        return f"OpaqueType({self.holds.__name__})"

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(value, self.holds):
            raise ArgumentError(f"expected a {self.holds.__name__}, got a {type(value).__name__}")
        return value


def _declared_size(size: Any) -> int | None:
    if isinstance(size, bool | np.bool_):
        return 1 if size else None
    if size is not None and operator.index(size) < 0:
        raise GraphTypeError(f"a size cannot be {size}; use None for one that is unknown")
    return None if size is None else operator.index(size)


class TensorType(Type):
    """A dtype and a shape whose unknown sizes are None. Only an axis declared 1 broadcasts.

    Booleans declare whether an axis broadcasts: `(True, False)` means `(1, None)`.
    """

    def __init__(self, dtype: Any, shape: Iterable[int | None]) -> None:
        self.dtype = dtype_name(dtype)
        self.shape = tuple(map(_declared_size, shape))
        self.ndim = len(self.shape)
        self.broadcastable = tuple(size == 1 for size in self.shape)
        if self.ndim > MAX_RANK:
            raise GraphTypeError(f"a tensor can have {MAX_RANK} axes, not {self.ndim}")

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        numpy_dtype(fields.get("dtype"))  # NumPy may not know it by name yet.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorType):
            return False
        return self.dtype == other.dtype and self.shape == other.shape

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape))

    def __repr__(self) -> str:
        return f"TensorType({self.dtype}, {self.shape})"

    def filter(
        self, value: Any, strict: bool = False, allow_downcast: bool | None = None
    ) -> np.ndarray:
        """Arrays must cast safely. Lists and Python numbers pass if no value changes.

        `allow_downcast=True` accepts any numbers, and `strict` only an array of this dtype.
        """
        if strict and not (isinstance(value, np.ndarray) and value.dtype == self.dtype):
            found = getattr(value, "dtype", type(value).__name__)
            raise ArgumentError(f"expected an array of {self.dtype} and nothing else, got {found}")
        try:
            array = host_array(value)
        except ArgumentError:
            raise
        except (TypeError, ValueError, BufferError, RuntimeError) as error:
            raise ArgumentError(f"expected an array of {self.dtype}: {error}") from None
        if kind_code(array.dtype) not in "biufc":
            found = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
            raise ArgumentError(f"expected an array of {self.dtype}, got {found}")
        sizes = zip(self.shape, array.shape, strict=False)
        if array.ndim != self.ndim or any(want not in (None, got) for want, got in sizes):
            raise ArgumentError(f"expected shape {self.shape}, got shape {array.shape}")
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind == "c" and self.dtype not in COMPLEXES:
            raise ArgumentError(f"expected {self.dtype}, got {array.dtype}; pass its real part")
        with np.errstate(all="ignore"):
            converted = array.astype(self.dtype)
        if allow_downcast or np.can_cast(array.dtype, self.dtype):
            return converted
        if not isinstance(value, np.ndarray) and np.array_equal(converted, array, equal_nan=True):
            return converted
        raise ArgumentError(
            f"expected {self.dtype}, got {array.dtype}, which could lose digits; "
            f"convert it with np.asarray(value, {self.dtype!r})"
        )
