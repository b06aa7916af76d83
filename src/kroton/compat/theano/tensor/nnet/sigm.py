"""The sigmoid and its relatives."""

from __future__ import annotations

from typing import Any, ClassVar

import kroton.tensor as kt
from kroton.ops import functions

from ..._door import door, elementwise, refuse_overrides

sigmoid = elementwise(functions.sigmoid)
ultra_fast_sigmoid = sigmoid  # Theano approximated it, for a speed that the exact one now has.
sigmoid_inplace = scalar_sigmoid = sigmoid
softplus = scalar_softplus = elementwise(functions.softplus)
hard_sigmoid = door(kt.hard_sigmoid)


class _ScalarFunction:
    """Calling the class gives its function, and the `scalar_op` of its nodes is an instance."""

    function: ClassVar[Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        refuse_overrides(object.__new__(cls), _ScalarFunction, ("impl", "c_code", "grad", "L_op"))
        return cls.function


class _Named(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return getattr(instance, "scalar", instance) is cls.function.scalar  # type: ignore[attr-defined]


class ScalarSigmoid(_ScalarFunction, metaclass=_Named):
    function = sigmoid


class ScalarSoftplus(_ScalarFunction, metaclass=_Named):
    function = softplus
