"""The mode that stops at the first NaN, infinity or huge number."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._door import only_default
from ..configdefaults import config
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
        super().__init__(linker, optimizer)
        only_default("NanGuardMode.action", config.NanGuardMode.action, "raise")
        given = {"nan": nan_is_error, "inf": inf_is_error, "big": big_is_error}
        self.nan_guard = [
            fault
            for fault, wanted in given.items()
            if (getattr(config.NanGuardMode, f"{fault}_is_error") if wanted is None else wanted)
        ]


mode_classes["NanGuardMode"] = NanGuardMode
