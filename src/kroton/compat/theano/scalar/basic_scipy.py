"""Special functions, which clients construct for themselves and wrap in `Elemwise`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kroton.errors import UnsupportedError
from kroton.ops import functions

from .._door import elementwise
from .basic import upgrade_to_float, upgrade_to_float_no_complex

gammaln, psi = elementwise(functions.gammaln), elementwise(functions.digamma)


def _constructor(function: Callable[..., Any]) -> Callable[..., Any]:
    def construct(output_types_preference: Any = upgrade_to_float, name: str | None = None) -> Any:
        if output_types_preference not in (upgrade_to_float, upgrade_to_float_no_complex):
            raise UnsupportedError(f"{function} chooses its dtype by upgrade_to_float")
        return function

    return construct


GammaLn, Psi = _constructor(gammaln), _constructor(psi)
