"""Operations, and checks on test values."""

from __future__ import annotations

from typing import Any

from kroton import Apply, Op, Variable
from kroton.config import config
from kroton.extend import evaluation
from kroton.extend.primitives import Primitive
from kroton.extend.system import warn_user
from kroton.extend.types import as_tensor

from .._door import door
from ..configdefaults import config as flags
from . import utils
from .c_op import COp

__all__ = [
    "COp",
    "Op",
    "OpenMPOp",
    "PureOp",
    "debug_assert",
    "debug_error_message",
    "get_debug_values",
    "get_test_value",
]

PureOp = Op


class OpenMPOp(Op):
    """Its C code is built with OpenMP if `openmp`, or else the flag of that name, says so."""

    openmp = False

    def __init__(self, openmp: bool | None = None) -> None:
        self.openmp = flags.openmp if openmp is None else openmp

    def c_compile_args(self) -> list[str]:
        return ["-fopenmp"] if self.openmp else []

    def c_headers(self) -> list[str]:
        return ["omp.h"] if self.openmp else []


@door
def get_test_value(v: Any) -> Any:
    return evaluation.get_test_value(v if isinstance(v, Variable) else as_tensor(v))


def _complain(error: Exception) -> None:
    if config.test_values == "warn":
        warn_user(str(error))
    else:
        raise error


def get_debug_values(*args: Any) -> list[Any]:
    """What to loop over: the test values of `args` once, or nothing if there are none."""
    if config.test_values == "off":
        return []
    values = []
    for x in args:
        try:
            values.append(get_test_value(x))
        except AttributeError:
            if config.test_values != "ignore":
                _complain(AttributeError(f"{x} has no test value"))
            return []
    return values if len(values) == 1 else [tuple(values)]


def debug_error_message(msg: str) -> None:
    _complain(ValueError(msg))


def debug_assert(condition: Any, msg: str | None = None) -> None:
    if not condition:
        _complain(AssertionError(msg or "debug_assert failed"))
