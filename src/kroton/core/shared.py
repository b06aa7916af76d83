"""Shared variables: symbolic variables with a stored value, which functions read and update."""

from __future__ import annotations

import copy
import copyreg
from typing import Any

import numpy as np

from kroton._executor import Storage
from kroton.core.dialect import current_dialect
from kroton.core.dtypes import ALL_FLOATS
from kroton.core.serial import loader, reduction
from kroton.core.types import OpaqueType, TensorType, Type, host_array, is_array
from kroton.core.variable import Variable, constant
from kroton.errors import ArgumentError

_DLPACK_CUDA = (2, 13)  # kDLCUDA and kDLCUDAManaged.

# Attributes that other libraries act on. Here they would only be stored.
FOREIGN_ATTRIBUTES = {
    "data": "call set_value(array)",
    "value": "call set_value(array)",
    "grad": "give your own gradients to an optimiser's apply(params, grads)",
    "requires_grad": "leave it out of an optimiser's parameters, as a module's freeze() does",
}


def is_on_a_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA


def _on_host(value: Any) -> Any:
    foreign = type(value) is not np.ndarray and is_on_a_gpu(value)
    return np.from_dlpack(value, device="cpu") if foreign else value


@loader("storage")
def _stored(value: Any) -> Storage:
    """A pickle holds only the value of a storage."""
    return Storage(
        np.require(value, requirements=["C", "A", "W"]) if type(value) is np.ndarray else value
    )


def _contents(storage: Storage) -> Any:
    """What is packed or on a device is copied, and stays as it is."""
    if packing := storage.packing:
        layout, packed = packing
        return layout.unpack(packed)
    resident = storage.resident
    return storage.value if resident is None else resident.get()


copyreg.pickle(Storage, lambda storage: reduction("storage", _contents(storage)))


def example_of(x: SharedVariable) -> Any:
    """Its value, to compile for. Of packed weights only the shape matters, so they stay packed."""
    packing = x.storage.packing
    return np.broadcast_to(0, packing[0].shape) if packing else x.storage.value


class SharedVariable(Variable):
    """A variable with a value that persists between calls.

    If `default_update` is set, every function that reaches the variable applies it. If
    `counts_steps` is set too, only a function whose other updates depend on the variable does.
    """

    default_update: Variable | None = None
    counts_steps = False
    # By these two, `fit` tells state, which its checkpoints hold, from a data set.
    is_owned = False  # Whether it belongs to a module, an optimiser or a schedule.
    times_set = 0

    def __init__(
        self,
        type: Type,
        value: Any,
        name: str | None = None,
        *,
        borrow: bool = False,
        strict: bool = False,
        allow_downcast: bool | None = None,
    ) -> None:
        super().__init__(type, name=name)
        self._strict, self._allow_downcast = strict, allow_downcast
        self.storage = Storage(self._accept(value, borrow))
        self.counts_steps = False

    def __setattr__(self, name: str, value: Any) -> None:
        # Subclasses, and programs for Theano, keep notes of their own under these names.
        if name in FOREIGN_ATTRIBUTES and type(self) is SharedVariable:
            remedy = FOREIGN_ATTRIBUTES[name]
            raise ArgumentError(f"setting `{name}` on {self!r} would do nothing; {remedy}")
        super().__setattr__(name, value)

    def _accept(self, value: Any, borrow: bool) -> Any:
        number = type(value) is float and not hasattr(value, "dtype")
        lenient = number and getattr(self.type, "dtype", "") in ALL_FLOATS
        value = _on_host(value) if isinstance(self.type, TensorType) else value
        try:
            value = self.type.filter(value, self._strict, self._allow_downcast or lenient)
        except ArgumentError as error:
            raise ArgumentError(f"bad value for the shared variable {self}: {error}") from None
        if isinstance(self.type, TensorType):
            return (
                np.require(value, requirements=["C", "A"]) if borrow else np.array(value, order="C")
            )
        return value if borrow else copy.deepcopy(value)

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Any:
        """A copy of the value or, with `borrow`, the stored object itself.

        A borrowed array keeps its contents when a function later updates the variable.
        """
        return self.storage.value if borrow else copy.deepcopy(_contents(self.storage))

    def set_value(self, value: Any, borrow: bool = False) -> None:
        """Replace the value. Its shape may change, but not its dtype or rank."""
        self.storage.value = self._accept(value, borrow)
        self.times_set += 1


def shared(
    value: Any,
    name: str | None = None,
    *,
    shape: Any = None,
    borrow: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
) -> SharedVariable:
    """Make a shared variable that starts as a copy of `value`.

    No axis broadcasts unless `shape` declares it with size 1.

    >>> shared([1.0, 2.0]).get_value()
    array([1., 2.], dtype=float32)
    """
    if isinstance(value, Variable):
        raise ArgumentError(f"a shared variable needs a value, and {value!r} is symbolic")
    kind: Type = OpaqueType(type(value))
    if is_array(value) or isinstance(value, int | float | complex | list | tuple):
        if not isinstance(value, np.ndarray):
            literal = current_dialect().weak_numbers and not is_array(value)
            value = constant(value).data.copy() if literal else host_array(_on_host(value))
        kind = TensorType(value.dtype, (None,) * value.ndim if shape is None else shape)
    return SharedVariable(
        kind, value, name, borrow=borrow, strict=strict, allow_downcast=allow_downcast
    )
