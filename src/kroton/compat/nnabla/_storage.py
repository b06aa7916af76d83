"""The memory behind arrays. It is filled lazily, and kept in the layout that a plan left it in."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from kroton import TensorType
from kroton.extend.eager import in_place, remembered

from ._errors import require

Shape = tuple[int, ...]
FLOAT = np.dtype("float32")
_DISCARDED = (
    "these values were discarded by clear_buffer, clear_no_need_grad or recompute; "
    "set persistent = True on their variable before the pass"
)


@dataclass(frozen=True, eq=False)
class Form:
    """How values lie in memory. `form_of` interns them, so they are compared by identity."""

    shape: Shape
    dtype: np.dtype
    channels_last: bool

    @property
    def to_stored(self) -> Shape:
        return (0, *range(2, len(self.shape)), 1)

    @property
    def from_stored(self) -> Shape:
        return (0, len(self.shape) - 1, *range(1, len(self.shape) - 1))


_interned = functools.cache(Form)


def form_of(shape: Shape, dtype: Any = FLOAT, channels_last: bool = False) -> Form:
    return _interned(shape, np.dtype(dtype), channels_last)


def _converted(array: np.ndarray, old: Form, new: Form) -> np.ndarray:
    values = (array.transpose(old.from_stored) if old.channels_last else array).reshape(new.shape)
    values = values.transpose(new.to_stored) if new.channels_last else values
    return np.asarray(values, new.dtype, order="C")


@remembered
def _adder() -> Any:
    total, term = (TensorType("float32", (None,))() for _ in range(2))
    return in_place([total, term], writes={total: total + term}).deferred()


class Buffer:
    """Values that any number of arrays may share.

    `array` holds them in the form `form`. If they all equal `pending`, or are unset and so read
    as zeros, `form` may be None. Once the user holds `array`, it is `lent`, and results
    are copied into it instead of replacing it. A `pinned` one is also part of another buffer.
    One that a pass has `discarded` refuses to be read while it is `cleared`.
    """

    __slots__ = (
        "array",
        "cleared",
        "copy",
        "discarded",
        "form",
        "former",
        "lent",
        "pending",
        "pinned",
        "writes",
    )

    def __init__(self, pending: float | None = None) -> None:
        self.array: Any = None
        self.form: Form | None = None
        self.former: Form | None = None  # Before it was filled, which keeps the dtype.
        self.pending = pending
        self.copy: tuple[Form, np.ndarray] | None = None
        self.lent = self.cleared = self.discarded = self.pinned = False
        self.writes = 0

    def _settle(self, form: Form) -> Form:
        """Make sure that there is an array, which if it is new has this form."""
        if self.form is None:
            require(not (self.cleared and self.discarded), _DISCARDED)
            if self.lent and self.array.dtype == form.dtype:
                self.array[...] = self.pending or 0
                self.form = form_of(self.array.shape, form.dtype)
            else:
                self.form = form_of(form.shape, form.dtype)
                self.array, self.lent = np.zeros(form.shape, form.dtype), False
                if self.pending is not None:
                    self.array[...] = self.pending
            self.cleared = False
        return self.form

    def read(self, form: Form) -> np.ndarray:
        """The values in this form, not to be written."""
        if self.form is form:
            return self.array
        if self.copy is not None and self.copy[0] is form:
            return self.copy[1]
        held = self._settle(form)
        if held is form:
            return self.array
        if held.dtype.kind == "f" and form.dtype.kind in "iu":
            require(np.isfinite(self.array).all(), "an index or a label is NaN or infinite")
        values = _converted(self.array, held, form)
        # As in NNabla, a write through an array that was lent earlier does not reach a float copy.
        if not self.lent or (held.dtype != form.dtype == FLOAT and not self.pinned):
            self.copy = form, values
        return values

    def own(self, form: Form) -> np.ndarray:
        """The values in this form, to be written."""
        if self.form is not form:
            held = self._settle(form)
            if held.dtype != form.dtype or held.channels_last:
                require(not self.pinned, "the dtype of a narrowed array cannot change")
                self.lent = False
            self.array, self.form = _converted(self.array, held, form), form
        self.copy = self.pending = None
        self.writes += 1
        return self.array

    def lend(self, shape: Shape, dtype: Any = None) -> np.ndarray:
        """A live array, by default of the dtype that is held."""
        if dtype is None:
            dtype = held.dtype if (held := self.form or self.former) else FLOAT
        array = self.own(form_of(shape, dtype))
        self.lent = True
        return array.view()

    def store(self, array: np.ndarray, form: Form) -> None:
        """Take a fresh array as the new values."""
        if self.lent and (self.pinned or self.array.dtype == form.dtype):
            values = array.transpose(form.from_stored) if form.channels_last else array
            self.own(form_of(form.shape, form.dtype))[...] = values
        else:
            self.array, self.form = array, form
            self.pending = self.copy = None
            self.lent = self.cleared = False
            self.writes += 1

    def add(self, array: np.ndarray, form: Form) -> None:
        if self.form is None and not self.pending:
            self.store(array, form)
        else:
            _adder()(self.own(form).reshape(-1), array.reshape(-1))

    def fill(self, value: float) -> None:
        self.writes += 1
        if self.pinned:
            self.array[...] = value
            return
        self.former, self.form, self.copy = self.form or self.former, None, None
        self.pending, self.cleared = value, False
        if not self.lent:
            self.array = None

    def clear(self, discarded: bool = False) -> None:
        require(not self.pinned, "a narrowed array cannot be cleared")
        self.array = self.form = self.former = self.pending = self.copy = None
        self.lent, self.cleared, self.discarded, self.writes = False, True, discarded, 0
