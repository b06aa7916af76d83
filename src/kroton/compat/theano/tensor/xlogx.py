"""Products with a logarithm that are zero, not NaN, where the factor is."""

from __future__ import annotations

from typing import Any

import kroton as kt
from kroton import Variable

from .._door import door


@door
def xlogy0(x: Any, y: Any) -> Variable:
    return kt.where(kt.equal(x, 0), 0, x * kt.log(y))


def xlogx(x: Any) -> Variable:
    return xlogy0(x, x)
