"""How a call uses its shared variables and arguments, as the executor's locks are told it."""

from __future__ import annotations

from collections.abc import Iterable

import kroton._executor as executor
from kroton.compiler.program.instructions import Parameter, Use

_CODES = {
    Use.READ: executor.USE_READ,
    Use.OVERWRITE: executor.USE_OVERWRITE,
    Use.REPLACE: executor.USE_REPLACE,
}


def use_codes(parameters: Iterable[Parameter]) -> bytes:
    return bytes(_CODES[parameter.use] for parameter in parameters)
