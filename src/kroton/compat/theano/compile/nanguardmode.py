"""The mode that stops at the first NaN, infinity or huge number."""

from __future__ import annotations

from typing import Any

import numpy as np

from kroton import Apply
from kroton.errors import NumericalError, UnsupportedError
from kroton.extend.evaluation import nan_test_for
from kroton.extend.system import warn_user

from ..configdefaults import config
from ..gof.link import PerformLinker
from .mode import Mode, mode_classes


def contains_nan(arr: Any, node: Any = None, var: Any = None) -> bool:
    return np.asarray(arr).dtype.kind in "fc" and bool(np.isnan(arr).any())


def contains_inf(arr: Any, node: Any = None, var: Any = None) -> bool:
    return np.asarray(arr).dtype.kind in "fc" and bool(np.isinf(arr).any())


class NanGuardMode(Mode):
    def __init__(
        self,
        nan_is_error: bool | None = None,
        inf_is_error: bool | None = None,
        big_is_error: bool | None = None,
        optimizer: Any = "default",
        linker: Any = None,
    ) -> None:
        action = config.NanGuardMode.action
        given = {"nan": nan_is_error, "inf": inf_is_error, "big": big_is_error}
        self._faults = [
            fault
            for fault, wanted in given.items()
            if (getattr(config.NanGuardMode, f"{fault}_is_error") if wanted is None else wanted)
        ]
        if action != "warn":
            self.nan_guard = self._faults
        super().__init__(
            PerformLinker(wrapper=self._warn) if action == "warn" else linker, optimizer
        )

    def _warn(self, number: int, node: Apply, thunk: Any) -> None:
        """A kernel can only stop at a fault, so warnings come from the reference back end."""
        thunk()
        for y, (value,) in zip(node.outputs, thunk.outputs, strict=True):
            if guard := nan_test_for(y, tuple(self._faults)):
                try:
                    guard.reference(value)
                except NumericalError as error:
                    warn_user(f"{error}\n  built at {node.origin}")


mode_classes["NanGuardMode"] = NanGuardMode
