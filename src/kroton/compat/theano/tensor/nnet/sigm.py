"""The sigmoid and its relatives."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import kroton as kt
from kroton import Variable
from kroton.extend.types import promote

from ..._door import door, elementwise, refuse_overrides

sigmoid = elementwise(kt.sigmoid)
sigmoid_inplace = scalar_sigmoid = sigmoid
softplus = scalar_softplus = elementwise(kt.softplus)
hard_sigmoid = door(kt.hard_sigmoid)


@door
def ultra_fast_sigmoid(x: Any) -> Variable:
    """Theano's approximation in three pieces, which is up to 0.03 from the sigmoid."""
    (x,) = promote([x], "float")
    number = functools.partial(kt.constant, dtype=x.dtype)
    sign = kt.where(x < 0, number(-1), number(1))
    half = number(0.5) * sign * x
    near = number(1.5) * half / (1 + half)
    middle = number(0.935409070603099) + number(0.0458812946797165) * (half - number(1.7))
    tanh = kt.where(half >= 3, number(0.99505475368673), kt.where(half < 1.7, near, middle))
    return number(0.5) * (sign * tanh + 1)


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
