"""The mode that checks users' operations against what they declare."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from kroton import Apply
from kroton.errors import KrotonError
from kroton.extend.evaluation import run_node
from kroton.extend.primitives import Primitive

from ..configdefaults import config
from ..gof.link import PerformLinker
from .mode import Mode, mode_classes, predefined_modes
from .nanguardmode import contains_inf, contains_nan

default_make_thunk: list[Any] = []  # Clients add to it. Every `make_thunk` is treated alike here.


class DebugModeError(KrotonError):
    """The base of what `DebugMode` finds."""


class BadThunkOutput(DebugModeError):
    """An operation's C code and its `perform` disagree."""


class BadDestroyMap(DebugModeError):
    """An operation wrote to an input that its `destroy_map` does not list."""


class InvalidValueError(DebugModeError):
    """A result is NaN or infinite."""


class DebugMode(Mode):
    """Runs on the reference back end. Only a function's results need be finite."""

    def __init__(
        self,
        optimizer: Any = "fast_run",
        stability_patience: Any = None,
        check_c_code: bool | None = None,
        check_py_code: bool | None = None,
        check_isfinite: bool | None = None,
        check_preallocated_output: Any = None,
        require_matching_strides: Any = None,
        linker: Any = None,
    ) -> None:
        super().__init__(PerformLinker(wrapper=self._check), optimizer)
        self.check_c_code, self.check_py_code = (
            check_c_code is not False,
            check_py_code is not False,
        )
        given = check_isfinite is not None
        self.check_isfinite = check_isfinite if given else config.DebugMode.check_finite

    def _check(self, number: int, node: Apply, thunk: Any) -> None:
        own = not isinstance(node.op, Primitive)
        before = [cell[0] for cell in thunk.inputs]
        for cell in thunk.inputs if own else ():
            cell[0] = copy.deepcopy(cell[0])
        thunk()
        where = f"{node.op}\n  built at {node.origin}"
        for position, (x, old, (new,)) in enumerate(
            zip(node.inputs, before, thunk.inputs, strict=True)
        ):
            if own and isinstance(old, np.ndarray) and not x.type.values_eq(old, new):
                raise BadDestroyMap(f"input {position} was overwritten by {where}")
        results = [cell[0] for cell in thunk.outputs]
        if self.check_c_code and self.check_py_code and hasattr(node.op, "c_code"):
            for y, a, b in zip(node.outputs, results, run_node(node, before, "py"), strict=True):
                if not y.type.values_eq_approx(a, b):
                    raise BadThunkOutput(f"C code gave {a}, and perform gave {b}, in {where}")
        for y, value in zip(node.outputs, results, strict=True):
            checked = self.check_isfinite and y in node.fgraph.outputs  # type: ignore[attr-defined]
            if checked and (contains_nan(value) or contains_inf(value)):
                raise InvalidValueError(f"a result that is not finite came from {where}")


mode_classes.update(DebugMode=DebugMode, DEBUG_MODE=DebugMode)
predefined_modes.update(dict.fromkeys(("DebugMode", "DEBUG_MODE"), DebugMode()))
