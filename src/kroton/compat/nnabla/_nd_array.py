"""Arrays on which functions run at once."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kroton.extend.types import host_array

from ._errors import NNablaError, require
from ._storage import FLOAT, Buffer, Shape, form_of


def as_shape(sizes: Iterable[Any]) -> Shape:
    shape = tuple([int(n) if isinstance(n, np.floating) else operator.index(n) for n in sizes])
    if shape and min(shape) < 0:
        raise NNablaError(f"a shape cannot have a negative size, as {shape} does")
    return shape


class Tensor:
    """What arrays and variables have in common. `_operators` binds their arithmetic."""

    __slots__ = ()
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def size_from_axis(self, axis: int = -1) -> int:
        return math.prod(self.shape[max(axis, 0) :])

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class NdArray(Tensor):
    """`NdArray(shape)` or `NdArray(*sizes)`. Its `data` is a live NumPy array."""

    __slots__ = ("_buffer", "shape")

    def __init__(self, *sizes: Any, shape: Any = None) -> None:
        if shape is None:
            shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
        try:
            self.shape = as_shape(shape)
        except TypeError:
            raise ValueError(f"the shape of an NdArray is whole numbers, not {shape!r}") from None
        self._buffer = Buffer()

    @staticmethod
    def from_numpy_array(nparr: np.ndarray) -> NdArray:
        """An array that holds a copy of `nparr`, in its dtype."""
        values = np.array(host_array(nparr), order="C")
        if values.dtype.kind not in "biuf":
            raise NNablaError(f"an array holds real numbers, not {values.dtype}")
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        array = array_over(values.shape, Buffer())
        array._buffer.store(values, form_of(values.shape, values.dtype))
        return array

    def __repr__(self) -> str:
        return f"<NdArray({self.shape}) at {id(self):#x}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return NdArray.from_numpy_array, (self.get_data("r"),)

    @property
    def data(self) -> np.ndarray:
        return self._buffer.lend(self.shape)

    @data.setter
    def data(self, value: Any) -> None:
        whole = isinstance(value, int | np.integer | np.bool_)
        if (whole and value <= 2**53) or isinstance(value, float | np.floating):
            self.fill(value)
            return
        values, buffer = host_array(value), self._buffer
        if values.dtype.kind not in "biuf":
            raise NNablaError(f"an array holds real numbers, not {values.dtype}")
        form = form_of(self.shape, values.dtype.newbyteorder("="))
        if buffer.form is form:
            buffer.own(form)[...] = values
        else:
            fresh = np.empty(self.shape, form.dtype)
            fresh[...] = values
            buffer.store(fresh, form)

    def get_data(self, mode: str = "rw", dtype: Any = None) -> np.ndarray:
        """The values; with mode "r", read-only and without changing the dtype that is held."""
        if mode not in ("r", "w", "rw"):
            raise NNablaError(f'the mode is "r", "w" or "rw", not {mode!r}')
        buffer, held, pending = self._buffer, self._buffer.form, self._buffer.pending
        if mode == "w":
            buffer.discarded = False
        if mode != "r":
            return buffer.lend(self.shape, dtype)
        if dtype is None or held is None or held.dtype == dtype:
            values, buffer.pending = buffer.lend(self.shape, dtype), pending
        else:
            values = buffer.read(form_of(self.shape, dtype)).view()
        values.flags.writeable = False
        return values

    def cast(self, dtype: Any, ctx: Any = None) -> np.ndarray | None:
        values = self._buffer.lend(self.shape, dtype)
        return values if ctx is None else None

    def data_ptr(self, dtype: Any, ctx: Any = None, write_only: bool = False) -> int:
        return self.get_data("w" if write_only else "rw", dtype).ctypes.data

    def view(self, shape: Any) -> NdArray:
        shape = as_shape(shape)
        require(math.prod(shape) == self.size, f"cannot view the shape {self.shape} as {shape}")
        return array_over(shape, self._buffer)

    def narrow(self, dim: int, start: int, length: int) -> NdArray:
        """Some rows, which share their memory with this array."""
        require(dim == 0 and self.ndim, "only the first axis can be narrowed")
        rows = self.shape[0]
        first = start + rows if start < 0 else start
        require(0 <= first <= first + length <= rows, f"{rows} rows lack {length} from {start} on")
        values, part = self.data[first : first + length], Buffer()
        part.store(values, form_of(values.shape, values.dtype))
        part.lent = part.pinned = self._buffer.pinned = True
        return array_over(values.shape, part)

    def zero(self) -> None:
        self._buffer.fill(0)

    def fill(self, value: Any) -> None:
        self._buffer.fill(float(value))

    def clear(self) -> None:
        self._buffer.clear()

    def copy_from(self, arr: NdArray, use_current_context: bool = True) -> NdArray:
        require(arr.size == self.size, f"cannot copy the shape {arr.shape} to {self.shape}")
        held = arr._buffer.form
        form = form_of(self.shape, FLOAT if held is None else held.dtype)
        self._buffer.store(arr._buffer.read(form).copy(), form)
        return self

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]

    @property
    def dtype(self) -> np.dtype:
        form = self._buffer.form or self._buffer.former
        if form is None:
            raise NNablaError("this array has no dtype until it is given values, or is read")
        return form.dtype

    @property
    def zeroing(self) -> bool:
        return self._buffer.pending == 0

    @property
    def clear_called(self) -> bool:
        return self._buffer.cleared

    @property
    def modification_count(self) -> int:
        return self._buffer.writes


def array_over(shape: Shape, buffer: Buffer) -> NdArray:
    array = NdArray.__new__(NdArray)
    array.shape, array._buffer = shape, buffer
    return array
